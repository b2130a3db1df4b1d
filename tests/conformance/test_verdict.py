"""A failure is blamed on what causes it, and none goes unreported. The builds are real ones, spoiled on purpose."""

import functools
import json
import shlex
from collections import Counter

import pytest

from dnnl_ffi import ArgumentError, conformance
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.report.summary import has_failed
from dnnl_ffi.conformance.runner import judge, pool, pytest_parameters
from dnnl_ffi.conformance.runner.run import _CASES_PER_WORKER, run_work
from dnnl_ffi.conformance.vendors import Target
from dnnl_ffi.conformance.vendors.onednn import vendor as onednn
from dnnl_ffi.replay import benchdnn
from tests.conformance import unforked


def line(outputs):
    """The spoiler is poisoned by a problem with 7 outputs, and by one with 11."""
    return f"--reduction --alg=sum --stag=ab --dtag=ab --skip-impl=jit {outputs}x3:{outputs}x1"


def case(outputs):
    return benchdnn.from_command(line(outputs))[0][0]


def failures(results):
    return [each for each in results.results if has_failed(each)]


@pytest.fixture
def run(spoiler, monkeypatch):
    def run(spoil, *sizes):
        monkeypatch.setenv("SPOIL", spoil)
        return run_work({Target(spoiler, threads=2): [*map(case, sizes)]}, 120)

    return run


def test_an_error_costs_only_its_own_case(run):
    [failure] = failures(results := run("poison-error", 2, 7, 3, 4))
    assert (failure["case"], failure["reproduces"]) == (case(7).id, "alone")
    assert Counter(each["status"] for each in results.results)["passed"] == 3


@pytest.mark.parametrize(("spoil", "status"), [("poison", "failed"), ("poison-crash", "crashed")])
def test_the_earlier_case_is_blamed_and_the_command_shows_it(spoiler, monkeypatch, command, tmp_path, spoil, status):
    monkeypatch.setenv("SPOIL", spoil)
    lines = [word for size in (2, 3, 4, 5, 7, 11, 6, 8) for word in ("--benchdnn", line(size))]
    words = ["conform", "--library", spoiler, *lines]
    for _ in range(2):
        got, text = command(*words, "--json", tmp_path / "json", "--junit", tmp_path / "junit")
        assert got == 1 and "makes a later kernel fail" in text and f"breaks    {case(6).id}" in text
        [failure] = failures(results := conformance.load(tmp_path / "json"))
        assert (failure["case"], failure["status"], failure["reproduces"]) == (case(7).id, status, "after others")
        assert [step["case"] for step in failure["sequence"]] == [case(7).id, case(6).id]
        assert {each["case"] for each in results.results if each["status"] == "passed"} >= {case(6).id, case(7).id}
        words = shlex.split(failure["command"])[1:]
    assert words.count("--benchdnn") == 2


def test_a_failure_may_need_two_earlier_cases(run):
    sizes = (2, 11, 3, 4, 5, 7, 6, 8)
    [failure] = failures(run("poison-pair", *sizes))
    assert [step["case"] for step in failure["sequence"]] == [case(11).id, case(7).id, case(6).id]


def test_an_earlier_kernel_of_the_same_case_is_blamed(spoiler, monkeypatch):
    monkeypatch.setenv("SPOIL", "poison-kernel")
    settings = {"algorithm": "max", "kernel": 2, "strides": 2}
    pooling = Case("PoolingForward", {"src": Tensor((1, 8, 4), "f32", "nwc")}, settings)
    [failure] = failures(run_work({Target(spoiler, threads=2): [pooling]}, 120))
    [step] = failure["sequence"]
    cause, victim = step["kernels"]
    assert (failure["implementation"], cause[:11], victim[:3]) == (cause, "simple_nhwc", "ref")


@pytest.mark.parametrize(
    ("plan", "reproduces", "words"),
    [
        (".x", "never", "not reproducible"),
        (".x.x", "sometimes", "only sometimes"),
        (".x....x", "sometimes", "only sometimes"),  # it comes back after the earlier case, but by chance
    ],
)
def test_a_failure_that_does_not_come_back_still_fails_the_run(run, monkeypatch, tmp_path, plan, reproduces, words):
    monkeypatch.setenv("SPOIL_PLAN", str(tmp_path / "plan"))
    (tmp_path / "plan").write_text(plan)
    [failure] = failures(results := run("planned", 2, 3))
    assert (failure["case"], failure["reproduces"]) == (case(3).id, reproduces)
    assert not results.ok and words in str(results)


