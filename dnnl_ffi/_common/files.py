"""Write output files so that a failure leaves the earlier file whole."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator

# A file may be writable where it cannot be replaced: in a read-only folder, or mounted alone into a container.
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


def is_stream(path: str) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, which is written to and never replaced."""
    if not os.path.exists(path):
        return False
    is_descriptor = os.path.realpath(os.path.dirname(path)) == os.path.realpath("/dev/fd")
    return is_descriptor or not os.path.isfile(path) or _standard_descriptor(path) is not None


def require_writable(path: str) -> None:
    """Raise the `OSError` that writing would, as far as that can be known beforehand. It changes nothing."""
    with _naming(path):
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            if os.path.basename(path) in ("", ".", ".."):
                raise
            with _file_beside(os.path.realpath(path)):
                return
        if _standard_descriptor(path) is not None:
            return
        if not stat.S_ISFIFO(mode):  # opening and closing a pipe would give its reader an end of file
            os.close(os.open(path, os.O_WRONLY))
        elif not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def write_text(path: str, text: str) -> None:
    """Replace the file in one step. A symbolic link is followed, and an existing file keeps its permissions."""
    data = text.encode("utf-8")
    require_writable(path)
    with _naming(path):
        if is_stream(path):
            # If standard output is redirected to a file, opening that again would overwrite it from its start.
            descriptor = _standard_descriptor(path)
            with open(descriptor or path, "wb", closefd=not descriptor) as file:
                file.write(data)
            return
        try:
            _replace(os.path.realpath(path), data)
        except OSError as error:
            if error.errno not in _CANNOT_REPLACE or not os.path.isfile(path):
                raise
            _overwrite(path, data)


def _replace(path: str, data: bytes) -> None:
    with _file_beside(path) as temporary:
        with open(temporary, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                earlier = os.stat(path)
                for owners in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
                    with contextlib.suppress(OSError):  # only root may give a file away
                        os.fchown(file.fileno(), *owners)
                os.fchmod(file.fileno(), stat.S_IMODE(earlier.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)


def _overwrite(path: str, data: bytes) -> None:
    """The space is reserved first, so that a full disk still leaves the earlier content."""
    with open(os.open(path, os.O_WRONLY), "wb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            os.posix_fallocate(file.fileno(), 0, len(data) or 1)
        except OSError:
            file.truncate(size)
            raise
        file.write(data)
        file.truncate()


@contextlib.contextmanager
def _file_beside(path: str) -> Iterator[str]:
    """A temporary empty file in the same folder. Unlike `tempfile`'s, its mode follows the umask."""
    temporary = os.path.join(os.path.dirname(path), f".dnnl-ffi-{secrets.token_hex(8)}.tmp")
    open(temporary, "xb").close()
    try:
        yield temporary
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def _standard_descriptor(path: str) -> int | None:
    """1 or 2, if the path leads to this process's standard output or error."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Make an error name the user's path, rather than a temporary file or none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
