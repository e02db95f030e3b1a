"""The write-and-read cycle of one servo bus, shared by all parts that are connected to it.

The cycle has no thread and does not block. Each servo tick processes the replies that have arrived, and starts the next
cycle if the bus is idle. A servo's bus watchdog therefore expires once the ticks stop.
"""

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache

from drivers.servos.protocol import ServoProtocol
from drivers.servos.transport import BusServo, BusTransport
from hal.errors import DeviceError

HEALTH_PERIOD = 0.2  # [s] between two reads of the health block
GOAL_WAIT_TIMEOUT = 0.012  # [s] after which a cycle starts even if a part has not supplied its goals


class ServoGroup:
    """The servos of one part, and the writes that the part has queued."""

    def __init__(self, servos: list[BusServo], min_period: float) -> None:
        self.servos = servos
        self.min_period = min_period  # [s] after a cycle before this part requests the next one
        self.ids = tuple(servo.id for servo in servos)
        self.goals: Sequence[int] = ()  # [ticks] of each servo, or empty once they have been sent
        self.duty_caps: dict[int, int] = {}  # The duty caps that change with these goals, by servo id.
        self.is_enabled = False
        self.pending_writes: Iterator[list[bytes]] | None = None  # See `BusTransport.write_and_verify`.
        self.error: DeviceError | None = None


class ServoBus(BusTransport):
    """Combines the writes and reads of all `groups` into one transaction per cycle."""

    def __init__(self, protocol: ServoProtocol, path: str, baud: int) -> None:
        super().__init__(protocol, path, baud)
        self.groups: list[ServoGroup] = []
        self._health_read_time = 0.0  # [s]
        self._get_write_encoder = lru_cache(maxsize=64)(protocol.create_sync_write_encoder)

    def poll_bus(self, *, after_write: bool = False) -> None:
        """Process replies, and start a cycle if one is due. Pass `after_write` when a part has just queued its goals.

        A cycle is due once every enabled part has queued its goals, so that all are sent in the same tick.
        """
        if self.poll_replies() and self._is_cycle_due(after_write):
            self.start_cycle()

    def _is_cycle_due(self, after_write: bool) -> bool:
        elapsed_time = time.monotonic() - self.request_time
        if elapsed_time > GOAL_WAIT_TIMEOUT:
            return True
        is_due = False
        for group in self.groups:
            if group.is_enabled and not (after_write and group.goals):
                return False
            is_due = is_due or elapsed_time >= group.min_period
        return is_due

    def start_cycle(self) -> None:
        """Send each group's next pending writes or else its goals, and request a register block from all servos."""
        protocol = self.protocol
        writes: list[bytes] = []
        goal_ids: tuple[int, ...] = ()
        goals: list[int] = []
        duty_caps: dict[int, int] = {}
        servos: list[BusServo] = []
        for group in self.groups:
            servos += group.servos
            if group.pending_writes:
                try:
                    writes += next(group.pending_writes)
                except StopIteration:
                    group.pending_writes = None
                except DeviceError as error:
                    group.pending_writes, group.error = None, error
            if group.goals and group.is_enabled and not group.pending_writes and not group.error:
                goal_ids += group.ids
                goals += group.goals
                group.goals = ()
                if group.duty_caps:
                    duty_caps |= group.duty_caps
        has_new_alert = False
        for servo in servos:
            if servo.status and servo.status & protocol.alert_mask and not servo["error"]:
                has_new_alert = True
        block = protocol.motion_block
        if writes or has_new_alert or self.request_time - self._health_read_time > HEALTH_PERIOD:
            block = protocol.verification_block if writes else protocol.health_block
            self._health_read_time = self.request_time
        if duty_caps:
            writes.append(self._get_write_encoder("duty_cap", tuple(duty_caps))(duty_caps.values()))
            # Assume that the write succeeds. If it is lost, the next health read corrects the copy, and it is resent.
            for servo in servos:
                if servo.id in duty_caps:
                    servo["duty_cap"] = duty_caps[servo.id]
            self.update_count += 1
        if goals:
            writes.append(self._get_write_encoder("goal", goal_ids)(goals))
        self.start_transaction(servos, block, writes)

    def flush_writes(self, group: ServoGroup) -> None:
        """Block until the pending writes and goals of `group` have been sent."""
        self.wait_until_idle()
        while group.pending_writes or (group.goals and group.is_enabled and not group.error):
            self.start_cycle()
            self.wait_until_idle()
