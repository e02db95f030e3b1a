"""Validates targets between the ticks of a real-time loop, in slices, and passes each to the guard once that is done.

A motion starts from the command of a particular tick. The scheduler therefore selects a future tick, predicts the
command at that tick from the current motion, and validates the targets from there. If the validation has not finished
by then, or the prediction was wrong, it starts again for a later tick. Until then, the current motion continues.

This changes only when the guard receives a target. The guard uses a stored result only if its own state is the
predicted one, so it never follows a motion that was validated for another state.
"""

import math
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from controllers.guard.collision_model import MAX_SAMPLES, SAMPLE_PERIOD
from controllers.guard.joint_group import Prevalidation
from controllers.guard.limiter import Limiter
from controllers.guard.slicing import Sliced
from controllers.guard.state_machine import Guard
from controllers.guard.target_checks import find_target_fault, is_late, is_well_formed
from controllers.messages import Command, Heartbeat, StartEpisode, Tare, Target

# The fractions of a period after which no further slice starts. A timed path gets more, since its start cannot wait.
GOAL_BUDGET, PATH_BUDGET = 0.2, 0.5
# Estimates of a validation's cost: [s] for each checked pose, and for each joint of each waypoint.
POSE_COST, WAYPOINT_COST = 20e-6, 1.5e-6
MAX_REMEMBERED_COST = 0.003  # [s], so that one long validation does not delay the next short one much


