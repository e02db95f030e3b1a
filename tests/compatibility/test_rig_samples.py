"""Rig and calibration files written by the first release, and the bundled rigs that users' files extend."""

import hashlib
import json
import tomllib
from xml.etree.ElementTree import canonicalize

import numpy as np
import pytest

from controllers.policy.loader import load_policy
from deploy.hardware.calibration_file import load_calibrated_rig
from deploy.recording.reader import Recording
from drivers.loader import load_driver
from hal.rig import load_rig
from hal.rig_files import BUNDLED_RIG_DIRECTORY
from support.paths import SAMPLES

RIG_PATH = str(SAMPLES / "lab.toml")


def test_a_rig_file_opens_with_its_values():
    rig = load_rig(RIG_PATH)
    assert rig.name == "lab"
    assert rig.rate == 500
    assert rig.arm.names == ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
    assert rig.zones == ["palm"]
    assert rig.cameras.size == 200
    assert rig.arm.joints[1].home == -0.323
    assert rig.arm.joints[1].max_effort == 1.42
    assert rig.safety.max_tool_speed == 0.5


def test_a_rig_file_equals_the_copies_in_its_policy_and_recording():
    """The copies store every value, so a changed default fails this test."""
    rig = load_rig(RIG_PATH)
    assert rig == load_policy(SAMPLES / "wave.onnx").get_embedded_rig()
    assert rig == Recording(SAMPLES / "run.mcap").config.rig


def test_the_driver_paths_in_a_rig_file_resolve():
    rig = load_rig(RIG_PATH)
    assert all(callable(load_driver(rig, name)) for name in rig.devices)


def test_a_calibration_opens_with_its_encoder_values():
    encoder = load_calibrated_rig(RIG_PATH).arm.calibration["elbow_flex"]
    assert encoder.id == 3
    assert encoder.zero == 2000
    assert encoder.sign == 1
    assert encoder.offset == -400


def test_a_calibration_narrows_the_joint_limits():
    elbow = load_calibrated_rig(RIG_PATH).arm.joints[2]
    expected_limit = 1100 * np.pi / 2048 - 0.04
    assert elbow.lower == pytest.approx(-expected_limit)
    assert elbow.upper == pytest.approx(expected_limit)


@pytest.mark.parametrize(
    ("name", "expected_digest"),
    [
        ("fr3", "b803b78c9fed"),
        ("iiwa-moved", "fc19733a629c"),
        ("iiwa", "b196e6e4b190"),
        ("panda", "96c01b575c24"),
        ("so101", "cf8603dc9ef2"),
        ("wam", "0c7ff481956d"),
    ],
)
def test_a_bundled_rig_keeps_its_limits_and_its_model(name, expected_digest):
    """Users' files extend these through `like` and `model`, so a change to either needs a changelog entry."""
    rig_table = tomllib.loads((BUNDLED_RIG_DIRECTORY / f"{name}.toml").read_text()) | {"scene": None}
    text = json.dumps(rig_table, sort_keys=True) + canonicalize(load_rig(name).model, strip_text=True)
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == expected_digest
