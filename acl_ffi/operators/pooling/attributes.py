"""The two ways in which ACL describes a pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from acl_ffi._arguments import Symbol, as_bool, as_int, as_member, brief
from acl_ffi._errors import ArgumentError, ArgumentTypeError
from acl_ffi._runtime.tensors import DataLayout, Padding2D, Size2D, as_layout

_Sides = TypeVar("_Sides", Size2D, Padding2D)


class PoolingType(Symbol):
    """What a window is reduced to: its maximum, its mean, or the root of its mean square.

    >>> PoolingType("max")
    PoolingType.MAX
    """

    MAX = "max"
    AVG = "avg"
    L2 = "l2"


class DimensionRoundingType(Symbol):
    """Whether a last window that hangs over the padded input is dropped (floor) or kept (ceil).

    >>> DimensionRoundingType("ceil")
    DimensionRoundingType.CEIL
    """

    FLOOR = "floor"
    CEIL = "ceil"


def _as_sides(name: str, value: object, kind: type[_Sides]) -> _Sides:
    """Accept the type itself, its fields in order, or one integer for all of them."""
    if isinstance(value, kind):
        return value
    sides = [field.name for field in fields(kind)]
    if isinstance(value, int | np.integer):
        value = [value] * len(sides)
    if isinstance(value, tuple | list) and len(value) == len(sides):
        return kind(*(as_int(name, side) for side in value))
    error = ArgumentError if isinstance(value, tuple | list) else ArgumentTypeError
    raise error(f"{name} must be a {kind.__name__}, an integer or ({', '.join(sides)}), not {brief(value)}")


@dataclass(frozen=True, init=False, repr=False)
class _Pooling:
    pool_type: PoolingType
    pool_size: Size2D
    pad: Padding2D
    stride: Size2D
    exclude_padding: bool

    def _set(self, pool_type: object, pool_size: object, pad: object, stride: object, exclude_padding: object) -> None:
        vars(self).update(
            pool_type=as_member("pool_type", pool_type, PoolingType),
            pool_size=_as_sides("pool_size", pool_size, Size2D),
            pad=_as_sides("pad", pad, Padding2D),
            stride=_as_sides("stride", stride, Size2D),
            exclude_padding=as_bool("exclude_padding", exclude_padding),
        )

    def __repr__(self) -> str:
        def short(value: Any) -> str:
            if isinstance(value, Size2D | Padding2D) and len(set(astuple(value))) == 1:
                value = astuple(value)[0]
            return repr(value.value if isinstance(value, str) else value)  # type: ignore[attr-defined]

        return f"{type(self).__name__}({', '.join(f'{name}={short(value)}' for name, value in vars(self).items())})"

    def _repr_html_(self) -> str:
        # Every value is a checked number or symbol, so none needs escaping. Colours are left to the page's theme.
        def cell(value: object) -> str:
            if isinstance(value, Size2D | Padding2D):
                return ", ".join(f"{side} {length}" for side, length in vars(value).items())
            return "the source's" if value is None else str(value)

        left = 'style="text-align:left"'
        rows = "".join(f"<tr><th {left}>{name}</th><td {left}>{cell(v)}</td></tr>" for name, v in vars(self).items())
        return f'<table><thead><tr><th colspan="2" {left}>{type(self).__name__}</th></tr></thead>{rows}</table>'


@dataclass(frozen=True, init=False, repr=False)
class Pool2dAttributes(_Pooling):
    """A pooling, whatever the layout. Immutable: the `with_*` methods stand for C++'s setters, and return copies.

    Sizes are in elements. `pool_size` and `stride` take a `Size2D`, one integer, or (width, height); `pad` takes a
    `Padding2D`, one integer, or (left, right, top, bottom). With `exclude_padding`, an average divides by the real
    elements in its window. The defaults are ACL's, so `pool_size` must be set before use.

    >>> Pool2dAttributes().with_pool_type("avg").with_pool_size(3).with_stride(2)
    Pool2dAttributes(pool_type='avg', pool_size=3, pad=0, stride=2, exclude_padding=True)
    """

    def __init__(
        self,
        pool_type: PoolingType | str = "max",
        pool_size: Size2D | int | Sequence[int] = 0,
        *,
        pad: Padding2D | int | Sequence[int] = 0,
        stride: Size2D | int | Sequence[int] = 1,
        exclude_padding: bool = True,
    ) -> None:
        self._set(pool_type, pool_size, pad, stride, exclude_padding)

    def _with(self, **changes: Any) -> Pool2dAttributes:
        return replace(self, **changes)

    def with_pool_type(self, pool_type: PoolingType | str) -> Pool2dAttributes:
        """Return a copy that takes the "max", "avg" or "l2" of each window."""
        return self._with(pool_type=pool_type)

    def with_pool_size(self, pool_size: Size2D | int | Sequence[int]) -> Pool2dAttributes:
        """Return a copy with another window size."""
        return self._with(pool_size=pool_size)

    def with_pad(self, pad: Padding2D | int | Sequence[int]) -> Pool2dAttributes:
        """Return a copy with other padding."""
        return self._with(pad=pad)

    def with_stride(self, stride: Size2D | int | Sequence[int]) -> Pool2dAttributes:
        """Return a copy with another step between windows."""
        return self._with(stride=stride)

    def with_exclude_padding(self, exclude_padding: bool) -> Pool2dAttributes:
        """Return a copy whose averages leave the padding out of their divisor, or count it."""
        return self._with(exclude_padding=exclude_padding)

    def to_pooling_layer_info(
        self,
        data_layout: DataLayout | str | None = None,
        *,
        is_global_pooling: bool = False,
        rounding: DimensionRoundingType | str = "floor",
    ) -> PoolingLayerInfo:
        """Return the same pooling as a `PoolingLayerInfo`.

        >>> Pool2dAttributes("max", 2).to_pooling_layer_info("NHWC", rounding="ceil").rounding
        DimensionRoundingType.CEIL
        """
        return PoolingLayerInfo(
            **vars(self), data_layout=data_layout, is_global_pooling=is_global_pooling, rounding=rounding
        )


@dataclass(frozen=True, init=False, repr=False)
class PoolingLayerInfo(_Pooling):
    """A pooling as ACL's kernels take it: the fields of `Pool2dAttributes`, and three more. Immutable.

    `data_layout=None` means the source's. `is_global_pooling` makes the window the whole image, whatever
    `pool_size` says. `rounding` is how the output size is rounded. As in ACL, `exclude_padding` defaults to False.

    >>> info = PoolingLayerInfo("avg", data_layout="NHWC", is_global_pooling=True)
    >>> info.data_layout, info.exclude_padding
    (DataLayout.NHWC, False)
    """

    data_layout: DataLayout | None
    is_global_pooling: bool
    rounding: DimensionRoundingType

    def __init__(
        self,
        pool_type: PoolingType | str = "max",
        pool_size: Size2D | int | Sequence[int] = 0,
        data_layout: DataLayout | str | None = None,
        *,
        pad: Padding2D | int | Sequence[int] = 0,
        stride: Size2D | int | Sequence[int] = 1,
        exclude_padding: bool = False,
        is_global_pooling: bool = False,
        rounding: DimensionRoundingType | str = "floor",
    ) -> None:
        self._set(pool_type, pool_size, pad, stride, exclude_padding)
        vars(self).update(
            data_layout=None if data_layout is None else as_layout("data_layout", data_layout),
            is_global_pooling=as_bool("is_global_pooling", is_global_pooling),
            rounding=as_member("rounding", rounding, DimensionRoundingType),
        )


def as_pooling(name: str, value: object) -> Pool2dAttributes | PoolingLayerInfo:
    if not isinstance(value, Pool2dAttributes | PoolingLayerInfo):
        raise ArgumentTypeError(f"{name} must be a Pool2dAttributes or a PoolingLayerInfo, not {brief(value)}")
    return value
