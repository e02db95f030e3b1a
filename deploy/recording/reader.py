"""Reading a run's MCAP recording. See docs/formats.md."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
import zstandard
from google.protobuf.message import DecodeError
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, McapRecord, Message, Metadata, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC

from deploy.recording.protobuf_codec import ProtobufCodec
from deploy.recording.records import TOPICS
from deploy.run.config import RunConfig
from hal.errors import BadInput
from hal.rig import parse_rig

FORMAT_VERSION = 1
HEADER_NAME = "reachstack"  # of the MCAP metadata record that holds the run configuration
MAX_RECORD_BYTES = 64_000_000


class _McapReader(StreamReader):
    """Skips the message indexes, which take as long to parse as the messages. The file's checksum still covers them."""

    def _read_record(self, opcode: int, length: int) -> McapRecord | None:
        return None if opcode == Opcode.MESSAGE_INDEX else super()._read_record(opcode, length)


class Recording:
    """A recording on disk. It is read sequentially, without the MCAP index, so a file that was never closed opens too.

    An unreadable or damaged file raises `BadInput`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_complete = False  # whether the file was closed; valid once `read_records` has been exhausted
        header = next((item for item in self._read_mcap_records() if isinstance(item, Metadata | Message)), None)
        if not isinstance(header, Metadata) or header.name != HEADER_NAME:
            raise BadInput(f"{path} is not a recording made by `deploy`")
        if (file_version := header.metadata.get("format")) != str(FORMAT_VERSION):
            raise BadInput(
                f"recording {path} has format {file_version}, and this release reads format {FORMAT_VERSION}"
            )
        try:
            config_table = msgspec.json.decode(header.metadata.get("plan", ""), type=dict[str, Any])
            config = msgspec.convert(config_table, RunConfig)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"recording {path} has a damaged header: {error}") from error
        parse_rig(config_table["rig"], f"the rig in recording {path}")
        policy_path = config.policy_path and str(path.resolve().parent / config.policy_path)
        self.config = msgspec.structs.replace(config, policy_path=policy_path)
        self.release = header.metadata.get("release", "")

    def read_records(self, *record_types: type[msgspec.Struct]) -> Iterator[Any]:
        """Yield the records of `record_types`, in the sequence in which they were written."""
        with self._wrap_decode_errors():
            for codec, message in self._read_messages(*record_types):
                yield codec.decode(message.data)

    @contextmanager
    def _wrap_decode_errors(self) -> Iterator[None]:
        try:
            yield
        except (DecodeError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise BadInput(f"recording {self.path} is damaged: {error}") from error

    def _read_messages(self, *record_types: type[msgspec.Struct]) -> Iterator[tuple[ProtobufCodec, Message]]:
        """Yield each undecoded message of `record_types`, with a codec for the schema that the file stores."""
        types_by_topic = {TOPICS[record_type]: record_type for record_type in record_types}
        schemas: dict[int, bytes] = {}
        codecs: dict[int, ProtobufCodec] = {}
        for item in self._read_mcap_records():
            if isinstance(item, Message):
                if item.channel_id in codecs:
                    yield codecs[item.channel_id], item
            elif isinstance(item, Schema):
                schemas[item.id] = item.data
            elif isinstance(item, Channel) and item.topic in types_by_topic and item.id not in codecs:
                codecs[item.id] = ProtobufCodec(types_by_topic[item.topic], schemas[item.schema_id])

    def _read_mcap_records(self) -> Iterator[McapRecord]:
        try:
            with self.path.open("rb") as file:
                reader = _McapReader(file, emit_chunks=True, validate_crcs=True, record_size_limit=MAX_RECORD_BYTES)
                try:
                    for item in reader.records:
                        yield from _decompress_chunk(item) if isinstance(item, Chunk) else [item]
                    self.is_complete = True
                # record_size_limit does not cover length fields inside a record, hence the last two error types.
                except (McapError, struct.error, zstandard.ZstdError, ValueError, MemoryError, OverflowError) as error:
                    if not _is_truncated(file):
                        cause = str(error) or "a length field is invalid"
                        raise BadInput(f"{self.path} is damaged or is not a recording ({cause})") from error
        except OSError as error:
            raise BadInput(f"cannot read recording {self.path}: {error.strerror}") from error


def _decompress_chunk(chunk: Chunk) -> list[McapRecord]:
    """Return the records in `chunk`. The size is checked first, since zstandard allocates what its header declares."""
    declared_size = zstandard.frame_content_size(chunk.data) if chunk.compression == "zstd" else 0
    if (size := max(declared_size, chunk.uncompressed_size)) > MAX_RECORD_BYTES:
        raise ValueError(f"a chunk decompresses to {size:,} bytes, over the limit of {MAX_RECORD_BYTES / 1e6:g} MB")
    return breakup_chunk(chunk, validate_crc=True)


def _is_truncated(file: IO[bytes]) -> bool:
    """Return whether reading stopped at the end of a file without the closing magic bytes, as after a kill."""
    offset = file.tell()
    if file.read(1):
        return False
    file.seek(max(offset - len(MCAP0_MAGIC), 0))
    return file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC
