"""The `dnnl-ffi` command.

Each subcommand is a module here with `add_arguments(parser)` and `run(options) -> int`. Only the chosen one is
imported, which keeps start-up short.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence

from dnnl_ffi import __version__
from dnnl_ffi._common.interrupts import INTERRUPTED

_COMMANDS = {
    "info": "show which oneDNN build is used, and what it runs on",
    "builds": "list the oneDNN builds that can be loaded here",
    "fetch": "download a oneDNN build from conda-forge into the cache",
    "conform": "test vendor builds against independent references",
    "report": "merge conformance results, and compare two runs",
    "replay": "time and check the problems in a oneDNN verbose log",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Without `arguments`, it runs as the program: it reads `sys.argv` and takes over Ctrl-C."""
    if arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Code that has a report to lose holds interrupts itself. Anywhere else we exit at once, because a
        # KeyboardInterrupt can end in a traceback: NumPy's import, for example, turns it into an ImportError.
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(arguments: Sequence[str]) -> int:
    # These are imported only now that Ctrl-C is handled.
    import argparse
    import importlib

    from dnnl_ffi.cli._terminal import complain, flush_errors
    from dnnl_ffi.errors import Error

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
        return 141
    except (UnicodeEncodeError, UnicodeDecodeError) as error:  # as from opening a library at such a path
        complain(f"cannot use {error.object!r:.500}, because it is not UTF-8")
    except (Error, OSError) as error:
        complain(str(error))
    finally:
        flush_errors()
    return 2
