"""The `sim` back end: simulated devices inside the servo loop, without the rig's drivers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING

from controllers.client import RobotClient
from deploy.backends.base import BackendDevices, Environment, RunTransport
from deploy.run.options import BackendName
from hal.clock import Clock
from hal.devices import StereoCamera
from sim.commands import DeviceFault

if TYPE_CHECKING:
    from controllers.policy.contract import Stage
    from deploy.run.config import RunConfig


class SimBackend:
    """Implements `Backend`. Each method imports what it needs, so that a process loads only its own side."""

    name = BackendName.SIM
    is_physical = False
    uses_drivers = False
    injectable_faults: tuple[str, ...] = tuple(DeviceFault)

    def start(self, config: RunConfig) -> AbstractContextManager[RunConfig]:
        return nullcontext(config)

    def open_devices(self, config: RunConfig, clock: Clock) -> AbstractContextManager[BackendDevices]:
        from drivers.simulated import Simulation

        simulation = Simulation(config.rig, clock, config.guard_settings.period)
        return nullcontext(BackendDevices(simulation.devices, simulation))

    def open_cameras(self, robot: RobotClient, clock: Clock) -> AbstractContextManager[StereoCamera]:
        from drivers.simulated import SimulatedCameras

        return closing(SimulatedCameras(robot.rig, clock, robot.get_joint_positions, robot.send_heartbeat))

    def open_environment(
        self, config: RunConfig, stages: Sequence[Stage], robot: RobotClient, transport: RunTransport
    ) -> AbstractContextManager[Environment]:
        from deploy.backends.environments.sim import SimEnvironment

        environment = SimEnvironment(config, stages, robot, transport)
        # In real time, closing would delay a heartbeat, and the policy process exits afterwards anyway.
        return closing(environment) if config.fast else nullcontext(environment)