class TargetScheduler:
    """Call `filter_commands` before each step of `guard`, and `run_slices` after it while `is_busy`.

    `get_time` returns the time [s] by which the work between two ticks is limited.
    """

    def __init__(self, guard: Guard, get_time: Callable[[], float]) -> None:
        self._guard, self._get_time, self._period = guard, get_time, guard.settings.period
        self._waiting_targets: dict[str, Target] = {}  # the newest for each part
        self._targets: list[Target] = []  # those being validated, which the guard receives in the same tick
        self._validation: Sliced[None] | None = None  # None before an attempt starts, and once it has finished
        self._predictions: list[tuple[Limiter, object]] = []  # each limiter, with its expected `get_snapshot()`
        self._is_validated = False
        self._budget = self._expected_cost = 0.0  # [s] of the current attempt: after each tick, and in total
        self._lead_ticks = self._remaining_ticks = self._used_ticks = 0
        self._previous_costs: dict[str, float] = {}  # [s] by the part of the first target
        self.is_busy = False  # whether a target has been neither passed on nor discarded

    def filter_commands(self, commands: Iterable[Command], now: float) -> list[Command]:
        """Return the commands for the step at `now` [s]: the targets that are due, then `commands` that need no wait.

        A command that stops, enables, resets or releases the robot discards the earlier targets that are not due.
        """
        due_commands: list[Command] = [*self._pop_due_targets(now)] if self._targets else []
        may_change_mode = False
        for command in commands:
            if isinstance(command, Target) and self._needs_validation(command, now, may_change_mode=may_change_mode):
                self._waiting_targets[command.part] = command
                command = Heartbeat()  # the watchdog counts a target when it arrives
            elif not isinstance(command, Target | Heartbeat | StartEpisode | Tare):
                self._waiting_targets, may_change_mode = {}, True
                self._set_targets([])
            due_commands.append(command)
        self.is_busy = bool(self._targets or self._waiting_targets)
        return due_commands

    def run_slices(self, now: float) -> bool:
        """Continue the validation after the step at `now` [s], for at least one slice. Returns whether any ran."""
        start_time, guard = self._get_time(), self._guard
        # A stop, a block or a touch would have ended the motion of a target that had been applied on arrival.
        self._waiting_targets = {
            part: target for part, target in self._waiting_targets.items() if guard.accepts_targets(part, now)
        }
        accepted_targets = [target for target in self._targets if guard.accepts_targets(target.part, now)]
        if len(accepted_targets) < len(self._targets):
            self._set_targets(accepted_targets)
        if not self._targets:
            self._set_targets(list(self._waiting_targets.values()))
            self._waiting_targets = {}
        self.is_busy = bool(self._targets)
        if self._is_validated or not self.is_busy:
            return False
        self._validation = self._validation or self._validate_targets(now)
        self._used_ticks += 1
        for _ in self._validation:
            if self._get_time() - start_time > self._budget:
                break
        return True

    def _needs_validation(self, target: Target, now: float, *, may_change_mode: bool) -> bool:
        """Return False if a step at `now` [s] rejects or ignores `target`, which it does without planning."""
        guard = self._guard
        group, target_time = guard.joint_groups.get(target.part), self._compensate_stalls(target, now)
        has_valid_shape = group is not None and is_well_formed(target, group.part)
        if find_target_fault(target, target_time, has_valid_shape=has_valid_shape) or is_late(target, target_time):
            return False
        return may_change_mode or guard.accepts_targets(target.part, now)

    def _compensate_stalls(self, target: Target, now: float) -> float:
        return target.compensate_stalls(now, self._guard.stall_time + self._guard.compute_stall(now))

    def _set_targets(self, targets: list[Target], expected_cost: float = 0.0) -> None:
        """Discard the current attempt. The next is for `targets`, and allows at least `expected_cost` [s]."""
        self._targets, self._expected_cost = targets, expected_cost
        self._validation, self._is_validated, self._used_ticks = None, False, 0

    def _pop_due_targets(self, now: float) -> list[Target]:
        """Return the targets for the step at `now` [s]. An expired one is due without validation, as it is a fault."""
        targets = self._targets
        for index, target in enumerate(targets):
            if self._compensate_stalls(target, now) > target.expiry_time:
                self._set_targets(targets[:index] + targets[index + 1 :])
                return [target]
        self._remaining_ticks -= 1
        if self._remaining_ticks:
            return []
        if not self._is_validated:
            self._set_targets(targets, (2 * self._lead_ticks + 1) * self._budget)
            return []
        if not self._guard.settings.dry_run and any(
            limiter.get_snapshot() != snapshot for limiter, snapshot in self._predictions
        ):
            self._set_targets(targets, self._expected_cost)
            return []
        # A validation that needs several ticks gets a spare one next time, which costs less than a second attempt.
        cost = (self._used_ticks + 1) * self._budget if self._used_ticks > 1 else 0.0
        self._previous_costs[targets[0].part] = min(cost, MAX_REMEMBERED_COST)
        self._set_targets([])
        return targets

    def _estimate_cost(self, target: Target, now: float) -> float:
        """Return the time [s] that the validation of `target` is likely to take."""
        duration = (target.times[-1] - self._compensate_stalls(target, now)) * self._guard.settings.speed
        pose_count = 0 if target.part == "head" else min(duration / SAMPLE_PERIOD, MAX_SAMPLES)
        return POSE_COST * pose_count + WAYPOINT_COST * len(target.times) * len(target.positions[0])

    def _plan_attempt(self, now: float) -> None:
        """Select the budget, and the number of ticks after `now` [s] at which the targets take effect."""
        targets = self._targets
        self._expected_cost = cost = max(
            self._expected_cost,
            self._previous_costs.get(targets[0].part, 0.0),
            sum(self._estimate_cost(target, now) for target in targets),
        )
        self._budget = self._period * (PATH_BUDGET if any(target.is_path for target in targets) else GOAL_BUDGET)
        self._lead_ticks = self._remaining_ticks = max(math.ceil(cost / self._budget - 1e-9), 1)

    def _validate_targets(self, now: float) -> Sliced[None]:
        """Start an attempt after the step at `now` [s], and store in each part's state the result for its target."""
        self._plan_attempt(now)
        groups, targets = self._guard.joint_groups, self._targets
        limiters = {limiter for target in targets for limiter in groups[target.part].limiters}
        predicted_limiters = {limiter: limiter.predict(self._lead_ticks - 1) for limiter in limiters}
        self._predictions = [(limiter, predicted.get_snapshot()) for limiter, predicted in predicted_limiters.items()]
        for index, target in enumerate(targets):
            planning_time = target.compensate_stalls(now, self._guard.stall_time) + self._lead_ticks * self._period
            targets[index] = target = replace(target, planning_time=planning_time)
            group = groups[target.part]
            start_limiters = [predicted_limiters[limiter] for limiter in group.limiters]
            snapshots = [limiter.get_snapshot() for limiter in start_limiters]
            result = yield from group.planner.plan_target(target, planning_time, *start_limiters)
            group.prevalidation = Prevalidation(target, snapshots, result)
            if result.motion:
                start_limiters[0].follow_motion(result.motion)
        self._is_validated = True
