"""Finds a native call's caller from the tables in `.eh_frame`, as C++ does for an exception.

Registers have DWARF's numbers. Rules that are DWARF expressions are not followed, so the stack ends there.
"""

from __future__ import annotations

import struct
from typing import Callable, NamedTuple

from .elf import UNWIND_INDEX, Elf

_USUAL_INDEX = b"\x01\x1b\x03\x3b"
"""Version 1, with a sorted table of 4-byte offsets. Every linker writes this."""
_POINTERS = {0x0: "<Q", 0x2: "<H", 0x3: "<I", 0x4: "<Q", 0xA: "<h", 0xB: "<i", 0xC: "<q"}
_ADVANCES = {0x02: "<B", 0x03: "<H", 0x04: "<I"}
_NO_EFFECT = (0x00, 0x2D)


class Rule(NamedTuple):
    """Says where the caller's registers are: at offsets from the value of one register plus `offset`."""

    register: int
    offset: int
    saved: dict[int, int]


class Function(NamedTuple):
    """Holds a function's start, and the rule at one of its instructions."""

    start: int
    rule: Rule
    return_register: int

    def caller(
        self, registers: dict[int, int], stack_pointer: int, word_at: Callable[[int], int]
    ) -> dict[int, int]:
        """Return the caller's registers."""
        base = registers[self.rule.register] + self.rule.offset
        restored = {register: word_at(base + offset) for register, offset in self.rule.saved.items()}
        return {**registers, **restored, stack_pointer: base}


class _Reader:
    def __init__(self, file: Elf, at: int) -> None:
        self.data, self.at = file.data, at

    def fixed(self, layout: str) -> int:
        value: int = struct.unpack_from(layout, self.data, self.at)[0]
        self.at += struct.calcsize(layout)
        return value

    def number(self, signed: bool = False) -> int:
        """Read a LEB128."""
        value = shift = 0
        while True:
            byte = self.fixed("B")
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def skip_block(self) -> None:
        size = self.number()
        self.at += size


def function_at(file: Elf, address: int) -> Function:
    """Return the function that holds an address. Raises LookupError where the tables do not tell."""
    start, entry = _look_up(file, address)
    own = _Reader(file, entry)
    own_end = own.fixed("<I") + own.at
    common = _Reader(file, own.at - own.fixed("<I"))
    common_end = common.fixed("<I") + common.at
    letters = file.data[common.at + 5 : file.data.find(b"\0", common.at + 5)].decode()
    common.at += 6 + len(letters)
    table = _Table(start, code_step=common.number(), data_step=common.number(signed=True))
    return_register = common.number()
    layout = _pointer_layout(common, letters)
    own.fixed(layout)
    if address >= start + own.fixed(layout):
        raise LookupError("no function holds the address")
    if letters.startswith("z"):
        own.skip_block()
    table.run(common, common_end, address)
    table.initial = dict(table.rule.saved)
    table.run(own, own_end, address)
    return Function(start, table.rule, return_register)


def _look_up(file: Elf, address: int) -> tuple[int, int]:
    """Return the start of the last function at or before an address, and its entry's place in the file."""
    index = {segment.kind: segment for segment in file.segments}[UNWIND_INDEX]
    if file.data[index.offset : index.offset + 4] != _USUAL_INDEX:
        raise LookupError("the index has an unusual form")

    def row(number: int) -> tuple[int, int]:
        start, entry = struct.unpack_from("<ii", file.data, index.offset + 12 + 8 * number)
        return index.address + start, index.address + entry

    low, high = 0, struct.unpack_from("<I", file.data, index.offset + 8)[0]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if row(middle)[0] <= address else (low, middle)
    start, entry = row(low)
    if start > address:
        raise LookupError("no function holds the address")
    return start, file.offset_of(entry)


def _pointer_layout(common: _Reader, letters: str) -> str:
    """Read a common entry's augmentation, and return how its functions' entries write addresses."""
    layout = "<Q"
    if letters.startswith("z"):
        end = common.number() + common.at
        for letter in letters[1:]:
            if letter in "LPR":
                encoding = common.fixed("B")
                if letter == "P":
                    common.fixed(_POINTERS[encoding & 0xF])
                elif letter == "R":
                    layout = _POINTERS[encoding & 0xF]
        common.at = end
    return layout


class _Table:
    """Runs an entry's instructions, which change the rule as the function's code goes on."""

    def __init__(self, start: int, code_step: int, data_step: int) -> None:
        self._place, self._code_step, self._data_step = start, code_step, data_step
        self.rule = Rule(-1, 0, {})
        self.initial: dict[int, int] = {}
        self._remembered: list[Rule] = []

    def run(self, reader: _Reader, end: int, address: int) -> None:
        while reader.at < end and self._place <= address:
            code = reader.fixed("B")
            kind, operand = code >> 6, code & 0x3F
            if kind == 1 or code in _ADVANCES:
                self._place += self._code_step * (operand if kind else reader.fixed(_ADVANCES[code]))
            elif kind == 2 or code in (0x05, 0x11):
                register = operand if kind else reader.number()
                self.rule.saved[register] = self._data_step * reader.number(signed=code == 0x11)
            elif kind == 3 or code == 0x06:
                self._restore(operand if kind else reader.number())
            elif code not in _NO_EFFECT:
                self._other(reader, code)

    def _restore(self, register: int) -> None:
        self.rule.saved.pop(register, None)
        if register in self.initial:
            self.rule.saved[register] = self.initial[register]

    def _other(self, reader: _Reader, code: int) -> None:
        rule = self.rule
        if code == 0x0A:
            self._remembered.append(rule._replace(saved=dict(rule.saved)))
        elif code == 0x0B:
            self.rule = self._remembered.pop()
        elif code == 0x0C:
            self.rule = rule._replace(register=reader.number(), offset=reader.number())
        elif code == 0x0D:
            self.rule = rule._replace(register=reader.number())
        elif code == 0x0E:
            self.rule = rule._replace(offset=reader.number())
        elif code == 0x2E:  # the size of the arguments
            reader.number()
        else:
            raise LookupError(f"the instruction {code:#x} is not followed")
