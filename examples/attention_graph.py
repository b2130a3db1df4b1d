"""Scaled dot-product attention as a oneDNN graph, checked against NumPy and timed beside the same from primitives.

    python examples/attention_graph.py [--library 3.13] [--shape BATCH HEADS TOKENS SIZE]

A current build fuses all five operations into one partition. Without --library, it takes the default build if that
does so, and otherwise looks for a fetched 3.13 or the one inside PyTorch.
"""

import argparse
import contextlib
import math
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops
from dnnl_ffi.graph import Graph, LogicalTensor

Arrays = dict[str, Any]
Attention = Callable[[], Any]

TOLERANCE = 1e-5


def random_inputs(batch: int, heads: int, tokens: int, size: int) -> Arrays:
    """The mask hides the padding at the end of each sequence."""
    rng = np.random.default_rng(0)
    query, key, value = rng.standard_normal((3, batch, heads, tokens, size), np.float32)
    lengths = rng.integers(1, tokens + 1, (batch, 1, 1, 1))
    mask = np.where(np.arange(tokens) < lengths, 0, -np.inf).astype(np.float32)
    return {"query": query, "key": key, "value": value, "scale": np.float32([math.sqrt(size)]), "mask": mask}


def with_numpy(arrays: Arrays) -> Any:
    query, key, value = (arrays[name].astype(np.float64) for name in ("query", "key", "value"))
    scores = query @ key.swapaxes(-1, -2) / arrays["scale"] + arrays["mask"]
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ value


def attention_graph(arrays: Arrays, library: dnnl.Library) -> Graph:
    tensors = {name: LogicalTensor(name, array.shape, array.dtype) for name, array in arrays.items()}
    graph = Graph(library=library)
    scores = graph.add_op("matmul", tensors["query"], tensors["key"], transpose_b=True)
    scaled = graph.add_op("divide", scores, tensors["scale"])
    masked = graph.add_op("add", scaled, tensors["mask"])
    weights = graph.add_op("softmax", masked, axis=-1)
    graph.add_op("matmul", weights, tensors["value"], output="output")
    return graph


def with_graph(arrays: Arrays, library: dnnl.Library) -> Attention:
    compiled, output = attention_graph(arrays, library).compile(), np.empty_like(arrays["query"])
    return lambda: compiled(**arrays, output=output)["output"]


def with_primitives(arrays: Arrays, library: dnnl.Library) -> Attention:
    """Three primitives bound to their buffers. The scale and the mask are post-ops of the first."""

    def memory(array: Any) -> dnnl.Memory:
        return dnnl.Memory(array, library=library)

    query, key, value = memory(arrays["query"]), memory(arrays["key"].swapaxes(-1, -2)), memory(arrays["value"])
    mask, output = memory(arrays["mask"]), memory(np.empty_like(arrays["query"]))
    scores = memory(np.empty((*query.desc.dims[:3], key.desc.dims[3]), np.float32))
    fused = [post_ops.Eltwise("linear", alpha=1 / float(arrays["scale"][0]), beta=0), post_ops.Binary("add", mask.desc)]
    first = dnnl.Primitive(ops.Matmul(src=query, weights=key, dst=scores), dnnl.Attributes(post_ops=fused))
    softmax = dnnl.Primitive(ops.SoftmaxForward(src=scores, axis=3))
    second = dnnl.Primitive(ops.Matmul(src=scores, weights=value, dst=output))
    steps = (
        first.bind(src=query, weights=key, post_op_1=mask, dst=scores),
        softmax.bind(src=scores, dst=scores),
        second.bind(src=scores, weights=value, dst=output),
    )

    def run() -> Any:
        for step in steps:
            step()
        return output.numpy()

    return run


def build_that_fuses(arrays: Arrays) -> dnnl.Library:
    for name in (None, "3.13", "torch"):
        with contextlib.suppress(dnnl.LoadError, dnnl.UnimplementedError):
            if len(attention_graph(arrays, dnnl.load(name)).partitions()) == 1:
                return dnnl.load(name)
    print("No build here fuses attention. For one that does, run `dnnl-ffi fetch 3.13`.")
    return dnnl.load()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--library", help='a libdnnl, an install prefix, a version or "torch"')
    parser.add_argument("--shape", nargs=4, type=int, default=(4, 12, 256, 64), metavar="N")
    options = parser.parse_args()
    if min(options.shape) < 1:
        parser.error("--shape takes four positive integers")
    arrays = random_inputs(*options.shape)
    library = dnnl.load(options.library) if options.library else build_that_fuses(arrays)
    print(f"oneDNN {library.version}, {library.isa}, {dnnl.get_num_threads(library=library)} threads")
    print(*attention_graph(arrays, library).partitions(), sep="\n")
    expected, is_right = with_numpy(arrays), True
    for name, make in {"graph": with_graph, "primitives": with_primitives}.items():
        run = make(arrays, library)
        error = np.abs(run() - expected).max()
        seconds = min(timeit.repeat(run, number=1, repeat=20))
        print(f"{name:10} {seconds * 1e3:8.2f} ms, at most {error:.1e} from NumPy")
        is_right &= bool(error <= TOLERANCE)
    return 0 if is_right else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except dnnl.Error as error:
        sys.exit(str(error))
