"""Assembles a run from its robot, runner, recorder and operator controls.

The commands, the evaluation workers and `deploy.api.connect` all use `open_run`.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from controllers.policy.loader import Policy
from deploy.evaluation.metrics import RunMetrics
from deploy.recording.outcomes import FailureReason, format_fault_reason
from deploy.recording.records import Record, RecordSink, combine_sinks
from deploy.recording.writer import CRITICAL_RECORD_TYPES, BackgroundRecorder, Recorder
from deploy.run.acquisition import acquire_robot
from deploy.run.config import RunConfig
from deploy.run.options import RunMode, RunOptions
from deploy.run.result import RunResult, find_evaluation_fault
from deploy.runtime.messages import ServoEnded, ServoStarted
from deploy.runtime.stop_signals import StopReason, set_stop_handler
from deploy.runtime.supervisor import Supervisor
from deploy.terminal.keyboard import is_foreground, open_keyboard
from deploy.terminal.operator_console import OperatorConsole
from deploy.terminal.output import print_message
from deploy.terminal.status_line import StatusLine
from hal.errors import Fault, FaultKind
from hal.files import create_new_file

if TYPE_CHECKING:
    from deploy.runtime.lockstep_runner import LockstepRunner


class Runner(Protocol):
    """Executes the policy side and the servo side: `Supervisor` in real time, and `LockstepRunner` with `--fast`."""

    @property
    def started(self) -> ServoStarted | None:
        """The servo process's first report, or None if it has sent none."""

    @property
    def ended(self) -> ServoEnded:
        """The final state of the servo side."""

    def run(self) -> ServoEnded:
        """Run until the robot is at rest, and return `ended`."""

    def stop(self, reason: str) -> None:
        """Request a controlled stop. This is safe to call from a signal handler or another thread."""


@contextmanager
def open_run(
    config: RunConfig,
    policy: Policy | None,
    log_path: Path,
    metrics: RunMetrics | None = None,
    options: RunOptions | None = None,
) -> Iterator[Run]:
    """Acquire the robot, start a recording at `log_path`, and yield the run, which `run.runner.run()` executes.

    `metrics` may already hold earlier segments of an evaluation. `options` selects the operator's controls; a worker
    process has no operator, and leaves it out. Call `run.get_result()` after the block, when the recording is closed.
    """
    with ExitStack() as stack:
        config = stack.enter_context(acquire_robot(config, confirmed=bool(options and options.confirmed)))
        run = Run(config, policy, log_path, metrics or RunMetrics(config))
        if config.fast:  # Reference cycles would keep the physics of a worker's earlier batches in memory.
            stack.callback(cast("LockstepRunner", run.runner).transport.simulation.world.close)
        if options:  # The viewers open first, so that no recording is left behind if one of them fails.
            run.open_viewers(stack, gui=options.gui, view=options.view)
        run.open_recorder(stack)
        if options and config.mode != RunMode.SCRIPT:  # A script keeps its terminal, and has its own stop handler.
            run.open_terminal(stack)
        yield run
        run.end_open_episode()


