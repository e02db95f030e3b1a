"""The servo codecs against the manufacturers' published packets, and against arbitrary noise and fragmentation."""

import pytest
from hypothesis import given, strategies

from drivers.servos.dynamixel import DynamixelX, compute_crc16
from drivers.servos.feetech import FeetechSts
from drivers.servos.protocol import Packet
from drivers.servos.registers import ControlTable, RegisterBlock, create_column_reader
from support.drivers.byte_streams import delimiter_rich_bytes, random_bytes, split_bytes, split_index_lists

DYNAMIXEL, FEETECH = DynamixelX(), FeetechSts()
MAX_FRAME_LENGTH = 64
SAMPLE_REPLY = Packet(3, 0, bytes(range(8)))
SYNC_WRITE_DATA = "2A06" + "".join(f"0{servo_id}00080000E803" for servo_id in "1234")
# The protocol, the frame, whether it is a reply, and the packet's id, instruction or status, and data.
PUBLISHED_PACKETS = [
    (DYNAMIXEL, "FFFFFD00 01 0300 01 194E", False, 1, 0x01, ""),
    (DYNAMIXEL, "FFFFFD00 01 0700 55 00 060426 655D", True, 1, 0, "060426"),
    (DYNAMIXEL, "FFFFFD00 FE 0300 01 3142", False, 254, 0x01, ""),
    (DYNAMIXEL, "FFFFFD00 01 0700 02 84000400 1D15", False, 1, 0x02, "84000400"),
    (DYNAMIXEL, "FFFFFD00 01 0800 55 00 A6000000 8CC0", True, 1, 0, "A6000000"),
    (DYNAMIXEL, "FFFFFD00 01 0900 03 740000020000 CA89", False, 1, 0x03, "740000020000"),
    (DYNAMIXEL, "FFFFFD00 01 0400 55 00 A10C", True, 1, 0, ""),
    (DYNAMIXEL, "FFFFFD00 01 0300 08 2F4E", False, 1, 0x08, ""),
    (DYNAMIXEL, "FFFFFD00 02 0800 55 00 1F080000 BABE", True, 2, 0, "1F080000"),
    (DYNAMIXEL, "FFFFFD00 FE 0A00 8A 84000400030704 20F2", False, 254, 0x8A, "84000400030704"),
    (DYNAMIXEL, "FFFFFD00 01 0A00 03 7400FFFFFDFDFF 23E5", False, 1, 0x03, "7400FFFFFDFF"),
    (DYNAMIXEL, "FFFFFD00 02 0900 55 00 FFFFFDFDFF E63E", True, 2, 0, "FFFFFDFF"),
    (DYNAMIXEL, "FFFFFD00 01 0800 55 80 00080000 1F84", True, 1, 0x80, "00080000"),
    (FEETECH, "FFFF 01 02 01 FB", False, 1, 0x01, ""),
    (FEETECH, "FFFF 01 02 00 FC", True, 1, 0, ""),
    (FEETECH, "FFFF 01 04 02 3802 BE", False, 1, 0x02, "3802"),
    (FEETECH, "FFFF 01 04 00 1805 DD", True, 1, 0, "1805"),
    (FEETECH, "FFFF 01 09 03 2A00080000E803 D5", False, 1, 0x03, "2A00080000E803"),
    (FEETECH, "FFFF 01 0A 00 000800000000791E 55", True, 1, 0, "000800000000791E"),
    (FEETECH, "FFFF 02 0A 00 FF07000000007723 53", True, 2, 0, "FF07000000007723"),
    (FEETECH, "FFFF 01 05 03 1F6408 6B", False, 1, 0x03, "1F6408"),
    (FEETECH, f"FFFF FE 20 83 {SYNC_WRITE_DATA} 58", False, 254, 0x83, SYNC_WRITE_DATA),
]

protocols = strategies.sampled_from([DYNAMIXEL, FEETECH])
packet_lists = strategies.lists(
    strategies.builds(Packet, strategies.integers(0, 252), strategies.integers(0, 255), delimiter_rich_bytes),
    max_size=4,
)


def parse_chunks(protocol, chunks, **options):
    """Return the packets in `chunks`, and check that the receive buffer stays bounded."""
    buffer, packets = b"", []
    for chunk in chunks:
        new_packets, buffer = protocol.parse_packets(buffer + chunk, MAX_FRAME_LENGTH, **options)
        packets += new_packets
        assert len(buffer) <= MAX_FRAME_LENGTH
    return packets


@pytest.mark.parametrize(("protocol", "frame", "is_reply", "servo_id", "code", "data"), PUBLISHED_PACKETS)
class TestPublishedPacket:
    def test_is_encoded_exactly(self, protocol, frame, is_reply, servo_id, code, data):
        packet = Packet(servo_id, code, bytes.fromhex(data))
        assert protocol.encode_packet(packet, reply=is_reply) == bytes.fromhex(frame)

    def test_is_parsed_byte_by_byte(self, protocol, frame, is_reply, servo_id, code, data):
        chunks = [bytes([byte]) for byte in bytes.fromhex(frame)]
        assert parse_chunks(protocol, chunks, replies=is_reply) == [Packet(servo_id, code, bytes.fromhex(data))]


