"""The `dnnl-ffi` command.

Each subcommand is a module here with `add_arguments(parser)` and `run(options) -> int`. Only the chosen one is
imported, and it may open a library before NumPy is.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from dnnl_ffi import __version__
from dnnl_ffi.errors import Error

_COMMANDS = {
    "info": "show which oneDNN build is used, and what it runs on",
    "conform": "test vendor builds against independent references",
    "report": "merge conformance results, and compare two runs",
    "replay": "time and check the problems in a oneDNN verbose log",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="dnnl-ffi", description="Inspect, test and time oneDNN and ACL builds.")
    parser.add_argument("--version", action="version", version=f"dnnl-ffi {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in arguments[:1]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except BrokenPipeError:  # as in `dnnl-ffi conform --list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError) as error:
        print(f"dnnl-ffi: {error}", file=sys.stderr)
        return 2
