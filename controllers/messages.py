"""The commands that the policy side sends, the status that the servo side returns, and the records of each tick.

Recordings store the commands, `Event` and `Tick`. A command's tag and its `field(name=...)` are the stored names, and
so are the class and field names of `Event` and `Tick`. tests/controllers/test_messages.py fails if one changes.
"""

from enum import StrEnum

import msgspec
from msgspec import UNSET, UnsetType, field

from hal.errors import Fault
from hal.values import Track


class Mode(StrEnum):
    """The states of the guard. `TRANSITIONS` in controllers/guard/modes.py connects them."""

    DISABLED = "disabled"
    HOLDING = "holding"
    RUNNING = "running"
    RETREATING = "retreating"
    STOPPING = "stopping"
    FAULTED = "faulted"


class EventKind(StrEnum):
    """The kinds of the guard's events that are not faults. The event of a fault has its `FaultKind`."""

    JOINT_LIMIT = "joint-limit"
    PATH_CHANGED = "path-changed"
    WORKSPACE = "workspace"
    SELF_COLLISION = "self-collision"
    TOOL_SPEED = "tool-speed"
    APPROACH_SPEED = "approach-speed"
    LATE = "late"
    CONTACT = "contact"
    BLOCKED = "blocked"
    OVERHEAT_WARNING = "hot"
    OPERATOR_STOP = "operator-stop"
    TARE_REFUSED = "tare-refused"


class _CommandBase(msgspec.Struct, frozen=True, tag_field="order", forbid_unknown_fields=True):
    pass


class Target(_CommandBase, frozen=True, tag="Target"):
    """The only motion command: waypoints for one part of the rig."""

    part: str = field(name="part")
    times: list[float] = field(name="times")  # [s] on the robot's clock, increasing
    positions: list[list[float]] = field(name="positions")  # [rad], one row for each time
    # [s]; it is a fault if the target arrives after this time, or if the part is still moving then.
    expiry_time: float = field(name="expires")
    # [rad/s]; without them, the part stops at the last waypoint.
    velocities: list[list[float]] | None = field(default=None, name="velocities")
    # Set for a move away from a contact: these zones do not brake the arm, and only `max_gap` counts as a block.
    departure_zones: list[str] | None = field(default=None, name="leaving")
    # [s] the `Status.stall_time` that the times are based on. If set, later stalls delay the target.
    stall_time: float | None = field(default=None, name="stalled")
    # [s] like `times`: the time from which the motion was planned. The servo side sets it, if it validates the target
    # before the tick that applies it. Otherwise it is not stored.
    planning_time: float | UnsetType = field(default=UNSET, name="planned")

    def compensate_stalls(self, now: float, stall_time: float) -> float:
        """Return `now` [s], less the part of the total `stall_time` [s] that the target's sender did not know of."""
        return now if self.stall_time is None else now - (stall_time - self.stall_time)

    @property
    def tables(self) -> list[list[list[float]]]:
        """The positions, and the velocities if there are any. In the servo process, a long path has NumPy arrays."""
        return [self.positions] if self.velocities is None else [self.positions, self.velocities]

    @property
    def goal(self) -> list[float]:
        """The last waypoint [rad]."""
        return list(map(float, self.positions[-1]))

    @property
    def is_path(self) -> bool:
        """True for a timed path, and false for a single goal, to which the guard plans the motion."""
        return len(self.times) > 1 or bool(self.velocities)


class Heartbeat(_CommandBase, frozen=True, tag="Beat"):
    """Reset the guard's watchdog on the policy side. Every other command does that too."""


class StartEpisode(_CommandBase, frozen=True, tag="Begin"):
    """Start a new episode, and reset the block count."""

    episode: int = field(name="episode")
    # The tactile zones that the task is meant to press. A block while one is pressed is not counted.
    expected_zones: list[str] = field(default_factory=list, name="wanted")


class Enable(_CommandBase, frozen=True, tag="Enable"):
    """Switch the torque on, and hold the current position."""

    # [rad] the goals of motors that are already powered, by part. The servo side sets this field.
    held_goals: dict[str, list[float]] = field(default_factory=dict, name="held")


class Hold(_CommandBase, frozen=True, tag="Hold"):
    """Brake, and then hold the position."""


class OperatorStop(_CommandBase, frozen=True, tag="Halt"):
    """Brake, hold the position, and ignore every later command except `Abort`."""

    reason: str = field(name="reason")


class Abort(_CommandBase, frozen=True, tag="Abort"):
    """Latch a fault that was detected outside the guard."""

    fault: Fault = field(name="fault")


class Reset(_CommandBase, frozen=True, tag="Reset"):
    """Clear a latched fault."""


class Release(_CommandBase, frozen=True, tag="Release"):
    """Switch the torque off, if the robot is at rest and either in its park pose or `skip_park_check` is set."""

    skip_park_check: bool = field(default=False, name="anywhere")


class Tare(_CommandBase, frozen=True, tag="Tare"):
    """Take the current tactile readings as the baseline for no contact. Refused while the hand is grasping."""


Command = Target | Heartbeat | StartEpisode | Enable | Hold | OperatorStop | Abort | Reset | Release | Tare


class Event(msgspec.Struct, frozen=True):
    """A safety intervention by the guard."""

    time: float  # [s]
    kind: str  # the value of an `EventKind`, or of a `FaultKind` if `fault` is true
    device: str
    detail: str
    fault: bool


class Status(msgspec.Struct, frozen=True):
    """The state of the servo side, as the policy side receives it."""

    time: float  # [s]
    mode: Mode
    is_moving: bool
    fault: Fault | None
    stop_reason: str  # why the operator stopped the robot; empty otherwise
    overheat_warning: Fault | None  # set once a part has reached its `warn_temperature`
    position: dict[str, list[float]]  # [rad] measured, by part
    command: dict[str, list[float]]  # [rad] last sent, by part
    command_velocity: dict[str, list[float]]  # [rad/s]
    touch_times: list[float]  # [s] at which each tactile zone was last pressed
    event_counts: dict[str, int]  # the number of events so far, by kind
    stall_time: float  # [s] the total duration of skipped ticks, during which every motion was paused
    tracks: list[Track] = []  # the tracker's most recent samples


class Tick(msgspec.Struct, array_like=True, gc=False):
    """The guard's inputs and outputs in one tick. Joint values are in the order of `Rig.joints`."""

    time: float  # [s] the tick's deadline
    index: int
    episode: int
    mode: str  # the value of a `Mode`
    measured: list[float]  # [rad]
    requested: list[float]  # [rad] the last waypoint of the newest target, before any limit
    sent: list[float]  # [rad]
    effort: list[float]  # [N m]
    temperature: list[float]  # [deg C] of each part
    sampled: list[float]  # [s] the sample time of each part, and then of the tactile sensor
    pressed: list[bool]
    orders: list[Command]
