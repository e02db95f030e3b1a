"""The checkpoint from which `learn reach` resumes. It holds NumPy arrays and JSON, and nothing pickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from hal.errors import BadInput
from hal.files import open_atomically
from hal.rig import Rig, parse_rig
from learning.reach.config import TrainingConfig
from learning.reach.stored_names import OPTIMIZER_PREFIX, get_stored_tensors

FORMAT_VERSION = 1
CHECKPOINT_FILE = "checkpoint.npz"
STATE_KEY = "progress"  # The array that holds the `TrainingState` as JSON.
MAX_CHECKPOINT_BYTES = 2_000_000_000

# One training episode: the total step count at its end, whether it succeeded, and whether it had another contact.
EpisodeRecord = tuple[int, bool, bool]


class TrainingState(msgspec.Struct, kw_only=True):
    """The contents of a checkpoint other than its tensors."""

    format_version: int = msgspec.field(default=FORMAT_VERSION, name="format")
    rig: Rig = msgspec.field(name="rig")
    config: TrainingConfig = msgspec.field(name="recipe")
    seed: int = msgspec.field(name="seed")
    wall_time: float = msgspec.field(default=0.0, name="wall")  # [s] spent so far
    results: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict, name="results")  # by finished stage
    curves: dict[str, list[float]] = msgspec.field(default_factory=dict, name="curves")
    touch_steps: int = msgspec.field(default=0, name="touch_steps")
    touch_learned_steps: int | None = msgspec.field(default=None, name="touch_learned_steps")
    touch_episodes: list[EpisodeRecord] = msgspec.field(default_factory=list, name="touch_episodes")


def has_checkpoint(directory: Path) -> bool:
    """Return whether `directory` contains a checkpoint file."""
    return (directory / CHECKPOINT_FILE).exists()


def save_checkpoint(directory: Path, state: TrainingState, tensors: Mapping[str, Tensor]) -> None:
    """Write the checkpoint atomically, so that a killed process leaves either the previous one or the new one."""
    arrays: dict[str, Any] = {STATE_KEY: np.frombuffer(msgspec.json.encode(state), np.uint8)}
    arrays |= {key: tensor.numpy(force=True) for key, tensor in tensors.items()}
    with open_atomically(directory / CHECKPOINT_FILE) as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_checkpoint(directory: Path) -> tuple[TrainingState, dict[str, Tensor]]:
    """Return the state and the tensors of the checkpoint in `directory`. Raise BadInput if it cannot be read."""
    path = directory / CHECKPOINT_FILE
    try:
        _check_archive(path)
        with np.load(path, allow_pickle=False) as arrays:
            fields = msgspec.json.decode(arrays[STATE_KEY].tobytes(), type=dict[str, Any])
            if fields.get("format") != FORMAT_VERSION:
                raise BadInput(
                    f"checkpoint {path} has format {fields.get('format')}, and this release reads {FORMAT_VERSION}"
                )
            tensors = {key: torch.from_numpy(arrays[key]) for key in arrays if key != STATE_KEY}
        parse_rig(fields["rig"], f"the rig in checkpoint {path}")
        return msgspec.convert(fields, TrainingState), tensors
    except BadInput:
        raise
    except Exception as error:  # The errors of zipfile, zlib and NumPy's header parser have no common base class.
        raise BadInput(f"checkpoint {path} is damaged ({error}); start again with another --out") from error


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if (byte_count := sum(entry.file_size for entry in archive.infolist())) > MAX_CHECKPOINT_BYTES:
            raise BadInput(
                f"checkpoint {path} holds {byte_count / 1e9:.3g} GB, "
                f"more than the limit of {MAX_CHECKPOINT_BYTES / 1e9:g} GB"
            )
        if damaged_entry := archive.testzip():  # NumPy parses an entry's header before its checksum is verified.
            raise ValueError(f"the checksum of {damaged_entry} does not match")


def pack_tensors(modules: Mapping[str, nn.Module], optimizers: list[torch.optim.Adam]) -> dict[str, Tensor]:
    """Return the state of `modules`, which are given by prefix, and of `optimizers`, under their stored keys."""
    return get_stored_tensors(modules) | {
        f"{OPTIMIZER_PREFIX}/{optimizer_index}/{parameter_index}/{name}": tensor
        for optimizer_index, optimizer in enumerate(optimizers)
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items()
        for name, tensor in parameter_state.items()
    }


def restore_tensors(
    tensors: Mapping[str, Tensor], modules: Mapping[str, nn.Module], optimizers: list[torch.optim.Adam]
) -> None:
    """Load the output of `pack_tensors` into `modules` and `optimizers`. Tensors of other prefixes are ignored."""
    try:
        _restore_modules(tensors, modules)
        for optimizer_index, optimizer in enumerate(optimizers):
            _restore_optimizer(tensors, optimizer, f"{OPTIMIZER_PREFIX}/{optimizer_index}/")
    except (RuntimeError, ValueError, KeyError) as error:
        raise BadInput(
            f"the checkpoint's arrays do not match its recipe ({error}); start again with another --out"
        ) from error


def _restore_modules(tensors: Mapping[str, Tensor], modules: Mapping[str, nn.Module]) -> None:
    destinations = get_stored_tensors(modules)
    stored_keys = {key for key in tensors if key.split(".")[0] in modules}
    if mismatched_keys := stored_keys ^ destinations.keys():
        raise ValueError(f"array {min(mismatched_keys)} is missing or unexpected")
    for key, destination in destinations.items():
        if tensors[key].shape != destination.shape:
            raise ValueError(f"array {key} has shape {list(tensors[key].shape)}, expected {list(destination.shape)}")
        destination.copy_(tensors[key])


def _restore_optimizer(tensors: Mapping[str, Tensor], optimizer: torch.optim.Adam, key_prefix: str) -> None:
    state_dict = optimizer.state_dict()
    for key, tensor in tensors.items():
        if key.startswith(key_prefix):
            *_, parameter_index, name = key.split("/")
            state_dict["state"].setdefault(int(parameter_index), {})[name] = tensor
    optimizer.load_state_dict(state_dict)
    # torch accepts a missing moment or one of the wrong shape, and would fail only at the next update.
    for parameter, parameter_state in optimizer.state.items():
        shape = parameter.shape if isinstance(parameter, Tensor) else None
        if parameter_state["exp_avg"].shape != shape or parameter_state["exp_avg_sq"].shape != shape:
            raise ValueError(f"the moments in {key_prefix} do not have the shape {shape} of their parameter")
