"""ACL has one scheduler for the whole process. This is its thread count, and the lock around it."""

from __future__ import annotations

import os
import threading
from typing import Any

from acl_ffi._arguments import as_int

lock = threading.RLock()  # Held for every call into ACL, and across a fork.
shims: list[Any] = []  # The C functions of each loaded shim.
_num_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_num_threads() -> int:
    """Return how many threads ACL's operators use: at first, the CPUs that this process may use.

    >>> get_num_threads() >= 1
    True
    """
    return _num_threads


def set_num_threads(count: int) -> None:
    """Set how many threads ACL's operators use, from 1 to 1024, for the whole process. The NumPy backend uses one.

    >>> before = get_num_threads()
    >>> set_num_threads(2)
    >>> get_num_threads()
    2
    >>> set_num_threads(before)
    """
    global _num_threads
    count = as_int("count", count, 1, 1024)
    with lock:
        _num_threads = count


def _before_fork() -> None:
    """Stop ACL's threads, because a child would wait for them for ever. The next run starts them again."""
    lock.acquire()
    for shim in shims:
        shim.acl_ffi_set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=lock.release)
