"""Encoding records as Protobuf messages, which every MCAP viewer can read."""

import json
import struct
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, get_args, get_origin

import msgspec
from google.protobuf import descriptor_pb2, message_factory

from deploy.recording.records import MESSAGE_NAMES

_FieldDescriptor = descriptor_pb2.FieldDescriptorProto
_SCALAR_TYPES = {
    float: _FieldDescriptor.TYPE_DOUBLE,
    int: _FieldDescriptor.TYPE_INT64,
    bool: _FieldDescriptor.TYPE_BOOL,
    str: _FieldDescriptor.TYPE_STRING,
    bytes: _FieldDescriptor.TYPE_BYTES,
}


class ProtobufCodec:
    """Converts records of one type to and from Protobuf, under their fields' encoded names.

    Scalars and lists of scalars are native Protobuf fields. Any other value is JSON text, or "" if it is empty.

    Given the `schema` of an existing recording, the codec decodes by that schema's field names. A record's fields can
    therefore be reordered, removed, or added with a default, and older recordings are still read correctly.
    """

    def __init__(self, record_type: type[msgspec.Struct], schema: bytes | None = None) -> None:
        self.record_type = record_type
        self.schema = _build_schema(record_type) if schema is None else schema
        schema_files = descriptor_pb2.FileDescriptorSet.FromString(self.schema).file
        ((self.message_name, self._message_class),) = message_factory.GetMessages(schema_files).items()
        descriptors = self._message_class.DESCRIPTOR.fields_by_name
        fields = [field for field in msgspec.structs.fields(record_type) if field.encode_name in descriptors]
        self._stored_names = {field.name: field.encode_name for field in fields}
        self._renamed_fields = [(field.name, field.encode_name) for field in fields if field.name != field.encode_name]
        self._list_fields = [field.name for field in fields if descriptors[field.encode_name].default_value == []]
        self._float_list_fields = [field.name for field in fields if field.type == list[float]]
        self._json_field_types = {
            field.name: field.type
            for field in fields
            if descriptors[field.encode_name].type == _FieldDescriptor.TYPE_STRING and field.type is not str
        }

    @cached_property
    def _encoding_class(self) -> Any:
        return _build_encoding_class(self.schema)

    def encode(self, record: msgspec.Struct) -> bytes:
        values = msgspec.structs.asdict(record)
        for name in self._json_field_types:
            # Unlike msgspec, the standard library's JSON preserves NaN, which may be the cause of a fault.
            values[name] = "" if values[name] in (None, []) else json.dumps(msgspec.to_builtins(values[name]))
        for name in self._float_list_fields:
            floats = values[name]
            values[name] = _get_float_packer(len(floats))(*floats) if floats else None
        for name, stored_name in self._renamed_fields:
            values[stored_name] = values.pop(name)
        return self._encoding_class(**values).SerializeToString()

    def decode(self, data: bytes) -> Any:
        message = self._message_class.FromString(data)
        values = {name: getattr(message, stored_name) for name, stored_name in self._stored_names.items()}
        for name in self._list_fields:
            values[name] = values[name][:]
        for name, field_type in self._json_field_types.items():
            empty_value: list[Any] | None = [] if get_origin(field_type) is list else None
            values[name] = msgspec.convert(json.loads(values[name]), field_type) if values[name] else empty_value
        return self.record_type(**values)


@lru_cache(64)
def _get_float_packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"<{count}d").pack


def _build_encoding_class(schema: bytes) -> Any:
    """Return the message class of `schema` with bytes in place of each list of doubles.

    Both have the same wire format, and `struct` packs a list several times as fast as Protobuf does.
    """
    schema_files = descriptor_pb2.FileDescriptorSet.FromString(schema).file
    for field in schema_files[0].message_type[0].field:
        if field.label == field.LABEL_REPEATED and field.type == field.TYPE_DOUBLE:
            field.label, field.type = field.LABEL_OPTIONAL, field.TYPE_BYTES
            field.ClearField("options")
    (message_class,) = message_factory.GetMessages(schema_files).values()
    return message_class


def _build_schema(record_type: type[msgspec.Struct]) -> bytes:
    """Return a serialized `FileDescriptorSet`. It is proto2, which also writes zeros, as `bulk_reader` requires."""
    message_name = MESSAGE_NAMES[record_type]
    schema_file = descriptor_pb2.FileDescriptorProto(
        name=f"reachstack.{message_name}.proto", package="reachstack", syntax="proto2"
    )
    message = schema_file.message_type.add(name=message_name)
    for field_number, field in enumerate(msgspec.structs.fields(record_type), 1):
        descriptor = message.field.add(name=field.encode_name, number=field_number)
        if get_origin(field.type) is list and (item_type := get_args(field.type)[0]) in (float, int, bool):
            descriptor.type = _SCALAR_TYPES[item_type]
            descriptor.label = _FieldDescriptor.LABEL_REPEATED
            descriptor.options.packed = True
        else:
            descriptor.type = _SCALAR_TYPES.get(field.type, _FieldDescriptor.TYPE_STRING)
            descriptor.label = _FieldDescriptor.LABEL_OPTIONAL
    return descriptor_pb2.FileDescriptorSet(file=[schema_file]).SerializeToString()
