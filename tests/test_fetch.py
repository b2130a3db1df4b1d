"""`dnnl-ffi fetch` from a channel that the tests set up, `dnnl-ffi builds`, and loading by version."""

import functools
import hashlib
import http.server
import io
import json
import os
import platform
import signal
import subprocess
import sys
import tarfile
import threading

import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._native import locate
from dnnl_ffi.cli import main
from tests.processes import ROOT, compile_c
from tests.test_loading import refusal

SUBDIR = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[platform.machine()]


class Channel(http.server.ThreadingHTTPServer):
    """A conda channel in a folder, also served on this machine. While `flowing` is clear, downloads stall halfway."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.records, self.downloads = {}, []
        self.halfway, self.flowing = threading.Event(), threading.Event()
        self.flowing.set()
        for subdir in (SUBDIR, "noarch"):
            (folder / subdir).mkdir(parents=True)
            (folder / subdir / "repodata.json").write_text('{"packages": {}}')

    def add(self, name, version, files, build="omp_0", **changes):
        path = self.folder / SUBDIR / f"{name}-{version}-{build}.tar.bz2"
        with tarfile.open(path, "w:bz2") as archive:
            for member, data in files.items():
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
        record = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": SUBDIR, "depends": []}
        record |= {"size": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
        self.records[path.name] = record | changes
        path.with_name("repodata.json").write_text(json.dumps({"packages": self.records}))
        return path

    def handle_error(self, request, client_address):
        """An interrupted client hangs up."""


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, destination):
        if self.path.endswith(".tar.bz2"):
            self.server.downloads.append(self.path.rpartition("/")[2])
            destination.write(source.read(100))
            self.server.halfway.set()
            self.server.flowing.wait(60)
        destination.write(source.read())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def files(build, tmp_path_factory):
    """A small libdnnl that depends on a real one, and so has all its functions."""
    real, folder = build("default").path, tmp_path_factory.mktemp("package")
    flags = "-shared", "-Wl,--no-as-needed", real, f"-Wl,-rpath,{real.parent}"
    return {"lib/libdnnl.so": compile_c("", folder / "libdnnl.so", *flags).read_bytes()}


@pytest.fixture
def channel(files, tmp_path):
    with Channel(tmp_path / "channel") as channel:
        channel.add("runtime", "1", {"lib/runtime": b"needed"})
        channel.add("onednn", "3.9.10", files, depends=["runtime"])
        for version, build in (("2.3", "omp_0"), ("3.9.2", "omp_0"), ("3.90", "omp_0"), ("3.9.11", "threadpool_0")):
            channel.add("onednn", version, files, build)
        threading.Thread(target=channel.serve_forever, args=[0.01]).start()
        yield channel
        channel.flowing.set()
        channel.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The folder of fetched builds. The fixtures above have found the real builds before the variable changes."""
    monkeypatch.setenv("DNNL_FFI_CACHE", str(tmp_path / "an odd [cache]* é%20"))
    return locate.fetched_builds_folder()


@pytest.fixture
def fetch(channel, capsys):
    def run(version, source=channel.url):
        status = main(["fetch", version, "--channel", str(source)])
        return status, "".join(capsys.readouterr())

    return run


def start(channel):
    command = [sys.executable, "-m", "dnnl_ffi", "fetch", "3.9.2", "--channel", channel.url]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def entries(cache):
    return sorted(name.removesuffix(f"-{platform.machine()}") for name in os.listdir(cache) if name != ".lock")


@pytest.mark.parametrize("source", ["url", "folder"])
def test_the_newest_matching_build_is_fetched_with_its_dependencies(source, fetch, channel, cache):
    status, printed = fetch("3.9", getattr(channel, source))
    assert status == 0 and entries(cache) == ["3.9.10"]
    [prefix] = cache.glob("3.*")
    assert f"is in {prefix}" in printed and "onednn-3.9.10-omp_0.tar.bz2: 100%" in printed
    assert (prefix / "lib/runtime").read_bytes() == b"needed"


def test_a_whole_entry_is_kept_and_a_damaged_one_replaced(fetch, channel, cache, files):
    assert start(channel).communicate(timeout=60)  # in another process, because the file is cut short below
    library = next(cache.glob("3.*")) / "lib/libdnnl.so"
    library.write_bytes(files["lib/libdnnl.so"][:1000])
    assert fetch("3.9.2")[0] == fetch("3.9.2")[0] == 0
    assert library.read_bytes() == files["lib/libdnnl.so"] and len(channel.downloads) == 2


def test_a_channel_without_builds_for_this_machine_points_to_pytorch(fetch, tmp_path):
    with Channel(tmp_path / "empty") as empty:
        status, printed = fetch("3.13", empty.folder)
    assert status == 2 and f"no oneDNN for {SUBDIR}" in printed and "--library torch" in printed


