"""A serial port with exclusive access and non-blocking reads and writes."""

import errno
import os
import select
import termios
import time
from contextlib import suppress
from pathlib import Path

import serial

from hal.errors import DeviceError

REMEDY_BY_ERRNO: dict[int | None, str] = {
    errno.ENOENT: "check that it is plugged in (`deploy doctor` lists the ports)",
    errno.EAGAIN: "another program is using it",
    errno.EBUSY: "another program is using it, such as a serial monitor or ModemManager",
}
DRAIN_TIMEOUT = 0.1  # [s]
MAX_READ_BYTES = 65_536


def _get_remedy(path: str, baud: int, error_number: int | None) -> str:
    if error_number in (errno.EACCES, errno.EPERM):
        group_name = "often dialout"
        with suppress(OSError, KeyError):
            group_name = Path(path).group()
        return f"permission is denied, so add your user to the group that owns it ({group_name}), and log in again"
    return REMEDY_BY_ERRNO.get(error_number, f"it is not a serial port that supports {baud} baud")


class SerialPort:
    """An open serial port. Every I/O failure is raised as a `DeviceError`."""

    def __init__(self, path: str, baud: int) -> None:
        self.path = path
        try:
            # `inter_byte_timeout` sets VMIN to 1, so a read without input fails with EAGAIN, and only EOF returns 0.
            self._serial = serial.Serial(path, baud, timeout=0, inter_byte_timeout=0, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            error_number = error.errno if isinstance(error, OSError) else None
            raise DeviceError(f"cannot open {path}", remedy=_get_remedy(path, baud, error_number)) from error
        # pyserial's read makes a second system call, and its write would busy-wait on a full output buffer.
        self._descriptor: int = self._serial.fileno()
        self._read_buffer = memoryview(bytearray(MAX_READ_BYTES))

    def send(self, data: bytes) -> None:
        """Write `data` without blocking."""
        try:
            os.write(self._descriptor, data)
        except BlockingIOError as error:
            raise DeviceError(
                f"the device on {self.path} does not read its port", remedy="check that `port` names the right device"
            ) from error
        except OSError as error:
            raise self._create_disconnect_error() from error

    def receive(self) -> bytes:
        """Return the bytes that have arrived, possibly none, without blocking."""
        try:
            byte_count = os.readinto(self._descriptor, self._read_buffer)
        except BlockingIOError:
            return b""
        except OSError as error:
            raise self._create_disconnect_error() from error
        if not byte_count:
            raise self._create_disconnect_error()
        return self._read_buffer[:byte_count].tobytes()

    def wait_readable(self, timeout: float) -> None:
        """Block until input is available or `timeout` [s] has elapsed."""
        select.select([self._descriptor], [], [], max(timeout, 0.0))

    def _create_disconnect_error(self) -> DeviceError:
        return DeviceError(f"{self.path} was unplugged or has failed")

    def close(self) -> None:
        """Close the port, and discard output that is not transmitted within `DRAIN_TIMEOUT`.

        The kernel would otherwise wait up to 30 s for a device that does not read.
        """
        self._descriptor = -1  # The kernel may reuse the number for another file.
        deadline = time.monotonic() + DRAIN_TIMEOUT
        with suppress(OSError, termios.error):
            while self._serial.is_open and self._serial.out_waiting:
                if time.monotonic() > deadline:
                    self._serial.reset_output_buffer()
                    break
                time.sleep(0.001)
        with suppress(OSError):
            self._serial.close()
