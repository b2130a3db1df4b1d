"""Waivers, minimums and dispatched kernels: a run fails on what is new, and on nothing else."""

import errno
import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi import conformance
from dnnl_ffi._cases import build as _build
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.conformance.report.waivers import Waivers
from dnnl_ffi.conformance.runner import run as runner
from dnnl_ffi.conformance.runner.judge import Judge
from dnnl_ffi.conformance.vendors import Target
from tests.conformance.test_spoiled import POOLING, pooling

BUILD = {"target": "oneDNN 3.2.0", "vendor": "oneDNN", "version": "3.2.0", "isa": "avx2", "threads": 2}
WRONG = {"fault": "wrong elements", "tensor": "dst", "count": 3, "of": 9, "index": [0], "expected": 1.0, "got": 1.125}
WRONG |= {"tolerance": 0.0}
PASSED = {"target": BUILD["target"], "primitive": "pooling", "case": "a", "implementation": "jit:avx2 #2"}
PASSED |= {"status": "passed", "defect": None}
FAILED = PASSED | {"status": "failed", "faults": [WRONG], "reproduces": "alone"}
LINE = "a | jit:avx2 #2 | wrong values in dst (count <= 3, error <= 0.13)"
FILE = f"format 1\n[isa=avx2 threads=2]\n{LINE}  # see #12\n"


