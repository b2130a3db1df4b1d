"""Known defects of ACL's pooling. Its corner cases show them. Arrays are (N, C, H, W)."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from acl_ffi.operators.pooling.problem import Problem
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.conformance.families.acl_pooling.reference import (
    area,
    index_of_maximum,
    inside,
    neutral,
    pooled,
    positions,
    windows,
)
from dnnl_ffi.conformance.families.family import EPSILON, Arrays, Expected
from dnnl_ffi.conformance.families.shared.models import Outputs, allowing
from dnnl_ffi.conformance.runner.compare import agrees


class Failure(NamedTuple):
    """What a model may look at."""

    problem: Problem
    src: Array
    before: Arrays
    origins: tuple[Array, Array]
    """For each row of dst and for each column, the first one of its part of a split window."""
    padded: bool
    """Whether the build keeps padding around a tensor's rows, as 20.08 does."""


def _nhwc_memory(failure: Failure) -> tuple[int, int]:
    """The pixels from one row of src to the next, and the unused elements after a pixel."""
    problem = failure.problem
    if not failure.padded:
        return problem.width.length, 0
    return max(problem.width.length, problem.width.outputs), -problem.channels % 4


def _at_pixels(failure: Failure, ys: Array, xs: Array) -> tuple[Array, Array]:
    """What an NHWC kernel reads, where a row runs on into the next, and whether that is outside the tensor."""
    (batch, channels, height, width), (pitch, _) = failure.src.shape, _nhwc_memory(failure)
    pixels = np.pad(failure.src, [(0, 0)] * 3 + [(0, pitch - width)]).transpose(0, 2, 3, 1).reshape(-1, channels)
    wanted = (np.arange(batch).reshape(-1, 1, 1, 1) * height + ys) * pitch + xs
    foreign = (wanted < 0) | (wanted >= len(pixels))
    return np.moveaxis(pixels.take(wanted, 0, mode="clip"), -1, 1), foreign[:, None]


def _split_image(failure: Failure, expected: Outputs) -> Outputs:
    """Each part reads src from its beginning, though it clips its windows by their true places."""
    problem, (rows, columns) = failure.problem, failure.origins
    down, across = rows[:, None, None] * problem.height.stride, columns[:, None] * problem.width.stride
    if problem.indices and not _skips_indices(failure):
        return _nhwc_with_indices(failure, down, across)
    (ys, xs), read = positions(problem), inside(problem)
    taps, foreign = _at_pixels(failure, ys - down, xs - across)
    dst = pooled(problem, np.where(read, taps, neutral(problem)))
    return expected | allowing({"dst": dst}, (foreign & read).any(-1))


def _skips_indices(failure: Failure) -> bool:
    """Later builds give a padded F32 NHWC pooling to the kernel that knows nothing of indices."""
    problem = failure.problem
    return (problem.data_type, problem.layout) == ("F32", "NHWC") and problem.has_padding and not failure.padded


def _indices_at_edges(failure: Failure, expected: Outputs) -> Outputs:
    if _skips_indices(failure):
        return expected | {"indices": Expected(failure.before["indices"])}
    if failure.problem.layout == "NHWC":
        outputs = _nhwc_with_indices(failure, 0, 0)
        return outputs | {"dst": expected["dst"]} if failure.problem.data_type == "F16" else outputs  # it is done anew
    return expected | {"indices": _nchw_indices(failure, windows(failure.problem, failure.src))}


def _nhwc_with_indices(failure: Failure, down: Any, across: Any) -> Outputs:
    """A window moves off the padding before it, and is not clipped. It is read `down` and `across` too early."""
    problem, (pitch, slack) = failure.problem, _nhwc_memory(failure)
    ys, xs = positions(problem)
    taps, foreign = _at_pixels(failure, ys - ys[..., :1].clip(max=0) - down, xs - xs[..., :1].clip(max=0) - across)
    ys, xs = ys + problem.height.before, xs + problem.width.before
    pixels = ((ys - down) * pitch + xs - across) * (problem.channels + slack) - (ys * problem.width.length + xs) * slack
    vectors, lanes = np.divmod(np.arange(problem.channels).reshape(-1, 1, 1, 1), 4)
    outputs = {"dst": Expected(taps.max(-1)), "indices": index_of_maximum(_wrapped(pixels + 4 * vectors) + lanes, taps)}
    return allowing(outputs, foreign.any(-1))


def _nchw_indices(failure: Failure, taps: Array) -> Expected:
    """They are counted as if the first window began at the first element, less one for a row of padding above it."""
    problem, (_, channels, height, width) = failure.problem, failure.src.shape
    ys, xs = positions(problem)
    rows = np.arange(channels).reshape(-1, 1, 1, 1) * height + ys + problem.height.before
    offsets = rows * width + xs + problem.width.before - failure.padded * problem.height.before
    return index_of_maximum(_wrapped(offsets), taps)


def _wrapped(offsets: Array) -> Array:
    """That of a window's first tap is counted in bytes, in 32 bits."""
    return np.asarray(offsets[..., :1] % 2**30 + offsets - offsets[..., :1])


