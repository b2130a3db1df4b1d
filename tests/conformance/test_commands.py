"""`dnnl-ffi conform` and `dnnl-ffi report`, their files, and the Python interface."""

import json
import platform
import shlex
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi import conformance
from dnnl_ffi._cases.case import Case
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.report import html, junit, merge
from dnnl_ffi.conformance.runner.suites import suite_cases

SMALL = ("--suite", "smoke", "--primitive", "augru")


@pytest.fixture(scope="module")
def saved(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("reports") / "augru.json"
    conformance.run(build("3.2"), suite="smoke", primitives="augru").save(path)
    return path


def test_cases_survive_json_and_suites_nest():
    smoke = suite_cases("smoke") + suite_cases("smoke", vendor="ACL")
    assert {case.primitive for case in smoke} == FAMILIES.keys()
    assert all(Case.from_json(json.loads(json.dumps(case.to_json()))).id == case.id for case in smoke)
    first = ["pooling", "reduction", "augru", "lbr_augru"]
    default = {case.id for case in suite_cases("default", first)}
    assert len(default) >= 5000 and default >= {case.id for case in suite_cases("smoke", first)}


def test_shards_divide_the_suite(command):
    whole = command("conform", *SMALL, "--list")[1].split()
    parts = [command("conform", *SMALL, "--list", "--shard", f"{k}/3")[1].split() for k in (1, 2, 3)]
    assert sorted(name for part in parts for name in part) == sorted(whole) and all(parts)


def test_every_file_is_written_and_the_rerun_command_works(command, build, tmp_path):
    files = [part for kind in ("json", "junit", "html") for part in (f"--{kind}", tmp_path / kind)]
    status, text = command("conform", "--library", build("3.2").path, *SMALL, *files)
    assert status == 0 and "known augru-backward-gradient" in text and "undocumented augru-state-in-place" in text
    report = json.loads((tmp_path / "json").read_text())
    assert (report["format"], report["builds"][0]["version"]) == (1, "3.2.0") and report["machine"]["cpu"]
    fields = {"target", "primitive", "case", "implementation", "status", "defect"}
    assert all(result.keys() >= fields for result in report["results"])
    root = ElementTree.parse(tmp_path / "junit").getroot()
    assert (root.get("tests"), root.get("failures")) == (str(len(report["results"])), "0")
    assert "augru-backward-gradient" in (tmp_path / "html").read_text()

    known = next(result for result in report["results"] if result["defect"] == "augru-backward-gradient")
    status, text = command(*shlex.split(known["command"])[1:], "--strict")
    assert status == 1 and "AugruBackward(" in text and known["benchdnn"] in text


def test_python_gives_the_benchdnn_line_as_the_command_does(command, build, saved, tmp_path):
    command("conform", "--library", build("3.2").path, *SMALL, "--json", tmp_path / "json")
    ours, theirs = (
        {each["case"]: each["benchdnn"] for each in conformance.load(path).results if "benchdnn" in each}
        for path in (saved, tmp_path / "json")
    )
    assert ours == theirs != {}
    parameters = conformance.pytest_parameters(build("3.2"), suite="smoke", primitives="augru", strict=True)
    with pytest.raises(pytest.fail.Exception, match="benchdnn: benchdnn --rnn"):
        next(each for each in parameters if each.id in ours).values[0]()


def test_shards_merge_into_the_whole(command, build, saved, tmp_path):
    for k in (1, 2):
        command("conform", "--library", build("3.2").path, *SMALL, "--shard", f"{k}/2", "--json", tmp_path / f"{k}")
    assert "only shard 1/2" in command("report", tmp_path / "1")[1]
    status, text = command("report", tmp_path / "1", tmp_path / "2", tmp_path / "1", "--baseline", saved)
    assert status == 0 and "only shard" not in text and "oneDNN 3.2.0 -> oneDNN 3.2.0:\n  none" in text
    assert len(conformance.load(tmp_path / "1", tmp_path / "2").results) == len(conformance.load(saved).results)


def test_a_baseline_shows_what_an_upgrade_mended(command, build, saved, tmp_path):
    conformance.run(build("2.6.0"), suite="smoke", primitives="augru").save(tmp_path / "old")
    status, text = command("report", saved, "--baseline", tmp_path / "old", "--html", tmp_path / "page")
    assert status == 0 and "failed (augru-old-formula) -> passed" in text
    assert "Changes, oneDNN 2.6.0 -&gt; oneDNN 3.2.0" in (tmp_path / "page").read_text()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the instruction sets are x86's")
def test_isa_and_threads_reach_the_library(build):
    case = suite_cases("smoke", ["pooling"])[1].id
    results = conformance.run(build("3.2"), cases=case, isas="sse41", threads=[1, 3])
    assert [(each["isa"], each["threads"]) for each in results.builds] == [("sse41", 1), ("sse41", 3)]
    assert not any("avx" in each["implementation"] for each in results.results)


def test_a_run_that_tests_nothing_fails_in_junit_too(command, build, tmp_path):
    status, text = command("conform", "--library", build("2.4").path, *SMALL, "--junit", tmp_path / "junit")
    assert (status, "nothing was tested" in text) == (1, True)
    assert ElementTree.parse(tmp_path / "junit").getroot().get("errors") == "1"


def test_a_benchdnn_line_is_run(command, build):
    status, text = command("conform", "--library", build("3.2").path, "--benchdnn", "--pool ic8ih7kh3")
    assert status == 0 and "1 case;" in text


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("--library /nowhere", "does not exist"),
        ("--primitive polling", "pooling"),
        ("--case pooling", "there is no case"),
        ("--isa avx3", "isa"),
        ("--threads 0", "threads"),
        ("--timeout 0", "timeout"),
        ("--shard 0/2", "K/N"),
        ("--driver pool", "--batch"),
        ("--json /nowhere/report.json", "cannot be written"),
        ("--json same --html same", "named twice"),
    ],
)
def test_bad_usage_exits_2(command, arguments, text):
    status, output = command("conform", *SMALL, *arguments.split())
    assert (status, text in output) == (2, True), output


