"""The request socket, with the real `SocketTransport` and `ServoLoop` at its ends."""

import os
import pickle
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import pytest
import zmq
from msgspec.structs import replace
from zmq.utils.monitor import recv_monitor_message

from controllers.messages import Enable, Hold, StartEpisode, Target
from deploy.runtime import socket_transport
from deploy.runtime.messages import (
    MAX_COMMANDS_PER_REQUEST,
    REPORT_SOCKET,
    REQUEST_SOCKET,
    Reply,
    Reporter,
    Request,
    TelemetryBatch,
)
from deploy.runtime.servo_loop import MAX_REQUESTS_PER_TICK, ServoLoop
from deploy.runtime.socket_transport import ServoTimeout, SocketTransport
from deploy.runtime.waypoint_frames import attach_waypoints
from drivers.ipc import MAX_MESSAGE_BYTES, open_socket
from hal.errors import BadInput
from support.guard_harness import GuardHarness

POLL_TIMEOUT_MS = 10_000
DELIVERY_TIME = 0.5  # [s] for ZeroMQ's thread to deliver a burst of messages


@pytest.fixture
def socket_directory():
    with tempfile.TemporaryDirectory() as name:  # `tmp_path` is too long for a socket's path.
        yield Path(name)
    zmq.Context.instance().destroy(linger=0)


class ServoEndpoint:
    """A servo loop on the harness's virtual clock, which ticks only when the test asks for it."""

    def __init__(self, harness, socket_directory):
        self.harness, self.socket = harness, open_socket(zmq.DEALER, socket_directory, REQUEST_SOCKET, bind=True)
        self.loop = ServoLoop(harness.servo, harness.period, None, self.socket, Reporter(socket_directory))

    def run_ticks(self, tick_count=2):
        """Wait for a request, then tick."""
        assert self.socket.poll(POLL_TIMEOUT_MS)
        self.loop.run(iter([(self.harness.now, 0)] * tick_count), [], os.getppid())

    def serve_status_request(self, transport):
        """Request a status through `transport`, tick until it arrives, and return it."""
        with ThreadPoolExecutor(1) as executor:
            status_future = executor.submit(transport.wait_until, 0)
            while not status_future.done():
                self.socket.poll(1)
                self.loop.run(iter([(self.harness.now, 0)] * 2), [], os.getppid())
        return status_future.result()


def test_the_first_message_is_never_lost_whichever_end_opens_first(rig, socket_directory):
    harness = GuardHarness(rig, enable=False)
    for index in range(100):
        (directory := socket_directory / str(index)).mkdir()
        endpoint = ServoEndpoint(harness, directory) if index % 2 else None
        transport = SocketTransport(directory)
        transport.send_command(Enable() if index == 0 else Hold())
        previous_tick_index = harness.servo.get_tick_record().index
        assert (endpoint or ServoEndpoint(harness, directory)).serve_status_request(transport).mode == "holding"
        assert harness.servo.get_tick_record().index > previous_tick_index


def test_target_that_is_due_on_arrival_is_not_dropped_as_late(rig, socket_directory):
    harness = GuardHarness(rig)
    endpoint, transport = ServoEndpoint(harness, socket_directory), SocketTransport(socket_directory)
    transport.send_command(Target("arm", [harness.now], [np.add(rig.arm.home, 0.001).tolist()], harness.now + 1))
    endpoint.run_ticks(1)
    harness.clock.sleep_until(harness.now + harness.period)
    assert endpoint.serve_status_request(transport).mode == "running"


def make_long_path(harness, waypoint_count=1000):
    """Return a slow timed path from the arm's home pose."""
    times = 0.01 * np.arange(1, waypoint_count + 1)
    positions = harness.rig.arm.home + 0.05 * np.sin(times[:, None] * np.pi / 10) ** 4
    return Target("arm", (harness.now + 1 + times).tolist(), positions.tolist(), harness.now + 99)


def test_a_long_path_is_applied_before_the_reply_and_recorded_whole(rig, socket_directory):
    harness = GuardHarness(rig)
    report_socket = open_socket(zmq.PULL, socket_directory, REPORT_SOCKET, bind=True)
    endpoint, transport = ServoEndpoint(harness, socket_directory), SocketTransport(socket_directory)
    transport.send_command(target := make_long_path(harness))
    status = endpoint.serve_status_request(transport)
    assert (status.mode, status.event_counts) == ("running", {})

    endpoint.loop.run(iter([(time.monotonic() + 1, 0)]), [], os.getppid())  # This tick sends the telemetry.
    assert report_socket.poll(POLL_TIMEOUT_MS)
    message, *frames = report_socket.recv_multipart()
    commands = [
        command for tick in msgspec.msgpack.decode(message, type=TelemetryBatch).ticks for command in tick.commands
    ]
    assert [len(frame) for frame in frames] == [1000 * 7 * 8]
    recorded_targets = [
        replace(command, planning_time=msgspec.UNSET)
        for command in attach_waypoints(commands, iter(frames), as_lists=True)
        if isinstance(command, Target)
    ]
    assert recorded_targets == [target]


@pytest.mark.parametrize(
    ("waypoint_count", "last_row", "fault_kind"),
    [(1001, [0.0] * 7, "bad-target"), (20, [0.0] * 6, "bad-target"), (20, [np.nan] * 7, "non-finite")],
)
def test_an_invalid_long_path_is_a_fault_on_arrival(rig, socket_directory, waypoint_count, last_row, fault_kind):
    harness = GuardHarness(rig)
    endpoint, target = ServoEndpoint(harness, socket_directory), make_long_path(harness, waypoint_count)
    target.positions[-1] = last_row
    (transport := SocketTransport(socket_directory)).send_command(target)
    endpoint.run_ticks(1)
    transport.close()
    harness.assert_fault(fault_kind, "policy")


