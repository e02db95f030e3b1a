"""Transactions on a half-duplex servo bus. The replies to a request update the host's copies of the control tables."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

from drivers.serial_port import SerialPort
from drivers.servos.protocol import ServoProtocol
from drivers.servos.registers import ControlTable, RegisterBlock
from hal.errors import DeviceError

MAX_ATTEMPTS = 5
TIMING_SAMPLE_COUNT = 9
BITS_PER_BYTE = 10  # On the wire, with the start and stop bits.
WAKEUP_MARGIN = 50e-6  # [s] by which the kernel ends a sleep late, with its default timer slack
EEPROM_WRITE_TIME = 0.03  # [s] after a write, during which a servo may ignore requests
INITIAL_LATENCY = 0.025  # [s] assumed until the bus is timed, since a USB adapter may buffer replies for 16 ms
FIRST_REPLY_MARGIN = 0.012  # [s] added to the timeout until one servo replies, since the adapter or host may be late
PACKET_GAP = 0.0003  # [s] of idle bus between two packets, for servos that require it
_get_consecutive_misses = attrgetter("consecutive_misses")


class BusServo(ControlTable):
    """The host's copy of one servo's control table, with the statistics of its replies."""

    def __init__(self, protocol: ServoProtocol, servo_id: int, joint_name: str = "") -> None:
        super().__init__(protocol.registers)
        self.id = servo_id
        self.joint_name = joint_name
        self.sample_time = 0.0  # [s] at which the last request that it replied to was sent
        self.status = 0  # The status byte of its last reply.
        self.consecutive_misses = 0
        self.lost_reply_count = 0
        self.supply_voltage = 0.0  # [V], measured at connection

    def __str__(self) -> str:
        return f"servo {self.id} ({self.joint_name})" if self.joint_name else f"servo {self.id}"


type ServoSettings = Mapping[BusServo, Mapping[str, int]]  # Register values by servo and register name.


class BusTransport:
    """One serial port with at most one transaction in progress.

    `start_transaction` and `poll_replies` do not wait for replies, so the servo tick can call them. The methods that
    block are for connection, calibration and shutdown.
    """

    def __init__(self, protocol: ServoProtocol, path: str, baud: int) -> None:
        self.protocol = protocol
        self.port = SerialPort(path, baud)
        self.baud = baud
        self._get_read_request = lru_cache(maxsize=16)(self._create_read_request)
        self._receive_buffer = b""
        self.has_missed_reply = True  # Whether the last transaction timed out, or may have in another program.
        self._latency = INITIAL_LATENCY  # [s] that the adapter and the servos add to the transmission time
        self._min_latency = 0.0  # [s], without the time to parse the replies
        # A burst is a read request that directly follows writes. After two consecutive bursts without any reply, the
        # packets are sent with gaps. The count starts at 1, so that a failure of the very first burst is sufficient.
        self._failed_burst_count = 1
        self.update_count = 0  # Incremented whenever a control table may have changed.
        self.health_update_count = 0  # The same, for the registers outside the motion block.

        # The current transaction.
        self.request_time = 0.0  # [s]
        self._block = protocol.motion_block
        self._requested_count = 0  # of servos
        self._pending_servos: dict[int, BusServo] = {}  # The servos that have not replied yet, by id.
        self._has_writes = False
        self._has_reply = False
        self._transmission_end = 0.0  # [s] at which the last reply would be complete with zero latency
        self._timeout_margin = 0.0  # [s]
        self._deadline = 0.0  # [s]
        self._poll_time = 0.0  # [s] at which the port was last read

    def start_transaction(self, servos: Sequence[BusServo], block: RegisterBlock, writes: Sequence[bytes] = ()) -> None:
        """Send the packets `writes`, then request `block` from `servos`.

        Servos that have missed replies are requested last, because a missing reply may block those after it.
        """
        if self.has_missed_reply:
            self.port.receive()  # Discard late replies, which would be mistaken for replies to this request.
            servos = sorted(servos, key=_get_consecutive_misses)
        request, servos_by_id, reply_size = self._get_read_request(block, *servos)
        self._has_writes = bool(writes)
        if self._failed_burst_count > 1:
            self._send_with_gaps(writes)
        else:
            request = b"".join(writes) + request
        self.request_time = now = time.monotonic()
        self.port.send(request)  # The remaining bookkeeping overlaps with the transmission.
        self._receive_buffer = b""
        transmission_time = BITS_PER_BYTE * (len(request) + reply_size) / self.baud
        self._transmission_end = now + transmission_time
        self._timeout_margin = (transmission_time + self._latency) / 2
        self._deadline = self._transmission_end + self._latency + self._timeout_margin + FIRST_REPLY_MARGIN
        self._pending_servos = servos_by_id.copy()
        self._requested_count = len(servos)
        self._block = block
        self._has_reply = False

    def _create_read_request(self, block: RegisterBlock, *servos: BusServo) -> tuple[bytes, dict[int, BusServo], int]:
        """Return the request for `block` from `servos`, those servos by id, and the size [bytes] of their replies."""
        servos_by_id = {servo.id: servo for servo in servos}
        reply_size = len(servos) * (block.size + self.protocol.reply_overhead)
        return self.protocol.encode_sync_read(block, servos_by_id), servos_by_id, reply_size

    def _send_with_gaps(self, packets: Sequence[bytes]) -> None:
        """Send each packet followed by `PACKET_GAP`, because a servo may drop back-to-back packets."""
        for packet in packets:
            self.port.send(packet)
            time.sleep(BITS_PER_BYTE * len(packet) / self.baud + PACKET_GAP)

    def poll_replies(self) -> bool:
        """Process the replies that have arrived, and return whether the transaction has completed or timed out."""
        pending_servos = self._pending_servos
        if not pending_servos:
            return True
        self._poll_time = time.monotonic()
        timed_out = self._poll_time >= self._deadline
        if received := self.port.receive():
            self._store_replies(received)
        if pending_servos:
            if not self._has_reply and len(pending_servos) < self._requested_count:
                # The bus works, so a servo whose reply does not follow shortly is unresponsive.
                self._has_reply, timed_out = True, False
                self._deadline = max(time.monotonic(), self._transmission_end + self._latency) + self._timeout_margin
            if not timed_out:
                return False
            for servo in pending_servos.values():
                servo.consecutive_misses += 1
                servo.lost_reply_count += 1
            self._pending_servos = {}
        missed_count = len(pending_servos)
        if self._has_writes and self._failed_burst_count <= 1:
            self._failed_burst_count = self._failed_burst_count + 1 if missed_count == self._requested_count else 0
        self.has_missed_reply = missed_count > 0
        return True

    def _store_replies(self, received: bytes) -> None:
        """Copy each reply of a pending servo that `received` completes to its control table."""
        protocol, pending_servos, request_time = self.protocol, self._pending_servos, self.request_time
        address, size = self._block
        self.update_count += 1
        if self._block is not protocol.motion_block:
            self.health_update_count += 1
        block_slice = slice(address, address + size)
        max_length = size + size // 3 + protocol.reply_overhead  # Byte stuffing adds at most a third.
        replies, self._receive_buffer = protocol.parse_packets(self._receive_buffer + received, max_length)
        for reply in replies:
            if len(reply.data) == size and (servo := pending_servos.pop(reply.id, None)) is not None:
                servo.memory[block_slice] = reply.data
                servo.sample_time, servo.status, servo.consecutive_misses = request_time, reply.code, 0

    def wait_until_idle(self) -> None:
        """Block until the transaction ends. Sleep until the last reply is due, since each wake-up costs CPU time."""
        if not self._pending_servos:
            return
        time.sleep(max(self._transmission_end + self._min_latency - WAKEUP_MARGIN - time.monotonic(), 0.0))
        while not self.poll_replies():
            self.port.wait_readable(self._deadline - time.monotonic())

    def read_block(
        self, servos: Sequence[BusServo], block: RegisterBlock, max_attempts: int = MAX_ATTEMPTS
    ) -> list[BusServo]:
        """Read `block` from `servos`, blocking, and return those that did not reply in `max_attempts` requests."""
        self.wait_until_idle()
        unresponsive_servos = list(servos)
        for _ in range(max_attempts):
            if not unresponsive_servos:
                break
            self.start_transaction(unresponsive_servos, block)
            self.wait_until_idle()
            unresponsive_servos = [servo for servo in unresponsive_servos if servo.consecutive_misses]
            unresponsive_servos = (
                unresponsive_servos[1:] + unresponsive_servos[:1]
            )  # The first one may have blocked the others.
        return unresponsive_servos

    def measure_cycle_time(self, servos: Sequence[BusServo]) -> float:
        """Return the shortest duration [s] of several reads of `servos`.

        This also sets the reply timeout to 1.5 times the median duration.
        """
        self._latency, self._min_latency = INITIAL_LATENCY, 0.0
        durations, latencies, arrival_latencies = [], [], []
        for _ in range(TIMING_SAMPLE_COUNT):
            self.read_block(servos, self.protocol.motion_block, max_attempts=1)
            durations.append(time.monotonic() - self.request_time)
            latencies.append(time.monotonic() - self._transmission_end)
            arrival_latencies.append(self._poll_time - self._transmission_end)
        self._latency, self._min_latency = statistics.median(latencies), min(arrival_latencies)
        return min(durations)

    def write_and_verify(self, settings: ServoSettings) -> Iterator[list[bytes]]:
        """Yield the packets that write `settings`, until the control tables show those values.

        The caller must send each list and read the registers back before it resumes the generator, because a servo
        drops an invalid write without an error. Raise `DeviceError` after `MAX_ATTEMPTS`.
        """
        for _ in range(MAX_ATTEMPTS):
            yield [
                self.protocol.encode_sync_write(name, {servo.id: value for servo, value in values.items()})
                for name, values in _group_by_register(settings).items()
            ]
            settings = {
                servo: values
                for servo, values in settings.items()
                if servo.consecutive_misses or any(servo[name] != value for name, value in values.items())
            }
            if not settings:
                return
        servo, values = next(iter(settings.items()))
        if servo.consecutive_misses:
            raise DeviceError(f"{servo} does not respond on {self.port.path}")
        rejected_values = ", ".join(f"{name} = {value}" for name, value in values.items() if servo[name] != value)
        raise DeviceError(f"{servo} rejected {rejected_values} in {MAX_ATTEMPTS} attempts")

    def write_registers(self, settings: ServoSettings, block: RegisterBlock) -> None:
        """Write `settings`, blocking, and verify them by reading `block`, which must contain their registers."""
        for writes in self.write_and_verify(settings):
            self._send_with_gaps(writes)
            time.sleep(EEPROM_WRITE_TIME)
            self.read_block(list(settings), block)

    def write_eeprom(self, settings: ServoSettings) -> None:
        """Unlock the EEPROM, write and verify `settings` one register at a time, and lock it again. This blocks."""
        protocol = self.protocol
        self.write_registers(dict.fromkeys(settings, protocol.unlock_settings), protocol.health_block)
        try:
            for name, values in _group_by_register(settings).items():
                self.write_registers({servo: {name: value} for servo, value in values.items()}, protocol.eeprom_block)
        finally:
            self.write_registers(dict.fromkeys(settings, protocol.lock_settings), protocol.health_block)

    def close(self) -> None:
        self.port.close()


def _group_by_register(settings: ServoSettings) -> dict[str, dict[BusServo, int]]:
    """Return the values of `settings` by register name and servo. Registers keep their sequence of first occurrence."""
    values_by_register: dict[str, dict[BusServo, int]] = {}
    for servo, values in settings.items():
        for name, value in values.items():
            values_by_register.setdefault(name, {})[servo] = value
    return values_by_register
