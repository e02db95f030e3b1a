"""The integer encodings of servo registers, and the control tables that hold them."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

TABLE_SIZE = 256  # [bytes]


class Register:
    """A little-endian integer of `size` bytes at `address` in a servo's control table."""

    __slots__ = ("_struct", "address", "format_code", "sign_mask", "size")

    def __init__(self, address: int, size: int, *, signed: bool = False, sign_bit: int = 0) -> None:
        """`signed` selects two's complement. A nonzero `sign_bit` selects sign-magnitude, with the sign in that bit."""
        self.address, self.size = address, size
        self.format_code = {1: "bB", 2: "hH", 4: "iI"}[size][not signed]  # As in the `struct` module.
        self.sign_mask = sign_bit and 1 << sign_bit
        self._struct = struct.Struct("<" + self.format_code)

    def encode_sign_magnitude(self, values: Iterable[int]) -> list[int]:
        """Return the unsigned integers that encode `values`. Raise `OverflowError` if a magnitude is too large."""
        sign_mask, fields = self.sign_mask, []
        for value in values:
            if not -sign_mask < value < sign_mask:
                raise self.create_overflow_error(value)
            fields.append(sign_mask - value if value < 0 else value)
        return fields

    def decode_sign_magnitude(self, fields: Iterable[int]) -> list[int]:
        """Return the values that the unsigned integers `fields` encode. Bits above the sign are ignored."""
        sign_mask, magnitude_mask = self.sign_mask, self.sign_mask - 1
        return [-(field & magnitude_mask) if field & sign_mask else field & magnitude_mask for field in fields]

    def create_overflow_error(self, value: object) -> OverflowError:
        return OverflowError(f"{value} does not fit into register {self.address}")

    def encode(self, value: int) -> bytes:
        """Return the bytes of `value`. Raise `OverflowError` if the register cannot hold it."""
        try:
            return self._struct.pack(self.encode_sign_magnitude([value])[0] if self.sign_mask else value)
        except struct.error as error:
            raise self.create_overflow_error(value) from error

    def decode(self, data: bytes | bytearray, offset: int = 0) -> int:
        """Return the integer that starts at `offset` in `data`."""
        fields: Sequence[int] = self._struct.unpack_from(data, offset)
        return (self.decode_sign_magnitude(fields) if self.sign_mask else fields)[0]


class RegisterBlock(NamedTuple):
    """Consecutive registers that are read in one request.

    The blocks of one protocol differ in size, so a late reply cannot be mistaken for the reply to another block.
    """

    address: int
    size: int  # [bytes]


class ControlTable:
    """A servo's memory, or the host's copy of it, indexed by register name."""

    def __init__(self, registers: Mapping[str, Register]) -> None:
        self.registers = registers
        self.memory = bytearray(TABLE_SIZE)

    def __getitem__(self, name: str) -> int:
        register = self.registers[name]
        return register.decode(self.memory, register.address)

    def __setitem__(self, name: str, value: int) -> None:
        register = self.registers[name]
        self.memory[register.address : register.address + register.size] = register.encode(value)


def create_column_reader(tables: Sequence[ControlTable], *names: str) -> Callable[[], list[Sequence[int]]]:
    """Return a function that returns, for each register in `names`, its current value in each of `tables`."""
    registers = [tables[0].registers[name] for name in names]
    sorted_registers = sorted(registers, key=lambda register: register.address)
    table_format, offset = "", 0
    for register in sorted_registers:
        table_format += f"{register.address - offset}x{register.format_code}"
        offset = register.address + register.size
    unpack_tables = struct.Struct("<" + f"{table_format}{TABLE_SIZE - offset}x" * len(tables)).unpack
    columns = [(slice(sorted_registers.index(register), None, len(names)), register) for register in registers]
    memories = [table.memory for table in tables]

    def read_columns() -> list[Sequence[int]]:
        fields = unpack_tables(b"".join(memories))
        return [
            register.decode_sign_magnitude(fields[column]) if register.sign_mask else fields[column]
            for column, register in columns
        ]

    return read_columns
