"""The known defects of ACL's pooling. Their witnesses are the family's corner cases."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from acl_ffi.operators.pooling.problem import Problem
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._core.arrays import Array
from dnnl_ffi.conformance.families.acl_pooling.cases import case
from dnnl_ffi.conformance.families.acl_pooling.reference import (
    area,
    index_of_maximum,
    inside,
    neutral,
    pooled,
    positions,
    windows,
)
from dnnl_ffi.conformance.families.family import EPSILON, SUITES, Arrays, Expected, Outputs
from dnnl_ffi.conformance.families.shared.models import allowing
from dnnl_ffi.conformance.runner.compare import agrees


class Failure(NamedTuple):
    """What a model may look at."""

    problem: Problem
    src: Array
    before: Arrays
    origins: tuple[Array, Array]
    """For each row and each column of dst, where its part of a split window starts."""
    padded: bool
    """Whether the build keeps padding around a tensor's rows, as 20.08 does."""


class Witness(NamedTuple):
    """The evidence for one of ACL's defects."""

    cases: Sequence[Case]
    model: Callable[[Failure, Outputs], Outputs] | None = None
    """From the outputs that are expected, those of a build that has the defect."""
    signal: str | None = None
    """How it crashes, if it does."""
    suite: str = "smoke"
    """The smallest suite that has its cases."""


def _nhwc_memory(failure: Failure) -> tuple[int, int]:
    """The pixels from one row of src to the next, and the unused elements after a pixel."""
    problem = failure.problem
    if not failure.padded:
        return problem.width.length, 0
    return max(problem.width.length, problem.width.outputs), -problem.channels % 4


def _at_pixels(failure: Failure, ys: Array, xs: Array) -> tuple[Array, Array]:
    """What an NHWC kernel reads at these pixels, and which lie outside the tensor. A row runs on into the next."""
    (batch, channels, height, width), (pitch, _) = failure.src.shape, _nhwc_memory(failure)
    pixels = np.pad(failure.src, [(0, 0)] * 3 + [(0, pitch - width)]).transpose(0, 2, 3, 1).reshape(-1, channels)
    wanted = (np.arange(batch).reshape(-1, 1, 1, 1) * height + ys) * pitch + xs
    foreign = (wanted < 0) | (wanted >= len(pixels))
    return np.moveaxis(pixels.take(wanted, 0, mode="clip"), -1, 1), foreign[:, None]


def _split_image(failure: Failure, expected: Outputs) -> Outputs:
    """Each part of a split window reads from the start of src, but clips its windows as if it read the right place."""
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
        return outputs | {"dst": expected["dst"]} if failure.problem.data_type == "F16" else outputs  # F16 redoes dst
    return expected | {"indices": _nchw_indices(failure, windows(failure.problem, failure.src))}


def _nhwc_with_indices(failure: Failure, down: Array | int, across: Array | int) -> Outputs:
    """A window that starts in the padding is shifted, not clipped. It is read `down` and `across` pixels too early."""
    problem, (pitch, slack) = failure.problem, _nhwc_memory(failure)
    ys, xs = positions(problem)
    taps, foreign = _at_pixels(failure, ys - ys[..., :1].clip(max=0) - down, xs - xs[..., :1].clip(max=0) - across)
    ys, xs = ys + problem.height.before, xs + problem.width.before
    pixels = ((ys - down) * pitch + xs - across) * (problem.channels + slack) - (ys * problem.width.length + xs) * slack
    vectors, lanes = np.divmod(np.arange(problem.channels).reshape(-1, 1, 1, 1), 4)
    outputs = {"dst": Expected(taps.max(-1)), "indices": index_of_maximum(_wrapped(pixels + 4 * vectors) + lanes, taps)}
    return allowing(outputs, foreign.any(-1))


def _nchw_indices(failure: Failure, taps: Array) -> Expected:
    """Indices count as if the first window began at src's start. A padded build takes off one per row above src."""
    problem, (_, channels, height, width) = failure.problem, failure.src.shape
    ys, xs = positions(problem)
    rows = np.arange(channels).reshape(-1, 1, 1, 1) * height + ys + problem.height.before
    offsets = rows * width + xs + problem.width.before - failure.padded * problem.height.before
    return index_of_maximum(_wrapped(offsets), taps)


def _wrapped(offsets: Array) -> Array:
    """ACL counts the offset of a window's first tap in bytes, in 32 bits, so a negative one wraps around."""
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
    """All taps are summed as stored, even if the divisor counts fewer. The average wraps before it is requantized."""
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
    """The kernel computes one output per step, but moves through dst as if it computed a whole vector of them."""
    problem, dst = failure.problem, expected["dst"]
    steps, skipped = np.divmod(np.arange(problem.width.outputs), 17 - problem.width.size)
    clipped = (steps > 0) & ~inside(problem).all(-1)  # these are clipped as one window, and read as another
    values = np.where(skipped, failure.before["dst"], dst.values[..., steps])
    moved = allowing({"dst": dst._replace(values=values)}, clipped & (skipped == 0))
    return allowing(moved, (skipped == 0) & (failure.origins[1] > 0), dst.values)


