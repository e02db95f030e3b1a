"""The policy side's access to the `sim` back end. No other module of the policy side sees ground truth."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import product

import numpy as np

from controllers.client import RobotClient
from controllers.messages import Mode, StartEpisode
from deploy.backends.requests import SimulatorRequest, create_reset_request
from drivers.simulated import SimulatedCameras
from hal.clock import Clock
from sim.camera_model import CAMERA_SIDES
from sim.commands import SimulatorCommand
from sim.engine import create_physics
from sim.physics import Physics
from sim.rendering import Renderer
from sim.state import InitialState
from sim.tasks.base import TaskResult


class SimulationClient:
    """Resets the simulation on the servo side, and keeps the policy side's renderer consistent with it."""

    def __init__(
        self,
        robot: RobotClient,
        clock: Clock,
        send_request: Callable[[SimulatorRequest], TaskResult],
        get_joint_positions: Callable[[], Mapping[str, float]] | None = None,
    ) -> None:
        """Images are rendered from `get_joint_positions`, or else from the readings, whose noise makes edges jitter."""
        self._robot, self._clock, self._send_request = robot, clock, send_request
        self._get_joint_positions = get_joint_positions or robot.get_joint_positions
        self.home_positions = {joint.name: joint.home for joint in robot.rig.joints}
        self.state = InitialState(self.home_positions)

    @cached_property
    def _cameras(self) -> SimulatedCameras:
        robot = self._robot
        robot.cameras = cameras = SimulatedCameras(
            robot.rig, self._clock, self._get_joint_positions, robot.send_heartbeat
        )
        return cameras

    @property
    def renderer(self) -> Renderer:
        """The renderer of the robot's cameras, which are opened on first use."""
        return self._cameras.renderer

    @cached_property
    def sampling_physics(self) -> Physics:
        """A private instance, for testing candidate states without disturbing the servo side."""
        return create_physics(self._robot.rig, 1 / self._robot.rig.rate)

    def close(self) -> None:
        """Close the cameras and the private physics, if they were opened. Each holds about 20 MB."""
        for name in ("_cameras", "sampling_physics"):
            if resource := vars(self).pop(name, None):
                resource.close()

    def reset_state(self, state: InitialState, start_command: StartEpisode) -> None:
        """Stop the robot, teleport it to `state`, and start an episode there with the motors enabled."""
        self.state = state
        if self._robot.status.mode is not Mode.DISABLED:
            self._robot.stop_and_wait()
        if not self._robot.status.stop_reason:
            self._send_request(create_reset_request(start_command, state))
        self._robot.wait_until()
        self._robot.path_history.clear()

    def execute(self, command: SimulatorCommand) -> TaskResult:
        """Send `command` to the simulation, and return the task's result afterwards."""
        return self._send_request(SimulatorRequest(command))

    def get_result(self) -> TaskResult:
        """Return the task's result so far."""
        return self.execute(SimulatorCommand())

    def update_renderer(self, *, arm_in_view: bool, park_error_rng: np.random.Generator | None = None) -> None:
        """Make the cameras show the object of `state`. Without `arm_in_view`, they show the arm in its park pose.

        With `park_error_rng`, each joint of that pose has a uniform error of up to half of `arm.sag`.
        """
        arm = self._robot.rig.arm
        park_pose = {
            joint.name: joint.park + (park_error_rng.uniform(-0.5, 0.5) * arm.sag if park_error_rng else 0.0)
            for joint in arm.joints
        }
        self.renderer.set_state(self.state, None if arm_in_view else park_pose)

    def prerender_room(self) -> None:
        """Fill the renderer's cache for the head's search range. A cache miss during a motion would delay a target."""
        rig, home = self._robot.rig, self.home_positions
        if rig.head and rig.cameras:
            for side, tilt_sign, pan_sign in product(CAMERA_SIDES, (-1, 1), (-1, 1)):
                head_angles = {
                    name: home[name] + amplitude * (tilt_sign if name == "tilt" else pan_sign)
                    for name, amplitude in rig.head.search.items()
                }
                self.renderer.render_camera(side, home | head_angles, rig.cameras.size)
