"""`python -m acl_ffi build` and `python -m acl_ffi info`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from acl_ffi._errors import Error
from acl_ffi._runtime.backend import TESTED_BUILDS, backend, library
from acl_ffi._runtime.build import build
from acl_ffi._runtime.function import has_f16
from acl_ffi._runtime.threads import get_num_threads


def _info() -> str:
    active = backend()
    rows = {"backend": f"{active.name} {active.version}", "reason": active.reason}
    if loaded := library("auto"):
        rows["kernel"] = loaded.kernel_class
        if loaded.kernel_class == "NEPoolingLayer":
            rows["kernel"] += " (the public operator: this version's private kernel class has not been tested)"
        rows["F16"] = "native, except where a known defect applies" if has_f16(loaded) else "through F32"
        rows["buffers"] = "used in place" if loaded.zero_copy else "copied"
        rows["guards"] = (
            "for this version's known defects" if loaded.version in TESTED_BUILDS else "for all known defects"
        )
        rows["threads"] = str(get_num_threads())
    return "\n".join(f"{name + ':':9}{value}" for name, value in rows.items())


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m acl_ffi", description="Connect acl_ffi to the Arm Compute Library."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="say which backend is active, and why")
    builder = commands.add_parser(
        "build",
        help="compile the shim against ACL",
        epilog="CXX and CXXFLAGS choose the compiler. The shim goes to ACL_FFI_SHIM if set, else to the user's cache.",
    )
    builder.add_argument("--prefix", type=Path, help="ACL's install prefix or built source tree (default: the system)")
    builder.add_argument("--library-dir", type=Path, help="the folder of libarm_compute.so, if it is somewhere unusual")
    arguments = parser.parse_args(argv)
    try:
        if arguments.command == "build":
            print(f"built {build(arguments.prefix, arguments.library_dir)}")
        print(_info())
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
