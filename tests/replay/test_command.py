"""`dnnl-ffi replay`, on logs recorded from the real builds and from PyTorch."""

import gzip
import io
import json
import os
import platform
import subprocess
import sys
import tracemalloc

import pytest

import dnnl_ffi as dnnl
from dnnl_ffi.cli import main
from dnnl_ffi.formats.verbose import scan
from dnnl_ffi.replay.workload import Workload

PROGRAM = """
import sys
import dnnl_ffi as dnnl
library = dnnl.load(sys.argv[1])
import numpy as np
x = np.ones((2, 8, 9, 9), np.float32)
for step in range(3):
    print("step", step, flush=True)
    y = dnnl.conv(x, np.ones((16, 8, 3, 3), np.float32), padding=1, library=library)
    dnnl.reduce(dnnl.max_pool(y, 2, ceil_mode=True, library=library), "sum", -1, library=library)
"""
MODELS = """
import torch
from torch import nn
cnn = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3, groups=4), nn.GELU())
lstm = nn.LSTM(8, 16, bidirectional=True)
for training in (True, False, False):
    with torch.set_grad_enabled(training):
        loss = cnn(torch.ones(2, 3, 32, 32)).sum() + lstm(torch.ones(5, 2, 8))[0].sum()
    if training:
        loss.backward()
"""


def relu(dims="8x8", time=1.5, engine="cpu", kernel="jit:avx2"):
    fields = f"{engine},eltwise,{kernel},forward_inference,data_f32::blocked:ab:f0,,alg:eltwise_relu alpha:0 beta:0"
    return f"onednn_verbose,exec,{fields},{dims},{time}\n"


def recorded(*arguments):
    environment = os.environ | {"DNNL_VERBOSE": "1", "DNNL_VERBOSE_TIMESTAMP": "1"}
    return subprocess.run([sys.executable, "-c", *arguments], env=environment, capture_output=True, check=True).stdout


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(log, *options, status=0):
        (tmp_path / "log").write_bytes(log.encode() if isinstance(log, str) else log)
        assert (
            main(["replay", str(tmp_path / "log"), "--json", str(tmp_path / "out.json"), *map(str, options)]) == status
        )
        return json.loads((tmp_path / "out.json").read_text())

    return run


def assert_all_is_explained(report, log):
    problems = report["problems"]
    assert report["format"] == 1
    assert not report["log"]["unreadable"]
    assert sum(problem["count"] for problem in problems) == log.count(b",exec,")
    assert sum(report["log"]["other_lines"].values()) == log.count(b"_verbose,") - log.count(b",exec,")
    for problem in problems:
        if problem["status"] == "replayed":
            assert [run["check"]["status"] for run in problem["runs"]] == ["passed"]
        else:  # a layout of a newer build
            assert (problem["primitive"], bool(problem["reason"])) == ("reorder", True)
    return {problem["primitive"] for problem in problems if problem["status"] == "replayed"}


def test_the_log_of_each_build_replays_on_the_default_one(library, replay):
    log = recorded(PROGRAM, library.path)
    report = replay(log, "--check")
    assert {"convolution", "pooling", "reorder"} <= assert_all_is_explained(report, log)
    assert report["log"]["version"] == str(library.version)
    assert [problem["count"] for problem in report["problems"] if problem["primitive"] == "convolution"] == [3]


def test_a_pytorch_log_replays(torch, replay):
    log = recorded(MODELS)
    on_onednn = {"convolution", "rnn"} if platform.machine() == "x86_64" else set()
    assert on_onednn <= assert_all_is_explained(replay(log, "--check"), log)


def test_where_the_time_went(replay, capsys):
    newer = (
        relu(time=3.5).replace("exec", "v1,primitive,exec").replace("data_f32::blocked:ab:", "data:f32::blocked:ab::")
    )
    reorder = "dnnl_verbose,exec,cpu,reorder,ref:any,undef,src_f32::blocked:ab:f0 dst_f32::blocked:ba:f0,,,4x4,10.0\n"
    log = relu(time=20.0) + relu() + newer + reorder + relu(engine="gpu", time=5.0) + relu()[:40] + "\n"
    report = replay(log)
    first, second, third = report["problems"]
    assert [first[name] for name in ("count", "first_ms", "warm_ms", "total_ms", "line")] == [3, 20, 2.5, 25, 1]
    assert (second["status"], second["reference_ms"]) == ("replayed", 10)
    assert (third["status"], "GPU" in third["reason"]) == ("skipped", True)
    assert [(each["count"], each["lines"]) for each in report["log"]["unreadable"]] == [(1, [6])]
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"compute 75.0% 2 4 25 ms 5 ms", "reorders 25.0% 1 1 10 ms 0 ms 10 ms", "1 6 it is cut off"} <= lines
    assert "Replayed 2 of 3 problem(s), with 87.5% of the log's time. 1 line(s) could not be read." in lines


def test_a_poor_share_fails(replay, capsys):
    log = relu() + relu(engine="gpu", time=0.5) + relu("4x4", time=0.1)
    assert replay(log, status=1)["min_share"] == 80
    assert capsys.readouterr().out.startswith("Replayed 2 of 3 problem(s), with 76.2% of the log's time. FAIL")
    replay(log, "--top", 1)  # what was not asked for is not missed


