"""Which methods suit a pooling, and how large the slabs of each are."""

from __future__ import annotations

from dnnl_ffi._core.memory_desc import CHANNELS_LAST
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pooling.geometry import Job, Method, Pooling
from dnnl_ffi.functional._plans.pooling.segments import is_uncut
from dnnl_ffi.functional._plans.pooling.slabs import BLOCK, Stack, slabs_of, stacks_of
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


def stacks_for(tuning: Tuning, problem: Pooling, job: Job, probe: bool, method: Method, copied: bool) -> list[Stack]:
    """`copied` tells that NumPy has to convert each slab, or its result."""
    backward = job == "backward"
    if method == "tiles" and not problem.channels_last:
        return _stacks_of_planes(tuning, problem, backward)
    if backward and problem.channels_last:  # slabs of one image overlap, so the larger the better
        slabs = slabs_of(problem, Tuning.most_staged_bytes, backward=True)
    elif copied or method in ("tiles", "shifts"):
        slabs = slabs_of(problem, tuning.staged_bytes, backward=backward)
    elif job != "forward" or not problem.channels_last:  # these need some scratch memory too
        slabs = slabs_of(problem, 2 * tuning.staged_bytes, backward=backward)
    else:
        slabs = slabs_of(problem, tuning.probed_bytes if probe else Tuning.direct_bytes, contiguous=True)
    return [Stack([slab]) for slab in slabs]


def _stacks_of_planes(tuning: Tuning, problem: Pooling, backward: bool) -> list[Stack]:
    """A kernel takes a vector of planes at once. Where planes are few or large, strips of them fill the vector."""
    size, lanes = tuning.staged_bytes // (2 if backward else 1), max(tuning.vector_bytes // 4, 8)
    plane = 4 * problem.padded_plane
    if problem.units >= 8 and lanes * plane <= min(2 * size, Tuning.most_staged_bytes):
        return [Stack([slab]) for slab in slabs_of(problem, max(size, lanes * plane), backward=backward)]
    # The first and the last strip of a plane have padding of their own, and so stack apart. There should be many more.
    strip = max(min(size // lanes, problem.units * plane // (4 * lanes)), Tuning.smallest_strip_bytes)
    slabs = slabs_of(problem, strip, backward=backward)
    return stacks_of(slabs, size // (4 * max(slab.problem.plane for slab in slabs)))


def _shifts_are_faster(problem: Pooling, tuning: Tuning) -> bool:
    """Whether `ShiftedPlan` can do the problem, and sooner than the pooling kernels."""
    axes, is_max = problem.axes, problem.algorithm == "max"
    divides_evenly = problem.algorithm == "avg_include_padding" and not any(axis.overhangs for axis in axes)
    if not (is_max or (divides_evenly and problem.data_type == "f32")) or problem.work < Tuning.shifted_taps:
        return False
    if not all(axis.stride <= axis.span and axis.kernel <= Tuning.streams for axis in axes) or problem.taps == 1:
        return False
    if problem.padded_plane > 4 * problem.plane:
        return False
    # Each phase would be gathered and pooled apart, which is fast only with many channels last.
    if problem.width < 32 and any(axis.stride % axis.dilation for axis in axes):
        return True
    if problem.channels_last:
        return problem.width < 8 and all(axis.stride == 1 for axis in axes)
    return (is_max and len(axes) == 1) or problem.units < 8 or 4 * 8 * problem.plane > Tuning.most_staged_bytes // 2
