"""The servo loop: receives commands from a socket, steps the servo and reports telemetry, without blocking."""

import os
import select
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
import zmq

from controllers.guard.target_scheduler import TargetScheduler
from controllers.messages import Abort, Command, OperatorStop, Target
from controllers.servo import Servo, TickSnapshot
from deploy.backends.base import Simulator
from deploy.recording.records import Timing
from deploy.runtime.messages import (
    MAX_COMMANDS_PER_REQUEST,
    MAX_HEADER_BYTES,
    MAX_TABLE_BYTES,
    MAX_TABLES_PER_REQUEST,
    Reply,
    Reporter,
    Request,
    TelemetryBatch,
)
from deploy.runtime.stop_signals import StopReason
from deploy.runtime.waypoint_frames import attach_waypoints, detach_waypoints
from hal.errors import Fault, FaultKind
from sim.tasks.base import TaskResult

TELEMETRY_PERIOD = 0.05  # [s]
SNAPSHOTS_PER_ENCODING = 4  # The first is slow, with cold caches. Many more would make that tick long.
MAX_REQUESTS_PER_TICK = 10
SHUTDOWN_TIMEOUT = 1.0  # [s] without a request, after which the loop of a stopped or faulted robot ends
_POLLIN, _POLLOUT, _NOBLOCK = int(zmq.POLLIN), int(zmq.POLLOUT), int(zmq.NOBLOCK)  # The enum members are slow.


