"""Sends the waypoints of a long timed path as arrays of float64, each in its own ZeroMQ frame after the message.

Decoding, recording and freeing a thousand waypoints as Python floats would take longer than a tick. The servo process
instead uses the frames in place, and forwards them to the supervisor without a copy.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import numpy as np
import zmq
from msgspec.structs import replace

from controllers.messages import Command, Target

MAX_INLINE_WAYPOINTS = 8  # A target with more times has a frame for each of its `tables`.
_NOBLOCK, _SNDMORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)  # Arithmetic on the enum members is slow.


def detach_waypoints(commands: Sequence[Command]) -> tuple[list[Command], list[Any]]:
    """Return `commands` without the rows of their long paths, and the frames that hold those rows."""
    short_commands, frames = list(commands), []
    for index, command in enumerate(commands):
        if _is_long_path(command):
            frames += [_encode_table(rows, len(command.times)) for rows in command.tables]
            short_commands[index] = _replace_tables(command, [[] for _ in command.tables])
    return short_commands, frames


def attach_waypoints(commands: Sequence[Command], frames: Iterator[Any], *, as_lists: bool = False) -> list[Command]:
    """Invert `detach_waypoints`. The rows are arrays that share the memory of `frames`, unless `as_lists` is set.

    A missing frame gives empty rows, which the guard rejects.
    """
    full_commands = list(commands)
    for index, command in enumerate(commands):
        if _is_long_path(command):
            tables = [_decode_table(next(frames, b""), len(command.times)) for _ in command.tables]
            full_commands[index] = _replace_tables(command, [rows.tolist() for rows in tables] if as_lists else tables)
    return full_commands


def send_frames(socket: zmq.Socket[bytes], message: bytes, frames: Sequence[Any]) -> None:
    """Send `message` and `frames` atomically, without blocking. Raises `zmq.Again` if the queue is full."""
    for index, frame in enumerate([message, *frames]):
        socket.send(frame, _NOBLOCK | _SNDMORE if index < len(frames) else _NOBLOCK)


def _is_long_path(command: Command) -> TypeGuard[Target]:
    return isinstance(command, Target) and len(command.times) > MAX_INLINE_WAYPOINTS


def _replace_tables(target: Target, tables: list[Any]) -> Target:
    return replace(target, positions=tables[0], velocities=tables[1] if len(tables) > 1 else None)


def _encode_table(rows: Any, row_count: int) -> Any:
    """Return the frame for `rows`, which is empty unless they are `row_count` rows of one length."""
    if isinstance(rows, np.ndarray) and isinstance(rows.base, zmq.Frame):
        return rows.base
    is_rectangular = len(rows) == row_count and len(set(map(len, rows))) == 1
    return np.array(rows, float).tobytes() if is_rectangular else b""


def _decode_table(frame: Any, row_count: int) -> np.ndarray:
    return np.ndarray((row_count, len(frame) // (8 * row_count)), float, buffer=frame)