def test_why_a_reference_kernel_ran(build, replay, tmp_path, capsys):
    program = """
import os, sys
os.environ["ONEDNN_VERBOSE"] = "all"
import dnnl_ffi as dnnl
src, weights = (dnnl.MemoryDesc((4, 4), "f32", strides, library=dnnl.load(sys.argv[1])) for strides in [(16, 2), None])
dnnl.Primitive(dnnl.ops.Matmul(src=src, weights=weights)).execute(src=dnnl.Memory(src), weights=dnnl.Memory(weights))
"""
    (problem,) = replay(recorded(program, build("3.13").path), "--html", tmp_path / "page")["problems"]
    (reason,) = [each for each in problem["declined"] if each.startswith("gemm:jit:f32: ")]
    assert f"Why the log ran matmul f32, line {problem['line']}, on ref:any" in (text := capsys.readouterr().out)
    assert reason in text and reason in (tmp_path / "page").read_text()


def test_builds_side_by_side(build, replay):
    line = (
        "onednn_verbose,exec,cpu,group_normalization,ncsp:any,forward_inference,src_f32::blocked:abc::f0 "
        "dst_f32::blocked:abc::f0,,flags:,g2mb2ic4iw3,0.5\n"
    )
    report = replay(relu() + line, "--library", build("2.4").path, "--library", build("3.13").path)
    both, newer = ([run["status"] for run in problem["runs"]] for problem in report["problems"])
    assert (both, newer) == (["replayed", "replayed"], ["skipped", "replayed"])
    assert "needs oneDNN 3." in report["problems"][1]["runs"][0]["reason"]
    assert all(run["warm_ms"] > 0 and run["implementation"] for run in report["problems"][0]["runs"])


def test_top_leaves_the_others_listed(replay):
    costly, cheap = replay(relu("2x2", 0.5) + relu("3x3", 9.5), "--top", 1)["problems"]
    assert (costly["problem"], costly["status"]) == ("3x3", "replayed")
    assert (cheap["status"], cheap["reason"]) == ("skipped", "it is not among the top 1")


def test_problems_too_large_are_refused(replay, monkeypatch):
    (huge,) = replay(relu("1000000x1000000"), "--min-share", 0)["problems"]
    assert "2**31" in huge["reason"]
    monkeypatch.setattr("dnnl_ffi.replay.memory_limit._memory", lambda: 1000)
    (run,) = replay(relu(), "--check", status=1)["problems"][0]["runs"]  # nothing was checked
    assert "too large to check" in run["check"]["reason"]


def test_check_names_a_known_defect_and_how_to_see_it_again(build, replay, capsys):
    line = (
        "onednn_verbose,exec,cpu,rnn,ref,forward_inference,src_layer_f32::blocked:abc:f0 "
        "wei_layer_f32::blocked:abcde:f0 "
        "wei_iter_f32::blocked:abcde:f0 bias_f32::blocked:abcd:f0 dst_layer_f32::blocked:abc:f0,,"
        "alg:vanilla_augru direction:unidirectional_left2right activation:undef,l1t2mb2sic3slc3dhc3dic3,0.5"
    )
    report = replay(line, "--check", "--library", build("2.6.0").path, "--library", build("3.2").path)
    wrong, right = (run["check"] for run in report["problems"][0]["runs"])
    assert (wrong["status"], bool(wrong["defect"]), right["status"]) == ("failed", True, "passed")
    assert dnnl.parse_verbose(wrong["command"])[0][1:9] == dnnl.parse_verbose(line)[0][1:9]
    assert "benchdnn --rnn" in capsys.readouterr().out


def test_a_kernel_that_gives_no_answer_costs_one_problem(replay):
    slow = (
        "onednn_verbose,exec,cpu,pooling,ref:any,forward_inference,src_f32::blocked:abc:f0 dst_f32::blocked:abc:f0,,"
        "alg:pooling_max,mb1ic1_iw2000000ow1000002kw500000sw1dw1pw0,9.5\n"
    )
    stuck, fine = replay(slow + relu(), "--timeout", 2, status=1)["problems"]
    assert (stuck["status"], stuck["runs"][0]["status"], fine["status"]) == ("skipped", "timeout", "replayed")


def test_text_from_the_log_stays_text(replay, tmp_path):
    replay(relu(kernel="<script>alert(1)</script>&"), "--html", tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt;&amp;" in page
    assert "<script" not in page


def test_standard_input_may_be_gzipped():
    command = [sys.executable, "-m", "dnnl_ffi", "replay", "-"]
    done = subprocess.run(command, input=gzip.compress(relu().encode("utf-16")), capture_output=True, check=True)
    assert b"Replayed 1 of 1" in done.stdout


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        ("loss 0.3\n", [], "ONEDNN_VERBOSE=1"),
        (relu()[:40], [], "no line of the log could be read"),
        (relu(), ["--top", "0"], "--top"),
        (relu(), ["--timeout", "nan"], "--timeout"),
        (relu(), ["--library", "absent"], "absent"),
        (relu(), ["--json", "log"], "overwritten"),
    ],
)
def test_errors(log, options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log").write_text(log)
    assert main(["replay", "log", *options]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "log").read_text() == log


def test_memory_does_not_grow_with_the_log():
    def peak(lines):
        stream = io.StringIO("".join(relu(time=n + 0.5) + f"dnnl_verbose,exec,cpu,{n}\n" for n in range(lines)))
        tracemalloc.start()
        try:
            assert Workload(scan(stream)).groups[0].count == lines
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) + 20_000 > peak(4000)
