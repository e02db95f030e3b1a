"""Validation of what drivers return. Any numeric sequence or scalar, such as NumPy's, becomes plain Python values."""

from collections.abc import Iterable

from hal.errors import DeviceError
from hal.values import JointState, Touch, Track


def validate_vector(values: Iterable[float], length: int, field: str) -> list[float]:
    """Return a copy of `values` as floats. Raises `DeviceError`, naming `field`, unless there are `length` numbers."""
    try:
        vector = list(map(float, values))
    except (TypeError, ValueError) as error:
        raise DeviceError(f"the driver's {field} is not a sequence of numbers: {error}") from error
    if len(vector) != length:
        raise DeviceError(f"the driver's {field} has {len(vector)} values; expected {length}")
    return vector


def validate_joint_state(state: JointState, joint_count: int) -> JointState:
    position = validate_vector(state.position, joint_count, "position")
    effort = validate_vector(state.effort, joint_count, "effort")
    return JointState(float(state.time), position, effort, float(state.temperature))


def validate_touch(touch: Touch, zone_count: int, previous_touch: Touch | None) -> Touch:
    """Return `touch` with a list of `zone_count` booleans. `previous_touch` is the last result, if there is one."""
    pressed = touch.pressed
    if previous_touch and type(pressed) is list and pressed == previous_touch.pressed:  # fast path
        return Touch(float(touch.time), previous_touch.pressed)
    return Touch(float(touch.time), list(map(bool, validate_vector(pressed, zone_count, "list of zones"))))


def validate_track(track: Track) -> Track:
    return Track(float(track.time), _validate_point(track.ball, "ball"), _validate_point(track.tool, "tool"))


def _validate_point(point: Iterable[float] | None, field: str) -> tuple[float, float, float] | None:
    if point is None:
        return None
    x, y, z = validate_vector(point, 3, f"{field} position")
    return x, y, z
