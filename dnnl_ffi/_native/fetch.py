"""Bring a oneDNN build from a conda channel into the cache, with the run-time libraries that it needs.

py-rattler reads the channel, chooses the packages, and downloads and unpacks them. No script of a package is run.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import platform
import shutil
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import rattler
from rattler import exceptions, package_streaming
from rattler.networking.middleware import RetryMiddleware

from dnnl_ffi._native import locate
from dnnl_ffi._native.cache import fill_once
from dnnl_ffi._native.elf import Elf
from dnnl_ffi.errors import ArgumentError, LoadError

_BUILDS = "onednn * omp*"  # the thread count of the other builds cannot be set
_SECONDS_PER_REQUEST = 600
# py-rattler's errors have no common base. It reports a failed download or unpacking as a RuntimeError.
_FAILURES = (
    exceptions.ExtractError,
    exceptions.GatewayError,
    exceptions.InvalidChannelError,
    exceptions.IoError,
    exceptions.SolverError,
    OSError,
    RuntimeError,
)


def fetch(version: str, channel: str = locate.CHANNEL) -> Path:
    """The install prefix of the channel's newest build of a whole or partial version, downloaded if need be."""
    client = rattler.Client([RetryMiddleware()], timeout=_SECONDS_PER_REQUEST)
    with _failing_as(f"cannot fetch from {channel}"):
        found, packages = asyncio.run(_choose(version, channel, client))

    def fill(work: Path) -> Path:
        for package in packages:
            with _failing_as(f"cannot fetch {package.file_name}"):
                archive = work / Path(package.file_name).name
                _download(package, archive, client)
                package_streaming.extract(archive, work / "prefix")
        shutil.rmtree(work / "prefix/info", ignore_errors=True)  # conda's metadata, mixed from all the packages
        if not _holds_a_library(work / "prefix"):
            raise LoadError(f"{channel}'s oneDNN {found} holds no whole libdnnl: fetch another version")
        return work / "prefix"

    # Machines of different architectures may share a home folder.
    return fill_once(locate.fetched_builds_folder() / f"{found}-{platform.machine()}", fill, _holds_a_library)


async def _choose(version: str, channel: str, client: rattler.Client) -> tuple[str, list[rattler.RepoDataRecord]]:
    """The whole version that `version` means, and the packages of its build."""
    sources, subdir = [rattler.Channel(channel)], rattler.Subdir.current()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as index:
        gateway = rattler.Gateway(cache_dir=Path(index), client=client)
        [records] = await gateway.query(sources, [subdir], [_BUILDS], recursive=False)
        offered = {}
        for record in records:
            if (numbers := locate.parse_version(str(record.version))) and locate.is_supported(numbers):
                offered[(*numbers, 0, 0)[:3]] = record.version
        if not offered:
            raise LoadError(
                f"{channel} has no oneDNN for {subdir}: name another channel with --channel, "
                "or use the build inside PyTorch with --library torch"
            )
        wanted = locate.parse_version(version)
        newest = max((each for each in offered if wanted and each[: len(wanted)] == wanted), default=None)
        if newest is None:
            choices = ", ".join(_dotted(each) for each in sorted(offered))
            raise ArgumentError(f"{channel} has no oneDNN {version!r:.50} for {subdir}. It has: {choices}")
        specs, machine = [_BUILDS, f"onednn =={offered[newest]}"], rattler.VirtualPackage.detect()
        return _dotted(newest), await rattler.solve(sources, specs, gateway, virtual_packages=machine)


def _download(package: rattler.RepoDataRecord, archive: Path, client: rattler.Client) -> None:
    """The checksum is verified here, so that nothing else ever reads a wrong archive."""
    from tqdm import tqdm

    if not package.sha256:
        raise LoadError(f"the channel gives no SHA-256 for {package.file_name}, so it cannot be verified")
    with archive.open("wb") as file, tqdm.wrapattr(file, "write", package.size, desc=archive.name) as writer:
        if (url := urllib.parse.urlsplit(package.url)).scheme == "file":
            with open(urllib.request.url2pathname(url.path), "rb") as source:
                shutil.copyfileobj(source, writer)
        else:
            asyncio.run(package_streaming.download_to_writer(client, package.url, writer))
    if (digest := hashlib.sha256(archive.read_bytes()).digest()) != package.sha256:
        raise LoadError(
            f"{package.file_name} has the wrong checksum: its SHA-256 is {digest.hex()}, but the channel says "
            f"{package.sha256.hex()}. Nothing was kept; try again"
        )


def _holds_a_library(prefix: Path) -> bool:
    try:
        with contextlib.closing(Elf.open(locate.library_at(prefix))) as elf:
            return bool(elf.segments)
    except LoadError:
        return False


@contextlib.contextmanager
def _failing_as(what: str) -> Iterator[None]:
    try:
        yield
    except LoadError:
        raise
    except _FAILURES as error:
        raise LoadError(f"{what}: {error}") from None


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
