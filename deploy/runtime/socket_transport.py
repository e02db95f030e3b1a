"""The policy side's connection to the servo process."""

import signal
from pathlib import Path

import msgspec
import zmq
from msgspec.structs import replace

from controllers.client import HEARTBEAT_PERIOD
from controllers.messages import Command, Heartbeat, Status
from deploy.backends.requests import SimulatorRequest
from deploy.runtime.messages import REQUEST_SOCKET, Reply, Request, create_servo_lost_fault
from deploy.runtime.waypoint_frames import detach_waypoints, send_frames
from drivers.ipc import open_socket
from hal.clock import RealClock
from hal.errors import Fault, ReachstackError
from sim.commands import SimulatorCommand
from sim.tasks.base import TaskResult

STARTUP_TIMEOUT = 60.0  # [s] for the first reply, before which the servo process opens its devices
REPLY_TIMEOUT = 3.0  # [s] for each later reply, which is due once the earlier targets have been validated


class ServoTimeout(ReachstackError):
    """The servo process did not start, reply or exit in time."""

    @property
    def fault(self) -> Fault:
        return create_servo_lost_fault(str(self))


class SocketTransport:
    """Implements `RunTransport` in real time, over the request socket in `socket_directory`."""

    def __init__(self, socket_directory: Path) -> None:
        self.clock = RealClock()
        self._socket = open_socket(zmq.DEALER, socket_directory, REQUEST_SOCKET)
        self._encode_request = msgspec.msgpack.Encoder().encode
        self._decode_reply = msgspec.msgpack.Decoder(Reply).decode
        self._sequence_number, self._timeout = 0, STARTUP_TIMEOUT

    def send_command(self, command: Command) -> None:
        self._send_request(Request([command]))

    def send_batch(self, commands: list[Command]) -> None:
        self._send_request(Request(commands))

    def send_heartbeat(self) -> None:
        self.send_command(Heartbeat())

    def wait_until(self, deadline: float) -> Status:
        self.clock.sleep_until(deadline)
        return self._request_reply([Heartbeat()]).status

    def send_simulator_request(self, request: SimulatorRequest) -> TaskResult:
        return self._request_reply(request.guard_commands, request.command).task_result or TaskResult()

    def simulate_hang(self) -> None:
        """Block until this process is killed."""
        while True:
            signal.pause()

    def request_shutdown(self) -> None:
        """Ask the servo process to exit once the robot is at rest."""
        self._send_request(Request(is_final=True))

    def close(self) -> None:
        self._socket.close(linger=0)

    def _send_request(self, request: Request) -> None:
        """Send `request` without blocking. It is dropped if the socket's queue is full."""
        if self._socket.poll(0, zmq.POLLOUT):
            commands, frames = detach_waypoints(request.commands)
            send_frames(self._socket, self._encode_request(replace(request, commands=commands)), frames)

    def _request_reply(self, commands: list[Command], simulator_command: SimulatorCommand | None = None) -> Reply:
        """Send a request and return its reply. After one `ServoTimeout`, later calls do not wait again."""
        self._sequence_number += 1
        self._send_request(Request(commands, self._sequence_number, simulator_command))
        while self._wait_for_message():
            reply = self._decode_reply(self._socket.recv())
            if reply.sequence_number == self._sequence_number:
                self._timeout = REPLY_TIMEOUT
                return reply
        timeout, self._timeout = self._timeout, 0.0
        raise ServoTimeout(
            f"its process has not replied for {timeout:g} s" if timeout else "its process does not reply"
        )

    def _wait_for_message(self) -> bool:
        """Return whether a message arrives within the timeout. The heartbeat continues during a long validation."""
        deadline = self.clock.now() + self._timeout
        while not self._socket.poll(round(1e3 * min(self._timeout, HEARTBEAT_PERIOD))):
            if self.clock.now() >= deadline:
                return False
            if self._timeout <= REPLY_TIMEOUT:  # not before the first reply, since heartbeats would fill the queue
                self.send_heartbeat()
        return True
