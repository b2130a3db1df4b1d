import math
import pickle
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops
from dnnl_ffi._common import progress
from dnnl_ffi.notebook import timing
from tests.test_ops import describe

pytestmark = pytest.mark.filterwarnings("ignore::dnnl_ffi.DefectWarning")


def pooling(data_type="f32", algorithm="max"):
    src = dnnl.MemoryDesc((1, 8, 2), data_type, "nwc")
    return ops.PoolingForward(algorithm=algorithm, src=src, kernel=2, strides=2)


@pytest.mark.parametrize("name", ops.__all__)
def test_every_kernel_of_every_operation_is_timed_and_agrees(name, library):
    if (desc := describe(name, library)) is None:
        return
    timings = dnnl.time_implementations(desc, seconds=0)
    assert [row.implementation for row in timings] == [kernel.implementation for kernel in desc.implementations()]
    assert all(row.agrees and row.microseconds > 0 for row in timings), timings
    assert min(row.relative for row in timings) == 1
    assert timings[-1].note == "baseline"


def test_the_table_prints_and_goes_to_pandas():
    timings = dnnl.time_implementations(pooling(), seconds=0.001)
    frame = pd.DataFrame(timings)
    assert list(frame) == ["implementation", "layout", "microseconds", "relative", "difference", "agrees", "note"]
    assert len(frame) == len(timings) == len(repr(timings).splitlines()) - 2 == timings._repr_html_().count("<tr>") - 1
    assert repr(pickle.loads(pickle.dumps(timings))) == repr(timings)


def test_a_kernel_that_is_really_wrong_is_marked():
    desc = dnnl.PrimitiveDesc(pooling("s32", "avg_include_padding"))
    wraps = [bool(kernel.defects) for kernel in desc.implementations()]
    if not any(wraps):
        pytest.skip("this CPU has no kernel whose s32 sums wrap")
    timings = dnnl.time_implementations(desc, {"src": np.full((1, 8, 2), 2**30, np.int32)}, seconds=0)
    assert [(row.agrees, row.difference) for row in timings] == [(False, 2) if bad else (True, 0) for bad in wraps]
    assert repr(timings).count("NO") == sum(wraps)


@pytest.mark.parametrize(
    ("result", "baseline", "tolerance", "expected"),
    [
        ([8.0, 1.5], [8.0, 1.0], None, (0.0625, False)),
        ([8.0, 1.5], [8.0, 1.0], 0.07, (0.0625, True)),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], None, (0, True)),
        ([np.nan], [1.0], 1, (math.inf, False)),
        ([np.inf], [-np.inf], 1, (math.inf, False)),
        ([5], [4], None, (0.25, True)),
        ([5], [4], 0, (0.25, False)),
        ([6], [4], None, (0.5, False)),
        ([], [], None, (0, True)),
    ],
)
def test_the_comparison(result, baseline, tolerance, expected):
    assert timing._compare(np.array(result), np.array(baseline), dnnl.PrimitiveDesc(pooling()), tolerance) == expected


@pytest.mark.parametrize(("src", "weights"), [("f32", "f32"), ("u8", "s8")])
def test_post_ops_and_chosen_layouts(src, weights):
    op = ops.ConvolutionForward(
        src=dnnl.MemoryDesc((1, 16, 5, 5), src, "any"),
        weights=dnnl.MemoryDesc((16, 16, 3, 3), weights, "any"),
        dst=dnnl.MemoryDesc((1, 16, 3, 3), "f32", "any"),
    )
    fused = [post_ops.Sum(), post_ops.Binary(algorithm="add", src1=dnnl.MemoryDesc((1, 16, 1, 1)))]
    dst = np.ones((1, 16, 3, 3), np.float32)
    timings = dnnl.time_implementations(
        dnnl.PrimitiveDesc(op, dnnl.Attributes(post_ops=fused)), {"dst": dst}, seconds=0
    )
    assert all(row.agrees for row in timings), timings
    assert (dst == 1).all()


def test_random_integers_can_be_divided_by():
    divide = ops.Binary(algorithm="div", src0=dnnl.MemoryDesc((32, 32), "s8"), src1=dnnl.MemoryDesc((32, 32), "s8"))
    assert all(row.agrees for row in dnnl.time_implementations(dnnl.Primitive(divide), seconds=0))


def test_a_kernel_that_cannot_be_checked_keeps_its_row(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)  # so bf16 results cannot be read
    timings = dnnl.time_implementations(ops.Reorder(src=dnnl.MemoryDesc((4,)), dst=dnnl.MemoryDesc((4,), "bf16")))
    assert {(row.agrees, math.isnan(row.microseconds)) for row in timings} == {(None, True)}
    assert "not run: NumPy has no type for bf16" in repr(timings)


def test_long_work_shows_progress_and_clears_it(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_INTERVAL_SECONDS", 0.001)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    threads = threading.active_count()
    dnnl.time_implementations(pooling(), seconds=0.02, progress=False)
    assert capsys.readouterr() == ("", "")
    dnnl.time_implementations(pooling(), seconds=0.05)
    out, err = capsys.readouterr()
    assert out == ""
    assert "\rtiming " in err
    assert err.endswith(" \r")
    assert threading.active_count() == threads


def test_a_log_gets_whole_lines_and_none_for_quick_work(monkeypatch, capsys):
    dnnl.time_implementations(pooling(), seconds=0)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", 0.001)
    dnnl.time_implementations(pooling(), seconds=0.05)
    err = capsys.readouterr().err
    assert "timing " in err and "\r" not in err and "\n\n" not in err and err.endswith("]\n")


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"op": dnnl.MemoryDesc}, "op"),
        ({"inputs": np.ones(3)}, "inputs"),
        ({"inputs": {"weights": np.ones(3)}}, "inputs"),
        ({"inputs": {"src": np.ones(3, np.float32)}}, "src"),
        ({"inputs": {"src": None}}, "src"),
        ({"seconds": -1}, "seconds"),
        ({"seconds": math.inf}, "seconds"),
        ({"seconds": "1"}, "seconds"),
        ({"tolerance": math.nan}, "tolerance"),
        ({"tolerance": -1}, "tolerance"),
        ({"progress": "yes"}, "progress"),
    ],
)
def test_bad_arguments(arguments, named):
    with pytest.raises(dnnl.Error, match=f"^{named} "):
        dnnl.time_implementations(**{"op": pooling()} | arguments)


def test_sizes_at_run_time_are_refused():
    op = ops.Matmul(src=dnnl.MemoryDesc((None, 4)), weights=dnnl.MemoryDesc((4, 2)))
    with pytest.raises(dnnl.ArgumentError, match="run time"):
        dnnl.time_implementations(op)