@pytest.mark.parametrize("version", ["3.8", "2.3", "3.9.11", "newest", "3.9.*", ""])
def test_an_unknown_version_lists_those_that_exist(version, fetch, cache):
    status, printed = fetch(version)
    assert status == 2 and printed.endswith(f"no oneDNN {version!r} for {SUBDIR}. It has: 3.9.2, 3.9.10, 3.90.0\n")
    assert not cache.exists()


@pytest.mark.parametrize("source", ["url", "folder"])
def test_packages_that_cannot_be_used_leave_nothing(source, fetch, channel, cache, files):
    channel.add("onednn", "3.1", files, sha256="0" * 64)
    channel.add("onednn", "3.2", files, sha256=None)
    channel.add("onednn", "3.3", files).unlink()
    channel.add("onednn", "3.4", {"lib/other": b""})
    channel.add("onednn", "3.5", files, depends=["__glibc >=99"])
    channel.add("onednn", "3.6", files, sha256=hashlib.sha256(b"text").hexdigest()).write_bytes(b"text")
    for version, message in {
        "3.1": "has the wrong checksum",
        "3.2": "cannot be verified",
        "3.3": "cannot fetch onednn-3.3",
        "3.4": "holds no whole libdnnl",
        "3.5": "__glibc >=99",
        "3.6": "cannot fetch onednn-3.6",
    }.items():
        status, printed = fetch(version, getattr(channel, source))
        assert status == 2 and message in printed and entries(cache) == []


def test_a_channel_that_does_not_exist(fetch, channel, tmp_path):
    for source in (f"{channel.url}/absent", tmp_path / "absent"):
        status, printed = fetch("3.9", source)
        assert status == 2 and str(source) in printed


def test_a_cache_that_cannot_be_written(fetch, cache):
    cache.parent.write_text("a file")  # unlike a read-only folder, this stops root too
    status, printed = fetch("3.9")
    assert status == 2 and "cannot write to the cache" in printed and "Set DNNL_FFI_CACHE" in printed
    assert "neither fetched nor installed" in refusal("3.90")


def test_two_fetches_at_once_download_once(channel, cache):
    channel.flowing.clear()
    first = start(channel)
    assert channel.halfway.wait(60)
    second = start(channel)
    assert "Waiting for another fetch" in second.stderr.readline()
    channel.flowing.set()
    assert first.communicate(timeout=60)[0] == second.communicate(timeout=60)[0]
    assert first.returncode == second.returncode == 0
    assert entries(cache) == ["3.9.2"] and len(channel.downloads) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_fetch_leaves_no_entry(number, fetch, channel, cache):
    channel.flowing.clear()
    process = start(channel)
    assert channel.halfway.wait(60)
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    if number != signal.SIGKILL:
        assert process.returncode == 130 and entries(cache) == []
    assert "fetched" not in locate.all_libraries().values()
    channel.flowing.set()
    assert fetch("3.9.2")[0] == 0 and entries(cache) == ["3.9.2"]


def test_without_py_rattler(fetch, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert fetch("3.9") == (2, "dnnl-ffi: fetching needs the extra `fetch`: pip install py-rattler\n")


@pytest.fixture(scope="module")
def real_builds(build):
    return {name: build(name) for name in ("2.6.0", "2.6.3", "3.13")}


@pytest.fixture
def filled(real_builds, cache, monkeypatch):
    """A cache with real builds, a broken one and an unfinished one, on a machine that has no other."""
    for name, library in real_builds.items():
        (cache / name).mkdir(parents=True)
        (cache / name / "lib").symlink_to(library.path.parent)
    for name in ("broken", ".unfinished"):
        (cache / name / "lib").mkdir(parents=True)
        (cache / name / "lib/libdnnl.so.3.7").write_text("text")
    monkeypatch.setattr(locate, "_places", list)
    return real_builds


def test_a_version_names_the_newest_build_that_has_it(filled, monkeypatch):
    for version, name in {"2": "2.6.3", "2.6": "2.6.3", "2.6.0": "2.6.0", "3": "3.13", "3.13": "3.13"}.items():
        assert dnnl.load(version) is filled[name]
    monkeypatch.setenv("DNNL_FFI_LIBRARY", "2.6.0")
    assert dnnl.load() is filled["2.6.0"]
    for version in ("3.1", "2.6.1"):
        assert f"run `dnnl-ffi fetch {version}`" in refusal(version)
    assert "broken/lib/libdnnl.so.3.7: it is not a oneDNN library" in refusal("3.7")


def test_builds_lists_what_loads_by_a_name_that_loads_it(filled, monkeypatch, capsys):
    monkeypatch.setenv("DNNL_FFI_LIBRARY", "2.6.3")
    assert main(["builds"]) == 0
    table, refused, _ = capsys.readouterr().out.split("\n\n")
    rows = {row.split()[0]: row for row in table.splitlines()[1:]}
    assert set(rows) - {"torch"} == {str(library.version) for library in filled.values()}
    assert ("torch" in rows) == bool(locate.torch_library())
    for name, row in rows.items():
        assert row.endswith(str(dnnl.load(name).path)) and ("(the default)" in row) == (name == "2.6.3")
    assert "broken/lib" in refused and ".unfinished" not in refused
