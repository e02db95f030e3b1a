"""The bridge server, which replies to each request with a sample of the addressed device."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec
import zmq
from zmq.auth.thread import ThreadAuthenticator

from drivers.remote.motor_session import MotorSession
from drivers.remote.wire_format import (
    GOAL_TIMEOUT,
    MAX_BATCH_SIZE,
    MAX_ERROR_LENGTH,
    MAX_REQUEST_BYTES,
    OLDEST_VERSION,
    POLLIN,
    VERSION,
    Operation,
    Reply,
    Request,
    open_bridge_socket,
)
from hal.clock import Clock
from hal.errors import BadInput, DeviceError, describe_error
from hal.rig import DeviceConfig, Part, TactilePart, TrackerPart

RATE_WINDOW = 0.1  # [s]
MAX_REQUESTS = 500  # Per client and `RATE_WINDOW`. The fastest servo loop sends 100.
ERROR_RETENTION = 2 * GOAL_TIMEOUT  # [s] for which an error is repeated, so that every polling client receives it
IDLE_POLL_PERIOD_MS = 5
READ_ONLY_OPERATIONS = (Operation.HELLO, Operation.READ)
EXPIRING_OPERATIONS = (Operation.ENABLE, Operation.WRITE, Operation.RELEASE)
ERROR_CLEARING_OPERATIONS = (Operation.ENABLE, Operation.HOLD, Operation.RELEASE)
_SEND_MORE_FLAGS = int(zmq.NOBLOCK | zmq.SNDMORE)  # `send_multipart` repeats this slow enum operation in every call.
type ReplyFields = dict[str, Any]  # Keyword arguments of `Reply`.


def generate_keys(key_directory: Path) -> None:
    """Create `key_directory` with a CURVE key pair for the server and one for the client."""
    try:
        key_directory.mkdir(mode=0o700, parents=True)
        for name in ("server", "client"):
            _, secret_path = zmq.auth.create_certificates(key_directory, name)
            Path(secret_path).chmod(0o600)
    except OSError as error:
        raise BadInput(f"cannot create keys in {key_directory}: {error.strerror}") from error


class _RetainedError(msgspec.Struct):
    """A device error, stored because a threaded device raises it only once, perhaps to the idle poll or an observer."""

    message: str
    expiry_time: float = math.inf  # [s], set when a client first receives the error


class BridgeServer:
    """Serves `devices`, each given by name as its rig section and its open driver."""

    def __init__(
        self,
        devices: Mapping[str, tuple[DeviceConfig, Any]],
        clock: Clock,
        address: str,
        key_directory: Path | None = None,
        *,
        unlimited_effort: Collection[str] = (),
    ) -> None:
        """Bind `address`. Each part's motors must enforce its `max_effort`, unless it is in `unlimited_effort`."""
        self._devices = devices
        self._clock = clock
        self._sessions = {
            name: MotorSession(section, device, effort_limited=name not in unlimited_effort)
            for name, (section, device) in devices.items()
            if isinstance(section, Part)
        }
        self._errors: dict[str, _RetainedError] = {}  # By device name.
        self._logged_errors: dict[str, str] = {}  # The last message passed to `on_device_error`, by device name.
        self._request_counts: Counter[bytes] = Counter()  # By client, in the current rate window.
        self._window_start = clock.now()
        self._encode_reply = msgspec.msgpack.Encoder().encode
        self._decode_request = msgspec.msgpack.Decoder(Request).decode

        self.before_enable: Callable[[], None] = lambda: None  # It raises `DeviceError` to reject an `enable`.
        self.on_device_error: Callable[[str, str], None] = lambda name, message: None
        self.reply_sink: Callable[[list[bytes]], None] = self.send_reply  # An emulator replaces it to delay replies.

        self._context = zmq.Context()
        self._authenticator = ThreadAuthenticator(self._context)
        if key_directory:  # Without an authenticator, CURVE admits anyone who knows the server's public key.
            self._authenticator.start()
            self._authenticator.configure_curve(location=key_directory)
        try:
            self.socket = open_bridge_socket(self._context, address, key_directory, MAX_REQUEST_BYTES, server=True)
        except BaseException:
            self.close()
            raise
        self.address = self.socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def serve_until(self, should_stop: Callable[[], bool]) -> None:
        """Handle requests until `should_stop` returns True."""
        while not should_stop():
            if not self.socket.poll(IDLE_POLL_PERIOD_MS):
                for name in self._devices:  # A driver without a thread makes progress only while it is polled.
                    self._sample_or_retain_error(name, None, skip_images=True)
            self.handle_requests()

    def handle_requests(self) -> None:
        """Check the goal timeouts, and reply to up to `MAX_BATCH_SIZE` queued requests, without blocking."""
        for _ in range(MAX_BATCH_SIZE):
            now = self._clock.now()
            for session in self._sessions.values():
                session.check_timeout(now)
            if not int(self.socket.get(zmq.EVENTS)) & POLLIN:
                return
            client_id, *frames = self.socket.recv_multipart(zmq.NOBLOCK)
            try:
                if len(frames) > 1:  # ZeroMQ limits the size of each frame, but not their total.
                    raise ValueError(f"it has {len(frames)} frames, not one")
                request = self._decode_request(frames[0])
            except (msgspec.DecodeError, ValueError) as error:
                reply = Reply(Operation.READ, 0.0, now, error=f"invalid request: {error}")
            else:
                reply = self._handle_request(client_id, request)
            self.reply_sink([client_id, self._encode_reply(reply)])

    def send_reply(self, frames: list[bytes]) -> None:
        """Send `frames`, which are a client's id and an encoded reply, without blocking."""
        client_id, reply = frames
        self.socket.send(client_id, _SEND_MORE_FLAGS)
        self.socket.send(reply, zmq.NOBLOCK)

    def _handle_request(self, client_id: bytes, request: Request) -> Reply:
        """Execute `request` and return its reply, which carries any error."""
        operation = request.operation
        if operation in EXPIRING_OPERATIONS and not 0 <= self._clock.now() - request.last_server_time <= GOAL_TIMEOUT:
            operation = Operation.READ  # The request has expired, and the reply shows that it was not executed.
        try:
            self._enforce_rate_limit(client_id)
            self._validate_request(request)
            if operation not in READ_ONLY_OPERATIONS:
                self._execute_command(client_id, request)
            fields = self._sample_or_raise(request.device_name, operation, request.last_sample_time)
            if operation is Operation.HELLO:
                fields |= self._get_handshake_fields(request)
        except Exception as error:  # This includes a bug in one driver, since the other devices must still be served.
            fields = {"error": describe_error(error)[:MAX_ERROR_LENGTH]}
        if operation is Operation.HELLO and request.version != OLDEST_VERSION:  # Version 1 rejects unknown keys.
            fields["version"] = VERSION
        return Reply(operation, request.request_time, self._clock.now(), **fields)

    def _enforce_rate_limit(self, client_id: bytes) -> None:
        if (now := self._clock.now()) - self._window_start > RATE_WINDOW:
            self._window_start, self._request_counts = now, Counter()
        self._request_counts[client_id] += 1
        if self._request_counts[client_id] > MAX_REQUESTS:
            raise DeviceError(
                f"more than {MAX_REQUESTS} requests arrived in {RATE_WINDOW * 1e3:.0f} ms", remedy="send fewer"
            )

    def _validate_request(self, request: Request) -> None:
        if not OLDEST_VERSION <= request.version <= VERSION:
            raise DeviceError(f"this server supports versions {OLDEST_VERSION} to {VERSION}, not {request.version}")
        if request.device_name not in self._devices:
            raise DeviceError(f"this server has no {request.device_name}; it has {', '.join(self._devices)}")

    def _execute_command(self, client_id: bytes, request: Request) -> None:
        name, is_tare = request.device_name, request.operation is Operation.TARE
        section, device = self._devices[name]
        if is_tare and isinstance(section, TactilePart):
            device.tare()
        elif not is_tare and name in self._sessions:
            self._sessions[name].handle_request(client_id, request, self._clock.now(), self.before_enable)
        else:
            raise DeviceError(f"the {name} does not support the operation {request.operation}")

    def _get_handshake_fields(self, request: Request) -> ReplyFields:
        """Return the fields that only the reply to `hello` has."""
        section, device = self._devices[request.device_name]
        fields: ReplyFields = {"names": section.names} if isinstance(section, Part | TactilePart) else {}
        if session := self._sessions.get(request.device_name):
            if request.version != OLDEST_VERSION:
                fields["max_effort"] = session.max_effort
            if (held_position := device.held()) is not None:
                fields["held_position"] = list(map(float, held_position))
        return fields

    def _sample_or_raise(self, name: str, operation: Operation, last_sample_time: float | None) -> ReplyFields:
        """Return a sample of the device `name`, or raise its retained error and start that error's expiry timer."""
        errors = self._errors
        if operation in ERROR_CLEARING_OPERATIONS and name in errors and errors[name].expiry_time < math.inf:
            del errors[name]  # The client has reacted to the error, and needs the result of this request.
        fields = self._sample_or_retain_error(name, last_sample_time)
        if error := errors.get(name):
            error.expiry_time = min(error.expiry_time, self._clock.now() + ERROR_RETENTION)
            raise DeviceError(error.message)
        return fields

    def _sample_or_retain_error(
        self, name: str, last_sample_time: float | None, *, skip_images: bool = False
    ) -> ReplyFields:
        """Return a sample of the device `name`. If reading fails, retain and log the error, and return no fields."""
        if name in self._errors and self._clock.now() > self._errors[name].expiry_time:
            del self._errors[name]
        try:
            return self._sample_device(name, last_sample_time, skip_images=skip_images)
        except Exception as error:
            message = self._errors.setdefault(name, _RetainedError(describe_error(error))).message
            if self._logged_errors.get(name) != message:
                self._logged_errors[name] = message
                self.on_device_error(name, message)
            return {}

    def _sample_device(self, name: str, last_sample_time: float | None, *, skip_images: bool) -> ReplyFields:
        section, device = self._devices[name]
        if name in self._sessions:
            state = device.read()
            return {
                "sample_time": state.time,
                "position": list(map(float, state.position)),
                "effort": list(map(float, state.effort)),
                "temperature": float(state.temperature),
            }
        if isinstance(section, TactilePart):
            touch = device.read()
            return {"sample_time": touch.time, "pressed": list(map(bool, touch.pressed))}
        if isinstance(section, TrackerPart):
            track = device.read()
            return {"sample_time": track.time, "ball_position": track.ball, "tool_position": track.tool}
        if skip_images or device.newest() == last_sample_time:
            return {"sample_time": last_sample_time}
        frame = device.capture()
        return {"sample_time": frame.time, "left_image": frame.left.tobytes(), "right_image": frame.right.tobytes()}

    def close(self) -> None:
        self._authenticator.stop()
        self._context.destroy(linger=0)
