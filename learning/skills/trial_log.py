"""A skill's checkpoint, in JSON Lines: a header, then one line for each trial. Replaying the trials resumes a run."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import asdict

from deploy.evaluation.output_directory import check_resume, check_same_settings
from hal.errors import BadInput
from hal.files import read_input, write_atomically
from hal.rig import Rig, parse_rig
from hal.tables import convert_to_struct
from learning.common.summary import SUMMARY_FILE
from learning.learners import Trial

FORMAT_VERSION = 1
FILE_NAME = "trials.jsonl"
MAX_FILE_BYTES = 100_000_000
MAX_TRIALS = 5000


class TrialLogHeader(msgspec.Struct, kw_only=True):
    format: int = msgspec.field(default=FORMAT_VERSION, name="format")
    skill: str = msgspec.field(name="skill")
    method: str = msgspec.field(name="method")
    seed: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(name="seed")
    trials: Annotated[int, msgspec.Meta(ge=0, le=MAX_TRIALS)] = msgspec.field(name="trials")
    rig: Rig = msgspec.field(name="rig")
    stops_early: bool = msgspec.field(default=False, name="stops_early")  # If so, `trials` is a maximum.


class TrialLogEntry(msgspec.Struct, kw_only=True):
    """A `Trial`. An unknown entry of `error` is stored as null."""

    is_success: bool = msgspec.field(name="won")  # ground truth, only for the learning curve
    reward: float = msgspec.field(name="reward")
    context: list[float] = msgspec.field(name="context")
    error: list[float | None] = msgspec.field(name="miss")
    next_context: list[float] | None = msgspec.field(name="following")
    parameters: list[float] = msgspec.field(name="parameters")
    imitated_action: list[float] = msgspec.field(name="imitated")  # to which `parameters` were added

    @property
    def trial(self) -> Trial:
        return Trial(self.parameters, self.reward, self.context, np.array(self.error, float), self.next_context)


def append_trial(output_directory: Path, trial: Any, imitated_action: list[float], *, is_success: bool) -> None:
    """Append a `Trial` whose fields are lists."""
    entry = TrialLogEntry(
        is_success=is_success,
        reward=trial.reward,
        context=trial.context,
        error=trial.miss,
        next_context=trial.following,
        parameters=trial.parameters,
        imitated_action=imitated_action,
    )
    with (output_directory / FILE_NAME).open("ab") as file:
        file.write(msgspec.json.encode(entry) + b"\n")


def read_trial_log(output_directory: Path) -> tuple[TrialLogHeader, list[TrialLogEntry]]:
    """Return the header and the trials. An incomplete last line, left by a killed process, is truncated."""
    path = output_directory / FILE_NAME
    complete_lines, _, partial_line = read_input(path, "checkpoint", max_bytes=MAX_FILE_BYTES).rpartition(b"\n")
    header_line, _, entry_lines = complete_lines.partition(b"\n")
    try:
        fields = msgspec.json.decode(header_line, type=dict[str, Any])
        header = convert_to_struct(fields, TrialLogHeader, FORMAT_VERSION)
        entries = msgspec.json.Decoder(TrialLogEntry).decode_lines(entry_lines)
        if len(entries) > header.trials:
            raise ValueError(f"it has {len(entries)} trials, but its header has trials = {header.trials}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"cannot resume from {path} ({error}); start again with another --out") from error
    parse_rig(fields["rig"], f"the rig in {path}")
    if partial_line:
        with path.open("r+b") as file:
            file.truncate(len(complete_lines) + 1)
    return header, entries


def open_trial_log(
    output_directory: Path, header: TrialLogHeader, explicit_fields: list[str], *, resume: bool
) -> tuple[TrialLogHeader, list[TrialLogEntry]]:
    """Start a run, or resume one whose `explicit_fields` equal those of `header`. Return its header and its trials."""
    has_log = (output_directory / FILE_NAME).exists()
    if (output_directory / SUMMARY_FILE).exists() or (not has_log and any(output_directory.glob("*.onnx"))):
        raise BadInput(f"{output_directory} holds a finished run, which is never overwritten; choose another --out")
    if not has_log:
        for name in ("curve.png", f"{header.skill}.mp4", "checkpoint.npz"):
            if (output_directory / name).exists():
                raise BadInput(f"{output_directory} already holds {name}; choose another --out")
        write_atomically(output_directory / FILE_NAME, msgspec.json.encode(header) + b"\n")
        return header, []
    check_resume(output_directory, has_run=True, resume=resume, description="an unfinished run")
    saved_header, entries = read_trial_log(output_directory)
    requested_settings = {name: value for name, value in asdict(header).items() if name in explicit_fields}
    check_same_settings(output_directory, asdict(saved_header), requested_settings)
    return saved_header, entries
