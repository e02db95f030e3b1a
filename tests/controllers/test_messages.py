"""The names under which recordings store commands, events, ticks and guard settings must never change."""

import msgspec
import pytest

from controllers.guard.interface import GuardSettings
from controllers.messages import (
    Abort,
    Command,
    Enable,
    Event,
    Heartbeat,
    Hold,
    OperatorStop,
    Release,
    Reset,
    StartEpisode,
    Tare,
    Target,
    Tick,
)
from hal.errors import Fault, FaultKind
from hal.values import Track

STORED_COMMANDS = [
    (
        Target("arm", [1.0], [[0.5]], 2.0, [[0.1]], ["palm"], 0.25),
        '{"order":"Target","part":"arm","times":[1.0],"positions":[[0.5]],"expires":2.0,"velocities":[[0.1]],'
        '"leaving":["palm"],"stalled":0.25}',
    ),
    (
        Target("arm", [1.0], [[0.5]], 2.0, planning_time=0.5),
        '{"order":"Target","part":"arm","times":[1.0],"positions":[[0.5]],"expires":2.0,"velocities":null,'
        '"leaving":null,"stalled":null,"planned":0.5}',
    ),
    (Heartbeat(), '{"order":"Beat"}'),
    (StartEpisode(3, ["palm"]), '{"order":"Begin","episode":3,"wanted":["palm"]}'),
    (Enable({"arm": [0.5]}), '{"order":"Enable","held":{"arm":[0.5]}}'),
    (Hold(), '{"order":"Hold"}'),
    (OperatorStop("Ctrl-C"), '{"order":"Halt","reason":"Ctrl-C"}'),
    (
        Abort(Fault(FaultKind.HEARTBEAT, "policy", "text")),
        '{"order":"Abort","fault":{"kind":"heartbeat","device":"policy","detail":"text"}}',
    ),
    (Reset(), '{"order":"Reset"}'),
    (Release(skip_park_check=True), '{"order":"Release","anywhere":true}'),
    (Tare(), '{"order":"Tare"}'),
]


@pytest.mark.parametrize(
    ("command", "stored_json"), STORED_COMMANDS, ids=[type(row[0]).__name__ for row in STORED_COMMANDS]
)
def test_command_round_trips_through_its_stored_form(command, stored_json):
    assert msgspec.json.encode(command).decode() == stored_json
    assert msgspec.json.decode(stored_json, type=Command) == command


@pytest.mark.parametrize(
    ("struct_type", "stored_names"),
    [
        (Event, "time kind device detail fault"),
        (Tick, "time index episode mode measured requested sent effort temperature sampled pressed orders"),
        (Track, "time ball tool"),
        (GuardSettings, "period speed dry_run max_blocks retreats"),
    ],
)
def test_struct_keeps_its_stored_field_names(struct_type, stored_names):
    assert [field.encode_name for field in msgspec.structs.fields(struct_type)] == stored_names.split()
