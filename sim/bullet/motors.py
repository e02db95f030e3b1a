"""The joint motors of a robot in PyBullet, driven by the simulated servos."""

from collections.abc import Mapping, Sequence

from hal.rig import Rig
from sim.bullet.client import BulletClient
from sim.bullet.robot_body import RobotBody
from sim.scene import get_scene
from sim.servos import ServoGroup
from sim.sts_servos import Sts3215Group

SLIP_DISTANCE = 1e-4  # [rad] from the position at which static friction held a joint; beyond it, the joint has slipped
REST_VELOCITY = 1e-8  # [rad/s]; a joint that is slower has less than a nanoradian left to settle


class JointMotors:
    """A row is one movable joint of the model, in PyBullet's order. A mimic joint has a row of its own."""

    def __init__(
        self, client: BulletClient, robot: RobotBody, rig: Rig, servos: Mapping[str, ServoGroup], period: float
    ) -> None:
        self._client, self._robot, self._period = client, robot, period
        self._cancels_gravity = rig.arm.cancels_gravity
        servo_by_joint = {
            joint: (servos[name], index) for name, part in rig.parts.items() for index, joint in enumerate(part.names)
        }
        # Each group's rows: the row, the index of the servo that drives it, and its mimic ratio and offset.
        self._driven_rows: dict[ServoGroup, list[tuple[int, int, float, float]]] = {}
        for row, joint in enumerate(robot.joints):
            group, index = servo_by_joint[joint.leader]
            self._driven_rows.setdefault(group, []).append((row, index, joint.ratio, joint.offset))
        names, offsets = [joint.name for joint in robot.joints], get_scene(rig).offsets
        self._group_rows = [
            (servos[name], [(names.index(joint), offsets.get(joint, 0.0)) for joint in part.names])
            for name, part in rig.parts.items()
            if name != "head"
        ]
        self._geared_rows = [
            (row, group, index)
            for group, rows in self._group_rows
            if isinstance(group, Sts3215Group)
            for index, (row, _) in enumerate(rows)
        ]
        if self._geared_rows:  # Bullet would clip the velocity from a feedforward torque before the motor corrects it.
            client.changeDynamics(robot.id, -1, maxJointVelocity=1e6)
        self._zeros, self._ones = [0.0] * len(names), [1.0] * len(names)
        self._feedforward, self._inertias = self._zeros, self._zeros
        self.reset()

    def reset(self) -> None:
        """Restart at rest from the robot's current pose."""
        self._angles = [state[0] for state in self._client.getJointStates(self._robot.id, self._robot.indices)]
        self._geared_goals = self._angles.copy()  # [rad] by row
        self._loads: dict[int, float] = {}  # [N m] by row
        self._velocities: Sequence[float] = self._zeros
        self._efforts: Sequence[float] = self._zeros
        for _, group, index in self._geared_rows:
            group.actuators[index].velocity = 0.0
        self.wake()

    def wake(self) -> None:
        """Forget that the joints were at rest, because something other than their commands has changed."""
        self._rest_step_count = 0
        self._rest_commands: list[object] = []

    def _copy_commands(self) -> list[object]:
        """Return every value from which `apply_commands` computes the motors' settings, except the joint angles."""
        return [
            (group.effective_goal, {*group.unpowered}, [*group.max_efforts], [*group.friction], group.gain)
            for group in self._driven_rows
        ] + [group.imperfections for group in self._driven_rows]

    def is_at_equilibrium(self) -> bool:
        """Return whether the last two steps ended at rest, and the commands have not changed since."""
        return self._rest_step_count >= 2 and self._copy_commands() == self._rest_commands

    def apply_commands(self) -> None:
        """Set each motor for the next physics step."""
        client, robot = self._client, self._robot
        gravity_torques = client.calculateInverseDynamics(robot.id, self._angles, self._zeros, self._zeros)
        goals, max_efforts, gains = self._angles.copy(), self._zeros.copy(), self._zeros.copy()
        for group, rows in self._driven_rows.items():
            group_goal, unpowered, gain = group.effective_goal, group.unpowered, group.gain
            compliance, group_efforts = group.imperfections.compliance, group.max_efforts
            for row, index, ratio, offset in rows:
                gains[row] = gain
                if group_goal and index not in unpowered:
                    goals[row] = ratio * group_goal[index] + offset - compliance * gravity_torques[row]
                    max_efforts[row] = group_efforts[index]
                else:
                    max_efforts[row] = group.friction[index]
        self._feedforward = list(gravity_torques if self._cancels_gravity else self._zeros)
        if self._geared_rows:
            mass_matrix = client.calculateMassMatrix(robot.id, self._angles)
            self._inertias = [entries[row] for row, entries in enumerate(mass_matrix)]
        for row, geared_group, index in self._geared_rows:
            load = self._loads.get(row, gravity_torques[row])
            drive = geared_group.drive_joint(index, self._inertias[row], gravity_torques[row], load)
            # A joint that static friction holds keeps its goal, or the solver's residual error would make it creep.
            if drive.velocity or abs(self._geared_goals[row] - self._angles[row]) > SLIP_DISTANCE:
                self._geared_goals[row] = self._angles[row] + drive.velocity * self._period
            goals[row], gains[row] = self._geared_goals[row], 1.0
            self._feedforward[row], max_efforts[row] = drive.torque, drive.max_correction
        client.setJointMotorControlArray(
            robot.id, robot.indices, client.POSITION_CONTROL, goals, self._zeros, max_efforts, gains, self._ones
        )
        if self._cancels_gravity or self._geared_rows:
            client.setJointMotorControlArray(robot.id, robot.indices, client.TORQUE_CONTROL, forces=self._feedforward)

    def read_states(self) -> None:
        """Read the result of the physics step."""
        states = self._client.getJointStates(self._robot.id, self._robot.indices)
        angles, velocities, _, efforts = zip(*states)
        for row, geared_group, index in self._geared_rows:
            velocity, correction, inertia = velocities[row], efforts[row], self._inertias[row]
            acceleration = (velocity - self._velocities[row]) / self._period
            self._loads[row] = self._feedforward[row] + correction - inertia * acceleration
            geared_group.actuators[index].correct_velocity(velocity, inertia)
        self._angles, self._velocities, self._efforts = list(angles), velocities, efforts
        # A geared actuator has state of its own, which may change while its joint stands still.
        if max(velocities) < REST_VELOCITY and min(velocities) > -REST_VELOCITY and not self._geared_rows:
            self._rest_step_count, self._rest_commands = self._rest_step_count + 1, self._copy_commands()
        else:
            self._rest_step_count = 0

    def update_servos(self) -> None:
        """Pass the state of the last `read_states` to the servos."""
        angles, efforts = self._angles, self._efforts
        for group, rows in self._group_rows:
            group.update_state([angles[row] - offset for row, offset in rows], [efforts[row] for row, _ in rows])
