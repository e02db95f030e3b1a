"""The messages between the three processes of a real-time run: MessagePack over ZeroMQ, in a private directory.

REQUEST_SOCKET   policy process --Request--> servo process --Reply--> policy process
REPORT_SOCKET    both child processes --Report--> supervisor, which records and prompts the operator
ANSWER_SOCKET    supervisor --the operator's answer to a Question--> policy process

The waypoints of a long timed path follow their message in further frames; see waypoint_frames.py.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import zmq

from controllers.messages import Command, Status
from controllers.servo import TickSnapshot
from deploy.recording.records import PolicyRecord, Timing
from deploy.run.config import RunConfig
from deploy.runtime.waypoint_frames import send_frames
from deploy.terminal.operator_console import Question
from drivers.ipc import open_socket
from hal.errors import Fault, FaultKind
from sim.commands import SimulatorCommand
from sim.tasks.base import TaskResult

MAX_TABLE_BYTES = 1_000_000  # of a long path's positions or velocities; 1,000 waypoints of 60 joints have 480 kB
MAX_HEADER_BYTES = 32_000  # of a request's first frame, which is the only one that a tick decodes
MAX_TABLES_PER_REQUEST = 6  # the positions and velocities of three parts
MAX_COMMANDS_PER_REQUEST = 100
CONFIG_FILE_NAME = "config.msgpack"
# The names are short, because the length of a socket's path is limited.
REQUEST_SOCKET, REPORT_SOCKET, ANSWER_SOCKET = "servo", "reports", "answers"


class Request(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Commands for the guard, which receives all of them in the same tick."""

    commands: Annotated[list[Command], msgspec.Meta(max_length=MAX_COMMANDS_PER_REQUEST)] = []
    sequence_number: int | None = None  # Requests a `Reply`, and distinguishes it from a late one to an older request.
    simulator_command: SimulatorCommand | None = None  # executed before `commands`
    is_final: bool = False  # whether the servo process should exit once the robot is at rest


class Reply(msgspec.Struct, frozen=True):
    sequence_number: int
    status: Status
    task_result: TaskResult | None  # if the request had a simulator command


class ServoStarted(msgspec.Struct, frozen=True, tag=True):
    """The servo process's first report, with the real-time privileges that it was granted."""

    priority: bool = False
    locked_memory: bool = False


class TelemetryBatch(msgspec.Struct, frozen=True, tag=True):
    """The servo loop's records since the previous batch."""

    ticks: list[TickSnapshot]
    timing: Timing


class ServoEnded(msgspec.Struct, frozen=True, tag=True):
    """The final state of the servo side."""

    fault: Fault | None = None
    stop_reason: str = ""
    powered: bool = False
    cpu_fraction: float = 0.0  # of one core, excluding the physics simulation
    lost_replies: dict[str, int] = {}  # counts of missing, corrupt or late replies, for each part on a servo bus


class ChildFailed(msgspec.Struct, frozen=True, tag=True):
    """An error that ended a child process: a fault, or the message of a `BadInput`."""

    fault: Fault | None = None
    bad_input: str = ""


Report = ServoStarted | TelemetryBatch | ServoEnded | ChildFailed | Question | PolicyRecord


class Reporter:
    """Sends reports to the supervisor without blocking. If the supervisor stops reading, reports are dropped."""

    def __init__(self, socket_directory: Path) -> None:
        self._socket = open_socket(zmq.PUSH, socket_directory, REPORT_SOCKET)
        self.encode = msgspec.msgpack.Encoder().encode

    def __call__(self, report: Report, frames: Sequence[zmq.Frame] = ()) -> None:
        """Send `report`, followed by the waypoint `frames` of the targets in it."""
        with suppress(zmq.Again):
            send_frames(self._socket, self.encode(report), frames)

    def close(self) -> None:
        """Deliver the queued reports, and close every socket of this process."""
        zmq.Context.instance().destroy()


def create_servo_lost_fault(cause: str) -> Fault:
    """Return the fault for a servo process that has exited or hung."""
    return Fault(FaultKind.SERVO_LOST, "servo", f"{cause}; the motors hold their last goal")


def write_run_config(directory: Path, config: RunConfig) -> None:
    """Store `config` in `directory`, for a child process to read."""
    (directory / CONFIG_FILE_NAME).write_bytes(msgspec.msgpack.encode(config))


def read_run_config(directory: Path) -> RunConfig:
    """Return the configuration that the parent process stored in `directory`."""
    return msgspec.msgpack.decode((directory / CONFIG_FILE_NAME).read_bytes(), type=RunConfig)