def test_past_the_limit_a_failure_costs_one_more_run_and_is_still_reported(run, monkeypatch):
    monkeypatch.setattr(judge, "MAX_SEARCHES", 0)
    jobs, add = [], pool.Pool.add
    monkeypatch.setattr(pool.Pool, "add", lambda self, job: (jobs.append(job), add(self, job)))
    [failure] = failures(results := run("poison", 2, 7, 3))
    assert failure["reproduces"] == "not searched" and not results.ok
    assert failure["command"].endswith(" ".join(f"--case {case(size).id}" for size in (2, 7, 3)))
    assert sum("only" in job for job in jobs) == 1


def test_a_worker_is_replaced_before_its_history_grows_long(run, monkeypatch):
    assert pool.MAX_JOBS_PER_WORKER < _CASES_PER_WORKER
    monkeypatch.setattr(pool, "MAX_JOBS_PER_WORKER", 2)
    assert run("poison", 2, 7, 3).ok


def test_pytest_names_the_earlier_case(spoiler, monkeypatch):
    monkeypatch.setenv("SPOIL", "poison")
    check = functools.partial(pytest_parameters._check, Target(spoiler, threads=2), 119, False)
    check(case(7))
    with pytest.raises(pytest.fail.Exception, match=f"case: {case(7).id} .*\nbreaks: {case(3).id}"):
        check(case(3))
    check(case(4))


@pytest.mark.parametrize("spoil", ["poison", "poison-crash", "poison-error"])
def test_replay_blames_the_earlier_line(spoiler, monkeypatch, command, tmp_path, spoil):
    monkeypatch.setenv("SPOIL", spoil)
    relu = (
        "onednn_verbose,exec,cpu,eltwise,jit,forward_inference,data_f32::blocked:a:f0,,alg:eltwise_relu alpha:0 beta:0"
    )
    lines = [f"{relu},{size},{time}.0" for size, time in [(2, 9), (7, 8), (3, 7), (4, 6)]]

    def replay(lines):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        status, text = command("replay", tmp_path / "log", "--check", "--library", spoiler, "--json", tmp_path / "json")
        assert status == 1
        return text, [problem["runs"][0] for problem in json.loads((tmp_path / "json").read_text())["problems"]]

    text, runs = replay(lines)
    if spoil == "poison-error":
        assert [run["check"]["status"] for run in runs] == ["passed", "failed", "passed", "passed"]
        return
    failure = runs[2].get("failure") or runs[2]["check"]
    assert (failure["line"], runs[1]["check"]["status"]) == (2, "passed") and "line 2 breaks" in text
    again = [word for word in shlex.split(failure["command"]) if word.startswith("onednn_verbose")]
    assert len(again) == 2 and "line 1 breaks" in replay(again)[0]


def test_a_report_reruns_cases_that_no_suite_has(run, spoiler, command, tmp_path):
    run("poison", 2, 7, 3).save(first := tmp_path / "first")
    assert "there is no case" in command("conform", "--case", case(7).id)[1]
    words = ["conform", "--library", spoiler, "--from-report", first]
    for _ in range(2):
        assert command(*words, "--json", tmp_path / "again")[0] == 1
        [failure] = failures(conformance.load(tmp_path / "again"))
        assert failure["sequence"] == failures(conformance.load(first))[0]["sequence"]
        words = shlex.split(failure["command"])[1:]
    assert [each["case"] for each in failures(conformance.run(spoiler, cases=failure))] == [case(7).id]


@pytest.mark.parametrize(
    "change", [{"op": "os.system"}, {"tensors": {}}, {"tensors": 1}, {"settings": {"a=print(),b": 1}}, {"new": 1}]
)
def test_a_damaged_definition_is_refused(change):
    definition = case(2).to_json() | change
    name = Case.from_json(definition).id if change.keys() & {"op", "settings"} else case(2).id
    with pytest.raises(ArgumentError, match="the definition of case"):
        conformance.run(cases={"case": name, "definition": definition})


def test_a_worker_that_cannot_fork_is_started_anew(spoiler, monkeypatch):
    monkeypatch.setenv("SPOIL", "poison-error")
    monkeypatch.setattr(onednn, "open_build", unforked.open_build)
    with pool.Pool(Target(spoiler, threads=2), onednn.check, timeout=120) as workers:
        first, second = (results[-1] for _, results in judge.Judge(workers).run([case(7), case(3)]))
    assert (first["reproduces"], second["status"]) == ("alone", "passed")
