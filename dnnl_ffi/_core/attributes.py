"""What modifies a primitive: post-ops, quantization and the floating-point mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from dnnl_ffi._common.checks import FLOAT32_MAX, INT_MAX, as_instance, as_ints, as_sequence, brief
from dnnl_ffi._core.fields import Checked, Ints
from dnnl_ffi._generated.enums import FpmathMode
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError
from dnnl_ffi.post_ops import Binary, Eltwise, Prelu, Sum

_MOST_POST_OPS = 32
_MOST_VALUES = 2**24


@dataclass(frozen=True)
class PerAxis:
    """Scales or zero points that vary along `axes` of their tensor: one value for each index, in row-major order.

    >>> dnnl.PerAxis([0.5, 0.25], axes=0)
    PerAxis(values=(0.5, 0.25), axes=(0,))
    """

    values: Any
    axes: Ints

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", _numbers("values", self.values))
        object.__setattr__(self, "axes", tuple(sorted(set(as_ints("axes", self.axes, 0, 11)))))


@dataclass(frozen=True, kw_only=True, repr=False)
class Attributes(Checked):
    """What modifies a primitive. The meaning is oneDNN 3.x's on every build; what 2.x cannot express is refused.

    A stored value `q` stands for `scale * (q - zero_point)`. So the inputs are scaled first; then come the operation,
    the bias and the post-ops; and the result is divided by dst's scale and offset by its zero point.
    Softmax and the normalizations are an exception: they apply src's scale to their result.

    >>> dnnl.Attributes(post_ops=[dnnl.post_ops.Sum()], scales={"src": 0.5})
    Attributes(post_ops=(Sum(scale=1.0, zero_point=0, data_type=None),), scales={'src': 0.5})
    """

    post_ops: Sequence[Eltwise | Sum | Binary | Prelu] = ()
    """At most 32, applied in order."""
    scales: Mapping[str, float | PerAxis] = field(default_factory=dict)
    """By argument name, such as `src`, `weights` or `dst`."""
    zero_points: Mapping[str, int | PerAxis] = field(default_factory=dict)
    """By argument name."""
    fpmath_mode: FpmathMode | str | None = None
    """The narrower type that f32 arithmetic may use: `bf16`, `f16`, `tf32` or `any`. The default is `strict`, whatever
    `ONEDNN_DEFAULT_FPMATH_MODE` says."""
    rnn_data_qparams: Sequence[float] | None = None
    """`(scale, shift)` of a recurrent cell's 8-bit data: `q = scale * x + shift`."""
    rnn_weights_qparams: float | PerAxis | None = None
    """The factor from its weights to their 8-bit form: one, or one along axes (3, 4) for each gate and channel."""
    rnn_weights_projection_qparams: float | PerAxis | None = None
    """The same for an LSTM's projection: one, or one along axis 3."""

    def __post_init__(self) -> None:
        super().__post_init__()
        post_ops = as_sequence("post_ops", self.post_ops, _MOST_POST_OPS)
        for post_op in post_ops:
            if not isinstance(post_op, Eltwise | Sum | Binary | Prelu):
                raise ArgumentTypeError(f"post_ops must hold objects of dnnl_ffi.post_ops, not {brief(post_op)}")
        object.__setattr__(self, "post_ops", post_ops)
        for name in ("scales", "zero_points"):
            if not isinstance(given := getattr(self, name), Mapping):
                raise ArgumentTypeError(f"{name} must be a dict by argument name, such as {{'src': 2}}")
            checked = {as_instance(f"a key of {name}", role, str): _factor(name, given[role]) for role in given}
            object.__setattr__(self, name, MappingProxyType(checked))
        for name in ("rnn_weights_qparams", "rnn_weights_projection_qparams"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _factor(name, getattr(self, name)))
        if self.rnn_data_qparams is not None and len(self.rnn_data_qparams) != 2:
            raise ArgumentError(f"rnn_data_qparams must be (scale, shift), not {brief(self.rnn_data_qparams)}")

    @property
    def _accumulates(self) -> bool:
        """Whether dst is an input too."""
        return any(isinstance(post_op, Sum) for post_op in self.post_ops)

    def _given(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        return {name: dict(value) if isinstance(value, Mapping) else value for name, value in values.items() if value}

    def __hash__(self) -> int:
        return hash((self.post_ops, frozenset(self.scales.items()), frozenset(self.zero_points.items())))

    def __repr__(self) -> str:
        return f"Attributes({', '.join(f'{name}={value!r}' for name, value in self._given().items())})"


def values_and_axes(factor: float | PerAxis) -> tuple[tuple[Any, ...], Any]:
    return (factor.values, factor.axes) if isinstance(factor, PerAxis) else ((factor,), ())


def _numbers(name: str, values: Any) -> tuple[Any, ...]:
    try:
        array = np.asarray(values)
    except (MemoryError, RuntimeError, TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or not 0 < array.size <= _MOST_VALUES:
        raise ArgumentTypeError(f"{name} must be from 1 to 2**24 numbers, not {brief(values)}")
    return tuple(array.ravel().tolist())


def _factor(name: str, factor: Any) -> Any:
    if not isinstance(factor, PerAxis):
        factor, *more = _numbers(name, factor)
        if more:
            raise ArgumentTypeError(f"{name} has several values for one tensor: say where with PerAxis(values, axes)")
    values, _ = values_and_axes(factor)
    if name == "zero_points":
        if not all(isinstance(value, int) and abs(value) <= INT_MAX for value in values):
            raise ArgumentError(f"zero_points must be 32-bit integers, not {brief(values)}")
    elif not all(1 / FLOAT32_MAX <= abs(value) <= FLOAT32_MAX for value in values):
        raise ArgumentError(f"{name} must be finite in float32 and not zero, not {brief(values)}")
    return factor
