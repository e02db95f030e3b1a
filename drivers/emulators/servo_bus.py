"""A half-duplex bus of emulated Dynamixel or Feetech servos."""

import time

from drivers.emulators.firmware import Firmware
from drivers.emulators.transport import PtyLink
from drivers.servos.dynamixel import FAST_SYNC_READ, REBOOT, DynamixelX
from drivers.servos.protocol import BROADCAST_ID, PING, READ, SYNC_READ, SYNC_WRITE, WRITE, Packet, ServoProtocol

# [s] before each reply. A real bus of six STS3215 takes 1.8 ms for a sync read, of which 1.0 ms is transmission time.
RETURN_DELAYS = {"Dynamixel": 20e-6, "Feetech": 130e-6}
PACKET_TIMEOUT = 0.02  # [s] without input after which an incomplete packet is discarded
MAX_REQUEST_LENGTH = 1024  # [bytes]
MAX_ADDRESS = 250
INSTRUCTION_ERROR = 2


class EmulatedServoBus:
    """Parses the requests that arrive on `link`, and sends the replies of `servos`."""

    def __init__(self, protocol: ServoProtocol, baud: int) -> None:
        self.protocol, self.link = protocol, PtyLink(baud)
        self.servos: list[Firmware] = []
        self.missing_reply_blocks_others = False  # whether a sync read ends at the first servo that does not reply
        self.return_delay = RETURN_DELAYS[protocol.name]
        self.needs_packet_gap = False  # whether a packet is dropped if it immediately follows another
        self.write_count = 0  # of requests that would change a servo
        self._buffer = b""
        self._input_time = 0.0

    def handle_input(self) -> None:
        """Read from the link, and handle each complete request."""
        now = time.monotonic()
        if now - self._input_time > PACKET_TIMEOUT:
            self._buffer = b""
        self._input_time = now
        received = self._buffer + self.link.receive()
        requests, self._buffer = self.protocol.parse_packets(received, MAX_REQUEST_LENGTH, replies=False)
        for request in requests[:1] if self.needs_packet_gap else requests:
            addressed_servos = {
                servo_id: servo
                for servo in self.servos
                if not servo.silent and request.id in (servo_id := servo["id"], BROADCAST_ID)
            }
            for servo in addressed_servos.values():
                servo.record_packet_time(now)
            self._handle_request(request, addressed_servos)

    def _handle_request(self, request: Packet, servos: dict[int, Firmware]) -> None:
        """`servos` holds the servos that `request` addresses, by ID."""
        field_size = self.protocol.address_size
        address = int.from_bytes(request.data[:field_size], "little")
        size = int.from_bytes(request.data[field_size : 2 * field_size], "little")
        payload = request.data[2 * field_size :]
        if request.code in (READ, SYNC_READ, FAST_SYNC_READ, SYNC_WRITE) and address + size > MAX_ADDRESS:
            return
        self.write_count += request.code in (WRITE, SYNC_WRITE, REBOOT)
        if request.code == SYNC_WRITE:
            for offset in range(0, len(payload) - size, size + 1):
                if payload[offset] in servos:
                    servos[payload[offset]].write(address, payload[offset + 1 : offset + 1 + size])
        elif request.code == SYNC_READ:
            for reply in self._read_servos(servos, payload, address, size):
                self._send_reply(reply)
        elif request.code == FAST_SYNC_READ and isinstance(self.protocol, DynamixelX):
            replies = self._read_servos(servos, payload, address, size)
            self.link.send(self.protocol.encode_fast_sync_reply(replies), self.return_delay)
        else:
            for servo_id, servo in servos.items():
                error, data = self._execute_instruction(servo, request, address, size)
                if request.id != BROADCAST_ID or request.code == PING:
                    self._send_reply(Packet(servo_id, servo.get_status_byte(error), data))

    def _execute_instruction(self, servo: Firmware, request: Packet, address: int, size: int) -> tuple[int, bytes]:
        """Return the error number and the data of the reply of `servo` to a request that is not a sync instruction."""
        is_dynamixel = isinstance(self.protocol, DynamixelX)
        if request.code == PING:
            return 0, servo.read(0, 2) + servo.read(6, 1) if is_dynamixel else b""  # the model and firmware version
        if request.code == READ:
            return 0, servo.read(address, size)
        if request.code == WRITE and address + len(request.data) <= MAX_ADDRESS:
            return servo.write(address, request.data[self.protocol.address_size :]), b""
        if request.code == REBOOT and is_dynamixel:
            servo.restart()
            return 0, b""
        return INSTRUCTION_ERROR, b""

    def _read_servos(self, servos: dict[int, Firmware], servo_ids: bytes, address: int, size: int) -> list[Packet]:
        """Return the replies to a sync read of `size` bytes at `address`, in the order of `servo_ids`."""
        replies = []
        for servo_id in servo_ids:
            if servo := servos.get(servo_id):
                replies.append(Packet(servo_id, servo.get_status_byte(), servo.read(address, size)))
            elif self.missing_reply_blocks_others:
                break
        return replies

    def _send_reply(self, reply: Packet) -> None:
        self.link.send(self.protocol.encode_packet(reply, reply=True), self.return_delay)

    def step(self, now: float, period: float) -> None:
        """Run each servo's firmware for a physics step of `period` [s] at time `now` [s]."""
        for servo in self.servos:
            servo.step(now, period)
