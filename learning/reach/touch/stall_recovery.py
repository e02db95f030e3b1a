"""The deployed policy's reaction to a stall, in which the guard refuses its steps: it backs toward the home pose.

The actor has no memory, so from a tightly folded start it would repeat the same refused step until the episode ends.
"""

import torch
from torch import Tensor, nn

from controllers.policy.contract import RecurrentState
from learning.reach.touch.task import MAX_JOINT_CHANGE

# A step has stalled if it asked for MIN_REQUESTED_CHANGE, and yet the command is at rest and the joints have moved by
# less than MAX_PROGRESS of the request.
MIN_REQUESTED_CHANGE = 0.2 * MAX_JOINT_CHANGE  # [rad]
MAX_REST_VELOCITY = 1e-4  # [rad/s]
MAX_PROGRESS = 0.2
ESCAPE_STEPS = 4

# These tensor names are stored in the policy's contract.
STALL_STATES = [
    RecurrentState(f"touch_{name}", f"touch_next_{name}")
    for name in ("last_angles", "last_action", "stall_count", "escape_countdown")
]


class StallRecovery(nn.Module):
    """Wraps `policy`, and replaces its action after a stall. A stall during that escape selects the next direction.

    The first direction moves all joints toward `home` [rad], and each of the others moves a single joint toward it.
    """

    home: Tensor
    joint_masks: Tensor  # (directions, joints)

    def __init__(self, policy: nn.Module, home: Tensor) -> None:
        super().__init__()
        self.policy = policy
        self.register_buffer("home", home.clone())
        self.register_buffer("joint_masks", torch.cat([torch.ones(1, len(home)), torch.eye(len(home)).flip(0)]))

    def forward(self, arm_angles: Tensor, velocity: Tensor, *other_inputs: Tensor) -> tuple[Tensor, ...]:
        """Take the inputs of `policy` and then STALL_STATES. Return its outputs and then their next values."""
        *policy_inputs, last_angles, last_action, stall_count, countdown = other_inputs
        outputs = self.policy(arm_angles, velocity, *policy_inputs)
        action, *policy_state = outputs if isinstance(outputs, tuple) else (outputs,)
        requested_change = _get_largest(last_action)
        has_stalled = (
            (requested_change > MIN_REQUESTED_CHANGE)
            & (_get_largest(velocity) < MAX_REST_VELOCITY)
            & (_get_largest(arm_angles - last_angles) < MAX_PROGRESS * requested_change)
        ).float()
        stall_count = stall_count * (countdown > 0) + has_stalled
        countdown = torch.maximum(ESCAPE_STEPS * has_stalled, (countdown - 1).relu())
        direction_index = (stall_count[:, 0].long() + len(self.joint_masks) - 1) % len(self.joint_masks)
        home_offset = (self.home - arm_angles) * self.joint_masks[direction_index]
        escape_action = MAX_JOINT_CHANGE * home_offset / (_get_largest(home_offset) + MAX_JOINT_CHANGE)
        action = torch.where(countdown > 0, escape_action, action)
        return action, *policy_state, arm_angles.clone(), action.clone(), stall_count, countdown


def _get_largest(values: Tensor) -> Tensor:
    """Return the largest magnitude in each row of `values`."""
    return values.abs().amax(1, keepdim=True)
