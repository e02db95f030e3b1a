"""The guard's state machine, which every motor command passes.

It does no I/O and reads no clock, so the same readings and commands always produce the same output.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from operator import gt

from msgspec import UNSET

from controllers.guard.collision_model import CollisionModel
from controllers.guard.contact_force import FORCE_WINDOW, ContactForceMonitor
from controllers.guard.contact_monitors import ContactEffortMonitor, PathHistory
from controllers.guard.effort_limits import reduce_efforts
from controllers.guard.interface import GuardOutput, GuardSettings, TorqueState
from controllers.guard.joint_group import JointGroupState
from controllers.guard.limiter import Limiter
from controllers.guard.modes import MOTION_MODES, RECOVERY_MODES, RUNNING_MODES, TRANSITIONS, Trigger
from controllers.guard.target_checks import find_target_fault, is_late, is_well_formed
from controllers.guard.unloading import ContactUnloader
from controllers.messages import (
    Abort,
    Command,
    Enable,
    Event,
    EventKind,
    Heartbeat,
    Hold,
    Mode,
    OperatorStop,
    Release,
    Reset,
    StartEpisode,
    Status,
    Tare,
    Target,
)
from hal.devices import check_sample_age
from hal.errors import Fault, FaultKind
from hal.rig import Rig
from hal.values import JointState, Touch, Track, Vector, compute_joint_distance

HEARTBEAT_TIMEOUT = 0.12  # [s] without a command from the policy side, while the robot is running
IDLE_HEARTBEAT_TIMEOUT = 10.0  # [s] without a command from the policy side, while the robot is holding
TOUCH_HOLDOFF_TIME = 0.02  # [s] after a touch during which arm targets are ignored
PARK_TOLERANCE = 0.02  # [rad] from the park pose within which the torque may be switched off


class Guard:
    """Turns sensor readings and the policy side's commands into joint commands that are within every limit."""

    def __init__(self, rig: Rig, settings: GuardSettings) -> None:
        self.rig, self.settings = rig, settings
        reduced_rig = reduce_efforts(rig, settings.speed)
        # [N m] the caps that the arm's driver must enforce at this speed; None if they are the rig's own.
        self.reduced_max_effort = (
            None if reduced_rig.arm == rig.arm else [joint.max_effort for joint in reduced_rig.arm.joints]
        )
        models = dict.fromkeys(("arm", "hand"), CollisionModel(rig, settings.speed))
        self.joint_groups = {
            name: JointGroupState(name, part, Limiter(part, settings.period, settings.speed), models.get(name))
            for name, part in reduced_rig.parts.items()
        }
        self._groups = list(self.joint_groups.values())
        self._limiters = [(group.name, group.limiter) for group in self._groups]
        self._arm, self._hand = self.joint_groups["arm"], self.joint_groups.get("hand")
        if self._hand:
            self._arm.limiters.append(self._hand.limiter)
            self._hand.limiters.append(self._arm.limiter)
        self._force_monitor = ContactForceMonitor(rig, settings.period)
        self._effort_monitor = ContactEffortMonitor(reduced_rig.arm)
        self._has_long_delay = rig.arm.delay > FORCE_WINDOW
        self._unloader = ContactUnloader(reduced_rig, settings.period, self._arm.limiter, self._force_monitor)
        self._path_history = PathHistory()

        self.mode = Mode.DISABLED
        self.fault: Fault | None = None
        self.overheat_warning: Fault | None = None
        self.stop_reason = ""  # empty until the operator stops the robot
        self.event_counts: Counter[str] = Counter()
        self.stall_time = 0.0  # [s] the total duration of skipped ticks

        self._now, self._last_command_time, self._touch_time = math.inf, 0.0, -math.inf
        self._episode = self._block_count = 0
        # Outputs share this dict, so it is replaced and never modified.
        self._requested_positions: dict[str, Vector] = {name: part.home for name, part in rig.parts.items()}
        self._events: list[Event] = []
        self._should_tare = False
        self._pressed_flags: Sequence[bool] = [False] * len(rig.zones)
        self._expected_zone_indices: list[int] = []
        self._departure_zones: list[str] | None = None
        self._retreat_path: deque[Vector] = deque()
        self._has_backed_off = False  # whether the command has started to move back since the last stop or block
        self._has_unloaded = False  # whether the contact force has been unloaded since the last stop

    @property
    def is_moving(self) -> bool:
        return self.mode in RECOVERY_MODES or self._has_motion()

    def step(
        self, now: float, states: Mapping[str, JointState], touch: Touch | None, commands: Sequence[Command]
    ) -> GuardOutput:
        """Run the tick at `now` [s] on the readings `states` (by part) and `touch`, and return what to write."""
        stall_time = self.compute_stall(now)
        self.stall_time += stall_time
        self._now, self._events, self._should_tare = now, [], False
        arm, arm_state = self._arm, states["arm"]
        is_passive = self.mode is Mode.DISABLED or self.settings.dry_run
        for group in self._groups:
            self._check_joint_state(group, states[group.name], is_passive)
        for command in commands:
            if not (isinstance(command, Target) and command.planning_time is not UNSET):  # that one arrived earlier
                self._last_command_time = now
            self._handle_command(command)
        for group in self._groups:  # after the commands, since `Enable` clears `has_jumped`
            if group.tracking.has_jumped:
                self._latch_fault(FaultKind.SENSOR_JUMP, group.name, "a position changed implausibly fast")
        self._force_monitor.record_tick(arm.limiter.velocity, arm_state.time, stall_time)
        if touch:  # after the commands, so that a target in the same tick cannot cancel the braking
            self._check_touch(touch)
            is_hand_moving = self._hand is not None and self._hand.limiter.motion is not None
            self._effort_monitor.update(arm_state, arm.limiter.velocity, True in touch.pressed, is_hand_moving)
        if self.mode in MOTION_MODES:
            self._check_force(arm_state)
        if self.mode in RUNNING_MODES:
            self._check_heartbeat(HEARTBEAT_TIMEOUT)
            self._check_progress()
        elif self.mode is Mode.HOLDING and not self.stop_reason:
            self._check_heartbeat(IDLE_HEARTBEAT_TIMEOUT)
        if self.mode is Mode.STOPPING:
            self._finish_stopping(arm_state)
        positions: dict[str, Vector] = {name: limiter.advance() for name, limiter in self._limiters}
        torque = self._select_torque_state(commands)
        return GuardOutput(
            positions, self._requested_positions, torque, self._should_tare, self._events, self.mode, self._episode
        )

    def compute_stall(self, now: float) -> float:
        """Return the duration [s] of the ticks that were skipped between the last step and one at `now` [s]."""
        elapsed_ticks = (now - self._now) / self.settings.period
        return (round(elapsed_ticks) - 1) * self.settings.period if elapsed_ticks > 1.5 else 0.0

    def accepts_targets(self, part: str, now: float) -> bool:
        """Return whether a target for `part` would be followed at `now` [s], if it is valid."""
        # A target that was sent before a touch must not cancel the braking.
        is_held_off = part == "arm" and now < self._touch_time + TOUCH_HOLDOFF_TIME - 1e-9
        return Trigger.TARGET in TRANSITIONS[self.mode] and not (is_held_off or self.stop_reason)

    def build_status(
        self, now: float, position: dict[str, list[float]], touch_times: list[float], tracks: list[Track]
    ) -> Status:
        """Return the guard's state at `now` [s], together with the given sensor readings."""
        return Status(
            time=now,
            mode=self.mode,
            is_moving=self.is_moving,
            fault=self.fault,
            stop_reason=self.stop_reason,
            overheat_warning=self.overheat_warning,
            position=position,
            command={name: limiter.position for name, limiter in self._limiters},
            command_velocity={name: limiter.velocity for name, limiter in self._limiters},
            touch_times=touch_times,
            event_counts=dict(self.event_counts),
            stall_time=self.stall_time,
            tracks=tracks,
        )

    # Modes and faults

    def _apply_transition(self, trigger: Trigger) -> bool:
        """Change the mode if `TRANSITIONS` has `trigger` for the current one, and return whether it has."""
        next_mode = TRANSITIONS[self.mode].get(trigger)
        self.mode = next_mode or self.mode
        return next_mode is not None

    def _record_event(self, kind: str, device: str, detail: str, *, is_fault: bool = False) -> None:
        kind = str(kind)  # events and their counts are stored and printed, so they hold no enum members
        self.event_counts[kind] += 1
        self._events.append(Event(self._now, kind, device, detail, is_fault))

    def _latch_fault(self, kind: FaultKind, device: str, detail: str) -> None:
        """Latch the first fault and start to stop. A dry run only reports each kind once, except for a heartbeat."""
        if self.settings.dry_run and kind != FaultKind.HEARTBEAT:
            if not self.event_counts[kind]:
                self._record_event(kind, device, detail, is_fault=True)
        elif self.fault is None:
            self.fault = Fault(kind, device, detail)
            self._record_event(kind, device, detail, is_fault=True)
            self._start_stopping()

    def _start_stopping(self) -> None:
        if self._apply_transition(Trigger.STOP):
            self._has_backed_off = self._has_unloaded = False
            for group in self._groups:
                group.brake()

    def _finish_stopping(self, arm_state: JointState) -> None:
        """After braking, remove any remaining contact force, and then enter HOLDING or FAULTED."""
        if self._unloader.is_active or self._has_motion():
            return
        fault = self.fault
        is_arm_blocked = fault is not None and fault.kind == FaultKind.BLOCKED and fault.device == "arm"
        pushing_groups = [
            group
            for group in self._groups
            if group.tracking.overloaded_joints
            and not group.tracking.has_jumped
            and (is_arm_blocked or group is not self._hand)
        ]
        # The command moves to the measured position only once: an overloaded arm that followed its sag would sink.
        if pushing_groups and self._has_valid_readings() and not self._has_backed_off:
            self._has_backed_off = True
            for group in pushing_groups:
                group.move_unchecked(group.measured_position)
        elif is_arm_blocked and not self._has_unloaded and self._unloader.is_loaded(arm_state):
            self._has_unloaded = True
            self._unloader.start(arm_state)
        else:
            self._apply_transition(Trigger.LATCH if fault else Trigger.MOTION_DONE)

    def _select_torque_state(self, commands: Sequence[Command]) -> TorqueState:
        if self.mode is Mode.DISABLED:
            is_forced = not self.stop_reason and Release(skip_park_check=True) in commands
            return TorqueState.FORCE_OFF if is_forced else TorqueState.OFF
        if len(commands) > 1 and {Reset, Enable} <= set(map(type, commands)):
            return TorqueState.REENABLE
        return TorqueState.ON

    def _has_motion(self) -> bool:
        return any(limiter.motion for _, limiter in self._limiters)

    def _has_valid_readings(self) -> bool:
        return self.fault is None or self.fault.kind not in (FaultKind.STALE_SENSOR, FaultKind.DEVICE_ERROR)

    # Sensor checks

    def _check_joint_state(self, group: JointGroupState, state: JointState, is_passive: bool) -> None:
        """Check one part's reading. If `is_passive`, no motor is driven, so the command follows the reading."""
        part, name = group.part, group.name
        if not math.isfinite(sum(state.position) + sum(state.effort) + state.temperature + state.time):
            self._latch_fault(FaultKind.NON_FINITE, name, "a reading is NaN or infinite")
            return
        group.measured_position = state.position
        age = self._now - state.time
        if not 0.0 <= age <= part.max_age and (fault := check_sample_age(name, age, part.max_age)):
            self._latch_fault(fault.kind, name, fault.detail)
        if state.temperature >= part.warn_temperature:
            detail = f"a motor is at {state.temperature:.0f} deg C (warn_temperature is {part.warn_temperature:g}"
            if state.temperature >= part.max_temperature:
                self._latch_fault(FaultKind.OVERHEAT, name, f"{detail}, max_temperature is {part.max_temperature:g})")
            elif self.overheat_warning is None:
                self.overheat_warning = Fault(FaultKind.OVERHEAT, name, f"{detail})")
                self._record_event(EventKind.OVERHEAT_WARNING, name, f"{detail})")
                self._start_stopping()
        if is_passive:
            group.limiter.reset_position(state.position)
        group.tracking.update(self._now, state, group.limiter)

    def _check_touch(self, touch: Touch) -> None:
        """Brake a moving arm when a tactile zone becomes pressed."""
        tactile, age = self.rig.tactile, self._now - touch.time
        if tactile and (fault := check_sample_age("tactile", age, tactile.max_age)):
            self._latch_fault(fault.kind, "tactile", fault.detail)
        if touch.pressed != self._pressed_flags:
            zones = self.rig.zones
            new_indices = [
                index
                for index, is_new in enumerate(map(gt, touch.pressed, self._pressed_flags))
                if is_new and zones[index] not in (self._departure_zones or ())
            ]
            self._pressed_flags = touch.pressed
            if new_indices and self.mode is Mode.RUNNING and self._arm.limiter.motion:
                self._arm.brake()
                self._touch_time = self._now
                if unexpected_zones := [
                    zones[index] for index in new_indices if index not in self._expected_zone_indices
                ]:
                    self._record_event(
                        EventKind.CONTACT, "tactile", f"unexpected contact at {', '.join(unexpected_zones)}"
                    )

    def _check_heartbeat(self, timeout: float) -> None:
        if self._now - self._last_command_time > timeout:
            self._latch_fault(FaultKind.HEARTBEAT, "policy", f"no heartbeat for {timeout * 1e3:.0f} ms")

    # Blocks and retreats

    def _check_force(self, state: JointState) -> None:
        """Start unloading when the estimated contact force exceeds the threshold, and continue it while active."""
        arm, unloader, force = self._arm, self._unloader, 0.0
        if not self._has_valid_readings() or arm.tracking.has_jumped or arm.measured_position is not state.position:
            unloader.is_active = False
            return
        # A retreat at an effort cap is obstructed, and the estimate may be too low in this pose.
        is_obstructed = self.mode is Mode.RETREATING and self._has_backed_off and arm.tracking.overloaded_joints
        threshold = self._force_monitor.block_force / (2 if is_obstructed else 1)
        # An arm with a long delay would go on pushing while it brakes, so any force at an effort cap is unloaded.
        if self._has_long_delay and self.mode is Mode.RETREATING and arm.tracking.overloaded_joints:
            threshold = 0.0
        if not (unloader.is_active or unloader.has_timed_out):
            force = self._force_monitor.estimate_force(state, threshold)
        if force > threshold:
            unloader.start(state)
            if self._hand:  # fingers that braked within their limits would continue to push
                self._hand.limiter.step_to(self._hand.limiter.position)
            if self.mode is Mode.RUNNING:
                self._handle_block(f"the efforts indicate a contact force of {force:.0f} N")
            elif self._has_backed_off:  # the retreat itself is obstructed
                self._retreat_path.clear()
        if unloader.is_active:
            unloader.update(state)
            if unloader.has_timed_out:
                detail = f"the contact force is still above {self._force_monitor.block_force:.0f} N after unloading"
                self._latch_fault(FaultKind.BLOCKED, "arm", detail)
                self._has_unloaded = True

    def _check_progress(self) -> None:
        """Detect expired targets and blocked joints, and advance the retreat or extend the path history."""
        arm = self._arm
        for group in self._groups:
            if group.limiter.motion and self._now > group.expiry_time:
                self._latch_fault(FaultKind.EXPIRED, group.name, "the target expired before the motion ended")
            if not group.tracking.overloaded_joints or not group.tracking.is_blocked:
                continue
            if group is self._hand:
                group.limit_grip()
            elif group is not arm:
                self._latch_fault(FaultKind.BLOCKED, group.name, group.describe_block())
            # An arm that departs from a contact may be at its effort cap before it has moved at all.
            elif self.mode is Mode.RUNNING and (arm.tracking.exceeds_max_error or self._departure_zones is None):
                self._handle_block(arm.describe_block())
        if self._effort_monitor.pushing_joints and self.mode is Mode.RUNNING and self._departure_zones is None:
            joint_names = arm.format_joint_names(self._effort_monitor.pushing_joints)
            self._handle_block(f"the effort of {joint_names} rose during tactile contact")
        if self.mode is Mode.RETREATING and not (arm.limiter.motion or self._unloader.is_active):
            self._advance_retreat()
        elif self.mode is Mode.RUNNING and arm.limiter.motion and not arm.tracking.overloaded_joints:
            self._path_history.add_pose(arm.limiter.position, is_touching=any(self._pressed_flags))

    def _handle_block(self, cause: str) -> None:
        """Start a retreat, or latch a fault at `max_blocks`. A block during an expected touch is not counted."""
        arm = self._arm
        self._retreat_path = deque([] if self._unloader.is_active else [arm.measured_position])
        if not any(self._pressed_flags[index] for index in self._expected_zone_indices):
            self._block_count += 1
            if self._block_count == self.settings.max_blocks:
                detail = f"{cause}; this episode has reached its limit of {self._block_count} blocks"
                self._latch_fault(FaultKind.BLOCKED, "arm", detail)
                return
            self._record_event(EventKind.BLOCKED, "arm", cause)
            if self.settings.retreat_enabled:
                self._retreat_path = self._path_history.get_retreat_path()
        self._apply_transition(Trigger.BLOCK)
        self._has_backed_off = False
        arm.brake()

    def _advance_retreat(self) -> None:
        arm = self._arm
        # Braking moves the command further into the obstacle, so the tracking error counts only after one segment.
        if self._retreat_path and not (self._has_backed_off and arm.tracking.exceeds_max_error):
            self._has_backed_off = True
            arm.move_unchecked(self._retreat_path.popleft())
        else:
            self._apply_transition(Trigger.MOTION_DONE)
            self._path_history.reset(arm.limiter.position)
            arm.tracking.reset()

    # Commands

    def _handle_command(self, command: Command) -> None:
        match command:
            case Heartbeat():
                pass
            case Abort(fault):
                self._latch_fault(fault.kind, fault.device, fault.detail)
            case _ if self.stop_reason:
                pass
            case Target():
                self._apply_target(command)
            case Hold():
                self._start_stopping()
            case OperatorStop(reason):
                self.stop_reason = reason
                self._record_event(EventKind.OPERATOR_STOP, "operator", reason)
                self._start_stopping()
            case Tare() if self._hand and self._hand.tracking.overloaded_joints:
                self._record_event(EventKind.TARE_REFUSED, "tactile", "the hand is grasping an object")
            case Tare():
                self._should_tare = True
            case StartEpisode(episode, expected_zones):
                self._episode, self._block_count = episode, 0
                self._expected_zone_indices = [i for i, zone in enumerate(self.rig.zones) if zone in expected_zones]
            case Enable(held_goals) if self.fault is None and self._apply_transition(Trigger.ENABLE):
                self._start_holding(held_goals)
            case Reset() if self.mode is Mode.DISABLED or self._apply_transition(Trigger.RESET):
                self.fault = self.overheat_warning = None
                self._block_count, self._unloader.has_timed_out = 0, False
            case Release(skip_park_check) if skip_park_check or self._is_parked():
                self._apply_transition(Trigger.RELEASE)

    def _is_parked(self) -> bool:
        return compute_joint_distance(self._arm.limiter.position, self.rig.arm.park) < PARK_TOLERANCE

    def _start_holding(self, held_goals: Mapping[str, Vector]) -> None:
        for name, group in self.joint_groups.items():
            group.hold_position(held_goals.get(name))
        self._requested_positions = {name: limiter.position for name, limiter in self._limiters}
        self._path_history.reset(self._arm.limiter.position)
        self._force_monitor.reset()
        self._touch_time = -math.inf

    def _apply_target(self, target: Target) -> None:
        """Follow `target` if it passes validation. A refused target brakes its part, and an invalid one is a fault."""
        group, now = self.joint_groups.get(target.part), target.compensate_stalls(self._now, self.stall_time)
        group = group if group and is_well_formed(target, group.part) else None
        if group:
            self._requested_positions = self._requested_positions | {group.name: target.goal}
        if fault := find_target_fault(target, now, has_valid_shape=group is not None):
            self._latch_fault(fault.kind, fault.device, fault.detail)
        elif is_late(target, now):
            self._record_event(EventKind.LATE, target.part, "target refused: it arrived after its last waypoint's time")
        elif group and self.accepts_targets(group.name, self._now):
            result = group.validate_target(target, now, is_dry_run=self.settings.dry_run)
            for kind, detail in result.events:
                self._record_event(kind, group.name, detail)
            if result.motion and not self.settings.dry_run:
                group.limiter.follow_motion(result.motion)
            group.expiry_time = math.inf
            if result.is_accepted and not self.settings.dry_run:
                self._apply_transition(Trigger.TARGET)
                group.expiry_time = target.expiry_time + (self._now - now) + result.added_duration
                if group is self._arm:
                    self._departure_zones = target.departure_zones
