"""The graph API gives NumPy's results, and an error for whatever would crash the library."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._core import trial
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi.graph import Graph, LogicalTensor
from examples import attention_graph
from tests.graph_ops import CONV, USES, WINDOW
from tests.processes import ROOT, python, run

pytestmark = pytest.mark.filterwarnings("error::dnnl_ffi.DefectWarning")

X, IMAGE = LogicalTensor("x", (4, 4)), LogicalTensor("image", (2, 6, 6, 4))
BYTES, ONES = LogicalTensor("bytes", data_type="s8"), np.ones((4, 4), np.float32)


@pytest.fixture(scope="session", params=os.environ.get("DNNL_FFI_TEST_BUILDS", "3.2,3.13,torch").split(","))
def library(request, build):
    if (library := build(request.param)).version < (3, 1):
        pytest.skip("this build has no graph API")
    return library


@pytest.fixture
def graph(library):
    return Graph(library=library)


def random(*dims):
    return np.random.default_rng(dims).standard_normal(dims, np.float32)


def test_2_x_is_refused(build):
    with pytest.raises(dnnl.UnimplementedError, match=r"the graph API needs oneDNN 3\.1 or later; this is 2\.6"):
        Graph(library=build("2.6.0"))


@pytest.mark.parametrize("shape", [(1, 1, 5, 3), (3, 8, 33, 16)], ids=str)  # many heads have a kernel of their own
def test_attention_is_one_partition_on_a_current_build(library, shape):
    arrays = attention_graph.random_inputs(*shape)
    graph = attention_graph.attention_graph(arrays, library)
    fused = [[op.kind for op in partition.ops] for partition in graph.partitions()]
    assert [kind for kinds in fused for kind in kinds] == ["matmul", "divide", "add", "softmax", "matmul"]
    assert len(fused) == 1 or library.version < (3, 12)
    for policy in ("fusion", "debug"):
        got = graph.compile(policy)(**arrays)["output"]
        np.testing.assert_allclose(got, attention_graph.with_numpy(arrays), atol=1e-5)


def test_the_example_finds_a_build_that_fuses(build):
    build("3.13")
    printed = run(sys.executable, "examples/attention_graph.py", "--shape", *"2388", PYTHONPATH=ROOT)
    assert printed.count("<Partition") == 1 and printed.count("from NumPy") == 2


def test_causal_attention_on_heads_that_are_interleaved(graph):
    if graph.library.version < (3, 7):
        pytest.skip("gen_index came with 3.7")
    q, k, v = random(3, 3, 10, 8, 4).transpose(0, 1, 3, 2, 4)
    tensors = [LogicalTensor(name, q.shape, "f32", np.array(q.strides) // 4) for name in ("q", "k", "v", "y")]
    scores = graph.add_op("matmul", *tensors[:2], transpose_b=True)
    rows, columns = (graph.add_op("gen_index", scores, axis=axis) for axis in (-2, -1))
    masked = graph.add_op("select", graph.add_op("greater_equal", rows, columns), scores, LogicalTensor("low", (1,)))
    graph.add_op("matmul", graph.add_op("softmax", masked, axis=-1), tensors[2], output=tensors[3])
    got = graph.compile()(q=q, k=k, v=v, low=np.float32(-np.inf))["y"]
    arrays = {"query": q, "key": k, "value": v, "scale": 1, "mask": np.triu(np.full((10, 10), -np.inf), 1)}
    np.testing.assert_allclose(got, attention_graph.with_numpy(arrays), atol=1e-5)
    assert got.strides == q.strides


def test_a_quantized_layer(graph):
    x, w = np.arange(128, dtype=np.uint8).reshape(4, 32), (np.arange(256).reshape(32, 8) % 9 - 4).astype(np.int8)
    src = graph.add_op("dequantize", LogicalTensor("x", x.shape, x.dtype), scales=0.5, zps=3)
    scales = np.arange(1, 9) / 8
    per_channel = {"qtype": "per_channel", "axis": 1, "scales": scales, "zps": [0] * 8}
    weights = graph.add_op("dequantize", LogicalTensor("w", w.shape, w.dtype), **per_channel)
    graph.add_op("relu", graph.add_op("matmul", src, weights), output="y")
    assert len(graph.partitions()) == 1
    np.testing.assert_allclose(graph.compile()(x=x, w=w)["y"], np.maximum((x - 3.0) / 2 @ (w * scales), 0), atol=1e-4)


def test_every_kind_has_a_use(build):
    kinds = build("3.13").ffi.typeof("dnnl_graph_op_kind_t").relements
    assert {f"dnnl_graph_op_{kind}" for kind in (*USES, "last_symbol")} == set(kinds)


def test_every_kind_runs_or_is_unimplemented(library):
    """None is refused as a mistake. A trial of each would only take time, so they run here."""
    ran = 0
    for kind, (inputs, outputs, attributes) in USES.items():
        tensors = [LogicalTensor(f"in{index}", dims, data_type) for index, (data_type, dims) in enumerate(inputs)]
        output = [LogicalTensor(f"out{index}", None, data_type) for index, data_type in enumerate(outputs)]
        with contextlib.suppress(dnnl.UnimplementedError), dnnl.defects.unguarded():
            graph = Graph(library=library)
            results = graph.add_op(
                kind, *([graph.add_op("abs", X)] if kind == "end" else tensors), output=output, **attributes
            )
            compiled = graph.compile()
            dtypes = {
                name: bool if t.data_type == "boolean" else dtype_of(t.data_type) for name, t in compiled.inputs.items()
            }
            got = compiled(**{name: np.ones(tensor.dims, dtypes[name]) for name, tensor in compiled.inputs.items()})
            assert [got[tensor.name].shape for tensor in results] == [tensor.dims for tensor in results]
            ran += 1
    assert ran >= 70


def test_end_keeps_a_result_and_the_caller_computes_what_is_not_supported(graph):
    product = graph.add_op("matmul", X, X, output="product")
    graph.add_op("end", product)
    graph.add_op("relu", product, output="y")
    x = random(4, 4)
    got = graph.compile()(x=x)
    np.testing.assert_allclose([got["product"], got["y"]], [x @ x, np.maximum(x @ x, 0)], atol=1e-5)
    graph.add_op("wildcard", product, output=LogicalTensor("mine", (3,)))
    assert [each.is_supported for each in graph.partitions() if "mine" in each.outputs] == [False]
    with pytest.raises(dnnl.UnimplementedError, match=r"wildcard.*compute it yourself"):
        graph.compile()


def test_graphs_that_differ_only_in_their_wiring_do_not_share_kernels(library):
    a, b = random(4, 4), random(4, 5)[:, :4]
    for order in (1, -1):
        graph = Graph(library=library)
        product = graph.add_op("matmul", X, LogicalTensor("w", (4, 4)))
        graph.add_op("subtract", *(product, X)[::order], output="y")
        np.testing.assert_allclose(graph.compile()(x=a, w=b)["y"], order * (a @ b - a), atol=1e-5)


def test_arguments_may_have_any_layout_and_outputs_may_be_given(graph):
    graph.add_op("abs", X, output="y")
    x, y = random(4, 4), np.empty((4, 4), np.float32)
    for compiled in (graph.compile(), graph.partitions()[0].compile()):
        for view in (
            x.T,
            x[::-1],
            x.astype(">f4"),
            np.broadcast_to(x[0], (4, 4)),
            dnnl.Memory(x, library=graph.library),
        ):
            assert np.shares_memory(compiled(x=view, y=y)["y"], y)
            np.testing.assert_array_equal(y, np.abs(view))
        for arrays, message in [
            ({}, "x is missing"),
            ({"x": x, "z": x}, "'z' is not an argument here: it takes x, y"),
            ({"x": x[:3]}, r"x has shape \(3, 4\)"),
            ({"x": x.astype(np.float64)}, "x is f64"),
            ({"x": [1.0]}, "x must be an array"),
            ({"x": x, "y": y.T}, "y is an output"),
            ({"x": x, "y": np.broadcast_to(y, y.shape)}, "y is an output"),
            ({"x": x, "y": x}, "y overlaps x"),
        ]:
            with pytest.raises(dnnl.Error, match=message):
                compiled(**arrays)


def vector(size):
    return LogicalTensor(f"vector{size}", (size,))


@pytest.mark.parametrize(
    ("kind", "inputs", "keywords", "message"),
    [
        ("MatMul", (X, X), {}, "kind cannot be 'MatMul': try matmul"),
        ("matmul", (X, ONES), {}, "input 1 of matmul must be a LogicalTensor"),
        ("matmul", (X,), {}, "inputs, outputs, data types or attributes invalid"),
        ("matmul", (X, X), {"transpose": True}, "try transpose_"),
        ("matmul", (X, X), {"transpose_b": "yes"}, "transpose_b must be True or False"),
        ("matmul", (X, LogicalTensor("w", (5, 4))), {}, "shapes invalid"),
        ("matmul", (X, LogicalTensor("x", (4, 5))), {}, "has the name of"),
        ("matmul", (X, X, vector(3)), {}, "(?s)crashed on a trial.*could not create"),
        ("relu", (X,), {"output": "x"}, "already has a tensor named x"),
        ("relu", (X,), {"output": LogicalTensor("y", (2, 2))}, r"would be \(4, 4\)"),
        ("relu", (LogicalTensor("y"),), {}, "y has no dims"),
        ("softmax", (X,), {"axis": 2}, "axis must name each axis at most once, from -2 to 1"),
        ("max_pool", (IMAGE,), WINDOW | {"strides": (0, 1)}, "strides must be 2 integers from 1"),
        ("max_pool", (IMAGE,), WINDOW | {"kernel": 2}, "kernel must be 2 integers"),
        ("convolution", (IMAGE, LogicalTensor("w", (3, 3, 4, 8)), vector(4)), CONV, r"needs \(8,\)"),
        ("layer_norm", (X, vector(3), vector(4)), {"keep_stats": False}, r"vector3 has dims \(3,\)"),
        ("quantize", (X,), {"qtype": "per_channel", "scales": 1, "zps": 0, "output": BYTES}, r"needs \(4,\)"),
        ("static_reshape", (X,), {"shape": (5, -1), "special_zero": False}, "number of elements"),
        ("end", (X,), {}, "no operation writes x"),
    ],
)
def test_a_bad_operation_is_refused_and_changes_nothing(graph, kind, inputs, keywords, message):
    with pytest.raises((dnnl.ArgumentError, dnnl.ArgumentTypeError), match=message):
        graph.add_op(kind, *inputs, **keywords)
    graph.add_op("square", LogicalTensor("x", (2,)), output="y")
    assert graph.compile()(x=np.float32([2, 3]))["y"].tolist() == [4, 9]


def test_fusions_that_are_wrong_or_crash_are_refused(build):
    def attention(axis, order):
        graph, x = Graph(library=build("3.13")), LogicalTensor("x", (3, 4, 5, 5))
        operands = graph.add_op("matmul", x, x, transpose_b=True), LogicalTensor("mask", (1, 1, 1, 5))
        scaled = graph.add_op("divide", operands[0], LogicalTensor("scale", (1,)))
        weights = graph.add_op("softmax", graph.add_op("add", *(scaled, operands[1])[::order]), axis=axis)
        graph.add_op("matmul", weights, x, output="y")
        return graph

    x, mask = random(3, 4, 5, 5), random(1, 1, 1, 5)
    powers = np.exp(x @ x.swapaxes(2, 3) / 2 + mask)
    for axis, order, message in ((2, 1, "only right for the last axis"), (3, -1, "crashed on a trial")):
        # The kernel for attention is chosen only where there are more heads than threads.
        with dnnl.num_threads(1, library=build("3.13")), pytest.raises(dnnl.DefectError, match=message):
            attention(axis, order).compile()
        got = attention(axis, order).compile("debug")(x=x, mask=mask, scale=np.float32(2))["y"]
        np.testing.assert_allclose(got, powers / powers.sum(axis, keepdims=True) @ x, atol=1e-5)


def test_a_fusion_that_differs_from_its_operations_gives_a_warning(build):
    library, arrays = build("3.13"), attention_graph.random_inputs(3, 4, 5, 8)
    arrays["mask"] = random(4, 5, 5)
    graph, expected = attention_graph.attention_graph(arrays, library), attention_graph.with_numpy(arrays)
    with dnnl.num_threads(1, library=library), pytest.warns(dnnl.DefectWarning, match="run one by one"):
        fused = graph.compile()
    assert not np.allclose(fused(**arrays)["output"], expected, atol=1e-2)
    np.testing.assert_allclose(graph.compile("debug")(**arrays)["output"], expected, atol=1e-5)


def test_strides_that_kernels_get_wrong_are_refused(graph):
    assert LogicalTensor("x", (4, 4), "f32", (4, 1)) == X
    with pytest.raises(dnnl.DefectError, match="add a reorder"):
        graph.add_op("softmax_backward", X, LogicalTensor("columns", (4, 4), "f32", (1, 4)), axis=1)
    with pytest.raises(dnnl.ArgumentError, match="leave gaps"):
        LogicalTensor("x", (4, 4), "f32", (8, 1))


def test_an_error_has_the_librarys_reason(build):
    with pytest.raises(dnnl.ArgumentError, match="attribute alpha is required"):
        Graph(library=build("3.13")).add_op("elu", X)


def test_a_trial_process_that_has_gone_is_replaced(graph):
    graph.add_op("relu", X, output="y")
    for worker in trial._idle[os.getpid()]:
        worker.process.kill()
    assert graph.compile()(x=ONES)["y"].all()


def test_threads_share_what_was_compiled_whatever_their_thread_counts(library):
    arrays = attention_graph.random_inputs(3, 8, 33, 16)
    with dnnl.num_threads(3, library=library):
        shared = attention_graph.attention_graph(arrays, library).compile()

    def work(count):
        mine = arrays | {"value": arrays["value"] + count}
        with dnnl.num_threads(count, library=library):
            own = attention_graph.attention_graph(arrays, library).compile() if count < 3 else shared
            for compiled in (shared, own) * 5:
                np.testing.assert_allclose(compiled(**mine)["output"], attention_graph.with_numpy(mine), atol=2e-5)
            assert dnnl.get_num_threads(library=library) == count

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, (1, 2, 5, 8)))


@pytest.mark.parametrize(
    "variables", [{"OMP_THREAD_LIMIT": 3, "OMP_NUM_THREADS": 8}, {"OMP_DYNAMIC": "true", "OMP_NUM_THREADS": 8}], ids=str
)
def test_it_is_right_under_openmp_limits_signals_interrupts_and_forks(library, variables):
    code = """
        import os, signal
        import numpy as np
        import dnnl_ffi as dnnl
        from examples import attention_graph

        arrays, received = attention_graph.random_inputs(3, 8, 16, 300), []
        expected, threads = attention_graph.with_numpy(arrays), dnnl.get_num_threads()
        graph = attention_graph.attention_graph(arrays, dnnl.load())

        def check(compiled):
            np.testing.assert_allclose(compiled(**arrays)["output"], expected, atol=1e-5)
            assert dnnl.get_num_threads() == threads

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 5e-3)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                graph.compile()
        except KeyboardInterrupt:
            pass
        signal.signal(signal.SIGALRM, lambda *_: received.append(1))
        signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
        compiled = graph.compile()
        received.clear()
        while len(received) < 40:
            check(compiled)
        signal.setitimer(signal.ITIMER_REAL, 0)
        if not (child := os.fork()):
            check(graph.compile())
            raise SystemExit
        assert os.waitpid(child, 0)[1] == 0
        check(graph.compile())
    """
    python(code, DNNL_FFI_LIBRARY=library.path, OMP_WAIT_POLICY="passive", **variables)


def test_misuse_gives_a_result_or_our_error(library):
    calls = os.environ.get("GRAPH_MISUSE_CALLS", "40")
    printed = run(sys.executable, "-m", "tests.misuse", library.path, "0", calls, "^graph", OMP_NUM_THREADS=1)
    assert "FAULT" not in printed and not printed.startswith("0 results"), printed