def _overhang(failure: Failure, expected: Outputs) -> Outputs:
    """The overhang is read like padding, but not counted. Where a row has no border for it, the next row is read."""
    problem, height, width = failure.problem, failure.problem.height, failure.problem.width
    has_own_kernel = problem.pool_size in ((2, 2), (3, 3)) or (problem.pool_size, problem.data_type) == ((7, 7), "F32")
    right = width.after + width.overhang * has_own_kernel
    border = (0, 0), (0, 0), (height.before, height.after + height.overhang), (width.before, right)
    if problem.pool_type == "max":
        bordered = np.pad(failure.src, border, "edge")
    else:
        bordered = np.pad(failure.src, border, constant_values=0 if problem.exclude_padding else neutral(problem))
    ys, xs = positions(problem)
    planes = np.arange(problem.batch * problem.channels).reshape(problem.batch, -1, 1, 1, 1)
    wanted = (planes * bordered.shape[2] + ys + height.before) * bordered.shape[3] + xs + width.before
    taps = np.append(bordered, 0).take(wanted, mode="clip")  # the shim's margin holds zeros
    if problem.pool_type == "max" or not problem.quantized:
        return expected | {"dst": pooled(problem, taps)}
    return _stored_average(problem, taps)


def _stored_average(problem: Problem, taps: Array) -> Outputs:
    """Elements are summed as they are stored, however few are counted. The average wraps before it is requantized."""
    counted, lowest = area(problem, not problem.exclude_padding), np.iinfo(problem.data_type.dtype).min
    average = taps.sum(-1) / counted

    def wrapped(rounding: float) -> Expected:
        value = average - (average + rounding - lowest) // 256 * 256
        return pooled(problem, (neutral(problem) + (value - neutral(problem)) * counted)[..., None])

    return allowing(allowing({"dst": wrapped(0.5)}, values=wrapped(0).values), values=wrapped(1.5).values)


def _padding_as_element_zero(failure: Failure, expected: Outputs) -> Outputs:
    problem = failure.problem
    ys, xs = positions(problem)
    overhang = (ys >= problem.height.length + problem.height.after) | (xs >= problem.width.length + problem.width.after)
    return {"dst": pooled(problem, windows(problem, failure.src, np.where(overhang, neutral(problem), 0)))}


def _wide_stride(failure: Failure, expected: Outputs) -> Outputs:
    """A kernel that computes one output a step is stepped through dst, but not src, as if it computed a vector."""
    problem, dst = failure.problem, expected["dst"]
    steps, skipped = np.divmod(np.arange(problem.width.outputs), 17 - problem.width.size)
    clipped = (steps > 0) & ~inside(problem).all(-1)  # by one window's place, and read at another's
    values = np.where(skipped, failure.before["dst"], dst.values[..., steps])
    moved = allowing({"dst": dst._replace(values=values)}, clipped & (skipped == 0))
    return allowing(moved, (skipped == 0) & (failure.origins[1] > 0), dst.values)


def _rounded_early(failure: Failure, expected: Outputs) -> Outputs:
    """The average is first cut to a whole step of src: down or up, and from just beside a step that it is on."""
    ratio, offset = failure.problem.scale_ratio, failure.problem.dst_quantization.offset
    steps = (expected["dst"].values - offset) / ratio
    for cut in (np.floor(steps - 1e-4), np.rint(steps), np.ceil(steps + 1e-4)):
        expected = allowing(expected, values=cut * ratio + offset)
    return expected


def _drift(failure: Failure, expected: Outputs) -> Outputs:
    """Each term of the sum rounds once."""
    taps = failure.problem.height.size * failure.problem.width.size
    return {"dst": expected["dst"]._replace(error=taps * EPSILON * np.abs(expected["dst"].values))}


def _half_precision(failure: Failure, expected: Outputs) -> Outputs:
    """Padding is 0 in a maximum, a root comes from its reciprocal, and a sum past 2048 loses its terms."""
    problem, dst = failure.problem, expected["dst"]
    if problem.pool_type == "max":
        taps = windows(problem, failure.src, 0.0)
        indices = {"indices": _nchw_indices(failure, taps)} if problem.indices else {}
        return expected | {"dst": pooled(problem, taps)} | indices
    is_l2, size = problem.pool_type == "l2", np.abs(dst.values)
    stalls = size ** (1 + is_l2) * area(problem, False) > 2048
    dst = dst._replace(error=np.where(stalls, size, dst.error))
    return allowing({"dst": dst}, is_l2 & np.isin(size, (0, np.inf)), np.nan)


# By defect id, from what is expected to what a build that has the defect gives. Several apply in this order.
MODELS: dict[str, Callable[[Failure, Outputs], Outputs]] = {
    "quantized-average-padding": _padding_as_element_zero,
    "ceil-overhang": _overhang,
    "indices-at-edges": _indices_at_edges,
    "nhwc-split-image": _split_image,
    "quantized-wide-stride": _wide_stride,
    "extreme-quantization": _rounded_early,
    "requantized-small-average": _rounded_early,
    "endless-sum": _drift,
    "long-sum": _drift,
    "f16-kernels": _half_precision,
}
SIGNALS = {"empty-window": "SIGSEGV", "nhwc-huge-window": "SIGSEGV"}


def explanation(failure: Failure, got: Arrays, expected: Outputs, known: Sequence[str]) -> str | None:
    """The first of the fewest `known` defects whose models, together, give these results."""
    candidates, empty = [name for name in MODELS if name in known], area(failure.problem, False) == 0
    for count in range(1, len(candidates) + 1):
        for names in itertools.combinations(candidates, count):
            modelled = expected
            for name in names:
                modelled = MODELS[name](failure, modelled)
            if agrees(got, allowing(modelled, empty)):  # a window that holds no element has no defined result
                return names[0]
    return None
