"""The transitions between the guard's modes."""

from enum import StrEnum, auto

from controllers.messages import Mode


class Trigger(StrEnum):
    """A cause of a mode transition."""

    ENABLE = auto()
    TARGET = auto()
    BLOCK = auto()
    STOP = auto()
    MOTION_DONE = auto()
    LATCH = auto()
    RESET = auto()
    RELEASE = auto()


TRANSITIONS = {
    Mode.DISABLED: {Trigger.ENABLE: Mode.HOLDING},
    Mode.HOLDING: {Trigger.TARGET: Mode.RUNNING, Trigger.STOP: Mode.STOPPING, Trigger.RELEASE: Mode.DISABLED},
    Mode.RUNNING: {Trigger.TARGET: Mode.RUNNING, Trigger.BLOCK: Mode.RETREATING, Trigger.STOP: Mode.STOPPING},
    Mode.RETREATING: {Trigger.MOTION_DONE: Mode.RUNNING, Trigger.STOP: Mode.STOPPING},
    Mode.STOPPING: {Trigger.MOTION_DONE: Mode.HOLDING, Trigger.LATCH: Mode.FAULTED},
    Mode.FAULTED: {Trigger.RESET: Mode.HOLDING, Trigger.RELEASE: Mode.DISABLED},
}
RUNNING_MODES = (Mode.RUNNING, Mode.RETREATING)
MOTION_MODES = (*RUNNING_MODES, Mode.STOPPING)
RECOVERY_MODES = (Mode.RETREATING, Mode.STOPPING)
