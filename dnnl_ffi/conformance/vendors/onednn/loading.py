"""Open a oneDNN build in a worker.

This happens before NumPy is imported, so that a build which needs a newer libstdc++ than the system's can load its own.
"""

from __future__ import annotations

from dnnl_ffi._core.library import load
from dnnl_ffi._core.runtime import get_num_threads
from dnnl_ffi.conformance.vendors import OpenBuild, Target


def open_build(target: Target) -> OpenBuild:
    library = load(target.path)
    return OpenBuild(
        library,
        {
            "vendor": "oneDNN",
            "version": str(library.version),
            "hash": library.ffi.string(library.c.dnnl_version().hash).decode(errors="replace"),
            "path": str(library.path),
            "threading": library.threading,
            "isa": library.isa,
            "threads": get_num_threads(library=library),
        },
    )
