"""Choosing between ACL and NumPy."""

from __future__ import annotations

import functools
import os
import platform
from dataclasses import dataclass
from typing import Literal

import numpy as np

from acl_ffi._arguments import brief
from acl_ffi._errors import ArgumentError, ArgumentTypeError, BackendError
from acl_ffi._runtime.build import shim_path
from acl_ffi._runtime.shim import Library
from acl_ffi._runtime.threads import lock

Choice = Literal["auto", "acl", "numpy"]
TESTED_BUILDS = ("20.08", "24.11")


@dataclass(frozen=True)
class Backend:
    """What computes: `name` is "acl" or "numpy", `version` is that library's, and `reason` says why it was chosen.

    >>> backend("numpy").reason
    'it was asked for'
    """

    name: str
    version: str
    reason: str


def backend(choice: Choice = "auto") -> Backend:
    """Return the backend that runs every call made with `backend=choice`. No single call ever switches to another.

    "auto" is ACL if the shim has been built, else NumPy. A shim that is present but broken raises `BackendError`,
    as does "acl" without one.

    >>> backend().name in ("acl", "numpy")
    True
    """
    if loaded := library(choice):
        return Backend("acl", loaded.version, f"the shim {loaded.path} is loaded")
    return Backend("numpy", np.__version__, "it was asked for" if choice == "numpy" else str(_find()))


def library(choice: object) -> Library | None:
    """Return the loaded ACL, or None for NumPy."""
    if not isinstance(choice, str) or choice not in ("auto", "acl", "numpy"):
        error = ArgumentError if isinstance(choice, str) else ArgumentTypeError
        raise error(f"backend must be 'auto', 'acl' or 'numpy', not {brief(choice)}")
    if choice == "numpy":
        return None
    with lock:
        found = _find()
    if isinstance(found, Library):
        return found
    if choice == "acl":
        raise BackendError(f"ACL is not available: {found}")
    return None


@functools.cache
def _find() -> Library | str:
    """Load the shim once, or say why there is none."""
    path = shim_path()
    if not os.path.lexists(path) and not os.environ.get("ACL_FFI_SHIM"):
        machine = platform.machine()
        if machine.lower().startswith(("aarch64", "arm")):
            return f"there is no shim at {path}; install ACL and run `python -m acl_ffi build`"
        return f"ACL's kernels need an Arm CPU, and this one is {machine}"
    try:
        return Library(path)
    except OSError as error:
        raise BackendError(
            f"the shim {path} cannot be used: {error}. Run `python -m acl_ffi build` again, or pass backend='numpy'"
        ) from None
