"""`deploy replay`: runs the policy and the guard on a recording's inputs, and compares their outputs with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from controllers.guard.state_machine import Guard
from controllers.messages import Tick
from controllers.policy.loader import Policy
from deploy.recording.images import decode_png
from deploy.recording.reader import Recording
from deploy.recording.records import Frame, Step
from deploy.terminal.output import print_message
from hal.values import JointState, Touch, Vector

ACTION_TOLERANCE = 1e-5  # [rad]; float32 rounding differs between processors
COMMAND_TOLERANCE = 1e-9  # [rad]


@dataclass
class Difference:
    """The first value that differs from the recording. The field names are keys of `deploy replay --json`."""

    time: float  # [s] since the first tick, as in `deploy export`
    what: str
    recorded: float | str
    replayed: float | str


class _Mismatch(NamedTuple):
    quantity: str
    recorded: float | str
    replayed: float | str


class Replay:
    def __init__(self, recording: Recording, policy: Policy | None) -> None:
        self._recording, self._rig = recording, recording.config.rig
        self._guard = Guard(self._rig, recording.config.guard_settings)
        self._joint_names = [joint.name for joint in self._rig.joints]
        self._networks = {network.stage.name: network for network in policy.networks} if policy else {}
        self._images: dict[str, np.ndarray] = {}
        self.tick_count = self.step_count = 0
        if recording.release != version("reachstack"):
            print_message(f"note: release {recording.release[:40]!r} recorded this, and its guard may have differed")

    def find_first_difference(self) -> Difference | None:
        """Return the first difference, or None if every tick and policy step matches the recording."""
        start_time = None
        for record in self._recording.read_records(Tick, Frame, Step):
            if start_time is None:
                start_time = record.time
            if isinstance(record, Frame):
                self._images[record.tensor] = decode_png(record.png)[None]
            elif mismatch := self._replay_tick(record) if isinstance(record, Tick) else self._replay_step(record):
                return Difference(round(record.time - start_time, 9), *mismatch)
        return None

    def _replay_tick(self, tick: Tick) -> _Mismatch | None:
        if tick.index != self.tick_count:
            return _Mismatch("the tick's number (ticks are missing from the recording)", tick.index, self.tick_count)
        if not len(tick.measured) == len(tick.effort) == len(self._joint_names):
            recorded_counts = f"{len(tick.measured)} and {len(tick.effort)}"
            return _Mismatch("the number of positions and efforts", recorded_counts, len(self._joint_names))
        self.tick_count += 1
        states, joint_offset = {}, 0
        for index, (name, part) in enumerate(self._rig.parts.items()):
            joint_slice = slice(joint_offset, joint_offset := joint_offset + len(part.joints))
            states[name] = JointState(
                tick.sampled[index], tick.measured[joint_slice], tick.effort[joint_slice], tick.temperature[index]
            )
        touch = Touch(tick.sampled[-1], tick.pressed) if self._rig.tactile else None
        output = self._guard.step(tick.time, states, touch, tick.orders)
        if output.mode != tick.mode:
            return _Mismatch("the guard's mode", tick.mode, output.mode)
        command = [position for part_command in output.commands.values() for position in part_command]
        return _compare_vectors("the guard's command for", self._joint_names, tick.sent, command, COMMAND_TOLERANCE)

    def _replay_step(self, step: Step) -> _Mismatch | None:
        self.step_count += 1
        network = self._networks.get(step.stage)
        signals = network.stage.inputs if network else []
        input_sizes = [len(signal.names) for signal in signals if signal.source != "image"]
        is_image_missing = any(signal.source == "image" and signal.tensor not in self._images for signal in signals)
        if network is None or is_image_missing or sum(input_sizes) != len(step.observation):
            return _Mismatch("the policy's stage", step.stage, "none that takes these inputs")
        if step.index == 0:
            network.reset()
        vectors = iter(np.split(np.array([step.observation], np.float32), np.cumsum(input_sizes)[:-1], axis=1))
        observation = {
            signal.tensor: self._images[signal.tensor] if signal.source == "image" else next(vectors)
            for signal in signals
        }
        action, is_done = network(observation)
        action_spec = network.stage.action
        names = (
            [f"parameter {index}" for index in range(action_spec.size)] if action_spec.primitive else action_spec.joints
        )
        if mismatch := _compare_vectors(f"the {step.stage} action for", names, step.action, action, ACTION_TOLERANCE):
            return mismatch
        if is_done != step.done:
            return _Mismatch(f"whether {step.stage} is done", str(step.done), str(is_done))
        return None


def _compare_vectors(
    label: str, names: Sequence[str], recorded_values: Vector, replayed_values: Vector, tolerance: float
) -> _Mismatch | None:
    """Return the first element that differs by more than `tolerance`, described as `label` and its name."""
    if recorded_values != replayed_values:
        for name, recorded_value, replayed_value in zip(names, recorded_values, replayed_values):
            is_close = math.isclose(recorded_value, replayed_value, rel_tol=0, abs_tol=tolerance)
            if not (is_close or (math.isnan(recorded_value) and math.isnan(replayed_value))):
                return _Mismatch(f"{label} {name}", recorded_value, replayed_value)
    return None
