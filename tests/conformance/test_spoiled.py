"""The tester must be able to fail: each spoiled library is caught, as unknown, and its script shows the fault."""

import json
import os
import signal
import subprocess
import sys

import pytest

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families.recurrent.cases import cell_case
from dnnl_ffi.conformance.runner.rerun import cases_of
from dnnl_ffi.conformance.runner.run import run_work
from dnnl_ffi.conformance.vendors import Target
from tests.processes import ROOT


def pooling(dims, layout, strides=2, **more):
    settings = {"algorithm": "max", "kernel": 2, "strides": strides}
    return Case("PoolingForward", {"src": Tensor(dims, "f32", layout)}, settings, **more)


POOLING = pooling((1, 8, 4), "nwc")
NORM = Case("Reduction", {"src": Tensor((2, 3)), "dst": Tensor((2, 1))}, {"algorithm": "norm_lp_sum", "eps": 0.5})
GAPS = Case("Reduction", {"src": Tensor((3, 5)), "dst": Tensor((3, 1), "f32", (4, 1))}, {"algorithm": "sum"})
AUGRU_BACKWARD = cell_case("Augru", (2, 2, 2, 2), backward=True)
SPOILS = [
    ("eps", NORM, "failed", "wrong elements"),
    ("element", POOLING, "failed", "wrong elements"),
    ("element", pooling((1, 8, 4), "nwc", backward="PoolingBackward"), "failed", "wrong elements"),
    ("unwritten", POOLING, "failed", "unwritten or NaN elements"),
    ("overrun", POOLING, "failed", "write out of bounds"),
    ("underrun", NORM, "failed", "write out of bounds"),
    ("scratchpad", cell_case("Gru", (2, 2, 2, 2), weights="ldigo"), "failed", "write out of bounds"),
    ("input", POOLING, "failed", "changed input"),
    ("last", pooling((1, 3, 4), "nCw8c"), "failed", "dirty padding"),
    ("gap", GAPS, "failed", "write between elements"),
    ("error", NORM, "failed", "error"),
    ("crash", POOLING, "crashed", "SIGSEGV"),
]


def run(spoiler, *cases, timeout=120):
    return run_work({Target(spoiler, threads=2): cases}, timeout)


def test_the_spoiler_passes_while_it_spoils_nothing(spoiler, monkeypatch):
    monkeypatch.setenv("SPOIL", "")
    results = run(spoiler, *{case.id: case for _, case, _, _ in SPOILS}.values())
    assert {result["status"] for result in results.results} == {"passed"}


@pytest.mark.parametrize(("spoil", "case", "status", "fault"), SPOILS, ids=[each[0] for each in SPOILS])
def test_a_spoil_is_caught_on_every_kernel_and_shown_by_the_script(
    spoiler, monkeypatch, python, spoil, case, status, fault
):
    monkeypatch.setenv("SPOIL", spoil)
    results = run(spoiler, case)
    assert not results.ok
    assert {(each["status"], each["defect"], each["faults"][0]["fault"]) for each in results.results} == {
        (status, None, fault)
    }
    script = results.results[0]["script"]
    assert python("-c", script).returncode != 0
    monkeypatch.setenv("SPOIL", "")
    unspoiled = python("-c", script)
    assert unspoiled.returncode == 0, unspoiled.stderr


@pytest.mark.parametrize(
    ("spoil", "more"), [("three-threads", {"threads": 3}), ("poison", {"after": [pooling((1, 7, 2), "nwc")]})]
)
def test_a_case_brings_its_own_threads_and_earlier_cases(spoiler, monkeypatch, python, spoil, more):
    monkeypatch.setenv("SPOIL", spoil)
    case = pooling((1, 8, 4), "nwc", **more)
    results = run(spoiler, case, POOLING).results
    assert {(each["case"], each["status"]) for each in results} == {(case.id, "failed"), (POOLING.id, "passed")}
    failure = next(each for each in results if each["case"] == case.id)
    assert [each.id for each in cases_of(json.loads(json.dumps(failure)))] == [case.id]
    assert "AssertionError" in python("-c", failure["script"]).stderr


