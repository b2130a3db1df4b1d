"""Add a folder to the cache whole or not at all."""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from dnnl_ffi.errors import LoadError


def fill_once(folder: Path, fill: Callable[[Path], Path], is_whole: Callable[[Path], bool] = os.path.isdir) -> Path:
    """Unless `folder` is whole, call `fill` with an empty work folder, and rename what it returns to `folder`.

    Processes take turns, so the second finds what the first has made, and clears up after one that was killed.
    """
    if is_whole(folder):
        return folder
    work = folder.with_name(".unfinished")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print("Waiting for another fetch to finish", file=sys.stderr, flush=True)
                fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(work, ignore_errors=True)
            if is_whole(folder):
                return folder
            try:
                work.mkdir()
                filled = fill(work)
                if os.path.lexists(folder):
                    folder.rename(work / "damaged")
                return filled.rename(folder)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    except LoadError:
        raise
    except OSError as error:
        raise LoadError(
            f"cannot write to the cache at {folder.parent}: {error.strerror or error}. "
            "Set DNNL_FFI_CACHE to a folder that you can write to"
        ) from None
