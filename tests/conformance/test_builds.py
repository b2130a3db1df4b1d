"""The real builds pass the smoke suite, which finds their defects unaided, and the manual says what it finds."""

import os
import re
import subprocess

import pytest

from acl_ffi.operators import known as acl_known
from acl_ffi.operators.pooling import defects as acl_defects
from dnnl_ffi import conformance
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.conformance.runner.suites import find_case
from dnnl_ffi.defects import DEFECTS
from scripts import defects_page
from tests.conformance.conftest import labels
from tests.cpus import assert_failures_are_listed, is_surveyed, kind_of_cpu
from tests.processes import ROOT

# The first build on which a witness shows, where older builds lack its operation or its kernel, or refuse its case.
FIRST_SHOWN = {
    "augru-attention-layout": (2, 6, 3),
    "augru-backward-gradient": (2, 6),
    "augru-old-formula": (2, 6),
    "augru-state-in-place": (2, 6, 3),
    "lbr-augru-brgemm-attention": (3, 3),
    "matmul-permuted-post-op": (2, 6),
    "pooling-empty-output": (3,),
    "reduction-integer-wraps": (3,),
    "rnn-empty": (3,),
    "rnn-fpmath-isa": (3,),
    "softmax-backward-padding": (2, 6),
}

ACL_DEFECTS = [*acl_defects.DEFECTS, *acl_known.DEFECTS.values()]


def witnesses_due(library):
    """The defects that the smoke suite should find on this build and CPU, each with the id of its witness."""
    for defect in DEFECTS:
        witness = WITNESSES[defect.id]
        in_build = defect._when.has_build(library.version) and library.version >= FIRST_SHOWN.get(defect.id, ())
        in_run = witness.suite == "smoke" and not witness.isa and not witness.threads
        if in_build and in_run and witness.cpus & kind_of_cpu(library):
            yield defect.id, witness.case.id


def test_smoke_has_no_unknown_failure_and_finds_what_the_manual_lists(library):
    results = conformance.run(library, suite="smoke")
    assert_failures_are_listed(results, library)
    assert "Differences from NumPy" in str(results)
    reasons = {each["reason"] for each in results.results if each["status"] == "skipped"}
    assert not [reason for reason in reasons - {"the case leaves this kernel out"} if "relu" not in reason]
    due = set(witnesses_due(library))
    missed = due - {(name, each["case"]) for each in results.results for name in labels(each)}
    # Another CPU may lack bf16 or VNNI. And a kernel that reads a register which it never set may be right by luck.
    assert len(missed) <= (0 if is_surveyed(library) else len(due) / 5), missed
    if library.version[:2] == defects_page.LATEST[:2]:  # which kernel comes first varies a little with the CPU
        leading = {name for name, _ in due - missed} & defects_page.DISPATCHED
        passed_over = leading - {each["defect"] for each in results.results if each.get("dispatched")}
        assert len(passed_over) <= len(leading) / 5, passed_over


def test_the_manual_lists_every_defect():
    text = defects_page.PAGE.read_text(encoding="utf-8")
    assert text == defects_page.with_fresh_tables(text), "run python -m scripts.defects_page"
    assert {each.id for each in DEFECTS if each._when.has_build(defects_page.LATEST)} >= defects_page.DISPATCHED


def test_every_case_in_the_manual_exists():
    cases = re.findall(r"\| `(\S+)[^`]*` \|$", defects_page.PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    assert len(cases) == len(DEFECTS) + len(ACL_DEFECTS)
    assert all(map(find_case, cases))


@pytest.mark.extended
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
    refused = {"requantized-reduction"} if version == "20.08" else set()  # which is no failure
    listed = {each.id for each in ACL_DEFECTS if version in each.builds} - huge - refused
    assert listed <= {name for each in results.results for name in labels(each)}
    for defect in "nhwc-split-image", "gemm-first-row-of-c":
        script = next(each["script"] for each in results.results if each["defect"] == defect and each["script"])
        command = [ROOT / "scripts/arm-python", "--acl", version, "-c", script]
        shown = subprocess.run(command, capture_output=True, text=True)
        assert "AssertionError" in shown.stderr, shown.stderr
