"""Which methods suit a pooling, and how large the slabs of each are."""

from __future__ import annotations

import math

from dnnl_ffi._core.memory_desc import CHANNELS_LAST
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pooling.geometry import Job, Method, Pooling
from dnnl_ffi.functional._plans.pooling.segments import is_uncut
from dnnl_ffi.functional._plans.pooling.slabs import BLOCK, Slab, slabs_of
from dnnl_ffi.functional._plans.pooling.tiled import kernel_type, strip_width
from dnnl_ffi.functional._plans.program import Program
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.ops.pooling import PoolingForward


def methods_for(kernels: Kernels, problem: Pooling, job: Job) -> list[Method]:
    """The likeliest to be fastest comes first. Any others run the same kernel, and so give the same bits."""
    program, tuning, rank = Program(kernels, problem.work), kernels.tuning, len(problem.axes)

    def is_jit(sizes: list[int], layout: str | None) -> bool:
        src = program.desc((1, BLOCK, *sizes), layout)
        op = PoolingForward(algorithm=problem.algorithm, src=src, kernel=1, strides=1)
        return program.is_jit(op)

    if job == "forward" and _shifts_are_faster(problem, tuning) and program.joins_at_once():
        return ["shifts"]
    if not is_uncut(problem) or kernel_type(kernels, problem, job) != problem.data_type:
        return ["tiles"]
    if problem.channels_last:
        if job == "backward" or not strip_width(problem) or not is_jit([2] * rank, CHANNELS_LAST[2 + rank]):
            return ["direct"]
        # Strips cost an inner call for each position, so they pay with many channels that come from far away.
        return (
            ["strips", "direct"]
            if problem.elements * problem.width >= 64 * tuning.staged_bytes
            else ["direct", "strips"]
        )
    if problem.work <= Tuning.unstaged_taps:
        return ["direct"]
    # Some kernels transpose blocks of planes themselves, and then each thread needs one.
    has_blocks = min(problem.units, tuning.staged_bytes // (2 * problem.plane)) >= BLOCK * tuning.threads
    is_offered = job != "backward" and has_blocks and is_jit([axis.size for axis in problem.axes], None)
    return ["direct", "tiles"] if is_offered else ["tiles"]


def slabs_for(tuning: Tuning, problem: Pooling, job: Job, probe: bool, method: Method, copied: bool) -> list[Slab]:
    """`copied` tells that NumPy has to convert each slab, or its result."""
    if copied or method in ("tiles", "shifts"):
        size = tuning.staged_bytes // (2 if job == "backward" else 1)
        block = 4 * BLOCK * math.prod(axis.extent for axis in problem.axes)
        if method == "tiles" and not problem.channels_last and size < block <= min(2 * size, Tuning.most_staged_bytes):
            size = block
        return slabs_of(problem, size, backward=job == "backward")
    if job != "forward" or not problem.channels_last:  # these need some scratch memory too
        return slabs_of(problem, 2 * tuning.staged_bytes, backward=job == "backward")
    return slabs_of(problem, tuning.probed_bytes if probe else Tuning.direct_bytes, contiguous=True)


def _shifts_are_faster(problem: Pooling, tuning: Tuning) -> bool:
    """Whether `ShiftedPlan` can do the problem, and sooner than the pooling kernels."""
    axes, is_max = problem.axes, problem.algorithm == "max"
    divides_evenly = problem.algorithm == "avg_include_padding" and not any(axis.overhangs for axis in axes)
    if not (is_max or (divides_evenly and problem.data_type == "f32")) or problem.work < Tuning.shifted_taps:
        return False
    if not all(axis.stride <= axis.span and axis.kernel <= Tuning.streams for axis in axes) or problem.taps == 1:
        return False
    if math.prod(axis.extent for axis in axes) > 4 * problem.plane:
        return False
    # Each phase would be gathered and pooled apart, which is fast only with many channels last.
    if problem.width < 32 and any(axis.stride % axis.dilation for axis in axes):
        return True
    if problem.channels_last:
        return problem.width < 8 and all(axis.stride == 1 for axis in axes)
    return (is_max and len(axes) == 1) or problem.units < 8 or 4 * 8 * problem.plane > Tuning.most_staged_bytes // 2
