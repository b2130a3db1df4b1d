"""Read the few parts of a 64-bit little-endian ELF file that opening a build needs.

The layouts are the same on x86-64 and aarch64. A general ELF library makes an object of every symbol, and PyTorch has
half a million of them.
"""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dnnl_ffi.errors import LoadError

_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<32xQQ8xH2xH2x")  # where the tables of segments and sections are, and their lengths
_SEGMENT = struct.Struct("<IIQQ8xQ16x")
_SECTION = struct.Struct("<4xI16xQQII16x")
_SYMBOL = struct.Struct("<IBxHQQ")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_NEEDED_FILE = struct.Struct("<2xHIII")
_NEEDED_VERSION = struct.Struct("<6xHII")

PT_LOAD, PT_NOTE, PF_X = 1, 4, 1
_SHT_SYMTAB, _SHT_DYNAMIC, _SHT_DYNSYM, _SHT_GNU_VERNEED, _SHT_GNU_VERSYM = 2, 6, 11, 0x6FFFFFFE, 0x6FFFFFFF
_DT_NEEDED, _DT_SONAME = 1, 14
_STT_FUNC, _STB_WEAK = 2, 2


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int
    info: int


class Function(NamedTuple):
    name: str
    address: int
    size: int


class Import(NamedTuple):
    """A symbol that the file needs from a dependency, and the offsets in the file at which it says so."""

    name: str
    version: str
    name_at: int
    version_index_at: int
    version_flags_at: int


class Elf:
    """An open file. One of another format has no segments and no sections, and is left to the dynamic loader."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file, self.size = path, file, os.fstat(file.fileno()).st_size
        self.segments: list[Segment] = []
        self._sections: list[Section] = []
        self.segment_table = 0, 0  # its offset and size
        if self.size < _HEADER.size or self.read(0, len(_MAGIC)) != _MAGIC:
            return
        segments_at, sections_at, segments, sections = _HEADER.unpack(self.read(0, _HEADER.size))
        self.segment_table = segments_at, segments * _SEGMENT.size
        self.segments = [Segment(*row) for row in self._rows(_SEGMENT, *self.segment_table)]
        self._sections = [Section(*row) for row in self._rows(_SECTION, sections_at, sections * _SECTION.size)]
        # The dynamic loader maps a half-copied file without a word, and then dies of SIGBUS.
        if any(segment.offset + segment.size > self.size for segment in self.segments):
            raise self._damaged()

    @classmethod
    def open(cls, path: Path) -> Elf:
        try:
            file = path.open("rb")
        except OSError as error:
            raise LoadError(f"cannot load {path}: {error.strerror}") from None
        try:
            return cls(path, file)
        except BaseException:
            file.close()
            raise

    def close(self) -> None:
        self.file.close()

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size or len(data := os.pread(self.file.fileno(), size, offset)) < size:
            raise self._damaged()
        return data

    def addresses_of(self, offset: int) -> list[int]:
        """Each address at which a byte of the file is mapped."""
        loaded = (segment for segment in self.segments if segment.kind == PT_LOAD)
        return [each.address + offset - each.offset for each in loaded if 0 <= offset - each.offset < each.size]

    def dependencies(self) -> list[str]:
        return self._dynamic_names(_DT_NEEDED)

    def soname(self) -> str | None:
        return next(iter(self._dynamic_names(_DT_SONAME)), None)

    def links(self, name: str) -> bool:
        """Whether the file exports or imports a symbol."""
        table = self._section(_SHT_DYNSYM)
        return table is not None and f"\0{name}\0".encode() in self._strings(table)

    def has_symbol_table(self) -> bool:
        return self._section(_SHT_SYMTAB) is not None

    def functions(self, prefix: str) -> Iterator[Function]:
        """The functions of the symbol table whose names start with `prefix`, whether they are exported or not."""
        if (table := self._section(_SHT_SYMTAB)) is None:
            return
        symbols, names = self.read(table.offset, table.size - table.size % _SYMBOL.size), self._names_of(table)
        # A symbol's first word is the offset of its name. PyTorch's names fill 70 MB, so they are not copied, and most
        # are passed over after one letter.
        offsets, first_letter = memoryview(symbols).cast("I")[:: _SYMBOL.size // 4], ord(prefix[0])
        with mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) as file:
            start, size = names.offset, names.size
            for row in [row for row, at in enumerate(offsets) if at < size and file[start + at] == first_letter]:
                at, info, section, address, length = _SYMBOL.unpack_from(symbols, row * _SYMBOL.size)
                if (name := _string_at(file, start + at)).startswith(prefix) and info & 0xF == _STT_FUNC and section:
                    yield Function(name, address, length)

    def imports_from(self, dependency: str) -> Iterator[Import]:
        """The versioned symbols that a dependency must have for the file to load."""
        table, indices = self._section(_SHT_DYNSYM), self._section(_SHT_GNU_VERSYM)
        if table is None or indices is None:
            return
        strings, versions = self._strings(table), self._versions_needed_of(dependency)
        symbols = self._rows(_SYMBOL, table.offset, table.size)
        version_indices = self._rows(struct.Struct("<H"), indices.offset, indices.size)
        for row, ((name, info, *_), (index,)) in enumerate(zip(symbols, version_indices, strict=False)):
            if index in versions and info >> 4 != _STB_WEAK:
                (version, flags_at), name_at = versions[index], self._names_of(table).offset + name
                yield Import(_string_at(strings, name), version, name_at, indices.offset + 2 * row, flags_at)

    def _versions_needed_of(self, dependency: str) -> dict[int, tuple[str, int]]:
        """By its index, the name of each version and the offset of its flags. The section is a list of lists."""
        if (needs := self._section(_SHT_GNU_VERNEED)) is None:
            return {}
        strings, file_at, versions = self._strings(needs), needs.offset, {}
        for _ in range(min(needs.info, needs.size // _NEEDED_FILE.size)):
            count, file, to_first, to_next_file = _NEEDED_FILE.unpack(self.read(file_at, _NEEDED_FILE.size))
            version_at = file_at + to_first
            for _ in range(count if _string_at(strings, file) == dependency else 0):
                index, name, to_next = _NEEDED_VERSION.unpack(self.read(version_at, _NEEDED_VERSION.size))
                versions[index] = _string_at(strings, name), version_at + 4
                version_at += to_next
            file_at += to_next_file
        return versions

    def _dynamic_names(self, wanted: int) -> list[str]:
        if (table := self._section(_SHT_DYNAMIC)) is None:
            return []
        strings, entries = self._strings(table), self._rows(_DYNAMIC_ENTRY, table.offset, table.size)
        return [_string_at(strings, name) for tag, name in entries if tag == wanted]

    def _section(self, kind: int) -> Section | None:
        return next((section for section in self._sections if section.kind == kind), None)

    def _names_of(self, table: Section) -> Section:
        """The section that holds a table's strings."""
        names = self._sections[table.link] if table.link < len(self._sections) else None
        if names is None or names.offset + names.size > self.size:
            raise self._damaged()
        return names

    def _strings(self, table: Section) -> bytes:
        names = self._names_of(table)
        return self.read(names.offset, names.size)

    def _rows(self, layout: struct.Struct, offset: int, size: int) -> Iterator[tuple[int, ...]]:
        if size % layout.size:
            raise self._damaged()
        return layout.iter_unpack(self.read(offset, size))

    def _damaged(self) -> LoadError:
        return LoadError(f"cannot load {self.path}: the file is cut short or damaged; install it again")


def _string_at(strings: bytes | mmap.mmap, offset: int) -> str:
    return os.fsdecode(strings[offset : strings.find(b"\0", offset)])