def test_a_kernel_that_is_not_the_first_is_tested_too(spoiler, monkeypatch, python):
    monkeypatch.setenv("SPOIL", "reference")
    results = run(spoiler, POOLING).results
    assert results[0]["status"] == "passed"
    assert [each["implementation"][:3] for each in results if each["status"] == "failed"] == ["ref"]
    # Its script finds it by name, although with fewer instructions allowed fewer kernels come before it.
    script = results[-1]["script"]
    capped = "import os; os.environ['ONEDNN_MAX_CPU_ISA'] = 'SSE41'\n"
    assert "AssertionError" in python("-c", capped + script).stderr
    assert "no kernel gone" in python("-c", script.replace("kernel_named('", "kernel_named('gone")).stderr


def test_the_kernels_after_a_crash_still_run(spoiler, monkeypatch):
    monkeypatch.setenv("SPOIL", "crash-fast")
    *fast, reference = (each["status"] for each in run(spoiler, POOLING).results)
    assert (set(fast), reference) == ({"crashed"}, "passed")


@pytest.mark.parametrize(("spoil", "status"), [("hang", "timeout"), ("exit", "crashed")])
def test_the_run_goes_on_after_a_worker_is_lost(spoiler, monkeypatch, spoil, status):
    monkeypatch.setenv("SPOIL", spoil)
    results = run(spoiler, NORM, GAPS, timeout=1 if spoil == "hang" else 120).results
    assert {(each["case"], each["status"]) for each in results} == {(NORM.id, status), (GAPS.id, status)}


@pytest.mark.parametrize(
    ("case", "spoil", "known"),
    [
        (AUGRU_BACKWARD, "element", "augru-backward-gradient"),
        (AUGRU_BACKWARD, "overrun", "augru-backward-gradient"),
        (pooling((1, 2, 1), "nwc", strides=1), "crash-early", "pooling-empty-output"),
    ],
)
def test_a_known_defect_hides_no_new_one(spoiler, monkeypatch, case, spoil, known):
    for setting, defect in ("", known), (spoil, None):
        monkeypatch.setenv("SPOIL", setting)
        first = run(spoiler, case).results[0]
        assert (first["status"] != "passed", first["defect"]) == (True, defect)


@pytest.mark.parametrize(
    ("spoil", "status", "text"),
    [("eps", 1, "rerun"), ("refuse", 1, "nothing was tested"), ("load", 2, "SIGABRT")],
)
def test_the_smoke_suite_does_not_pass(spoiler, monkeypatch, command, spoil, status, text):
    monkeypatch.setenv("SPOIL", spoil)
    got, output = command("conform", "--library", spoiler, "--suite", "smoke", "--primitive", "reduction")
    assert (got, text in output) == (status, True), output


def test_ctrl_c_writes_the_results_so_far_and_leaves_no_worker(build, tmp_path):
    report = tmp_path / "partial.json"
    arguments = ["conform", "--library", build("3.2").path, "--primitive", "pooling", "--json", report]
    interrupt_soon = """
import contextlib, os, signal, sys
from dnnl_ffi import cli
from dnnl_ffi.conformance.runner import run
signal.signal(signal.SIGINT, signal.default_int_handler)
def advance(doing, finished):
    print(*open(f"/proc/self/task/{os.getpid()}/children"), flush=True)
    os.kill(os.getpid(), signal.SIGINT)
run.showing_progress = lambda *_: contextlib.nullcontext(advance)
sys.exit(cli.main())
"""
    done = subprocess.run([sys.executable, "-c", interrupt_soon, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 128 + signal.SIGINT, done.stderr
    written = json.loads(report.read_text())
    assert (written["complete"], len({each["case"] for each in written["results"]})) == (False, 1)
    workers = done.stdout.splitlines()[0].split()
    assert workers and not any(os.path.exists(f"/proc/{worker}") for worker in workers)
