"""Open a file that holds oneDNN: a libdnnl, or a shared object that embeds it, as PyTorch's does.

An embedded oneDNN exports nothing, so its functions are found in the file's symbol table. The file is examined before
it is opened, because opening runs its constructors, and those of a second PyTorch abort the process.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dnnl_ffi._native import loader
from dnnl_ffi._native.elf import PF_X, PT_LOAD, PT_NOTE, Elf, Function
from dnnl_ffi.errors import LoadError

# A linker drops the parts of oneDNN that a program never calls. Without one of these, no primitive could be run.
_ESSENTIAL = (
    "dnnl_version",
    "dnnl_engine_create",
    "dnnl_stream_create",
    "dnnl_stream_destroy",
    "dnnl_memory_create",
    "dnnl_memory_destroy",
    "dnnl_memory_set_data_handle",
    "dnnl_primitive_attr_create",
    "dnnl_primitive_attr_destroy",
    "dnnl_primitive_attr_set_scratchpad_mode",
    "dnnl_primitive_desc_query",
    "dnnl_primitive_desc_query_md",
    "dnnl_primitive_desc_destroy",
    "dnnl_reorder_primitive_desc_create",
    "dnnl_primitive_create",
    "dnnl_primitive_execute",
    "dnnl_primitive_destroy",
    "dnnl_get_effective_cpu_isa",
)


class Build(NamedTuple):
    shared_object: loader.SharedObject
    addresses: dict[str, int] | None = None
    """Where the functions of an embedded oneDNN are. None if the dynamic loader can find them."""

    def address(self, name: str) -> int | None:
        if self.addresses is not None:
            return self.addresses.get(name)
        return ctypes.cast(getattr(self.shared_object.handle, name, 0), ctypes.c_void_p).value


def open_build(path: Path) -> Build:
    if os.fsencode(path).decode(errors="replace") != str(path):  # cffi opens no library at such a path
        raise LoadError(f"cannot load {str(path)!r}, because its path is not UTF-8: rename it")
    with contextlib.closing(Elf.open(path)) as elf:
        if not elf.segments or elf.links("dnnl_primitive_execute"):
            return Build(loader.open_shared_object(elf))
        functions = set(elf.functions("dnnl_"))
        missing = sorted(set(_ESSENTIAL) - {function.name for function in functions})
        if not missing:
            return _open_embedded(elf, functions)
        if any(name.startswith("libdnnl") for name in (path.name, *elf.dependencies())):
            return Build(loader.open_shared_object(elf))
        if functions:
            raise LoadError(
                f"{path} is not a whole oneDNN: its symbol table has no {', '.join(missing)}. Use another build"
            )
        reason = "its symbol table names none" if elf.has_symbol_table() else "its symbol table has been stripped"
        raise LoadError(
            f"{path} is not oneDNN, or hides it: it exports no oneDNN function, and {reason}. "
            "Name a libdnnl file, its install prefix, or a file that embeds oneDNN and is not stripped"
        )


def _open_embedded(elf: Elf, functions: set[Function]) -> Build:
    # Names with a dot are the compiler's fragments and variants of a function, which cannot be called.
    functions = {function for function in functions if function.name.isidentifier()}
    if sum(function.name == "dnnl_version" for function in functions) > 1:
        raise LoadError(f"cannot load {elf.path}: it holds more than one oneDNN, whose functions cannot be told apart")
    code = [(function, _offset_of(function, elf)) for function in functions]
    soname = elf.soname()
    if soname and loader.already_open(soname) and not loader.already_open(str(elf.path)):
        raise LoadError(f"cannot load {elf.path}: this process already has another {soname}. Use a new process")
    shared_object = loader.open_shared_object(elf)
    bias, start = loader.placement(shared_object.handle)
    if not _is_mapped(elf, bias, start, code):
        raise LoadError(f"cannot load {elf.path}: the file has changed since this process opened it. Use a new process")
    return Build(shared_object, {function.name: bias + function.address for function in functions})


def _offset_of(function: Function, elf: Elf) -> int:
    """Where in the file a function's code is."""
    for segment in elf.segments:
        within = function.address - segment.address
        if segment.kind == PT_LOAD and segment.flags & PF_X and 0 <= within < segment.size - max(function.size - 1, 0):
            return segment.offset + within
    raise LoadError(f"cannot load {elf.path}: its symbol table puts {function.name} outside its code; install it again")


def _is_mapped(elf: Elf, bias: int, start: int, code: Iterable[tuple[Function, int]]) -> bool:
    """Whether the shared object in memory is the file that was read.

    The loader hands back whatever it once opened under a name, even if an upgrade has replaced the file since. The
    headers are compared first, because if they agree then all the other addresses are safe to read. The notes hold the
    build id. Not every file has one, so the code of every function is compared too.
    """
    at, size = elf.segment_table
    notes = [segment for segment in elf.segments if segment.kind == PT_NOTE]
    places = [
        (start, 0, 64),
        *((bias + address, at, size) for address in elf.addresses_of(at)),
        *((bias + note.address, note.offset, note.size) for note in notes),
        *((bias + function.address, offset, function.size) for function, offset in code),
    ]
    return all(ctypes.string_at(address, size) == elf.read(offset, size) for address, offset, size in places)
