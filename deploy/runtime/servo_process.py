"""The servo process. It owns the motors, blocks only until its next deadline, and exits only with the robot at rest."""

import ctypes
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import zmq

from controllers.guard.state_machine import Guard
from controllers.messages import Abort, Command, Mode, OperatorStop
from controllers.servo import Servo
from deploy.backends.registry import get_backend
from deploy.runtime.messages import REQUEST_SOCKET, ChildFailed, Reporter, ServoEnded, ServoStarted, read_run_config
from deploy.runtime.servo_loop import ServoLoop
from deploy.runtime.stop_signals import POLICY_LOST_SIGNAL, StopReason, register_process, set_stop_handler
from drivers.children import enable_real_time_scheduling, parse_child_arguments
from drivers.ipc import open_socket
from hal.clock import CalibratedClock, RealClock, generate_ticks
from hal.devices import LossCounting
from hal.errors import BadInput, Fault, Faulted, FaultKind

MAX_SPIN_TIME = 120e-6  # [s] before each deadline
WARM_UP_DURATION = 0.04  # [s] of sensor reads before the first tick
WARM_UP_READ_PERIOD = 0.005  # [s]
SERVO_PRIORITY = 45  # below the kernel's interrupt threads, at 50, on which the devices depend
_MCL_CURRENT_ON_FAULT = 1 | 4
_PR_SET_TIMERSLACK = 29

# Takes the period [s]. Yields each tick's deadline when it is due, and the number of ticks skipped before it.
TickScheduler = Callable[[float], Iterator[tuple[float, int]]]


def schedule_absolute_deadlines(period: float) -> Iterator[tuple[float, int]]:
    """Return deadlines at multiples of `period` [s], so that a late tick causes no drift."""
    if sys.platform == "linux":
        # Without real-time priority, the default timer slack ends each sleep up to 50 us late.
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, 1)
    return generate_ticks(CalibratedClock(MAX_SPIN_TIME), period)


def _request_real_time_privileges() -> ServoStarted:
    """Request locked memory and real-time scheduling, and return which of them were granted."""
    locked_memory = sys.platform == "linux" and ctypes.CDLL(None).mlockall(_MCL_CURRENT_ON_FAULT) == 0
    return ServoStarted(enable_real_time_scheduling(SERVO_PRIORITY), locked_memory)


def _install_signal_handlers() -> list[Command]:
    """Return a list to which the handlers append a guard command for each signal."""
    commands: list[Command] = []

    def queue_stop(reason: StopReason) -> None:
        commands.append(OperatorStop(StopReason.UNSPECIFIED if reason is StopReason.DEPLOY_STOP else reason))

    def queue_abort(*_: object) -> None:
        commands.append(Abort(Fault(FaultKind.POLICY_CRASH, "policy", "its process has died")))

    set_stop_handler(queue_stop)
    signal.signal(POLICY_LOST_SIGNAL, queue_abort)
    return commands


def main(schedule_ticks: TickScheduler = schedule_absolute_deadlines) -> None:
    signal_commands = _install_signal_handlers()
    parent_pid, arguments = parse_child_arguments()
    socket_directory = Path(arguments[0])
    config = read_run_config(socket_directory)
    reporter, clock, period = Reporter(socket_directory), RealClock(), config.guard_settings.period
    try:
        # Before the devices open: these steps hold the GIL, so the readings of device threads would become stale.
        guard = Guard(config.rig, config.guard_settings)
        gc.collect()
        gc.disable()  # The tick creates no reference cycles, so collection would only add pauses.
        with register_process(), get_backend(config.backend).open_devices(config, clock) as (devices, simulator):
            servo = Servo(guard, devices)
            # A DEALER alternates its replies between peers. The policy side is the only peer in this private directory.
            socket = open_socket(zmq.DEALER, socket_directory, REQUEST_SOCKET, bind=True)
            start_message = _request_real_time_privileges() if config.real_time_priority else ServoStarted()

            warm_up_end = clock.now() + WARM_UP_DURATION
            while not ((clock.now() > warm_up_end and socket.poll(0)) or signal_commands or os.getppid() != parent_pid):
                time.sleep(WARM_UP_READ_PERIOD)
                servo.read_sensors()  # Otherwise the first tick would find the readings stale.
            reporter(start_message)

            loop = ServoLoop(servo, period, simulator, socket, reporter)
            start_time, start_cpu_time = clock.now(), time.process_time()
            loop.run(schedule_ticks(period), signal_commands, parent_pid)
            cpu_fraction = (time.process_time() - start_cpu_time - loop.physics_cpu_time) / (clock.now() - start_time)
            lost_replies = {
                name: motors.lost_reply_count
                for name, motors in devices.motors.items()
                if isinstance(motors, LossCounting)
            }
            is_powered = guard.mode is not Mode.DISABLED
            reporter(ServoEnded(guard.fault, guard.stop_reason, is_powered, cpu_fraction, lost_replies))
    except BadInput as error:
        reporter(ChildFailed(bad_input=str(error)))
    except Faulted as error:
        reporter(ChildFailed(error.fault))
    finally:
        reporter.close()


if __name__ == "__main__":
    main()