def _rounded_early(failure: Failure, expected: Outputs) -> Outputs:
    """The average is first rounded to a whole step of src, either way. One that is on a step may go to a neighbour."""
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
    """A maximum counts padding as 0. The root of 0 or of infinity is NaN. A sum stops growing past 2048."""
    problem, dst = failure.problem, expected["dst"]
    if problem.pool_type == "max":
        taps = windows(problem, failure.src, 0.0)
        indices = {"indices": _nchw_indices(failure, taps)} if problem.indices else {}
        return expected | {"dst": pooled(problem, taps)} | indices
    is_l2, size = problem.pool_type == "l2", np.abs(dst.values)
    stalls = size ** (1 + is_l2) * area(problem, False) > 2048
    dst = dst._replace(error=np.where(stalls, size, dst.error))
    return allowing({"dst": dst}, is_l2 & np.isin(size, (0, np.inf)), np.nan)


def _on_both_routes(case: Case) -> list[Case]:
    return [case, replace(case, settings={**case.settings, "route": "kernel"})]


def _nchw(dims: tuple[int, ...], data_type: str = "f32") -> Tensor:
    return Tensor(dims, data_type, "nchw")


def _nhwc(dims: tuple[int, ...]) -> Tensor:
    return Tensor(dims, "f32", "nhwc")


_CENTRED = (1.0, 100), (1.0, 100)

# By the ids in `acl_ffi.operators.pooling.defects`. Several models apply in this order.
WITNESSES = {
    "empty-window": Witness(
        _on_both_routes(case("max", _nhwc((1, 1, 1, 2)), (1, 1), (1, 2), ceil=True)), signal="SIGSEGV"
    ),
    "max-not-finite": Witness([case("max", _nchw((1, 4, 4, 16)), (1, 5), fill="special")]),  # the reference allows it
    "quantized-average-padding": Witness(
        _on_both_routes(case("avg", _nchw((1, 1, 1, 2), "u8"), (1, 2), padding_l=(0, 1), quantization=_CENTRED)),
        _padding_as_element_zero,
    ),
    "ceil-overhang": Witness(
        _on_both_routes(case("max", _nchw((1, 1, 2, 3)), (1, 2), (1, 2), "rising", ceil=True)), _overhang
    ),
    "indices-at-edges": Witness(
        _on_both_routes(case("max", _nchw((1, 1, 3, 3)), (2, 2), fill="negative", padding_l=(1, 1), indices=True)),
        _indices_at_edges,
    ),
    "nhwc-split-image": Witness([case("max", _nhwc((1, 4, 3, 3)), (2, 2), route="kernel", split=(1, 2))], _split_image),
    "quantized-wide-stride": Witness(
        [
            *_on_both_routes(case("max", _nchw((1, 1, 2, 40), "u8"), (2, 2), (1, 3), quantization=_CENTRED)),
            case("max", _nchw((1, 1, 2, 100), "u8"), (2, 2), (1, 3), quantization=_CENTRED),
        ],
        _wide_stride,
    ),
    "extreme-quantization": Witness(
        [case("avg", _nchw((1, 1, 4, 20), "u8"), (2, 2), fill="bits", quantization=((200.0, 0), (1.0, 0)))],
        _rounded_early,
    ),
    "requantized-small-average": Witness(
        [case("avg", _nchw((1, 1, 8, 40), "s8"), (3, 3), quantization=((0.3749, -124), (0.2399, -82)))], _rounded_early
    ),
    "endless-sum": Witness(
        [case("avg", _nchw((1, 1, 1, 2**18 + 1)), (1, 2**18 + 1), fill="tenths")], _drift, suite="default"
    ),
    "long-sum": Witness([case("avg", _nhwc((1, 1, 256, 256)), (256, 256), fill="tenths")], _drift, suite="default"),
    "f16-kernels": Witness([case("avg", _nchw((1, 1, 64, 64), "f16"), (64, 64), fill="ones")], _half_precision),
    "nhwc-huge-window": Witness(
        [case("max", _nhwc((1, 1, 1500, 1500)), (1500, 1500), fill="ones")], signal="SIGSEGV", suite="full"
    ),
}


def corners(suite: str) -> list[Case]:
    return [
        case for each in WITNESSES.values() if SUITES.index(each.suite) <= SUITES.index(suite) for case in each.cases
    ]


def signals(known: Sequence[str]) -> dict[str, str]:
    """For each signal that the `known` defects may cause, the id of one that does."""
    return {each.signal: name for name, each in WITNESSES.items() if each.signal and name in known}


def explanation(failure: Failure, got: Arrays, expected: Outputs, known: Sequence[str]) -> str | None:
    """The first of the fewest `known` defects whose models, together, give these results."""
    models = {name: each.model for name, each in WITNESSES.items() if each.model and name in known}
    empty = area(failure.problem, False) == 0  # a window that holds no element has no defined result
    for count in range(1, len(models) + 1):
        for names in itertools.combinations(models, count):
            modelled = expected
            for name in names:
                modelled = models[name](failure, modelled)
            if agrees(got, allowing(modelled, empty)):
                return names[0]
    return None