def test_the_fallback_never_stands_in_for_acl(command):
    import acl_ffi

    if acl_ffi.backend().name == "acl":
        pytest.skip("the real ACL is here")
    status, text = command("conform", "--acl", "--suite", "smoke")
    assert (status, "ACL is not available" in text) == (2, True)


def test_text_from_a_report_stays_text(saved):
    results, hostile = conformance.load(saved), "<b x='1'>&\x1b[2J\ud800"
    failure = next(each for each in results.results if each["defect"])
    failure |= dict.fromkeys(("target", "primitive", "case", "implementation", "command", "script"), hostile)
    failure |= {"defect": None, "differences": [hostile], "faults": [{"fault": hostile}]}
    results.machine["cpu"] = hostile
    page = html.report(results, changes=merge.compare(vars(results) | {"results": results.results[1:]}, vars(results)))
    assert "<b x" not in page + results._repr_html_() and "&lt;b x" in page
    assert "\x1b" not in str(results) and page.encode()
    assert ElementTree.fromstring(junit.report(results).encode()).get("failures") == "1"


@pytest.mark.parametrize(
    "content", [b"", b"[]", b'{"format": 2}', b'{"format": 1}', b"\xff\x00", b"[" * 100_000], ids=len
)
def test_what_is_not_a_report_is_refused(command, tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    status, text = command("report", tmp_path / "file")
    assert (status, "cannot read" in text) == (2, True)


@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_report_gives_a_result_or_our_error(saved, data):
    report = json.loads(saved.read_text())
    report["results"] = [next(each for each in report["results"] if each["defect"]), report["results"][-1]]
    failure = report["results"][0]
    record = data.draw(st.sampled_from([report, report["builds"][0], failure, failure["faults"][0]]))
    name = data.draw(st.sampled_from(sorted(record)))
    record[name] = data.draw(st.sampled_from([None, 1, 1.5, "", "x", [], [1], ["x"], {}, [{}], ...]))
    if record[name] is ...:
        del record[name]
    path = saved.with_name("damaged.json")
    path.write_text(json.dumps(report))
    try:
        results = conformance.load(path)
    except dnnl.ArgumentError as error:
        assert "cannot read" in str(error)
    else:
        assert all([str(results), results._repr_html_(), html.report(results), junit.report(results)])


def test_a_vendors_suite_runs_the_cases_under_xdist(python, build, tmp_path):
    (tmp_path / "test_vendor.py").write_text(f"""
import pytest
from dnnl_ffi import conformance

CASES = conformance.pytest_parameters({str(build("3.2").path)!r}, suite="smoke", primitives="augru")

@pytest.mark.parametrize("check", CASES)
def test_conformance(check):
    check()
""")
    done = python("-m", "pytest", "-q", "-n", "2", "-rx", "-p", "no:hypothesispytest")
    assert done.returncode == 0 and " passed" in done.stdout and "augru-backward-gradient" in done.stdout, done.stdout
