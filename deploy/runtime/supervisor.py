"""The supervisor of a real-time run: starts the servo and policy processes, and forwards their reports to a sink."""

import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import Popen

import msgspec
import zmq

from deploy.backends.registry import get_backend
from deploy.recording.records import RecordSink
from deploy.run.config import RunConfig
from deploy.run.latch import UNFINISHED_RUN_REASON, FaultLatch
from deploy.runtime.messages import (
    ANSWER_SOCKET,
    REPORT_SOCKET,
    ChildFailed,
    Report,
    ServoEnded,
    ServoStarted,
    TelemetryBatch,
    create_servo_lost_fault,
    write_run_config,
)
from deploy.runtime.stop_signals import POLICY_LOST_SIGNAL, SIGNALS_BY_REASON, STOP_SIGNAL
from deploy.runtime.waypoint_frames import attach_waypoints
from deploy.terminal.operator_console import Operator, Question
from drivers.children import start_child, wait_or_kill_child
from drivers.ipc import open_socket
from hal.errors import BadInput, Fault, FaultKind, describe_os_error

SERVO_MODULE = "deploy.runtime.servo_process"
POLICY_MODULE = "deploy.runtime.policy_process"
SERVO_EXIT_TIMEOUT = 10.0  # [s] for the servo process to brake and close its devices
HUNG_SERVO_EXIT_TIMEOUT = 2.0  # [s] before a servo process that has stopped replying is killed


