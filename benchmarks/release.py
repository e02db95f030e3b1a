"""The commands that users wait for, and the servo loop, against the last release. The two versions take turns.

Each version runs with its default options and its own shipped policy. A time is the wall time of the whole command.
"""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.loop import measure_loop
from benchmarks.support.commands import CHECKOUT, measure_command
from benchmarks.support.release_checkout import (
    RELEASE_NAME,
    build_program_command,
    build_python_command,
    open_release_checkout,
)
from benchmarks.support.results import make_row
from deploy.policies import SHIPPED_POLICY
from deploy.terminal.output import print_message

POLICY = str(SHIPPED_POLICY.relative_to(CHECKOUT))
SKILL_NAMES = ("paddling", "ball-in-cup", "darts", "blackjack", "table-tennis")
TRAINING_SEEDS = (0, 1, 2)
# Each command line, and its goal. `{checkout}` stands for the version's source directory.
COMMANDS = {
    f"deploy eval --fast --policy {{checkout}}/{POLICY} --out eval": 2.5,
    f"learn adapt --policy {{checkout}}/{POLICY} --robot iiwa-moved --out moved.onnx": 2,
    **{f"learn skill {name} --out skill": 2 for name in SKILL_NAMES},
    **{f"learn reach --seed {seed} --out reach": 2.5 for seed in TRAINING_SEEDS},
}
# The release's own loop benchmark, whose method `measure_loop` repeats.
RELEASE_LOOP_SCRIPT = """
import json, sys
from benchmarks import loop
policy = loop.load_policy(loop.SHIPPED_POLICY)
print(json.dumps(loop._run(policy, float(sys.argv[1]), "deploy.servo_process", priority=True)))
"""


def measure_rows(seconds: float, only: str = "") -> Iterator[dict[str, Any]]:
    with open_release_checkout() as release:
        if only in "loop":
            yield from _compare_loops(release, seconds)
        for line, goal in COMMANDS.items():
            name = line.split(" --policy")[0].split(" --out")[0]
            if only in name:
                print_message(name)
                release_time = _measure_wall_time(release, line)
                yield make_row(name, "s", _measure_wall_time(CHECKOUT, line), release_time, RELEASE_NAME, goal)


def _measure_wall_time(checkout: Path, line: str) -> float:
    command = build_program_command(checkout, *(word.format(checkout=checkout) for word in line.split()))
    with tempfile.TemporaryDirectory() as directory:
        return measure_command(*command, directory=Path(directory)).wall_time


def _compare_loops(release: Path, seconds: float) -> Iterator[dict[str, Any]]:
    peer = json.loads(subprocess.check_output(build_python_command(release, RELEASE_LOOP_SCRIPT, seconds)))
    own = measure_loop(seconds, priority=True)
    case = "loop, priority" if own["granted"] else "loop, no priority"
    yield make_row(f"{case}: median tick", "us", own["tick_us"]["p50"], peer["tick_us"]["p50"], RELEASE_NAME, 2)
    yield make_row(
        f"{case}: p99 deferred work", "us", own["between_us"]["p99"], peer["between_us"]["p99"], RELEASE_NAME, 2
    )
    yield make_row(f"{case}: processor", "%", 100 * own["cpu_share"], 100 * peer["cpu_share"], RELEASE_NAME)
