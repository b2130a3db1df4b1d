"""`max_pool`, `avg_pool` and their gradients: PyTorch's answers from oneDNN's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

from dnnl_ffi._common.checks import as_bool
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.fields import Ints
from dnnl_ffi._core.library import Library
from dnnl_ffi.functional._operands import NUMBERS, operand
from dnnl_ffi.functional._plans.pooling.pooler import pooler_for

_Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


@overload
def max_pool(
    x: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: _Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
    channels_last: bool = False,
    assume_finite: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array: ...


@overload
def max_pool(
    x: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: _Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    return_indices: Literal[True],
    channels_last: bool = False,
    assume_finite: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> tuple[Array, Array]: ...


@overload
def max_pool(
    x: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: _Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool,
    channels_last: bool = False,
    assume_finite: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array | tuple[Array, Array]: ...


def max_pool(
    x: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: _Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
    channels_last: bool = False,
    assume_finite: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array | tuple[Array, Array]:
    """The maximum of each window, as PyTorch's `max_pool1d`, `max_pool2d` and `max_pool3d` give it.

    `x` is (N, C, *spatial) with 1 to 3 spatial axes, or (N, *spatial, C) with `channels_last`, in any memory order,
    which the result keeps. `kernel_size`, `stride` (by default the kernel's size) and `dilation` (1 is dense) are one
    integer, or one for each axis. `padding` may also be a (before, after) pair for each axis, `"valid"`, or `"same"`,
    which gives ceil(size / stride) outputs. `ceil_mode` keeps a last, partial window.
    `return_indices` adds each maximum's int64 position in its flattened spatial plane. `assume_finite`
    skips the search for NaN and infinities, and leaves their results to oneDNN.

    >>> x = np.array([[[1, 5, 2, 0, 3]]], np.float32)
    >>> y, indices = dnnl.max_pool(x, 2, ceil_mode=True, return_indices=True)
    >>> y.tolist(), indices.tolist()
    ([[[5.0, 2.0, 3.0]]], [[[1, 2, 4]]])
    """
    x = operand("x", x, NUMBERS)
    pooler = pooler_for(x, "max", kernel_size, stride, padding, dilation, ceil_mode, channels_last, library)
    return pooler.forward(x, out, as_bool("return_indices", return_indices), as_bool("assume_finite", assume_finite))


def avg_pool(
    x: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: _Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """The mean of each window, as PyTorch's `avg_pool1d`, `avg_pool2d` and `avg_pool3d` give it.

    The shapes and the geometry are `max_pool`'s. `count_include_pad` counts padding as zeros; what a `ceil_mode`
    window has past the padding is never counted. Integers keep their type, and round half to even.

    >>> dnnl.avg_pool(np.array([[[2, 4, 6]]], np.float32), 2, padding=[(1, 0)]).tolist()
    [[[1.0, 5.0]]]
    """
    x = operand("x", x, NUMBERS)
    algorithm = _average(count_include_pad)
    pooler = pooler_for(x, algorithm, kernel_size, stride, padding, dilation, ceil_mode, channels_last, library)
    return pooler.forward(x, out, False, True)  # type: ignore[return-value]


def max_pool_backward(
    grad: Any,
    x: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: _Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    channels_last: bool = False,
    assume_finite: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """The gradient for `x`, given `grad` for the result of `max_pool` with the same arguments. Floats only.

    >>> x = np.array([[[1, 5, 2, 0]]], np.float32)
    >>> dnnl.max_pool_backward(np.array([[[10, 20]]], np.float32), x, 2).tolist()
    [[[0.0, 10.0, 20.0, 0.0]]]
    """
    x = operand("x", x)
    pooler = pooler_for(x, "max", kernel_size, stride, padding, dilation, ceil_mode, channels_last, library)
    return pooler.backward(operand("grad", grad), x, out, as_bool("assume_finite", assume_finite))


def avg_pool_backward(
    grad: Any,
    x: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: _Padding = 0,
    dilation: Ints = 1,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """The gradient for `x`, given `grad` for the result of `avg_pool` with the same arguments. Floats only.

    >>> x = np.zeros((1, 1, 4), np.float32)
    >>> dnnl.avg_pool_backward(np.array([[[10, 20]]], np.float32), x, 2).tolist()
    [[[5.0, 5.0, 10.0, 10.0]]]
    """
    x = operand("x", x)
    algorithm = _average(count_include_pad)
    pooler = pooler_for(x, algorithm, kernel_size, stride, padding, dilation, ceil_mode, channels_last, library)
    return pooler.backward(operand("grad", grad), x, out, True)


def _average(count_include_pad: bool) -> str:
    return "avg_include_padding" if as_bool("count_include_pad", count_include_pad) else "avg_exclude_padding"
