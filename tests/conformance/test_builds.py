"""The real builds pass the smoke suite, which finds their defects unaided, and the manual says what it finds."""

import os
import re
import subprocess

import pytest

from acl_ffi.operators.pooling import defects as acl_defects
from dnnl_ffi import conformance
from dnnl_ffi.conformance.runner.suites import find_case, suite_cases
from dnnl_ffi.defects import DEFECTS
from tests.conformance.conftest import labels
from tests.cpus import assert_failures_are_listed
from tests.processes import ROOT

PAGE = (ROOT / "docs/defects.md").read_text(encoding="utf-8")
# Id, builds, case, and the instruction set that it needs.
ROWS = re.findall(r"^\| `(\S+)` \| .* \| ([0-9.,() ]+) \| `(\S+?)( --isa \w+)?` \|$", PAGE, re.MULTILINE)


def test_smoke_has_no_unknown_failure_and_finds_what_the_manual_lists(library):
    results = conformance.run(library, suite="smoke")
    assert_failures_are_listed(results, library)
    reasons = {each["reason"] for each in results.results if each["status"] == "skipped"}
    assert not [reason for reason in reasons - {"the case leaves this kernel out"} if "relu" not in reason]
    if library.isa == "avx2":  # other CPUs get other kernels
        cases = {each["case"] for each in results.results}
        seen = {(name, each["case"]) for each in results.results for name in labels(each)}
        listed = {
            (name, case) for name, builds, case, isa in ROWS if str(library.version) in builds.split(", ") and not isa
        }
        assert {(name, case) for name, case in listed if case in cases} <= seen


def test_the_manual_lists_every_defect_with_a_case_that_exists():
    cure = "run python -m scripts.defects_page on reports of every build"
    summaries = {each.id: each.summary for each in DEFECTS} | {each.id: each.effect for each in acl_defects.DEFECTS}
    assert sorted(name for name, *_ in ROWS) == sorted(summaries), cure
    assert all(f"| `{name}` | {summary} |" in PAGE for name, summary in summaries.items()), cure
    smoke = {case.id for case in suite_cases("smoke")}
    assert all(case in smoke or find_case(case) for _, _, case, _ in ROWS)


@pytest.mark.parametrize("version", acl_defects.TESTED_BUILDS)
def test_acl_passes_smoke_which_finds_its_defects(version, tmp_path):
    if os.environ.get("CI") != "true" and not os.environ.get("DNNL_FFI_TEST_ACL"):
        pytest.skip("unpacks an arm64 system: set DNNL_FFI_TEST_ACL=1")
    arguments = ["-m", "dnnl_ffi", "conform", "--acl", "--suite", "smoke", "--json", tmp_path / "acl.json"]
    done = subprocess.run([ROOT / "scripts/arm-python", "--acl", version, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    results = conformance.load(tmp_path / "acl.json")
    assert [build["target"] for build in results.builds] == [f"ACL {version}"]
    huge = {"endless-sum", "long-sum", "nhwc-huge-window"}
    listed = {each.id for each in acl_defects.DEFECTS if version in each.builds} - huge
    assert listed <= {name for each in results.results for name in labels(each)}
    script = next(each["script"] for each in results.results if each["defect"] == "nhwc-split-image" and each["script"])
    shown = subprocess.run(
        [ROOT / "scripts/arm-python", "--acl", version, "-c", script], capture_output=True, text=True
    )
    assert "AssertionError" in shown.stderr, shown.stderr
