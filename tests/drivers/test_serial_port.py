"""Errors of serial ports that are busy, inaccessible or never read."""

import errno
import os
from contextlib import closing

import pytest

from drivers.serial_port import SerialPort
from hal.errors import DeviceError
from support.drivers.pseudo_terminal import PseudoTerminal


@pytest.fixture
def terminal():
    with closing(PseudoTerminal()) as pseudo_terminal:
        yield pseudo_terminal


def test_receive_returns_what_has_arrived_without_blocking(terminal):
    with closing(SerialPort(terminal.path, 115_200)) as port:
        assert port.receive() == b""
        os.write(terminal.master_descriptor, b"a")
        port.wait_readable(5)
        assert port.receive() == b"a"


def test_receive_raises_after_the_device_is_unplugged():
    with closing(PseudoTerminal()) as terminal:
        port = SerialPort(terminal.path, 115_200)
    with closing(port), pytest.raises(DeviceError, match="unplugged"):
        port.receive()


def test_closed_port_does_not_write_to_the_next_file_with_its_descriptor(terminal):
    closed_port = SerialPort(terminal.path, 115_200)
    closed_port.close()
    with closing(SerialPort(terminal.path, 115_200)), pytest.raises(DeviceError):
        closed_port.send(b"a")


def test_full_output_buffer_raises_instead_of_blocking(terminal):
    with (
        closing(SerialPort(terminal.path, 115_200)) as port,
        pytest.raises(DeviceError, match="does not read its port"),
    ):
        for _ in range(1000):
            port.send(bytes(1000))


@pytest.mark.parametrize(
    ("error_number", "expected_message"),
    [(errno.EBUSY, "another program is using it"), (errno.EACCES, "permission is denied.*group that owns it")],
)
def test_open_error_includes_its_remedy(terminal, monkeypatch, error_number, expected_message):
    def raise_os_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=expected_message):
        patch.setattr(os, "open", raise_os_error)
        SerialPort(terminal.path, 115_200)
