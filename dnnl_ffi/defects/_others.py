"""Defects of submemories, post-ops and the walk over kernels, whatever the primitive."""

from __future__ import annotations

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._conditions import post_ops_of
from dnnl_ffi.defects._defect import Defect, runs_on


def _repeats_an_eltwise(problem: Problem) -> bool:
    chain = set(post_ops_of(problem, "Eltwise"))
    repeats = len({post_op.algorithm for post_op in chain}) < len(chain)
    return repeats and not (runs_on(problem, "ref") or runs_on(problem, "simple"))


DEFECTS = (
    Defect(
        "post-op-second-prelu",
        "wrong",
        "reference kernels read a second PReLU post-op's weights along the axes of the first",
        "give both the same axes",
        lambda p: len(set(post_ops_of(p, "Prelu"))) > 1 and (runs_on(p, "ref") or runs_on(p, "conv:any")),
        _since=(3, 4),
    ),
    Defect(
        "repeated-eltwise-post-op",
        "wrong",
        "JIT kernels give every eltwise post-op the alpha and beta of the first with its algorithm",
        "use oneDNN 3.x",
        _repeats_an_eltwise,
        _before=(3,),
    ),
    Defect(
        "submemory-offset",
        "crash",
        "kernels other than reorders may drop a submemory's offset, or add it twice",
        "pass a NumPy view of the part, whose descriptor needs no offset, or reorder it first",
        lambda p: p.name != "reorder" and any(desc.offset for desc in p.tensors().values()),
    ),
    Defect(
        "next-impl-repeats",
        "wrong",
        "the walk over a descriptor's kernels gives one twice if its primitive is in the cache",
        "use PrimitiveDesc.implementations, which empties the cache",
        lambda p: p.walks_cached_kernels,  # only conformance does
    ),
)
