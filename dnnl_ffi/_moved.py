"""The paths at which release 0.1.0 had some modules. Programs and stored reproducer scripts still import them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "dnnl_ffi._scratch": "dnnl_ffi._core.scratch",
    "dnnl_ffi.attributes": "dnnl_ffi._core.attributes",
    "dnnl_ffi.capture": "dnnl_ffi.notebook.capture",
    "dnnl_ffi.library": "dnnl_ffi._core.library",
    "dnnl_ffi.memory": "dnnl_ffi._core.memory",
    "dnnl_ffi.memory_desc": "dnnl_ffi._core.memory_desc",
    "dnnl_ffi.primitive": "dnnl_ffi._core.primitive",
    "dnnl_ffi.primitive_desc": "dnnl_ffi._core.primitive_desc",
    "dnnl_ffi.runtime": "dnnl_ffi._core.runtime",
    "dnnl_ffi.timing": "dnnl_ffi.notebook.timing",
}


class MovedModules:
    """An importer that gives the very same module under its earlier path."""

    def find_spec(self: Any, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = importlib.import_module(MOVED[placeholder.__name__])
