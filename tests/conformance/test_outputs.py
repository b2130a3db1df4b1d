"""No report is lost: not to a full disk, an odd path or Ctrl-C."""

import errno
import json
import os
import stat
import subprocess
import sys
import threading

import pytest

from dnnl_ffi import conformance
from dnnl_ffi._common import files
from tests.processes import ROOT

REPORT = ROOT / "tests/stored/conformance-1.json"
RELU = "onednn_verbose,exec,cpu,eltwise,jit,forward_inference,data_f32::blocked:a:f0,,alg:eltwise_relu alpha:0 beta:0"
MAIN = "from dnnl_ffi import cli; sys.exit(cli.main())"
# A file may not grow past this, which is how a full disk looks to its writer.
FULL_AT = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))\n"
# Root ignores permissions, so it takes another user's. Everything is imported first, since that user may not read it.
UNPRIVILEGED = """
import resource
from dnnl_ffi import conformance
results = conformance.load(sys.argv[2])
if os.getuid() == 0:
    os.chroot(".")
    os.setuid(65534)
"""


@pytest.fixture
def results():
    return conformance.load(REPORT)


@pytest.fixture
def program(python):
    """Runs the command as the program, after some lines of Python."""
    start = "import os, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    return lambda before, *arguments: python("-c", f"{start}{before}\n{MAIN}", *arguments)


def test_a_full_disk_costs_one_file_and_leaves_the_earlier_one(program, tmp_path):
    (tmp_path / "json").write_text("earlier")
    done = program(FULL_AT.format(REPORT.stat().st_size - 1), "report", REPORT, "--json", "json", "--junit", "junit")
    assert (done.returncode, "--json json was not written" in done.stderr, "PASS" in done.stdout) == (2, True, True)
    assert sorted(os.listdir(tmp_path)) == ["json", "junit"] and (tmp_path / "json").read_text() == "earlier"
    assert (tmp_path / "junit").read_text().endswith("</testsuites>\n")


def test_replay_writes_its_other_file(command, tmp_path):
    (tmp_path / "log").write_text(f"{RELU},4,1.0\n")
    status, text = command("replay", tmp_path / "log", "--json", "/dev/full", "--html", tmp_path / "page")
    assert status == 2 and "/dev/full was not written: No space" in text and "Replayed 1 of 1" in text
    assert (tmp_path / "page").read_text().rstrip().endswith("</html>")


def test_save_names_the_file_that_it_cannot_write(results, tmp_path):
    for path in ("/dev/full", str(tmp_path / "absent/report"), str(tmp_path)):
        with pytest.raises(OSError) as caught:
            results.save(path)
        assert caught.value.filename == path


