"""Known defects of the other primitives."""

from __future__ import annotations

from dnnl_ffi._operation import Problem
from dnnl_ffi.defects._defect import Defect, has_post_ops, runs_on
from dnnl_ffi.post_ops import Eltwise


def _prelu_layouts_differ(problem: Problem) -> bool:
    pairs = [(problem.weights, problem.diff_weights), (problem.src, problem.diff_src), (problem.src, problem.diff_dst)]
    return any(first.format_kind == second.format_kind == "blocked" and first != second for first, second in pairs)


def _repeats_an_eltwise(problem: Problem) -> bool:
    if not has_post_ops(problem):
        return False
    chain = {post_op for post_op in problem.attributes.post_ops if isinstance(post_op, Eltwise)}
    return len({post_op.algorithm for post_op in chain}) < len(chain) and problem.implementation != "ref:any"


DEFECTS = (
    Defect(
        "submemory-offset",
        "crash",
        "kernels other than reorders may drop a submemory's offset, or add it twice",
        "pass a NumPy view of the part, whose descriptor needs no offset, or reorder it first",
        lambda p: p.name != "reorder" and any(desc.offset for desc in p.tensors().values()),
    ),
    Defect(
        "normalization-broadcast",
        "crash",
        "the kernels of normalizations count a tensor's elements as if no stride were 0",
        "pass dense copies",
        lambda p: str(p.family).endswith("normalization") and any(desc._is_broadcast for desc in p.tensors().values()),
    ),
    Defect(
        "batch-normalization-gaps",
        "crash",
        "the workspace of batch normalization's ReLU is addressed as src is, but has no room for its gaps",
        "give src a dense layout",
        lambda p: p.family == "batch_normalization" and p.chosen and "workspace" in p.chosen and not p.src._is_dense,
    ),
    Defect(
        "prelu-backward-empty",
        "crash",
        "PReLU's backward divides by zero when the weights are empty",
        "skip the call",
        lambda p: p.name == "prelu_backward" and 0 in p.weights.dims,
    ),
    Defect(
        "prelu-backward-layout",
        "crash",
        "PReLU's backward addresses each gradient by the layout of its tensor",
        "give weights and diff_weights one layout, and src, diff_src and diff_dst one",
        lambda p: p.name == "prelu_backward" and _prelu_layouts_differ(p),
    ),
    Defect(
        "lrn-backward-layout",
        "crash",
        "LRN's reference backward addresses src and its gradients by one layout",
        "give diff_src and diff_dst the layout of src",
        lambda p: p.name == "lrn_backward" and runs_on(p, "ref") and p.chosen["src"] != p.chosen["diff_src"],
    ),
    Defect(
        "softmax-backward-padding",
        "crash",
        "softmax's backward clears as many bytes of diff_src as a padded diff_dst has",
        "give diff_src the layout and data type of diff_dst",
        lambda p: (
            p.name == "softmax_backward"
            and p.diff_dst.padded_dims != p.diff_dst.dims
            and 0 < p.diff_src.size < p.diff_dst.size
        ),
    ),
    Defect(
        "eltwise-many-dims",
        "crash",
        "the reference eltwise kernel addresses only 5 dims, unless its tensors are dense and it has no post-ops",
        "reshape the tensors to 5 dims",
        lambda p: (
            p.family == "eltwise"
            and len(p.src.dims) > 5
            and runs_on(p, "ref")
            and (has_post_ops(p) or not all(desc._is_dense for desc in p.tensors().values() if desc.strides))
        ),
    ),
    Defect(
        "group-normalization-2d",
        "crash",
        "group normalization takes the channels of an (N, C) tensor for a spatial axis too",
        "give src the dims (N, C, 1)",
        lambda p: p.family == "group_normalization" and len(p.src.dims) == 2,
        _since=(3, 3),
    ),
    Defect(
        "next-impl-repeats",
        "wrong",
        "the walk over a descriptor's kernels gives one twice if its primitive is in the cache",
        "use PrimitiveDesc.implementations, which empties the cache",
        lambda p: p.walks_cached_kernels,  # only conformance does
    ),
    Defect(
        "repeated-eltwise-post-op",
        "wrong",
        "JIT kernels give every eltwise post-op the alpha and beta of the first with its algorithm",
        "use oneDNN 3.x",
        _repeats_an_eltwise,
        _before=(3,),
    ),
)
