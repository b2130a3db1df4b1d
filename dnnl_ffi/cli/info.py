"""`dnnl-ffi info`."""

from __future__ import annotations

import argparse

from dnnl_ffi._core.library import load
from dnnl_ffi._core.runtime import get_num_threads
from dnnl_ffi._native.locate import NAMES
from dnnl_ffi.cli._terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--library", metavar="BUILD", help=NAMES)
    parser.add_argument("--support", action="store_true", help="list the kernel of each primitive and data type")


def run(options: argparse.Namespace) -> int:
    library = load(options.library)
    show(f"path       {library.path}")
    show(f"version    {library.version}")
    show(f"threading  {library.threading}")
    show(f"isa        {library.isa}")
    show(f"threads    {get_num_threads(library=library)}")
    if library._build.addresses is not None:
        show("note       oneDNN is embedded in this file, and is called through the file's symbol table")
    if replaced := library._build.shared_object.replaced:
        show(f"note       a private copy in memory is in use, because this libstdc++ has no {', '.join(replaced)}")
    if options.support:
        from dnnl_ffi.cli._support import support_table  # it is slow to import

        show("\n".join(["", *support_table(library)]))
    return 0