class ServoLoop:
    """Steps `servo` once for each deadline.

    Validating the path of a new target costs as much as many ticks. A `TargetScheduler` therefore does that after the
    motor write, in slices. A reply waits until the guard has received every earlier target.
    """

    def __init__(
        self, servo: Servo, period: float, simulator: Simulator | None, socket: zmq.Socket[bytes], reporter: Reporter
    ) -> None:
        self.physics_cpu_time = 0.0  # [s]
        self._servo, self._period, self._simulator = servo, period, simulator
        self._socket, self._reporter = socket, reporter
        self._scheduler = TargetScheduler(servo.guard, time.monotonic)
        self._get_socket_events: Callable[[], Any] = partial(socket.get, zmq.EVENTS)
        # The descriptor is cheaper to poll than the socket. It signals only the changes since the last socket call.
        self._descriptor_poller = select.poll()
        self._descriptor_poller.register(socket.fileno(), select.POLLIN)
        self._may_have_request = True
        self._backlog: list[Command] = []  # received, but not yet passed on
        self._message_buffer = memoryview(bytearray(MAX_HEADER_BYTES))  # A longer message is not copied whole.
        self._decode_request = msgspec.msgpack.Decoder(Request).decode
        self._pending_reply: tuple[int, TaskResult | None] | None = None  # its sequence number and task result
        self._snapshots: list[TickSnapshot] = []
        self._encoded_ticks: list[Any] = []
        self._waypoint_frames: list[zmq.Frame] = []
        self._timing = Timing(0.0, [], [], [], 0)
        self._last_request_time = self._last_telemetry_time = time.monotonic()
        self._shutdown_requested = False

    def run(self, deadlines: Iterator[tuple[float, int]], signal_commands: list[Command], parent_pid: int) -> None:
        """Tick until the policy side has finished or timed out, and the robot is at rest.

        `deadlines` yields each tick's time [s] and the number of ticks skipped before it. Signal handlers append to
        `signal_commands`. The robot stops if the process `parent_pid` exits.
        """
        guard, scheduler, get_time = self._servo.guard, self._scheduler, time.monotonic
        self._may_have_request = True
        for deadline, skipped_tick_count in deadlines:
            start_time = get_time()
            self._run_tick(deadline, signal_commands)
            has_deferred_work = scheduler.is_busy or self._pending_reply
            self._timing.skipped_tick_count += skipped_tick_count
            if deadline - self._last_telemetry_time >= TELEMETRY_PERIOD * (2 if has_deferred_work else 1):
                self._send_telemetry(deadline)
                if os.getppid() != parent_pid:
                    signal_commands.append(OperatorStop(StopReason.SUPERVISOR_LOST))
            end_time = get_time()
            self._timing.start_latencies.append(start_time - deadline)
            self._timing.tick_durations.append(end_time - start_time)
            if has_deferred_work and self._run_deferred_work(deadline):
                self._timing.deferred_work_durations.append(get_time() - end_time)
            if self._simulator:
                self.physics_cpu_time -= time.thread_time()
                self._simulator.advance()
                self.physics_cpu_time += time.thread_time()
            is_stopped = guard.fault or guard.stop_reason
            client_timed_out = is_stopped and deadline - self._last_request_time > SHUTDOWN_TIMEOUT
            if (self._shutdown_requested or client_timed_out) and not (
                guard.is_moving or scheduler.is_busy or self._backlog
            ):
                self._send_telemetry(deadline)
                return

    def _run_tick(self, deadline: float, signal_commands: list[Command]) -> None:
        """Read the sensors, step the guard, write to the motors and record the tick."""
        servo, commands = self._servo, []
        if self._may_have_request or self._descriptor_poller.poll(0):
            commands = self._receive_commands(deadline)
        if commands or self._scheduler.is_busy:
            commands = self._scheduler.filter_commands(commands, deadline)
        if signal_commands:
            commands[:0] = [signal_commands.pop(0) for _ in range(len(signal_commands))]
        servo.read_sensors()
        servo.run_control_step(deadline, commands)
        snapshot = servo.get_tick_snapshot()
        if commands:
            snapshot.commands, frames = detach_waypoints(snapshot.commands)
            self._waypoint_frames += frames
        self._snapshots.append(snapshot)
        # A tick with commands is longer already.
        if len(self._snapshots) >= SNAPSHOTS_PER_ENCODING * (2 if commands else 1):
            self._encode_snapshots()

    def _encode_snapshots(self) -> None:
        self._encoded_ticks += map(msgspec.Raw, map(self._reporter.encode, self._snapshots))
        self._snapshots.clear()

    def _run_deferred_work(self, deadline: float) -> bool:
        """Validate pending targets, or send the status reply. Returns whether there was such work.

        This runs after the motor write, so it adds no command latency.
        """
        has_validated = self._scheduler.is_busy and self._scheduler.run_slices(deadline)
        if self._scheduler.is_busy or self._backlog or self._pending_reply is None:
            return has_validated
        (sequence_number, task_result), self._pending_reply = self._pending_reply, None
        if self._get_socket_events() & _POLLOUT:
            reply = Reply(sequence_number, self._servo.get_status(deadline), task_result)
            self._socket.send(self._reporter.encode(reply), _NOBLOCK)
        self._may_have_request = True
        return True

    def _receive_commands(self, deadline: float) -> list[Command]:
        """Return the commands of the queued requests, with only the newest target for each part.

        A backlog is read over several ticks, and returned once it is complete or has MAX_COMMANDS_PER_REQUEST commands.
        """
        commands, byte_count, request_count = self._backlog, 0, 0
        while (has_request := self._get_socket_events() & _POLLIN) and len(commands) < MAX_COMMANDS_PER_REQUEST:
            if byte_count >= MAX_HEADER_BYTES or request_count == MAX_REQUESTS_PER_TICK:
                self._may_have_request = True
                return []
            message_size = self._socket.recv_into(self._message_buffer, flags=_NOBLOCK)
            request, self._last_request_time = self._parse_request(message_size), deadline
            byte_count, request_count = byte_count + message_size, request_count + 1
            task_result = None
            if request.simulator_command and self._simulator:
                task_result = self._simulator.execute(request.simulator_command)
            commands += attach_waypoints(request.commands, self._receive_tables())
            if request.sequence_number is not None:
                self._pending_reply = request.sequence_number, task_result
            self._shutdown_requested |= request.is_final
        self._may_have_request, self._backlog = bool(has_request), []
        newest_targets = {command.part: command for command in commands if isinstance(command, Target)}
        return [
            command
            for command in commands
            if not isinstance(command, Target) or newest_targets[command.part] is command
        ]

    def _receive_tables(self) -> Iterator[zmq.Frame | bytes]:
        """Yield the request's further frames. An oversized one is yielded empty, so the guard rejects its target."""
        for _ in range(MAX_TABLES_PER_REQUEST):
            if not self._socket.get(zmq.RCVMORE):
                return
            frame = self._socket.recv(_NOBLOCK, copy=False)
            yield frame if len(frame) <= MAX_TABLE_BYTES else b""

    def _parse_request(self, message_size: int) -> Request:
        """Return the request in the message buffer. An invalid one becomes a request for a `bad-message` fault."""
        try:
            if message_size > MAX_HEADER_BYTES:
                raise ValueError(f"a request without its waypoints exceeds the limit of {MAX_HEADER_BYTES} bytes")
            return self._decode_request(self._message_buffer[:message_size])
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            return Request([Abort(Fault(FaultKind.BAD_MESSAGE, "policy", str(error)[:300]))])

    def _send_telemetry(self, deadline: float) -> None:
        self._encode_snapshots()
        self._timing.time = self._last_telemetry_time = deadline
        self._reporter(TelemetryBatch(self._encoded_ticks, self._timing), self._waypoint_frames)
        self._encoded_ticks, self._waypoint_frames, self._timing = [], [], Timing(0.0, [], [], [], 0)