def test_crc16_matches_its_standard_check_value():
    assert compute_crc16(b"123456789") == (0xE8, 0xFE)


@pytest.mark.parametrize(
    ("protocol", "block", "expected_frame"),
    [
        (DYNAMIXEL, RegisterBlock(132, 4), "FFFFFD00 FE 0900 82 84000400 0102 CEFA"),
        (FEETECH, RegisterBlock(56, 8), "FFFF FE 06 82 3808 0102 36"),
    ],
)
def test_sync_read_matches_the_published_frame(protocol, block, expected_frame):
    assert protocol.encode_sync_read(block, [1, 2]) == bytes.fromhex(expected_frame)


def test_sync_write_matches_the_published_frame():
    expected_frame = bytes.fromhex("FFFFFD00 FE 1100 83 74000400 0196000000 02AA000000 8287")
    assert DYNAMIXEL.encode_sync_write("goal", {1: 150, 2: 170}) == expected_frame


def test_fast_sync_reply_matches_the_published_frame():
    replies = [Packet(servo_id, 0, value.to_bytes(4, "little")) for servo_id, value in ((3, 166), (7, 2079), (4, 1023))]
    expected_frame = bytes.fromhex("FFFFFD00 FE 1900 55 0003A6000000 8408 00071F080000 16CA 0004FF030000 D19E")
    assert DYNAMIXEL.encode_fast_sync_reply(replies) == expected_frame


@pytest.mark.parametrize(
    ("protocol", "register_name", "value", "data"),
    [
        (DYNAMIXEL, "offset", -1, "FFFFFFFF"),
        (DYNAMIXEL, "offset", -2047, "01F8FFFF"),
        (DYNAMIXEL, "offset", 2047, "FF070000"),
        (DYNAMIXEL, "goal", -131073, "FFFFFDFF"),
        (FEETECH, "offset", -1, "0108"),
        (FEETECH, "offset", -2047, "FF0F"),
        (FEETECH, "offset", 2047, "FF07"),
        (FEETECH, "offset", -100, "6408"),
        (FEETECH, "position", -1, "0180"),
        (FEETECH, "position", 1304, "1805"),
        (FEETECH, "load", -1000, "E807"),
    ],
)
def test_signed_register_uses_its_protocols_encoding(protocol, register_name, value, data):
    register = protocol.registers[register_name]
    assert register.encode(value) == bytes.fromhex(data)
    assert register.decode(bytes.fromhex(data)) == value
    [request] = parse_chunks(protocol, [protocol.encode_sync_write(register_name, {7: value})], replies=False)
    assert request.data.endswith(bytes.fromhex("07" + data))


@given(protocols, strategies.lists(strategies.binary(min_size=256, max_size=256), min_size=1, max_size=3))
def test_column_reader_returns_the_current_value_of_each_table(protocol, memories):
    tables = [ControlTable(protocol.registers) for _ in memories]
    read_columns = create_column_reader(tables, *protocol.registers)
    for table, memory in zip(tables, memories):
        table.memory[:] = memory
    assert list(map(list, read_columns())) == [[table[name] for table in tables] for name in protocol.registers]


@pytest.mark.parametrize(
    ("protocol", "register_name", "value"),
    [(FEETECH, "offset", 2048), (FEETECH, "offset", -2048), (DYNAMIXEL, "lowest", -1)],
)
def test_out_of_range_value_is_not_encoded(protocol, register_name, value):
    with pytest.raises(OverflowError):
        protocol.encode_sync_write(register_name, {1: value})


@given(protocols, packet_lists, split_index_lists)
def test_fragmented_replies_are_parsed_after_an_echoed_request(protocol, packets, split_indices):
    echo = protocol.encode_sync_read(protocol.motion_block, [1, 2])
    stream = echo + b"".join(protocol.encode_packet(packet, reply=True) for packet in packets)
    assert parse_chunks(protocol, split_bytes(stream, split_indices)) == packets


@given(protocols, random_bytes, delimiter_rich_bytes, split_index_lists)
def test_parser_resynchronizes_after_noise(protocol, noise, delimiter_noise, split_indices):
    stream = noise + delimiter_noise + protocol.encode_packet(SAMPLE_REPLY, reply=True) * 8
    assert parse_chunks(protocol, split_bytes(stream, split_indices))[-1] == SAMPLE_REPLY


@given(protocols, strategies.integers(0, 13), strategies.integers(1, 255))
def test_corrupt_reply_is_discarded(protocol, byte_index, bit_mask):
    frame = bytearray(protocol.encode_packet(SAMPLE_REPLY, reply=True))
    frame[byte_index] ^= bit_mask
    assert [packet for packet in parse_chunks(protocol, [frame]) if len(packet.data) == 8] == []
