"""Targets are validated in slices of bounded work between ticks, and only validated motions are commanded."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from controllers.guard import collision_model, spline
from controllers.guard.target_scheduler import TargetScheduler
from controllers.messages import Enable, Heartbeat, Hold, Mode, StartEpisode, Target
from hal.kinematics import KinematicChain
from hal.rig import Box
from support.guard_harness import GuardHarness

LOW_POSE = [0.0, 0.9, 0.0, -1.35, 0.0, 0.8916, 0.0]  # palm down, a little above the table
CLOSED_HAND = [1.05, 1.2, 1.2, 1.2]


class ScheduledHarness(GuardHarness):
    """Passes commands through a scheduler. With `is_slow`, the budget is always spent, so each tick gets one slice."""

    def __init__(self, rig, *, is_slow=True, enable=True, **options):
        super().__init__(rig, enable=False, **options)
        self.scheduler = TargetScheduler(self.guard, itertools.count(step=int(is_slow)).__next__)
        self.work, self.tick_work, self.gap_work, self.guard_commands = Counter(), [], [], []
        if enable:
            self.run_tick(Enable())

    def run_tick(self, *commands):
        now = self.now
        self.work.clear()
        self.guard_commands.append(self.scheduler.filter_commands(commands, now))
        output = super().run_tick(*self.guard_commands[-1])
        self.tick_work.append(self.work.total())
        self.work.clear()
        if self.scheduler.is_busy:
            self.scheduler.run_slices(now)
        self.gap_work.append(self.work.copy())
        return output

    def run_until_idle(self):
        """Return the number of ticks until no target is pending."""
        tick_count = round(self.run_for(60, stop_condition=lambda: not self.scheduler.is_busy) / self.period)
        assert not self.scheduler.is_busy
        return tick_count


@pytest.fixture
def create_harness(monkeypatch):
    """Return a factory for a `ScheduledHarness` whose `work` counts the elements of each costly computation."""

    def count_work(harness, owner, name, get_size):
        function = getattr(owner, name)

        def counted_function(*arguments):
            result = function(*arguments)
            harness.work[name] += get_size(result)
            return result

        monkeypatch.setattr(owner, name, counted_function)

    def create(rig, **options):
        harness = ScheduledHarness(rig, **options)
        count_work(harness, KinematicChain, "compute_frames", lambda frames: frames.size // 12)
        count_work(harness, collision_model, "compute_segment_distances", np.size)
        count_work(harness, spline.Spline, "_compute_block", lambda coefficients: coefficients[0, 0].size)
        return harness

    return create


def assert_work_is_bounded(harness):
    """Assert that no tick has validated anything, and that the work after a tick does not grow with the target."""
    assert max(harness.tick_work) == 0
    assert 0 < max(work["compute_frames"] for work in harness.gap_work) <= 600
    assert max(work["compute_segment_distances"] for work in harness.gap_work) <= 4000
    assert max(work["_compute_block"] for work in harness.gap_work) <= 450


def make_long_path(harness, amplitude=0.02, start_delay=1.0):
    times = 0.005 * np.arange(1, 1001)
    positions = harness.command + amplitude * np.sin(times[:, None] * math.pi / 5) ** 4
    return Target("arm", (harness.now + start_delay + times).tolist(), positions.tolist(), harness.now + 99)


def build_snake_rig(rig, joint_count):
    """Return a rig with only an arm, which is a vertical chain of `joint_count` short links."""
    shape = '<collision><geometry><capsule radius="0.005" length="0.01"/></geometry></collision>'
    links = "".join(
        f'<link name="link_{i + 1}">{shape}</link><joint name="joint_{i}" type="continuous"><parent link="link_{i}"/>'
        f'<child link="link_{i + 1}"/><origin xyz="0 0 0.02"/><axis xyz="{i % 2} {1 - i % 2} 0"/></joint>'
        for i in range(joint_count)
    )
    joints = tuple(replace(rig.arm.joints[0], name=f"joint_{i}", park=0.0) for i in range(joint_count))
    safety = replace(rig.safety, tool=f"link_{joint_count}", keep_clear=(), workspace=Box((-9, -9, -9), (9, 9, 9)))
    model = f'<robot><link name="link_0"/>{links}</robot>'
    arm = replace(rig.arm, joints=joints)
    return replace(
        rig, model=model, arm=arm, safety=safety, hand=None, head=None, tactile=None, cameras=None, scene=None
    )


@pytest.mark.parametrize("joint_count", [7, 60])
def test_path_of_1000_waypoints_is_validated_in_bounded_slices(rig, create_harness, joint_count):
    harness = create_harness(rig if joint_count == 7 else build_snake_rig(rig, joint_count))
    target = make_long_path(harness, amplitude=0.002, start_delay=20.0 if joint_count == 60 else 1.0)
    harness.run_tick(target)
    harness.run_until_idle()
    assert (harness.guard.mode, harness.events) == (Mode.RUNNING, [])
    assert_work_is_bounded(harness)


@pytest.mark.parametrize(
    ("goal", "duration", "expected_events"),
    [
        ([1.0, 1.04, *LOW_POSE[2:]], 0.05, []),  # slowed near the table
        ([0.0, 1.9, *LOW_POSE[2:]], 30.0, ["workspace"]),
        ([*LOW_POSE[:5], 2.08, 0.0], 30.0, ["self-collision"]),
    ],
)
def test_slowed_or_refused_goal_is_validated_in_bounded_slices(rig, create_harness, goal, duration, expected_events):
    harness = create_harness(rig, start=[0.0, 0.4, *LOW_POSE[2:]])
    harness.send_goal(goal, duration)
    assert harness.run_until_idle() > 2
    assert [event.kind for event in harness.events] == expected_events
    assert harness.guard.is_moving == (not expected_events)
    assert_work_is_bounded(harness)


def test_flood_of_targets_applies_the_newest_of_each_part(rig, create_harness):
    harness = create_harness(rig)
    for step in range(1, 31):
        goals = {name: np.add(part.home, 0.001 * step) for name, part in rig.parts.items()}
        harness.run_tick(*(harness.make_target(goal, 0.5, name) for name, goal in goals.items()))
    harness.run_until_idle()
    harness.run_until_at_rest(2)
    assert harness.sent_rows[-1] == pytest.approx(np.concatenate(list(goals.values())))
    assert_work_is_bounded(harness)
    harness.assert_within_limits()


def test_short_goal_takes_effect_in_the_next_tick(rig):
    harness = ScheduledHarness(rig, is_slow=False)
    harness.send_offset(0, 0.01)
    assert harness.run_until_idle() == 1
    assert harness.run_until_at_rest(1) < 0.08


def test_commands_equal_those_of_a_guard_that_validates_within_its_ticks(rig, create_harness):
    """`deploy replay` relies on this, since a recording holds each target in the tick that applied it."""
    harness = create_harness(rig)
    for step, goal in enumerate(np.random.default_rng(0).normal(rig.arm.home, 0.05, (12, 7))):
        harness.run_tick(harness.make_target(goal), harness.make_target([1.05, *[0.3 + step / 20] * 3], part="hand"))
        harness.run_for(0.06)
    assert_work_is_bounded(harness)
    reference = GuardHarness(rig, enable=False)
    for commands in harness.guard_commands:
        reference.run_tick(*commands)
    assert reference.sent_rows == harness.sent_rows
    assert np.ptp(harness.sent_positions[:, :7], axis=0).min() > 0.01
    harness.assert_within_limits()


def test_hand_target_is_checked_against_the_arm_target_of_the_same_tick(rig, create_harness):
    rig = replace(rig, safety=replace(rig.safety, workspace=Box((-1, -1, 0.09), (1, 1, 2))))
    harness = create_harness(rig, start=[0.0, 0.7, *LOW_POSE[2:]])
    harness.run_tick(harness.make_target(LOW_POSE, 2.0), harness.make_target(CLOSED_HAND, 2.0, "hand"))
    harness.run_until_idle()
    assert [(event.kind, event.device) for event in harness.events] == [("workspace", "hand")]
    assert_work_is_bounded(harness)


def start_long_validation(harness):
    """Start a steady motion of the first joint, and then the validation of a goal in the other direction."""
    harness.start_steady_motion(duration=3.0)
    harness.send_offset(0, -1.0, 5.0)
    harness.run_for(3 * harness.period)
    assert harness.scheduler.is_busy


def test_previous_motion_continues_during_a_validation(rig):
    harness = ScheduledHarness(rig)
    start_long_validation(harness)
    harness.run_tick(StartEpisode(1))
    tick_count = harness.run_until_idle()
    assert np.ptp(np.diff(harness.sent_positions[-tick_count - 5 : -1, 0])) < 1e-9
    harness.run_until_at_rest(6)
    assert harness.command[0] < -0.5
    harness.assert_within_limits()


def test_hold_brakes_in_its_tick_and_discards_a_pending_target(rig):
    harness = ScheduledHarness(rig)
    start_long_validation(harness)
    harness.run_tick(Hold())
    assert harness.guard.mode == Mode.STOPPING
    assert not harness.scheduler.is_busy


def test_hold_at_rest_discards_a_pending_target(rig):
    harness = ScheduledHarness(rig)
    harness.send_offset(0, 1.0, 5.0)
    harness.run_tick(Hold())
    harness.run_for(1)
    assert harness.command.tolist() == rig.arm.home


@pytest.mark.parametrize("cause", ["touch", "overheat warning"])
def test_braking_by_the_guard_discards_pending_targets(rig, cause):
    harness = ScheduledHarness(rig)
    start_long_validation(harness)
    harness.send_offset(0, 1.0, 5.0)
    if cause == "touch":
        harness.tactile.pressed = {"outer_1"}
    else:
        harness.arm.temperature = rig.arm.warn_temperature
    harness.run_for(1)
    assert not harness.guard.is_moving


def test_wrong_prediction_restarts_the_validation(rig, create_harness):
    harness = create_harness(rig, is_slow=False)
    start_long_validation(harness)  # it has finished, but its tick has not come
    harness.guard.joint_groups["arm"].brake()  # as the guard does when it limits a grip
    harness.run_until_idle()
    harness.run_for(0.1)
    assert harness.guard.is_moving
    assert max(harness.tick_work) == 0
    harness.assert_within_limits()


def test_guard_ignores_a_result_for_another_state(rig):
    harness = ScheduledHarness(rig, is_slow=False)
    harness.start_steady_motion()
    harness.send_offset(0, 0.01)
    due_commands = harness.scheduler.filter_commands([], harness.now)
    assert len(due_commands) == 1
    for commands in ([Heartbeat()], due_commands, [], [], []):  # one tick later than it was validated for
        GuardHarness.run_tick(harness, *commands)
    harness.assert_within_limits()


def test_skipped_ticks_do_not_restart_a_validation(rig, create_harness):
    harness = create_harness(rig)
    start_long_validation(harness)
    for _ in range(200):
        harness.clock.sleep_until(harness.now + 2 * harness.period)
        harness.run_tick(Heartbeat())
    assert not harness.scheduler.is_busy
    assert harness.sent_rows[-1][0] < harness.sent_rows[-2][0]
    assert_work_is_bounded(harness)


def test_watchdog_counts_a_target_on_arrival_only(rig):
    harness = ScheduledHarness(rig)
    harness.start_steady_motion(duration=3.0)
    for _ in range(50):
        harness.run_tick()
    arrival_time = harness.now
    harness.send_offset(0, 0.1, 1.0)
    for _ in range(100):
        harness.run_tick()
    assert any(harness.guard_commands[-98:]), "the target was applied in a later tick"
    assert harness.events[0].time - arrival_time == pytest.approx(0.121, abs=0.0011)


@pytest.mark.parametrize("dry_run", [False, True])
def test_target_that_expires_during_its_validation_is_a_fault(rig, dry_run):
    harness = ScheduledHarness(rig, dry_run=dry_run)
    harness.send_offset(0, 1.0, 5.0, lifetime=0.01)
    assert harness.run_until_idle() < 8
    assert [(event.kind, event.fault) for event in harness.events] == [("expired", True)]


@pytest.mark.parametrize(
    ("change", "duration", "expected_kind"), [(math.nan, 0.05, "non-finite"), (0.01, -0.01, "late")]
)
def test_invalid_or_late_target_is_handled_on_arrival(rig, change, duration, expected_kind):
    harness = ScheduledHarness(rig)
    harness.send_offset(0, change, duration)
    assert harness.guard.event_counts == {expected_kind: 1}


@pytest.mark.parametrize("is_enable_first", [True, False])
def test_target_is_followed_only_if_it_comes_after_enable(rig, create_harness, is_enable_first):
    harness = create_harness(rig, enable=False)
    commands = [Enable(), harness.make_target(np.add(rig.arm.home, 0.01))]
    harness.run_tick(*(commands if is_enable_first else commands[::-1]))
    harness.run_for(0.2)
    assert (harness.command[0] > 0) == is_enable_first
    assert max(harness.tick_work) == 0


def test_dry_run_reports_a_refusal_although_its_readings_change(rig, create_harness):
    harness = create_harness(rig, dry_run=True)
    harness.send_offset(1, 1.2, 3.0)
    for tick in range(200):
        harness.arm.position_error = 1e-4 * math.sin(tick)
        harness.run_tick(Heartbeat())
    assert harness.guard.event_counts == {"workspace": 1}
    assert_work_is_bounded(harness)
