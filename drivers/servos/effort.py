"""Effort limiting and effort estimation for a voltage-controlled servo.

Such a servo can only limit its duty cycle. Back-EMF cancels a fraction of the drive voltage that is proportional to the
speed, so a constant cap that bounds the stall torque would also bound the speed. The cap therefore tracks the measured
speed.
"""

from collections.abc import Sequence

from drivers.servos.protocol import ServoProtocol
from drivers.servos.transport import BusServo
from hal.rig import Joint

SPEED_CAP_FACTOR = 1.5  # The ratio of the servo's own speed cap to the joint's `max_velocity`.
DUTY_CAP_STEP = 0.01  # The duty cap is quantized to this step, so that it is not rewritten in every cycle.


class EffortLimiter:
    """Computes the duty cap that limits one servo's effort. Positive values point towards higher ticks."""

    def __init__(self, protocol: ServoProtocol, servo: BusServo, joint: Joint, *, is_gripper: bool) -> None:
        """A gripper stalls for long periods, so with `is_gripper` the cap also stays below the overload threshold."""
        model = protocol.get_model(servo, servo.supply_voltage)
        self._full_duty = protocol.full_duty
        self.stall_torque = model.torque_per_volt * servo.supply_voltage  # [N m] at full duty
        self.no_load_speed = model.speed_per_volt * servo.supply_voltage  # [rad/s] at full duty
        max_stall_duty = protocol.get_continuous_duty(servo) if is_gripper else 1
        self._stall_duty = min(joint.max_effort / self.stall_torque, max_stall_duty)
        self._duty_per_velocity = protocol.velocity_unit / self.no_load_speed
        # This bounds the cap if a velocity reading is wrong.
        self._max_back_emf = SPEED_CAP_FACTOR * joint.max_velocity / self.no_load_speed
        self.torque_per_load = protocol.load_sign * (model.torque_per_load or self.stall_torque / 1000)
        self.torque_per_velocity = 0.0 if model.torque_per_load else self.stall_torque * self._duty_per_velocity
        self._duty_limit = servo["duty_limit"]
        self.stall_duty_cap = self._encode_duty(self._stall_duty)

    def _encode_duty(self, duty: float) -> int:
        return min(int(duty * self._full_duty), self._duty_limit)

    def get_duty_cap(self, position_error: int, velocity: int) -> int:
        """Return the `duty_cap` at which the motor exerts `max_effort` towards a goal `position_error` [ticks] away.

        `velocity` is the value of the servo's register.
        """
        if velocity * position_error <= 0:
            return self.stall_duty_cap
        back_emf = min(abs(velocity) * self._duty_per_velocity, self._max_back_emf)
        return self._encode_duty(self._stall_duty + back_emf // DUTY_CAP_STEP * DUTY_CAP_STEP)


class EffortEstimator:
    """Converts the registers of a part's servos to joint efforts."""

    def __init__(self, limiters: Sequence[EffortLimiter], signs: Sequence[int]) -> None:
        """Each of `signs` is -1 if the ticks of that servo decrease while its joint angle increases, otherwise 1."""
        self._gains = [
            (sign * limiter.torque_per_load, sign * limiter.torque_per_velocity)
            for limiter, sign in zip(limiters, signs)
        ]

    def compute_efforts(self, loads: Sequence[int], velocities: Sequence[int], torques: Sequence[int]) -> list[float]:
        """Return each joint's effort [N m], from each servo's `load`, `velocity` and `torque` registers."""
        return [
            load_gain * load - (velocity_gain * velocity if torque else 0.0)
            for (load_gain, velocity_gain), load, velocity, torque in zip(self._gains, loads, velocities, torques)
        ]
