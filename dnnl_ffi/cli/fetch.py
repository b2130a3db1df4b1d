"""`dnnl-ffi fetch`."""

from __future__ import annotations

import argparse
import importlib.util

from dnnl_ffi._common import interrupts
from dnnl_ffi._core.library import load
from dnnl_ffi._native import locate
from dnnl_ffi.cli._terminal import show
from dnnl_ffi.errors import LoadError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("version", metavar="VERSION", help="such as 3.13.4, or 3.13 or 3 for the newest of those")
    parser.add_argument(
        "--channel", default=locate.CHANNEL, help="a conda channel's name, URL or folder (default: %(default)s)"
    )


def run(options: argparse.Namespace) -> int:
    if not importlib.util.find_spec("rattler"):
        raise LoadError("fetching needs the extra `fetch`: pip install py-rattler")
    from dnnl_ffi._native.fetch import fetch

    with interrupts.held(), interrupts.allowed():  # an interrupt then unwinds, and the unfinished folder is removed
        prefix = fetch(options.version, options.channel)
    version = load(prefix).version
    show(f"oneDNN {version} is in {prefix}")
    show(f'Use it with dnnl_ffi.load("{version}"), --library {version}, or {locate.VARIABLE}={version}')
    return 0
