"""A report's C program compiles, fails on the faulty build, and passes on a mended one."""

import os
import re
import shutil
import signal
import subprocess
from dataclasses import replace

import pytest

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.bug_reports.program import write
from dnnl_ffi.conformance.bug_reports.report import write_bug_reports
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.conformance.runner.pool import Pool
from dnnl_ffi.conformance.runner.run import run_work
from dnnl_ffi.conformance.vendors import Target
from scripts import vendor_builds
from tests.conformance.test_spoiled import GAPS, POOLING, pooling
from tests.conftest import IN_CI


@pytest.fixture
def compiled(tmp_path):
    """A function from a program's name, a build's name and a library file to the command that runs it."""
    if not shutil.which("cc") and not IN_CI:
        pytest.skip("needs a C compiler")

    def compile_(name, build, library):
        program = tmp_path / f"{name}-{build}"
        flags = ["-std=c11", "-Wall", "-Werror", f"-I{vendor_builds.prefix(build)}/include"]
        flags.append(f"-Wl,-rpath,{os.path.dirname(library)},--copy-dt-needed-entries")  # the spoiler needs the last
        subprocess.run(["cc", *flags, tmp_path / f"{name}.c", library, "-o", program], check=True)
        return program

    return compile_


def status(program):
    return subprocess.run([program], env=os.environ | {"OMP_NUM_THREADS": "2"}, timeout=120).returncode


def reported(path, cases, folder):
    target = Target(str(path), threads=2)
    return write_bug_reports(run_work({target: cases}, 120), [target], str(folder), 120)


@pytest.mark.parametrize(
    ("faulty", "mended", "defects"),
    [
        ("3.2", "3.13", ["lstm-wide-projection", "reorder-zero-points"]),
        ("2.4", "2.6.0", ["convolution-channel-tail"]),
    ],
)
def test_the_programs_of_listed_defects_tell_the_builds_apart(build, compiled, tmp_path, faulty, mended, defects):
    build(mended)
    assert set(reported(build(faulty).path, [WITNESSES[name].case for name in defects], tmp_path)) == set(defects)
    for name in defects:
        assert [status(compiled(name, each, build(each).path)) for each in (faulty, mended)] == [1, 0], name


def test_a_report_has_what_the_tracker_asks_for(command, build, compiled, tmp_path):
    library, name = build("3.2"), "pooling-empty-output"
    exit_status, text = command(
        "conform", "--library", library.path, "--case", WITNESSES[name].case.id, "--bug-reports", tmp_path
    )
    assert (exit_status, "1 bug report(s)" in text) == (0, True)
    page = (tmp_path / f"{name}.md").read_text()
    assert re.search("oneDNN 3.2.0, git hash [0-9a-f]{40}\n", page) and "- CPU: " in page and "SIGFPE" in page
    assert (tmp_path / f"{name}.c").read_text() in page
    assert status(compiled(name, "3.2", library.path)) == -signal.SIGFPE


def spoil_only(monkeypatch, kernel):
    """The program's own reorders are spared, so that it is the kernel under test that makes it fail."""
    monkeypatch.setenv("SPOIL_ONLY", "".join(f" {kind}/{kernel} " for kind in range(2, 30)))


def test_a_large_failure_of_a_later_kernel_gets_a_short_program(spoiler, monkeypatch, compiled, tmp_path):
    monkeypatch.setenv("SPOIL", "reference")
    [name] = reported(spoiler, [replace(pooling((2, 64, 300), "nwc"), threads=3)], tmp_path)
    page = (tmp_path / f"{name}.md").read_text()
    assert len(page) < 12_000 and "benchdnn --pool" in page and "OMP_NUM_THREADS=3" in page
    spoil_only(monkeypatch, re.search("--impl=([^`]+)", page)[1])
    program = compiled(name, "3.2", spoiler)
    assert status(program) == 1
    monkeypatch.setenv("SPOIL", "")
    assert status(program) == 0


def test_a_program_looks_for_each_kind_of_damage(spoiler, monkeypatch, compiled, tmp_path):
    damages = {
        "overrun": (
            pooling((1, 8, 4), "nwc", backward="PoolingBackward", after=[GAPS]),
            "write out of bounds",
            "diff_src",
        ),
        "input": (POOLING, "changed input", "src"),
        "last": (pooling((1, 3, 4), "nCw8c"), "dirty padding", "dst"),
        "gap": (GAPS, "write between elements", "dst"),
    }
    monkeypatch.setenv("SPOIL", "")
    with Pool(Target(spoiler, threads=2), write, timeout=120) as pool:
        for spoil, (case, fault, tensor) in damages.items():
            failure = {"implementation": "first", "dispatched": True, "faults": [{"fault": fault, "tensor": tensor}]}
            [outcome] = pool.run([{"case": case.to_json(), "failure": failure, "isolated": True}])
            (tmp_path / f"{spoil}.c").write_text(outcome.messages[0]["script"])
    for spoil in damages:
        program = compiled(spoil, "3.2", spoiler)
        monkeypatch.setenv("SPOIL", "")
        spoil_only(monkeypatch, re.findall("kernel: (.*)", subprocess.check_output([program], text=True))[-1])
        monkeypatch.setenv("SPOIL", spoil)
        assert status(program) == 1, spoil


def test_a_program_runs_the_earlier_kernel_that_a_failure_needs(spoiler, monkeypatch, compiled, tmp_path):
    monkeypatch.setenv("SPOIL", "poison-crash")
    target, cases = Target(spoiler, threads=2), [pooling((1, 7, 2), "nwc"), POOLING]
    [name] = write_bug_reports(run_work({target: cases}, 120, dispatched_only=True), [target], str(tmp_path), 120)
    assert (tmp_path / f"{name}.c").read_text().count("RUN(dnnl_primitive_execute") == 2
    assert status(compiled(name, "3.2", spoiler)) == -signal.SIGSEGV


def test_a_folder_that_cannot_be_written_is_refused_before_the_run(command):
    exit_status, text = command("conform", "--suite", "smoke", "--primitive", "lrn", "--bug-reports", "/dev/null/x")
    assert (exit_status, "cannot be written" in text) == (2, True)


def test_weights_that_a_kernel_wants_halved_are_no_finding(build):
    """Without VNNI, the strided AVX-512 deconvolution asks for that, and has no sums after its weights to show it."""
    tensors = {"src": Tensor((1, 8, 4), "s8", "any"), "weights": Tensor((8, 8, 2), "s8", "any")}
    case = Case("DeconvolutionForward", tensors | {"dst": Tensor((1, 8, 8), "f32", "any")}, {"strides": 2})
    results = run_work({Target(str(build("3.13").path), threads=2): [case]}, 120).results
    assert {each["status"] for each in results} == {"passed"}