def test_links_and_permissions_are_kept(results, tmp_path):
    real, link, new = tmp_path / "real", tmp_path / "link", tmp_path / ("n" * 255)
    link.symlink_to("real")
    results.save(link)  # while it dangles
    real.chmod(0o604)
    results.save(link)
    results.save(new)
    (tmp_path / "plain").touch()
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o604 and real.read_text() == new.read_text()
    assert new.stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_pipe_is_written_to_and_stays_a_pipe(command, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    got = []
    reader = threading.Thread(target=lambda: got.append(pipe.read_text()), daemon=True)
    reader.start()
    assert command("report", REPORT, "--json", pipe)[0] == 0
    reader.join()
    assert json.loads(got[0])["format"] == 1 and pipe.is_fifo()


def test_standard_output_may_be_a_file(tmp_path):
    with open(tmp_path / "out", "w") as out:
        print("before", file=out, flush=True)
        arguments = [sys.executable, "-m", "dnnl_ffi", "report", REPORT, "--json", "/dev/stdout"]
        subprocess.run(arguments, cwd=ROOT, stdout=out, check=True)
    text = (tmp_path / "out").read_text()
    assert text.startswith('before\n{"format": 1') and "PASS" in text


def test_a_full_standard_output_loses_no_file(program, tmp_path):
    done = program("os.dup2(os.open('/dev/full', os.O_WRONLY), 1)", "report", REPORT, "--json", "json")
    assert (done.returncode, done.stderr.count("\n"), "standard output" in done.stderr) == (2, 1, True)
    assert conformance.load(tmp_path / "json").ok


def test_read_only_files_and_folders(program, tmp_path):
    for name, mode in [("writable", 0o666), ("kept", 0o666), ("protected", 0o444)]:
        (tmp_path / name).write_text("earlier")
        (tmp_path / name).chmod(mode)
    tmp_path.chmod(0o555)
    save = """
def save(name):
    try:
        results.save(name)
    except OSError as error:
        print(error.errno, error.filename)
save("writable"), save("protected"), save("new")
"""
    done = program(
        f"{UNPRIVILEGED}{save}resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); save('kept'); sys.exit()",
        "report",
        REPORT,
    )
    tmp_path.chmod(0o755)
    refusals = [f"{errno.EACCES} protected", f"{errno.EACCES} new", f"{errno.EFBIG} kept"]
    assert done.stdout.splitlines() == refusals, done.stderr
    assert conformance.load(tmp_path / "writable").ok
    assert {(tmp_path / name).read_text() for name in ("protected", "kept")} == {"earlier"}


@pytest.mark.parametrize("name", ["", "new/", "file/report", "loop", "n" * 256, "/proc/report"], ids=lambda n: n[:12])
def test_a_path_that_cannot_be_written_is_refused_before_the_run(command, monkeypatch, tmp_path, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for words in (["conform", "--library", "absent"], ["replay", "absent"], ["report", "absent"]):
        status, text = command(*words, "--html", name)
        assert (status, "cannot be written" in text) == (2, True), text
    assert sorted(os.listdir()) == ["file", "loop"]


def test_checking_a_path_changes_nothing(tmp_path):
    (tmp_path / "file").write_text("earlier")
    files.require_writable(str(tmp_path / "file"))
    assert (tmp_path / "file").read_text() == "earlier"


@pytest.mark.parametrize("module", ["argparse", "numpy", "dnnl_ffi.conformance.runner.run"])
def test_ctrl_c_during_start_up_is_quiet(program, module):
    interrupt = f"signal.raise_signal(signal.SIGINT) if event == 'import' and about[0] == {module!r} else None"
    done = program(f"sys.addaudithook(lambda event, about: {interrupt})", "conform", "--list")
    assert (done.returncode, done.stdout + done.stderr) == (130, "")


@pytest.mark.parametrize(
    "words", [["conform", "--benchdnn", "--pool ic8ih7kh3"], ["replay", "log"]], ids=lambda w: w[0]
)
@pytest.mark.parametrize("first", ["subprocess.Popen", "dnnl_ffi.second_case"])
def test_any_number_of_ctrl_c_loses_no_report(program, tmp_path, words, first):
    """After the first, one more comes whenever a worker is stopped or a file is opened or renamed."""
    (tmp_path / "log").write_text(f"{RELU},4,2.0\n{RELU},5,1.0\n")
    (tmp_path / "json").write_text("earlier")
    interrupt = f"""
from dnnl_ffi.conformance.runner.judge import Judge
def run(self, cases, run=Judge.run, seen=[]):
    for each in run(self, cases):
        if seen:
            sys.audit("dnnl_ffi.second_case")
        seen.append(each)
        yield each
Judge.run = run
def hook(event, about, started=[]):
    if event == {first!r} or (started and event in ("os.killpg", "os.rename", "os.remove")):
        started.append(event)
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(hook)
"""
    more = ["--benchdnn", "--pool ic8ih5kh3"] * (words[0] == "conform")
    done = program(interrupt, *words, *more, "--json", "json", "--html", "html")
    assert (done.returncode, done.stderr) == (130, "")
    if first == "subprocess.Popen":  # nothing was tested yet
        assert (tmp_path / "json").read_text() == "earlier"
    else:
        assert json.loads((tmp_path / "json").read_text())["complete"] is False and (tmp_path / "html").exists()


def test_paths_need_not_be_utf_8(program, spoiler, monkeypatch, tmp_path):
    monkeypatch.setenv("SPOIL", "element")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    os.link(spoiler, library := folder / "libdnnl.so")
    (folder / "log").write_text(f"{RELU},4,1.0\n")
    (folder / "batch").write_text("--pool ic8ih7kh3\n")
    outputs = [word for name in ("json", "html") for word in (f"--{name}", folder / name)]
    for status, words in [
        (1, ["replay", folder / "log", "--check", "--library", spoiler, *outputs]),
        (1, ["conform", "--batch", folder / "batch", "--library", spoiler, *outputs, "--junit", folder / "junit"]),
        (1, ["report", folder / "json", "--html", folder / "html"]),
        (2, ["report", folder / "log"]),
        (2, ["info", "--library", folder / "log"]),
        (2, ["replay", folder / "absent"]),
    ]:
        done = program("", *words)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    for words in (["info"], ["conform", "--benchdnn", "--pool ic8ih7kh3"]):
        done = program("", *words, "--library", library)
        assert "Traceback" not in done.stderr and (done.stdout or "not UTF-8" in done.stderr), done.stderr


@pytest.mark.parametrize(("page", "status"), [("page", 0), ("/dev/full", 2)])
def test_a_full_standard_error_loses_no_report_and_keeps_the_exit_status(program, tmp_path, page, status):
    before = """
from dnnl_ffi._common import progress
progress._LOG_INTERVAL_SECONDS = 0.001
os.dup2(os.open("/dev/full", os.O_WRONLY), 2)
signal.alarm(120)
"""
    done = program(before, "conform", "--suite", "smoke", "--primitive", "augru", "--json", "json", "--html", page)
    assert done.returncode == status and conformance.load(tmp_path / "json").complete
