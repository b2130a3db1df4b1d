"""The exceptions of acl_ffi."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of every acl_ffi exception. Bad arguments are also a ValueError or a TypeError.

    >>> import acl_ffi as acl
    >>> try:
    ...     acl.Size2D(-1, 2)
    ... except acl.Error as error:
    ...     print(error)
    width must be from 0 to 16777216, not -1
    """


class BackendError(Error, RuntimeError):
    """ACL was asked for and is missing, or its shim is broken or cannot be built.

    >>> issubclass(BackendError, Error)
    True
    """


class ArgumentError(Error, ValueError):
    """An argument has a value that is refused."""


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong type."""


class OutOfMemoryError(Error, MemoryError):
    """A result or a working copy cannot be allocated."""


@contextmanager
def reporting_memory() -> Iterator[None]:
    """Turn NumPy's MemoryError into ours."""
    try:
        yield
    except MemoryError as error:
        raise OutOfMemoryError(f"out of memory ({error}); split the batch") from None
