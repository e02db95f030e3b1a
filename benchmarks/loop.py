"""The servo loop at 1 kHz under the shipped policy, against relative sleeps; and a policy step against inference."""

import os
import subprocess
import sys
import tempfile
import threading
import timeit
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import median
from typing import Any

import msgspec
import numpy as np

from benchmarks.support.commands import CHECKOUT
from benchmarks.support.results import make_row
from controllers.client import RobotClient
from controllers.guard.interface import GuardSettings
from controllers.policy.loader import Policy, load_policy
from controllers.policy.stage_executor import StageExecutor
from deploy.evaluation.metrics import RunMetrics
from deploy.policies import SHIPPED_POLICY
from deploy.recording.records import Record
from deploy.recording.writer import BackgroundRecorder, Recorder
from deploy.run.config import RunConfig
from deploy.run.options import BackendName, RunMode
from deploy.runtime.lockstep_transport import LockstepTransport
from deploy.runtime.supervisor import Supervisor
from deploy.terminal.output import print_message

SERVO_RATE = 1000.0
BASELINE_NAME = "relative sleep"


def measure_rows(seconds: float) -> Iterator[dict[str, Any]]:
    os.environ["PYTHONPATH"] = str(CHECKOUT)  # for the baseline's process
    yield _measure_policy_step(load_policy(SHIPPED_POLICY))
    for load in ("idle", "busy"):
        with _occupy_core(load == "busy"):
            baseline = measure_loop(seconds, "benchmarks.support.baseline_servo", priority=False)
            for priority in (False, True):
                statistics = measure_loop(seconds, priority=priority)
                if statistics["granted"] == priority:
                    yield from _compare_loops(
                        f"{load}, {'priority' if priority else 'no priority'}", statistics, baseline
                    )
                else:
                    print_message("real-time priority was not granted, so its rows are left out")


def _compare_loops(case: str, statistics: dict[str, Any], baseline: dict[str, Any]) -> list[dict[str, Any]]:
    def compute_lost_percentage(run: dict[str, Any]) -> float:
        return float(100 * max(1 - run["rate_hz"] / SERVO_RATE, 0))

    latency, baseline_latency = statistics["late_us"], baseline["late_us"]
    return [
        make_row(f"{case}: drift", "%", 100 * abs(statistics["drift"]), 100 * abs(baseline["drift"]), BASELINE_NAME),
        make_row(
            f"{case}: ticks skipped or lost",
            "%",
            compute_lost_percentage(statistics),
            compute_lost_percentage(baseline),
            BASELINE_NAME,
        ),
        make_row(f"{case}: median lateness", "us", latency["p50"], baseline_latency["p50"], BASELINE_NAME, 10),
        make_row(
            f"{case}: p99 lateness",
            "us",
            latency["p99"],
            baseline_latency["p99"],
            BASELINE_NAME,
            2 if statistics["granted"] else None,
        ),
        make_row(f"{case}: median tick", "us", statistics["tick_us"]["p50"], 50, "budget", 1),
        make_row(f"{case}: p99 tick", "us", statistics["tick_us"]["p99"], 150, "budget", 1),
        make_row(f"{case}: p99 deferred work", "us", statistics["between_us"]["p99"], 1e6 / SERVO_RATE, "one period"),
        make_row(f"{case}: processor", "%", 100 * statistics["cpu_share"], 12, "budget", 1),
    ]


def measure_loop(
    seconds: float, servo_module: str = "deploy.runtime.servo_process", *, priority: bool
) -> dict[str, Any]:
    """Return the loop statistics of a recorded evaluation that is stopped after `seconds`."""
    print_message(f"{servo_module}, priority {priority}, {seconds:g} s")
    policy = load_policy(SHIPPED_POLICY)
    config = RunConfig(
        mode=RunMode.EVAL,
        rig=msgspec.structs.replace(policy.get_embedded_rig(), rate=SERVO_RATE),
        backend=BackendName.SIM,
        guard_settings=GuardSettings(period=1 / SERVO_RATE),
        policy_path=str(policy.path),
        policy_sha256=policy.sha256,
        episode_count=10**6,
        real_time_priority=priority,
    )
    metrics, finish_event = RunMetrics(config), threading.Event()
    with tempfile.NamedTemporaryFile() as file, closing(BackgroundRecorder(Recorder(file, config))) as recorder:

        def handle_record(record: Record) -> None:
            metrics(record)
            recorder(record)
            if metrics.elapsed_time > seconds and not finish_event.is_set():
                finish_event.set()
                run.stop("time is up")

        run = Supervisor(config, handle_record, servo_module)
        servo_result = run.run()
    if not finish_event.is_set():
        sys.exit(f"the run ended early: {servo_result.fault}")
    return metrics.get_loop_statistics() | {
        "cpu_share": servo_result.cpu_fraction,
        "granted": bool(run.started and run.started.priority),
    }


@contextmanager
def _occupy_core(is_enabled: bool) -> Iterator[None]:
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"]) if is_enabled else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


def _measure_policy_step(policy: Policy) -> dict[str, Any]:
    """Return the row for the time from the robot's status to a sent target."""
    rig, network = policy.get_embedded_rig(), policy.networks[1]
    executor = StageExecutor(
        RobotClient(rig, LockstepTransport(rig, GuardSettings(period=1 / rig.rate))), network.stage
    )
    memory = {state.input: np.zeros(network.input_shapes[state.input], np.float32) for state in network.stage.memory}
    inputs = {**executor.get_observation(), **memory}
    functions = (
        lambda: executor.send_action(network(executor.get_observation()).action),
        lambda: network.session.run(None, inputs),
    )
    times = [[timeit.timeit(function, number=200) / 200 * 1e6 for function in functions] for _ in range(20)]
    policy_time, inference_time = map(median, zip(*times))
    return make_row("policy step", "us", policy_time, inference_time, "InferenceSession.run", 1 / 3)
