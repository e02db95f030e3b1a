"""The checks of a target that need no planning: its shape, its values and its times."""

import math
from itertools import chain
from operator import lt

import numpy as np
from msgspec import UNSET

from controllers.messages import Target
from hal.errors import Fault, FaultKind
from hal.rig import Part

MAX_WAYPOINTS = 1000


def is_well_formed(target: Target, part: Part) -> bool:
    """Return whether `target` has 1 to MAX_WAYPOINTS increasing times, each with a value for every joint of `part`."""
    times = target.times
    for rows in target.tables:
        row_lengths = {rows.shape[1]} if isinstance(rows, np.ndarray) else set(map(len, rows))
        if len(rows) != len(times) or row_lengths != {len(part.joints)}:
            return False
    return len(times) <= MAX_WAYPOINTS and all(map(lt, times, times[1:]))


def is_finite(target: Target) -> bool:
    for rows in ([target.times, [target.expiry_time, target.planning_time or 0.0]], *target.tables):
        if not (np.isfinite(rows).all() if isinstance(rows, np.ndarray) else all(map(math.isfinite, chain(*rows)))):
            return False
    return True


def find_target_fault(target: Target, now: float, *, has_valid_shape: bool) -> Fault | None:
    """Return the fault that `target` causes at `now` [s], a result of `Target.compensate_stalls`, if any."""
    if not is_finite(target):
        return Fault(FaultKind.NON_FINITE, "policy", f"a target for {target.part[:40]!r} is NaN or infinite")
    if not has_valid_shape:
        return Fault(FaultKind.BAD_TARGET, "policy", f"a target for {target.part[:40]!r} has the wrong shape")
    if now > target.expiry_time:
        detail = f"a target arrived {(now - target.expiry_time) * 1e3:.0f} ms after its expiry time"
        return Fault(FaultKind.EXPIRED, "policy", detail)
    return None


def is_late(target: Target, now: float) -> bool:
    """Return whether `target` arrived after its last waypoint's time. One with a `planning_time` arrived earlier."""
    return target.planning_time is UNSET and now > target.times[-1]
