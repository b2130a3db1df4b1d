"""The known defects of ACL's pooling: input that passes `validate`, and then crashes or gives a wrong result.

Every guard and workaround is decided here. `known` labels a failure of the bare library; `guards` is what we act on.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from acl_ffi._runtime.backend import TESTED_BUILDS
from acl_ffi._runtime.tensors import DataLayout, DataType
from acl_ffi._runtime.window import Window
from acl_ffi.operators.pooling.attributes import PoolingType
from acl_ffi.operators.pooling.native import Route
from acl_ffi.operators.pooling.problem import Problem


class Remedy(enum.Enum):
    """What we do about a defect. Unless it is refused, ACL still does the pooling."""

    REFUSE = "refused on every backend"
    REPAIR = "a second pooling finds the windows concerned"
    PAD = "the input is padded beforehand"
    FLOAT32 = "run in F32"
    TWO_PASSES = "rows and columns are pooled in turn"
    NCHW = "run in NCHW"
    FLOOR = "run with floor rounding and more padding"
    WHOLE_IMAGES = "whole images are computed, and the part copied out"


@dataclass(frozen=True)
class Case:
    """What a defect's condition may depend on."""

    problem: Problem
    route: Route = "operator"
    window: Window | None = None  # None means the whole output.
    finite: bool = True  # Whether the source is known to hold no NaN or infinity.


@dataclass(frozen=True)
class Defect:
    id: str  # Stable: reports refer to it.
    builds: tuple[str, ...]  # Where it has been seen.
    condition: Callable[[Problem, Case], bool]
    effect: str
    remedy: Remedy
    advice: str = ""  # For a refusal, what the caller can do.


def _splits_image(p: Problem, case: Case) -> bool:
    part, whole = case.window or p.window, p.window
    return p.layout is DataLayout.NHWC and case.route == "kernel" and (part.y, part.z) != (whole.y, whole.z)


def _uses_small_quantized_kernel(p: Problem) -> bool:
    return p.quantized and p.layout is DataLayout.NCHW and p.pool_size in ((2, 2), (3, 3))


def _extreme_quantization(p: Problem, _: Case) -> bool:
    if not p.quantized:
        return False
    limits = np.iinfo(p.data_type.dtype)
    offsets = p.src_quantization.offset, p.dst_quantization.offset
    return not 0.099 < p.scale_ratio < 10.01 or min(offsets) < limits.min or max(offsets) > limits.max


_ALL = ("20.08", "24.11", "25.02")

# Where several apply, their remedies are applied in this order.
DEFECTS = (
    Defect(
        "empty-window",
        ("24.11", "25.02"),
        lambda p, _: p.height.has_empty_window or p.width.has_empty_window,
        "a window that holds no real element crashes ACL or gives garbage",
        Remedy.REFUSE,
        "keep pad smaller than pool_size, and use floor rounding if the last window would start past the input",
    ),
    Defect(
        "endless-sum",
        _ALL,
        lambda p, _: p.pool_type is not PoolingType.MAX and max(p.pool_size) > 2**18,
        "ACL's float32 sum loses too many digits over a window side of more than 262144 elements",
        Remedy.REFUSE,
        "pool in two steps",
    ),
    Defect(
        "max-not-finite",
        _ALL,
        lambda p, case: p.pool_type is PoolingType.MAX and not p.quantized and not case.finite,
        "max pooling may drop a NaN, and turn -inf into the lowest finite number",
        Remedy.REPAIR,
    ),
    Defect(
        "indices-at-edges",
        _ALL,
        lambda p, _: p.indices and (p.has_padding or p.has_overhang),
        "with padding or a ceil overhang, indices are wrong or unwritten, and some values wrong",
        Remedy.PAD,
    ),
    Defect(
        "f16-kernels",
        ("25.02",),
        lambda p, _: p.data_type is DataType.F16 and (p.pool_type is not PoolingType.MAX or p.has_padding),
        "in F16, padding wins a maximum of negatives, the L2 of zeros is NaN, and sums stall",
        Remedy.FLOAT32,
    ),
    Defect(
        "quantized-wide-stride",
        _ALL,
        lambda p, _: _uses_small_quantized_kernel(p) and p.width.stride >= 3,
        "quantized NCHW 2x2 and 3x3 pooling with a horizontal stride of 3 or more leaves outputs unwritten",
        Remedy.FLOAT32,
    ),
    Defect(
        "quantized-average-padding",
        ("24.11", "25.02"),
        lambda p, _: p.quantized and p.averages_padding,
        "a quantized average counts padding as the element 0, not as the zero point",
        Remedy.FLOAT32,
    ),
    Defect(
        "requantized-small-average",
        _ALL,
        lambda p, _: (
            _uses_small_quantized_kernel(p)
            and p.pool_type is PoolingType.AVG
            and p.src_quantization != p.dst_quantization
        ),
        "a quantized NCHW 2x2 or 3x3 average is rounded before it is requantized, and ends more than 2 steps off",
        Remedy.FLOAT32,
    ),
    Defect(
        "extreme-quantization",
        _ALL,
        _extreme_quantization,
        "scales more than 10 times apart, or an offset outside the type, give results many steps off",
        Remedy.FLOAT32,
    ),
    Defect(
        "long-sum",
        _ALL,
        lambda p, _: (
            p.pool_type is not PoolingType.MAX and min(p.pool_size) > 1 and p.height.size * p.width.size > 4096
        ),
        "ACL's float32 sum drifts over a window of more than 4096 elements",
        Remedy.TWO_PASSES,
    ),
    Defect(
        "nhwc-huge-window",
        ("24.11", "25.02"),
        lambda p, _: p.layout is DataLayout.NHWC and p.height.size * p.width.size > 2**13,
        "the NHWC operator keeps a pointer for each element of a window on the stack, which overflows",
        Remedy.NCHW,
    ),
    Defect(
        "ceil-overhang",
        ("20.08",),
        lambda p, _: p.layout is DataLayout.NCHW and p.has_overhang,
        "in NCHW, a last window that ceil rounding keeps reads past the input's edge",
        Remedy.FLOOR,
    ),
    Defect(
        "nhwc-split-image",
        _ALL,
        _splits_image,
        "an NHWC kernel reads the wrong elements when its window is split on width or height",
        Remedy.WHOLE_IMAGES,
    ),
)


def known(build: str, case: Case) -> list[Defect]:
    """Return the defects that have been seen on this build in such a case."""
    return [defect for defect in DEFECTS if build in defect.builds and defect.condition(case.problem, case)]


def guards(build: str | None, case: Case) -> list[Defect]:
    """Return the defects to act on. `build` is None for NumPy.

    Refusals hold everywhere, so that code moves between backends. A build that we do not test is assumed to have
    every defect.
    """

    def concerns(defect: Defect) -> bool:
        if defect.remedy is Remedy.REFUSE:
            return True
        return build is not None and (build in defect.builds or build not in TESTED_BUILDS)

    return [defect for defect in DEFECTS if concerns(defect) and defect.condition(case.problem, case)]
