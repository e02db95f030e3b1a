"""The servo tick: read the sensors, step the guard, write to the motors. Every backend and training run uses it."""

import math
from collections import deque
from collections.abc import Sequence

import msgspec

from controllers.guard.interface import GuardOutput, TorqueState
from controllers.guard.state_machine import Guard
from controllers.messages import Abort, Command, Enable, Status, Tick
from controllers.readings import validate_joint_state, validate_touch, validate_track, validate_vector
from hal.devices import Devices, EffortAdjustable, check_sample_age
from hal.errors import Fault, Faulted, FaultKind, describe_error
from hal.values import JointState, Touch, Track, Vector

TRACK_BUFFER_LENGTH = 12  # more than the number of tracker samples between two status requests


class TickSnapshot(msgspec.Struct, array_like=True, gc=False):
    """The objects that one tick has used. Collecting them costs the servo process less than building the record."""

    time: float  # [s]
    index: int
    states: list[JointState]  # in the order of `Rig.parts`
    touch: Touch | None
    commands: list[Command]
    output: GuardOutput

    def build_record(self) -> Tick:
        output = self.output
        tick = Tick(self.time, self.index, output.episode, output.mode, [], [], [], [], [], [], [], self.commands)
        for (name, command), state in zip(output.commands.items(), self.states):
            tick.measured += state.position
            tick.requested += output.requested[name]
            tick.sent += command
            tick.effort += state.effort
            tick.temperature.append(state.temperature)
            tick.sampled.append(state.time)
        if self.touch:
            tick.sampled.append(self.touch.time)
            tick.pressed += self.touch.pressed
        return tick


class Servo:
    """Does all the device I/O around the guard. Each tick is `read_sensors` followed by `run_control_step`."""

    def __init__(self, guard: Guard, devices: Devices) -> None:
        """Read every device once. Raises `Faulted` if one fails, since there is then no position to hold."""
        self.guard, rig = guard, guard.rig
        self._motors = {name: devices.motors[name] for name in rig.parts}
        self._tactile, self._dry_run = devices.tactile, guard.settings.dry_run
        self._tracker, self._max_track_age = devices.tracker, rig.tracker.max_age if rig.tracker else 0.0
        self._tracks: deque[Track] = deque(maxlen=TRACK_BUFFER_LENGTH)
        self._joint_counts = {name: len(part.joints) for name, part in rig.parts.items()}
        self._states: dict[str, JointState] = {}
        self._touch: Touch | None = None
        self._touch_times = [-math.inf] * len(rig.zones)
        self._powered_parts: set[str] = set()
        self._pending_aborts: list[Abort] = []
        self._commands: list[Command] = []
        self._time, self._tick_index = 0.0, -1
        home: dict[str, Vector] = {name: part.home for name, part in rig.parts.items()}
        self.output = GuardOutput(commands=home, requested=home)  # of the last control step
        if guard.reduced_max_effort and isinstance(self._motors["arm"], EffortAdjustable):
            self._motors["arm"].set_max_effort(guard.reduced_max_effort)
        self.read_sensors()
        if self._pending_aborts:
            raise Faulted(self._pending_aborts[0].fault)

    def read_sensors(self) -> None:
        """Read and validate each device's newest sample. An error becomes a fault in the next control step."""
        for name, motors in self._motors.items():
            try:
                self._states[name] = validate_joint_state(motors.read(), self._joint_counts[name])
            except Exception as error:
                self._record_device_error(name, error)
        if self._tracker:
            try:
                track = validate_track(self._tracker.read())
                if not self._tracks or track.time > self._tracks[-1].time:
                    self._tracks.append(track)
            except Exception as error:
                self._record_device_error("tracker", error)
        if self._tactile:
            try:
                self._touch = touch = validate_touch(self._tactile.read(), len(self._touch_times), self._touch)
            except Exception as error:
                self._record_device_error("tactile", error)
                return
            if True in touch.pressed:
                self._touch_times = [
                    touch.time if is_pressed else time for is_pressed, time in zip(touch.pressed, self._touch_times)
                ]

    def run_control_step(self, now: float, commands: Sequence[Command]) -> GuardOutput:
        """Step the guard at `now` [s] with the newest readings and `commands`, then write and return its output."""
        self._time, self._tick_index = now, self._tick_index + 1
        self._commands = [
            Enable(self._read_held_goals()) if isinstance(command, Enable) else command for command in commands
        ]
        if self._tracks and (fault := check_sample_age("tracker", now - self._tracks[-1].time, self._max_track_age)):
            self._pending_aborts.append(Abort(fault))
        if self._pending_aborts:
            self._commands, self._pending_aborts = [*self._pending_aborts, *self._commands], []
        self.output = output = self.guard.step(now, self._states, self._touch, self._commands)
        if not self._dry_run:
            self._write_output(output)
        return output

    def _write_output(self, output: GuardOutput) -> None:
        if output.should_tare and self._tactile:
            try:
                self._tactile.tare()
            except Exception as error:
                self._record_device_error("tactile", error)
        is_enabled = output.torque is TorqueState.ON
        if not is_enabled:
            if output.torque is TorqueState.REENABLE:
                self._powered_parts, is_enabled = set(), True
            elif output.torque is TorqueState.FORCE_OFF:
                self._powered_parts = set(self._motors)
        for name, motors in self._motors.items():
            try:
                if name not in self._powered_parts:
                    if is_enabled:
                        motors.enable(output.commands[name])
                        self._powered_parts.add(name)
                elif is_enabled:
                    motors.write(output.commands[name])
                else:
                    motors.release()
                    self._powered_parts.remove(name)
            except Exception as error:
                self._record_device_error(name, error)

    def _record_device_error(self, device: str, error: Exception) -> None:
        """Queue a fault for the guard. Even a driver bug must not end the tick, which has other devices to brake."""
        detail = f"{describe_error(error)}; it may still be powered"
        self._pending_aborts.append(Abort(Fault(FaultKind.DEVICE_ERROR, device, detail)))

    def _read_held_goals(self) -> dict[str, list[float]]:
        """Return the goal [rad] of each part whose motors are already powered."""
        held_goals = {}
        for name, motors in self._motors.items():
            try:
                if (goal := motors.held()) is not None:
                    held_goals[name] = validate_vector(goal, self._joint_counts[name], "held goal")
            except Exception as error:
                self._record_device_error(name, error)
        return held_goals

    def get_status(self, now: float) -> Status:
        """Return the newest readings and the guard's state, with the timestamp `now` [s]."""
        position = {name: list(state.position) for name, state in self._states.items()}
        return self.guard.build_status(now, position, self._touch_times, list(self._tracks))

    def get_tick_snapshot(self) -> TickSnapshot:
        """Return the inputs and the output of the tick that `run_control_step` has just finished."""
        states = [*self._states.values()]
        return TickSnapshot(self._time, self._tick_index, states, self._touch, self._commands, self.output)

    def get_tick_record(self) -> Tick:
        """Return the record of the tick that `run_control_step` has just finished."""
        return self.get_tick_snapshot().build_record()