@pytest.fixture
def judge(command, tmp_path, monkeypatch):
    """Run `dnnl-ffi report` on some results, in a folder whose file `waivers` holds FILE."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "waivers").write_text(FILE)

    def run(results, *options, builds=(BUILD,)):
        conformance.Results(results, list(builds), {}).save("report")
        return command("report", "report", *options)

    return run


def test_a_real_failure_is_waived_until_it_changes_or_is_mended(command, spoiler, monkeypatch, tmp_path):
    def conform(spoil, option):
        monkeypatch.setenv("SPOIL", spoil)
        line = ["--benchdnn", "--pool ic8ih7kh3", "--dispatched-only"]
        return command("conform", "--library", spoiler, *line, option, tmp_path / "waivers")

    assert conform("element", "--write-waivers")[0] == 0
    assert "wrong values in dst (count <= 1, error <= 0.01" in (tmp_path / "waivers").read_text()
    status, text = conform("element", "--waivers")
    assert (status, "1 waived" in text) == (0, True)
    status, text = conform("half", "--waivers")
    assert (status, "accepts only wrong values in dst" in text) == (1, True)
    status, text = conform("", "--waivers")
    assert (status, "1 waiver(s) can be removed" in text) == (0, True)


@pytest.mark.parametrize(
    "change",
    [
        {"case": "b"},
        {"implementation": "jit:avx2"},
        {"implementation": None},
        {"faults": [WRONG | {"count": 4}]},
        {"faults": [WRONG | {"got": 1.25}]},
        {"faults": [WRONG | {"got": "nan"}]},
        {"faults": [WRONG | {"tensor": "mean"}]},
        {"faults": [WRONG, {"fault": "changed input", "tensor": "src"}]},
        {"status": "crashed", "faults": [{"fault": "SIGSEGV"}]},
        {"status": "timeout", "faults": []},
        {"reproduces": "after others", "sequence": [{"case": "b", "kernels": []}]},
    ],
    ids=str,
)
def test_a_waiver_hides_only_the_failure_that_it_names(judge, change):
    assert judge([FAILED], "--waivers", "waivers")[0] == 0
    assert judge([FAILED | change], "--waivers", "waivers")[0] == 1
    assert judge([FAILED | change], "--write-waivers", "new")[0] == 0 == judge([FAILED | change], "--waivers", "new")[0]


@pytest.mark.parametrize("change", [{"isa": "sse41"}, {"threads": 3}])
def test_a_waiver_holds_only_under_its_heading(judge, change):
    status, text = judge([FAILED], "--waivers", "waivers", builds=[BUILD | change])
    assert (status, "accepts only [isa=avx2 threads=2]" in text) == (1, True)


def test_a_waiver_outlasts_an_upgrade_unless_the_run_had_two_versions(judge):
    newer = BUILD | {"target": "newer", "version": "3.3.0"}
    on_newer = {"target": "newer"}
    assert judge([FAILED | on_newer], "--waivers", "waivers", builds=[newer])[0] == 0
    judge([FAILED, PASSED | on_newer], "--write-waivers", "new", builds=[BUILD, newer])
    assert judge([FAILED, FAILED | on_newer], "--waivers", "new", builds=[BUILD, newer])[0] == 1


@pytest.mark.parametrize(
    ("results", "build", "is_mended"),
    [
        ([PASSED], {}, True),
        ([PASSED | {"implementation": "ref"}], {}, True),
        ([PASSED | {"implementation": "ref"}], {"dispatched_only": True}, False),
        ([PASSED | {"case": "b"}], {}, False),
        ([PASSED | {"status": "skipped"}], {}, False),
        ([FAILED | {"implementation": None}], {}, False),
        ([PASSED], {"threads": 1}, False),
    ],
)
def test_a_waiver_is_mended_only_if_the_run_shows_that(results, build, is_mended):
    mended = Waivers(FILE.splitlines()).apply([each.copy() for each in results], [BUILD | build])
    assert mended == [f"line 3: {LINE}  # see #12"] * is_mended
    assert Waivers(FILE.replace("| wrong", "| sometimes wrong").splitlines()).apply([PASSED], [BUILD]) == []


def test_an_update_keeps_comments_and_what_was_not_run(judge, tmp_path):
    kept = "# ours\nformat 1\n[isa=avx2 threads=2]\nz | ref | SIGFPE # why\n"
    (tmp_path / "waivers").write_text(kept + LINE)
    results = [PASSED, FAILED | {"case": "b", "varies": True}, FAILED | {"case": "c", "defect": "bias-gaps"}]
    assert judge(results, "--waivers", "waivers", "--write-waivers", "waivers")[0] == 1
    assert (tmp_path / "waivers").read_text() == f"{kept}b | jit:avx2 #2 | wrong values in dst\n"
    assert judge(results, "--waivers", "waivers", "--strict")[0] == 1
    assert judge(results, "--write-waivers", "waivers", "--strict")[0] == 0
    assert (tmp_path / "waivers").read_text().endswith("dst\nc | jit:avx2 #2 | bias-gaps\n")


def test_every_form_of_report_shows_what_was_waived(judge, command, tmp_path):
    judge([FAILED], "--waivers", "waivers", "--json", "json", "--junit", "junit", "--html", "html")
    assert ElementTree.parse("junit").find(".//skipped").get("message") == "waived: failed"
    assert "Waived failures" in (tmp_path / "html").read_text() and conformance.load("json").ok
    (tmp_path / "none").touch()
    assert command("report", "json", "--waivers", "none")[0] == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(judge, tmp_path, encoding):
    (tmp_path / "waivers").write_bytes(FILE.replace("\n", " \r\n").replace(" | ", "\t|").encode(encoding))
    assert judge([FAILED], "--waivers", "waivers")[0] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINE, "start with 'format 1'"),
        ("format 2", "this release reads"),
        ("format 1\n[cpu=zen]", "line 2"),
        ("format 1\na jit SIGSEGV", "case | kernel | faults"),
        ("format 1\na | * | SIGSEGV", "names one case"),
        ("format 1\na | ref | wrong values in dst (count < 3)", "limits"),
    ],
)
def test_a_bad_file_is_refused_before_the_run_and_never_replaced(command, tmp_path, content, message):
    (path := tmp_path / "waivers").write_text(content)
    for option in ("--waivers", "--write-waivers"):
        status, text = command("conform", "--suite", "smoke", "--primitive", "augru", option, path)
        assert (status, message in text, path.read_text()) == (2, True, content), text


def test_no_report_replaces_the_waivers(judge):
    status, text = judge([FAILED], "--waivers", "waivers", "--json", "waivers")
    assert (status, "named twice" in text) == (2, True)


@settings(max_examples=60)
@given(kernel=st.text("a #2|;()[]*\n\u2028"), fault=st.text("a #2|;()*\n"), got=st.floats(allow_nan=False))
def test_what_is_written_accepts_the_failure_that_it_was_written_for(kernel, fault, got):
    result = FAILED | {"implementation": kernel, "faults": [WRONG | {"got": got}, {"fault": fault}]}
    Waivers(Waivers().updated([result], [BUILD], strict=False).splitlines()).apply([result], [BUILD])
    assert result["waived"]


@pytest.mark.parametrize(
    ("minimum", "status"),
    [("1", 0), ("2", 1), ("50%", 0), ("50.1%", 1), ("pooling=100%", 0), ("lrn=1", 1), ("sum=1%", 1)]
    + [(bad, 2) for bad in ("101%", "0.5", "polling=1", "")],
)
def test_a_run_fails_if_too_little_was_tested(judge, minimum, status):
    declined = PASSED | {"case": "b", "primitive": "lrn", "status": "unimplemented"}
    assert judge([PASSED, PASSED | {"implementation": "ref"}, declined], "--min-tested", minimum)[0] == status


def test_the_minimum_holds_for_each_build(judge):
    status, text = judge([PASSED], "--min-tested", "1", builds=[BUILD, BUILD | {"target": "other"}])
    assert (status, "0 of 0 cases on other" in text) == (1, True)


def test_the_dispatched_kernel_is_the_one_that_a_user_gets(library):
    cases = [POOLING, pooling((1, 8, 4), "nwc", backward="PoolingBackward")]
    forward, training = (dnnl.PrimitiveDesc(_build.forward_op(case, library)) for case in cases)
    backward = dnnl.PrimitiveDesc(_build.backward_op(cases[1], training))
    wanted = {(cases[0].id, forward.implementation), (cases[1].id, backward.implementation)}
    results = runner.run_work({Target(str(library.path), threads=2): cases}, 120).results
    assert {(each["case"], each["implementation"]) for each in results if each["dispatched"]} == wanted
    assert len(results) > len(wanted)


def test_dispatched_kernels_can_be_tested_alone(spoiler, monkeypatch):
    monkeypatch.setenv("SPOIL", "reference")
    results = conformance.run(
        spoiler, cases={"case": POOLING.id, "definition": POOLING.to_json()}, dispatched_only=True
    )
    assert results.ok and len(results.results) == 1 and "only dispatched kernels" in repr(results)


def test_failures_of_dispatched_kernels_come_first(judge):
    results = [FAILED | {"implementation": name, "dispatched": name == "late"} for name in ("early", "late")]
    text = judge(results)[1]
    assert text.index("on late: wrong elements in dst (1 case, 1 dispatched)") < text.index("none dispatched")


@pytest.mark.parametrize("error", [OSError(errno.ENOMEM, "no worker"), dnnl.LoadError("no worker")], ids=repr)
def test_an_error_in_the_middle_of_a_run_keeps_the_results_so_far(command, monkeypatch, tmp_path, error):
    def failing(self, cases, run=Judge.run):
        yield next(run(self, cases))
        raise error

    monkeypatch.setattr(Judge, "run", failing)
    status, text = command("conform", "--suite", "smoke", "--primitive", "shuffle", "--json", tmp_path / "json")
    report = json.loads((tmp_path / "json").read_text())
    assert (status, report["complete"], "no worker" in text) == (2, False, True) and report["results"]
    assert "FAIL, the run ended early" in str(conformance.load(tmp_path / "json"))


def test_what_is_no_defect_is_not_called_one_and_fails_no_run(command, build, tmp_path):
    names = ("normalization-src-scale", "inner-product-broadcast")
    options = [word for name in names for word in ("--case", WITNESSES[name].case.id)]
    options += ["--strict", "--html", tmp_path / "html", "--junit", tmp_path / "junit"]
    status, text = command("conform", "--library", build("3.2").path, *options)
    assert (status, f"({names[0]})" in text, f"undocumented {names[1]}" in text) == (0, True, True)
    text += (tmp_path / "html").read_text() + (tmp_path / "junit").read_text()
    text += "".join(str(each) for each in dnnl.defects.DEFECTS if each.kind != "defect")
    assert "known" not in re.sub("(?s)<style>.*</style>", "", text).lower()
    assert all(bool(each.basis) == (each.kind != "defect") for each in dnnl.defects.DEFECTS)
