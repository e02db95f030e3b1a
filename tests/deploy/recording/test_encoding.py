"""Encoding records, and refusing corrupted or oversized data."""

import math
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.messages import Event, Target, Tick
from deploy.recording.images import decode_png, encode_png
from deploy.recording.outcomes import Outcome
from deploy.recording.protobuf_codec import ProtobufCodec
from deploy.recording.reader import Recording
from deploy.recording.records import EpisodeEnd, Frame
from hal.errors import BadInput
from support.commands import read_records
from support.deploy.recordings import write_recording
from support.paths import SAMPLES

SAMPLE_PATH = SAMPLES / "run.mcap"


@given(values=st.lists(st.floats(), max_size=14), index=st.integers(0, 2**62), text=st.text(max_size=20))
def test_a_tick_with_any_numbers_survives_a_round_trip(values, index, text):
    commands = [Target(text, values, [values], math.inf)]
    tick, codec = Tick(1.0, index, 2, text, *[values] * 6, [True, False], commands), ProtobufCodec(Tick)
    assert repr(codec.decode(codec.encode(tick))) == repr(tick)


def test_a_changed_record_type_is_decoded_by_stored_field_names():
    class ChangedEvent(msgspec.Struct):
        description: str = msgspec.field(name="detail")
        time: float
        severity: float = 1.5

    codec = ProtobufCodec(Event)
    data = codec.encode(Event(2.0, "contact", "arm", "cause", False))
    assert ProtobufCodec(ChangedEvent, codec.schema).decode(data) == ChangedEvent("cause", 2.0)


@pytest.mark.parametrize(
    ("outcome", "failure_reason", "expected_text"),
    [(Outcome.SUCCESS, None, "success"), (Outcome.NOT_JUDGED, None, "not judged"), (Outcome.FAILURE, "miss", "miss")],
)
def test_an_outcome_survives_a_round_trip(outcome, failure_reason, expected_text):
    codec = ProtobufCodec(EpisodeEnd)
    end = codec.decode(codec.encode(EpisodeEnd.from_outcome(1.0, 1, outcome, failure_reason)))
    assert end.outcome_kind is outcome
    assert end.outcome == expected_text


def test_a_flipped_bit_in_a_closed_recording_is_refused_or_harmless():
    """The flipped bits are in a limit in the header, and in every length field of a chunk's header."""
    data, expected_events = SAMPLE_PATH.read_bytes(), repr(read_records(SAMPLE_PATH, Event))
    chunk_offset, refusal_count = data.index(b"zstd"), 0
    for offset in [data.index(b'"max_tool_speed":0.5') + 19, *range(chunk_offset - 41, chunk_offset + 24)]:
        Path("flipped.mcap").write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        try:
            recording = Recording(Path("flipped.mcap"))
            events = list(recording.read_records(Event))
        except BadInput:
            refusal_count += 1
        else:
            assert repr(events) == expected_events
            assert recording.is_complete
            assert recording.config.rig.safety.max_tool_speed == 0.5
    assert refusal_count > 40


def test_a_chunk_that_decompresses_beyond_the_limit_is_refused():
    write_recording("large.mcap", Recording(SAMPLE_PATH).config, [Frame(0.0, "left", bytes(64_000_001))])
    with pytest.raises(BadInput, match="limit of 64 MB"):
        read_records("large.mcap", Frame)


def test_an_image_beyond_the_size_limit_is_refused():
    with pytest.raises(BadInput, match="limit of 1000 pixels"):
        decode_png(encode_png(np.zeros((1, 1001, 3), np.uint8)))


@pytest.mark.parametrize("shape", [(1, 1, 3), (7, 50, 3), (200, 200, 3)])
def test_png_encoding_is_lossless(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[:, ::-1, ::-1]  # not contiguous
    assert np.array_equal(decode_png(encode_png(image)), image)