@pytest.mark.realtime
def test_only_the_newest_target_runs_after_an_outage(rig, socket_directory):
    harness = GuardHarness(rig)
    endpoint, transport = ServoEndpoint(harness, socket_directory), SocketTransport(socket_directory)
    for _ in range(40):
        transport.send_command(harness.make_target([0.03, *rig.arm.home[1:]], lifetime=0.2))
        harness.clock.sleep_until(harness.now + 0.05)
    transport.send_command(harness.make_target([-0.03, *rig.arm.home[1:]]))
    time.sleep(DELIVERY_TIME)
    status = endpoint.serve_status_request(transport)
    assert status.fault is None
    assert status.time == harness.now
    assert status.command["arm"][0] < 0


@pytest.mark.realtime
def test_a_reply_that_arrives_after_its_timeout_is_discarded(rig, socket_directory, monkeypatch):
    monkeypatch.setattr(socket_transport, "STARTUP_TIMEOUT", 0.05)
    servo = GuardHarness(rig).servo
    socket = open_socket(zmq.DEALER, socket_directory, REQUEST_SOCKET, bind=True)
    transport = SocketTransport(socket_directory)
    with pytest.raises(ServoTimeout):
        transport.wait_until(0)
    assert socket.poll(POLL_TIMEOUT_MS)
    for sequence_number in (1, 2):
        socket.send(msgspec.msgpack.encode(Reply(sequence_number, servo.get_status(float(sequence_number)), None)))
    time.sleep(DELIVERY_TIME)
    assert transport.wait_until(0).time == 2.0


INVALID_MESSAGES = {
    "pickle": pickle.dumps({"commands": []}),
    "truncated": msgspec.msgpack.encode(Request([Hold()]))[:-3],
    "empty": b"",
    "not UTF-8": msgspec.msgpack.encode(Request([StartEpisode(1, ["zone"])])).replace(b"zone", b"\xff" * 4),
    "deeply nested": b"\x81\xa8commands\x91\x81\xa1x" + b"\x91" * 30_000 + b"\xc0",
    "too many commands": msgspec.msgpack.encode(Request([Hold()] * (MAX_COMMANDS_PER_REQUEST + 1))),
    "header too large": msgspec.msgpack.encode(Request([StartEpisode(1, ["x" * 40_000])])),
    "too large": msgspec.msgpack.encode(Request([Target("arm", [0.0] * 250_000, [], 0.0)])),
}


@pytest.mark.parametrize("message_name", INVALID_MESSAGES)
def test_an_invalid_message_is_a_fault_and_the_arm_stays_powered(rig, socket_directory, message_name):
    harness = GuardHarness(rig)
    endpoint = ServoEndpoint(harness, socket_directory)
    sender = open_socket(zmq.DEALER, socket_directory, REQUEST_SOCKET)
    sender.send(INVALID_MESSAGES[message_name])
    endpoint.run_ticks()
    assert harness.guard.fault.kind == "bad-message"
    assert harness.arm.powered


def test_an_oversized_message_never_reaches_the_loop(rig, socket_directory):
    """As in a run, the servo's socket has one peer. With two, it would alternate its replies between them."""
    endpoint = ServoEndpoint(GuardHarness(rig), socket_directory)
    monitor = endpoint.socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
    monitor.rcvtimeo = POLL_TIMEOUT_MS
    transport = SocketTransport(socket_directory)
    transport.send_command(StartEpisode(1, ["x" * MAX_MESSAGE_BYTES]))

    # ZeroMQ closes the connection, and the transport reconnects.
    while recv_monitor_message(monitor)["event"] != zmq.EVENT_DISCONNECTED:
        pass
    assert recv_monitor_message(monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED
    endpoint.socket.disable_monitor()
    assert not endpoint.socket.poll(0)
    assert endpoint.serve_status_request(transport).fault is None


def test_a_flood_of_commands_is_spread_over_several_ticks(rig, socket_directory):
    harness = GuardHarness(rig)
    endpoint = ServoEndpoint(harness, socket_directory)
    sender = open_socket(zmq.DEALER, socket_directory, REQUEST_SOCKET)
    for _ in range(20):
        sender.send(msgspec.msgpack.encode(Request([Hold()] * (MAX_COMMANDS_PER_REQUEST // 2))))
    time.sleep(0.2)
    endpoint.run_ticks(1)
    assert 0 < len(harness.servo.get_tick_record().orders) <= MAX_COMMANDS_PER_REQUEST


def test_a_tick_reads_only_a_part_of_a_backlog_and_loses_no_command(rig, socket_directory, monkeypatch):
    harness, read_counts = GuardHarness(rig), Counter()
    endpoint, transport = ServoEndpoint(harness, socket_directory), SocketTransport(socket_directory)
    receive_message = zmq.Socket.recv_into

    def count_message(socket, *arguments, **options):
        read_counts[harness.servo.get_tick_record().index] += 1
        return receive_message(socket, *arguments, **options)

    monkeypatch.setattr(zmq.Socket, "recv_into", count_message)
    for episode in range(1, 251):
        transport.send_command(StartEpisode(episode))
    endpoint.serve_status_request(transport)
    assert harness.servo.output.episode == 250
    assert 0 < max(read_counts.values()) <= MAX_REQUESTS_PER_TICK


def test_a_socket_path_that_is_too_long_is_refused_with_a_remedy(socket_directory):
    with pytest.raises(BadInput, match="TMPDIR"):
        open_socket(zmq.PULL, socket_directory / ("x" * 100), "reports", bind=True)