class Supervisor:
    """Implements `Runner` in real time. It outlives both child processes, so it can record the failure of either."""

    def __init__(self, config: RunConfig, sink: RecordSink, servo_module: str = SERVO_MODULE) -> None:
        self.operator: Operator | None = None
        self.started: ServoStarted | None = None
        self.ended = ServoEnded()
        self._config, self._emit_record, self._servo_module = config, sink, servo_module
        self._servo_process: Popen[bytes] | None = None
        self._stop_reason = ""
        self._final_report: ServoEnded | None = None
        self._first_failure: ChildFailed | None = None

    def stop(self, reason: str) -> None:
        """Request a controlled stop. This is safe to call from a signal handler or another thread."""
        self._stop_reason = self._stop_reason or reason
        if self._servo_process:
            self._servo_process.send_signal(SIGNALS_BY_REASON.get(reason, STOP_SIGNAL))

    def abort(self, fault: Fault) -> None:
        """End the run with `fault`, because the servo process has hung. This is safe to call from another thread."""
        self._handle_report(ChildFailed(fault))
        if self._servo_process:
            _terminate_process(self._servo_process)
            wait_or_kill_child(self._servo_process, HUNG_SERVO_EXIT_TIMEOUT)

    def run(self) -> ServoEnded:
        """Run both processes until the servo process exits, and return its final state."""
        with tempfile.TemporaryDirectory(prefix="reachstack-") as socket_directory:
            return self.run_processes(Path(socket_directory), POLICY_MODULE)

    def run_processes(self, socket_directory: Path, policy_module: str | None) -> ServoEnded:
        """Like `run`. If `policy_module` is None, the caller is the policy side, through `socket_directory`."""
        latch = self._set_fault_latch()
        try:
            exit_status = self._supervise_children(socket_directory, policy_module)
            self.ended = self._get_final_state(exit_status)
        except BadInput:
            if latch:
                latch.clear()
            raise
        if latch and self.ended.fault and self.started:
            with suppress(OSError):  # The file exists, so the rig stays latched, and the caller reports the fault.
                latch.write_reason(str(self.ended.fault))
        elif latch:
            latch.clear()
        return self.ended

    def _set_fault_latch(self) -> FaultLatch | None:
        """Latch a physical robot before it moves, so that it stays latched if every process is killed.

        Returns None if the run needs no latch, or if an earlier fault is latched, which must be kept.
        """
        if not get_backend(self._config.backend).is_physical or self._config.guard_settings.dry_run:
            return None
        latch = FaultLatch(self._config.rig.name)
        if latch.read_reason() is not None:
            return None
        try:
            latch.write_reason(UNFINISHED_RUN_REASON)
        except OSError as error:
            latch.clear()
            raise BadInput(f"cannot write the fault latch, so nothing has moved: {describe_os_error(error)}") from error
        return latch

    def _supervise_children(self, socket_directory: Path, policy_module: str | None) -> int:
        """Start the child processes and wait for them. Returns the exit status of the servo process."""
        with (
            open_socket(zmq.PULL, socket_directory, REPORT_SOCKET, bind=True) as report_socket,
            open_socket(zmq.PUSH, socket_directory, ANSWER_SOCKET, bind=True) as answer_socket,
        ):
            write_run_config(socket_directory, self._config)
            self._servo_process = servo_process = start_child(self._servo_module, str(socket_directory))
            policy_process = start_child(policy_module, str(socket_directory)) if policy_module else None
            try:
                if self._stop_reason:
                    self.stop(self._stop_reason)
                self._relay_messages(report_socket, answer_socket, servo_process, policy_process)
            finally:
                servo_process.terminate()  # After an exception in this process, SIGTERM brakes the robot.
                wait_or_kill_child(servo_process, SERVO_EXIT_TIMEOUT)
                if policy_process:
                    wait_or_kill_child(policy_process, 0.0)
        return servo_process.returncode

    def _relay_messages(
        self,
        report_socket: zmq.Socket[bytes],
        answer_socket: zmq.Socket[bytes],
        servo_process: Popen[bytes],
        policy_process: Popen[bytes] | None,
    ) -> None:
        """Forward reports and answers until the servo process has exited, and signal it once if a child fails."""
        decode_report, has_signaled_failure = msgspec.msgpack.Decoder(Report).decode, False
        while servo_process.poll() is None or report_socket.poll(50):
            if report_socket.poll(20):
                message, *frames = report_socket.recv_multipart()
                self._handle_report(decode_report(message), frames)
            operator = self.operator
            if operator and answer_socket.poll(0, zmq.POLLOUT) and (answer := operator.poll_answer()) is not None:
                answer_socket.send(msgspec.msgpack.encode(answer))
            if has_signaled_failure:
                continue
            if failure := self._first_failure:
                has_signaled_failure = True
                _terminate_process(servo_process)
                if failure.fault and failure.fault.kind == FaultKind.SERVO_LOST:
                    wait_or_kill_child(servo_process, HUNG_SERVO_EXIT_TIMEOUT)
            elif policy_process and policy_process.poll():
                has_signaled_failure = True
                servo_process.send_signal(POLICY_LOST_SIGNAL)

    def _handle_report(self, report: Report, frames: Sequence[bytes] = ()) -> None:
        match report:
            case TelemetryBatch(snapshots, timing):
                remaining_frames = iter(frames)
                for snapshot in snapshots:
                    snapshot.commands = attach_waypoints(snapshot.commands, remaining_frames, as_lists=True)
                    self._emit_record(snapshot.build_record())
                    for event in snapshot.output.events:
                        self._emit_record(event)
                self._emit_record(timing)
            case ServoStarted():
                self.started = report
            case ServoEnded():
                self._final_report = report
            case Question():
                if self.operator and not self._stop_reason:
                    self.operator.ask_question(report)
            case ChildFailed():
                self._first_failure = self._first_failure or report
            case _:
                self._emit_record(report)

    def _get_final_state(self, exit_status: int) -> ServoEnded:
        """Return the servo process's final report, or a substitute if a child failed. Raises a child's `BadInput`."""
        failure, report = self._first_failure, self._final_report
        if failure and failure.bad_input:
            raise BadInput(failure.bad_input)
        # The guard's fault takes precedence, because it may be the reason why a device then failed to close.
        if failure and not (report and report.fault):
            return ServoEnded(failure.fault, powered=self.started is not None)
        if report:
            return msgspec.structs.replace(report, stop_reason=self._stop_reason or report.stop_reason)
        if self._stop_reason and not self.started:
            return ServoEnded(stop_reason=self._stop_reason)
        fault = create_servo_lost_fault(f"its process ended with status {exit_status}")
        return ServoEnded(fault, powered=self.started is not None)


def _terminate_process(process: Popen[bytes]) -> None:
    """Send SIGTERM, and then SIGCONT, so that a suspended process also handles it."""
    process.terminate()
    process.send_signal(signal.SIGCONT)
