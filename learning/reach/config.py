"""The sizes of a training's data sets and optimizations, and the named recipes that `--recipe` selects."""

from enum import StrEnum

import msgspec

from hal.errors import BadInput

REWARD_NAMES = ("proposedPen", "proposed", "supervisedPen", "sparsePen", "sparse")

# Checkpoints, policy metadata and experiment.json store a `TrainingConfig` with these keys.
STORED_FIELD_NAMES = {
    "uses_ddpg": "paper",
    "view_count": "views",
    "background_steps": "background_steps",
    "scene_count": "scenes",
    "segmenter_steps": "recogniser_steps",
    "gaze_rounds": "gaze_rounds",
    "gaze_episodes": "gaze_episodes",
    "gaze_steps": "gaze_steps",
    "handeye_pose_counts": "hand_rounds",
    "handeye_steps": "handeye_steps",
    "touch_steps": "touch_steps",
    "guided_steps": "guided_steps",
    "reward_name": "reward",
    "test_episodes": "test_episodes",
}


class StageName(StrEnum):
    """The training stages, in order. The values are command names, summary keys and directory names."""

    FIXATE = "fixate"
    HANDEYE = "handeye"
    TOUCH = "touch"


class TrainingConfig(msgspec.Struct, frozen=True, kw_only=True, rename=STORED_FIELD_NAMES.__getitem__):
    """The sizes of one training. The defaults are the recipe `default`."""

    uses_ddpg: bool = False  # The paper's algorithm and training length, which ignore the majority of these fields.
    view_count: int = 200  # images of the empty scene
    background_steps: int = 700  # optimizer steps of each background model
    scene_count: int = 96  # Each scene is captured empty, with an object, and with the arm.
    segmenter_steps: int = 1600  # optimizer steps
    gaze_rounds: int = 3
    gaze_episodes: int = 24  # per round
    gaze_steps: int = 250  # optimizer steps per round
    handeye_pose_counts: tuple[int, ...] = (100, 180, 220, 300, 400)  # arm poses in each round that is needed
    handeye_steps: int = 1500  # optimizer steps of the last fit
    touch_steps: int = 90_000  # the maximum number of environment steps
    guided_steps: int = 4000  # The first touch steps, in which the Jacobian controller acts instead of the policy.
    reward_name: str = ""  # One of REWARD_NAMES. If set, the hand-eye model reaches the policy only through the reward.
    test_episodes: int = 200  # for each metric in the summary


RECIPES = {
    "default": TrainingConfig(),
    "paper": TrainingConfig(uses_ddpg=True, view_count=10_000, background_steps=6000),
    "paper-miniature": TrainingConfig(uses_ddpg=True, view_count=16, background_steps=20, test_episodes=2),
    # Runs every stage in about a minute, to check an installation. Its policy fixates, but rarely touches.
    "miniature": TrainingConfig(
        view_count=120,
        background_steps=600,
        scene_count=30,
        segmenter_steps=500,
        gaze_rounds=2,
        gaze_episodes=20,
        gaze_steps=250,
        handeye_pose_counts=(120, 180),
        handeye_steps=1600,
        touch_steps=7000,
        guided_steps=6000,
        test_episodes=12,
    ),
}


def select_config(recipe_name: str, reward_name: str = "") -> TrainingConfig:
    """Return the recipe `recipe_name` with the reward `reward_name`, which is case-insensitive and may be empty."""
    canonical_names = {name.lower(): name for name in ("", *REWARD_NAMES)}
    if recipe_name not in RECIPES:
        raise BadInput(f"unknown recipe {recipe_name}; expected one of {', '.join(RECIPES)}")
    if reward_name.lower() not in canonical_names:
        raise BadInput(f"unknown reward {reward_name}; expected one of {', '.join(REWARD_NAMES)}")
    return msgspec.structs.replace(RECIPES[recipe_name], reward_name=canonical_names[reward_name.lower()])