class Run:
    """A runner, and the sinks that receive its records. `open_run` creates it."""

    recorder: Recorder | BackgroundRecorder

    def __init__(self, config: RunConfig, policy: Policy | None, log_path: Path, metrics: RunMetrics) -> None:
        self.config, self.log_path, self.metrics = config, log_path, metrics
        self._earlier_episode_count = len(metrics.episode_ends)
        self._sinks: list[RecordSink] = [] if config.mode == RunMode.SCRIPT else [metrics]  # A script has no result.
        self._emit_record = combine_sinks(self._sinks)
        self._console: OperatorConsole | None = None
        self.runner: Runner
        if config.fast:
            from deploy.runtime.lockstep_runner import LockstepRunner  # PyBullet is an optional dependency.

            self.runner = LockstepRunner(config, policy, self._emit_record)
        else:
            self.runner = Supervisor(config, self._emit_record)

    def open_viewers(self, stack: ExitStack, *, gui: bool, view: bool) -> None:
        """Open PyBullet's window if `gui` is set, and the live page if `view` is set."""
        if gui:
            from deploy.backends.window import SimulatorWindow

            self._sinks.append(stack.enter_context(closing(SimulatorWindow(self.config))))
        if view:
            from deploy.view.live import LiveView

            live_view = stack.enter_context(closing(LiveView(self.config, self.runner.stop)))
            self._sinks.append(live_view)
            print_message(f"Live page: {live_view.url}")
            if is_foreground():  # Without this prompt, a short run would end before the page had loaded.
                print_message("Open it, then press Enter to start.")
                sys.stdin.readline()

    def open_recorder(self, stack: ExitStack) -> None:
        self._file_recorder = Recorder(create_new_file(self.log_path, "recording"), self.config)
        self.recorder = self._file_recorder if self.config.fast else BackgroundRecorder(self._file_recorder)
        stack.callback(self.recorder.close)
        self._sinks.append(self.recorder)
        if self.config.mode == RunMode.EVAL:  # An evaluation's recordings are its results.
            self._sinks.append(self._stop_on_disk_error)

    def _stop_on_disk_error(self, record: Record) -> None:
        if self._file_recorder.error_message and isinstance(record, CRITICAL_RECORD_TYPES):
            self.runner.stop(StopReason.DISK_ERROR)

    def open_terminal(self, stack: ExitStack) -> None:
        """Connect stop signals and keys to the runner, and start the operator's prompts and the status line."""
        set_stop_handler(self.runner.stop)
        keyboard = stack.enter_context(open_keyboard(self.runner.stop))
        if keyboard and self.config.interactive and isinstance(self.runner, Supervisor):
            self.runner.operator = self._console = OperatorConsole(keyboard, self.config.episode_count)
        if sys.stderr.isatty():
            print_message("Any key ends this." if self.config.guard_settings.dry_run else "Any key stops the robot.")
            status_line = StatusLine(
                self.config,
                self.metrics,
                get_error_message=lambda: self.recorder.error_message,
                is_hidden=lambda: bool(keyboard and keyboard.is_prompting),
            )
            self._sinks.append(stack.enter_context(closing(status_line)))

    def end_open_episode(self) -> None:
        """Emit a failed `EpisodeEnd` if the policy process exited before it emitted one."""
        fault = self.runner.ended.fault
        failure_reason = format_fault_reason(fault) if fault else FailureReason.STOPPED
        if episode_end := self.metrics.create_missing_end(failure_reason, fault):
            self._emit_record(episode_end)

    def get_result(self) -> RunResult:
        result = RunResult.from_metrics(self.config, self.metrics, self.runner.ended, self.runner.started)
        result = replace(result, log_path=self.log_path, log_problem=self.recorder.error_message or None)
        if self._console and self._console.has_quit:
            result = replace(result, stop_reason=result.stop_reason or StopReason.OPERATOR_QUIT)
        if self.config.mode == RunMode.EVAL:
            episode_ends = self.metrics.episode_ends[self._earlier_episode_count :]
            result = replace(result, fault=find_evaluation_fault(self.config, episode_ends, result.fault))
        elif self.config.mode == RunMode.RECORD:
            result = replace(result, fault=self._find_recording_gap() or result.fault)
        # For these modes the recording is the command's output, so an incomplete one is an error.
        if self._file_recorder.error_message and self.config.mode in (RunMode.EVAL, RunMode.RECORD):
            result = replace(result, error=f"cannot write {self.log_path}: {self._file_recorder.error_message}")
        return result

    def _find_recording_gap(self) -> Fault | None:
        """Return the first fault of a demonstration. It is a dry run, so the guard reports faults without latching."""
        for event in self.metrics.first_events.values():
            if event.fault:
                return Fault(FaultKind(event.kind), event.device, f"{event.detail}; the recording has a gap")
        return None
