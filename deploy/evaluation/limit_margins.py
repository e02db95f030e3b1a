"""How close the robot came to each of its limits while its torque was enabled, per run and per episode."""

from itertools import chain

import numpy as np

from controllers.guard.collision_model import CollisionModel
from controllers.messages import Enable, Mode, Tick
from hal.rig import Rig
from hal.urdf import parse_model
from hal.values import Array

TICKS_PER_BLOCK = 250  # processed together, as arrays
# These names are keys of `closest_approach` in `--json`, and columns of episodes.csv.
DERIVATIVE_METRICS = ("velocity_share", "acceleration_share", "jerk_share")
LIMIT_METRICS = (
    "position_margin",
    *DERIVATIVE_METRICS,
    "effort_share",
    "temperature_margin",
    "tool_speed_share",
    "workspace_margin",
)
# Margins are negated internally, so that the worst value of every metric is its maximum.
_METRIC_SIGNS = [-1 if metric.endswith("margin") else 1 for metric in LIMIT_METRICS]

LimitMargins = dict[str, dict[str, float | None]]  # by metric, then by joint or part; None where unknown


class LimitMarginTracker:
    """A sink for ticks that keeps the worst value of each of `LIMIT_METRICS`.

    Derivatives and the tool speed are computed from the commands, because finite differences of measured positions are
    mostly noise. The other metrics use measured values.
    """

    def __init__(self, rig: Rig, period: float) -> None:
        self._rig, self._period = rig, period
        self._collision_model = CollisionModel(rig, 1.0)
        joints, model = rig.joints, parse_model(rig.model)
        self._lower_limits, self._upper_limits, self._max_efforts, *self._derivative_limits = np.array(
            [
                (joint.lower, joint.upper, joint.max_effort, joint.max_velocity, joint.max_acceleration, joint.max_jerk)
                for joint in joints
            ]
        ).T
        self._max_temperatures = np.array([part.max_temperature for part in rig.parts.values()])
        self._moving_capsule_mask = [
            any(joint.leader in rig.arm.names for joint in model.get_joint_path(capsule.link))
            for capsule in model.capsules
        ]
        self._names_by_metric = [*[[joint.name for joint in joints]] * 5, list(rig.parts), ["arm"], ["arm"]]
        self._metric_offsets = np.cumsum([0, *map(len, self._names_by_metric)])
        self._run_maxima = np.full(self._metric_offsets[-1], np.nan)
        self._episode_maxima: dict[int, Array] = {}
        self._pending_ticks: list[Tick] = []
        self._previous_commands: list[list[float]] = []  # those just before the pending ticks, for finite differences
        self._last_tick: Tick | None = None

    def __call__(self, tick: Tick) -> None:
        previous_tick, self._last_tick = self._last_tick, tick
        # The command jumps when the guard is enabled, and where records were lost.
        is_discontinuous = (
            previous_tick is None
            or tick.index != previous_tick.index + 1
            or (tick.orders and any(isinstance(command, Enable) for command in tick.orders))
        )
        is_new_episode = previous_tick is not None and previous_tick.episode != tick.episode
        if is_discontinuous or is_new_episode or len(self._pending_ticks) == TICKS_PER_BLOCK:
            self._process_pending_ticks()
        if is_discontinuous:
            self._previous_commands = []
        if tick.mode != Mode.DISABLED:
            self._pending_ticks.append(tick)

    def _process_pending_ticks(self) -> None:
        ticks, self._pending_ticks = self._pending_ticks, []
        if not ticks:
            return
        commands = self._previous_commands + [tick.sent for tick in ticks]
        self._previous_commands = commands[-len(DERIVATIVE_METRICS) :]
        sent_positions, measured_positions = _stack_rows(commands), _stack_rows([tick.measured for tick in ticks])
        with np.errstate(all="ignore"):  # A non-finite reading is a fault, and is left out of the maxima.
            metric_arrays = [
                np.maximum(self._lower_limits - measured_positions, measured_positions - self._upper_limits),
                *(
                    np.abs(np.diff(sent_positions, degree, 0)) / self._period**degree / limits
                    for degree, limits in enumerate(self._derivative_limits, 1)
                ),
                np.abs(_stack_rows([tick.effort for tick in ticks])) / self._max_efforts,
                _stack_rows([tick.temperature for tick in ticks]) - self._max_temperatures,
                *self._compute_cartesian_metrics(sent_positions, measured_positions),
            ]
        maxima = np.hstack([np.fmax.reduce(array, initial=np.nan, where=np.isfinite(array)) for array in metric_arrays])
        self._run_maxima = np.fmax(self._run_maxima, maxima)
        self._update_episode_maxima(ticks[0].episode, np.fmax.reduceat(maxima, self._metric_offsets[:-1]))

    def _compute_cartesian_metrics(self, sent_positions: Array, measured_positions: Array) -> tuple[Array, Array]:
        """Return link speeds as fractions of `max_tool_speed`, and distances [m] beyond the workspace, as columns."""
        model, safety, arm_size = self._collision_model, self._rig.safety, len(self._rig.arm.joints)
        if hand := self._rig.hand:
            model.set_hand_pose(sent_positions[-1, arm_size : arm_size + len(hand.joints)].tolist())
        speeds = model.compute_speeds(model.compute_points(sent_positions[:, :arm_size]), self._period)
        starts, ends, radii = model.get_capsules(model.compute_points(measured_positions[:, :arm_size]))
        lower, upper = (np.array(corner)[:, None] for corner in (safety.workspace.lower, safety.workspace.upper))
        violations = np.maximum(lower - np.minimum(starts, ends), np.maximum(starts, ends) - upper) + radii
        return speeds.reshape(-1, 1) / safety.max_tool_speed, violations[:, :, self._moving_capsule_mask].reshape(-1, 1)

    def _update_episode_maxima(self, episode: int, maxima: Array) -> None:
        self._episode_maxima[episode] = np.fmax(self._episode_maxima.get(episode, maxima), maxima)

    def merge(self, other_tracker: LimitMarginTracker) -> None:
        other_tracker._process_pending_ticks()
        self._run_maxima = np.fmax(self._run_maxima, other_tracker._run_maxima)
        for episode, maxima in other_tracker._episode_maxima.items():
            self._update_episode_maxima(episode, maxima)

    def get_run_margins(self) -> LimitMargins:
        """Return the worst value of each metric for each joint or part."""
        self._process_pending_ticks()
        return {
            metric: {name: _round_metric(sign * value) for name, value in zip(names, self._run_maxima[offset:])}
            for metric, sign, names, offset in zip(
                LIMIT_METRICS, _METRIC_SIGNS, self._names_by_metric, self._metric_offsets
            )
        }

    def get_episode_margins(self, episode: int) -> list[float | None]:
        """Return the worst value in `episode` of each of `LIMIT_METRICS`, over all joints or parts."""
        self._process_pending_ticks()
        maxima = self._episode_maxima.get(episode, np.full(len(LIMIT_METRICS), np.nan))
        return [_round_metric(value) for value in _METRIC_SIGNS * maxima]


def _stack_rows(rows: list[list[float]]) -> Array:
    """Return `rows` as a matrix. This is faster than `np.array`, which inspects every element twice."""
    return np.fromiter(chain.from_iterable(rows), float).reshape(len(rows), len(rows[0]))


def _round_metric(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), 5)
