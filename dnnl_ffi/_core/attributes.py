"""What modifies a primitive: post-ops, quantization and modes.

Each attribute is one field of `Attributes`, whose metadata gives its kind. The kind checks the value and hands it to
the library. `_cases/attribute_syntax.py` reads and writes each kind in the syntax of logs and of benchdnn.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from dnnl_ffi._common.checks import FLOAT32_MAX, INT_MAX, as_bool, as_float, as_instance, as_ints, as_sequence, brief
from dnnl_ffi._common.symbol import Symbol, as_symbol
from dnnl_ffi._core.fields import Ints
from dnnl_ffi._core.library import Library
from dnnl_ffi._generated.enums import FpmathMode
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, UnimplementedError
from dnnl_ffi.post_ops import PostOp, Sum

if TYPE_CHECKING:
    from dnnl_ffi._core.attribute_binding import Binding

_MAX_POST_OPS = 32
_MAX_VALUES = 2**24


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


def values_and_axes(factor: float | PerAxis) -> tuple[tuple[Any, ...], Any]:
    return (factor.values, factor.axes) if isinstance(factor, PerAxis) else ((factor,), ())


def _numbers(name: str, values: Any) -> tuple[Any, ...]:
    try:
        array = np.asarray(values)
    except (MemoryError, RuntimeError, TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or not 0 < array.size <= _MAX_VALUES:
        raise ArgumentTypeError(f"{name} must be from 1 to 2**24 numbers, not {brief(values)}")
    return tuple(array.ravel().tolist())


def _as_factor(name: str, factor: Any) -> float | PerAxis:
    if isinstance(factor, PerAxis):
        return factor
    values: tuple[float, ...] = _numbers(name, factor)
    if len(values) > 1:
        raise ArgumentTypeError(f"{name} has several values for one tensor: say where with PerAxis(values, axes)")
    return values[0]


def _as_scale(name: str, scale: Any) -> float | PerAxis:
    values, _ = values_and_axes(checked := _as_factor(name, scale))
    if not all(1 / FLOAT32_MAX <= abs(value) <= FLOAT32_MAX for value in values):
        raise ArgumentError(f"{name} must be finite in float32 and not zero, not {brief(values)}")
    return checked


def _as_zero_point(name: str, zero_point: Any) -> float | PerAxis:
    values, _ = values_and_axes(checked := _as_factor(name, zero_point))
    if not all(isinstance(value, int) and abs(value) <= INT_MAX for value in values):
        raise ArgumentError(f"{name} must be 32-bit integers, not {brief(values)}")
    return checked


def _items_by_role(name: str, value: Any) -> list[tuple[str, Any]]:
    if not isinstance(value, Mapping):
        raise ArgumentTypeError(f"{name} must be a dict by argument name, such as {{'src': 2}}")
    return [(as_instance(f"a key of {name}", role, str), value[role]) for role in value]


@dataclass(kw_only=True)
class Kind(abc.ABC):
    """How attributes of one sort are checked, set and read back. Each method gets the attribute's name."""

    since: tuple[int, int] = (2, 0)
    """The first version of oneDNN that has the attribute."""
    option: str = ""
    """What follows `attr-` in logs and in benchdnn, if that is not the attribute's name with hyphens."""
    default: str | None = None
    """What the library is given if the attribute is left out."""

    @abc.abstractmethod
    def check(self, name: str, value: Any) -> object:
        """The value in the form that `Attributes` keeps."""

    @abc.abstractmethod
    def bind(self, name: str, value: Any, binding: Binding) -> None:
        """Set it on the library's handle."""

    def read(self, name: str, library: Library, attr: Any) -> object:
        """Its value in a handle that someone else made, or None if it is not read back."""
        return None


class Switch(Kind):
    """On or off. It is off by default."""

    def check(self, name: str, value: Any) -> bool:
        return as_bool(name, value)

    def bind(self, name: str, value: bool, binding: Binding) -> None:
        binding.set(name, value)

    def read(self, name: str, library: Library, attr: Any) -> bool:
        return bool(library._abi.get("int", getattr(library.c, f"dnnl_primitive_attr_get_{name}"), attr))


@dataclass
class Mode(Kind):
    """A member of an enum, which is `dnnl_<name>_t` in C."""

    choices: type[Symbol]

    def check(self, name: str, value: Any) -> Symbol:
        return as_symbol(name, value, self.choices)

    def bind(self, name: str, value: str, binding: Binding) -> None:
        binding.set(name, binding.abi.number(f"dnnl_{name}_t", value))


class PostOpChain(Kind):
    def check(self, name: str, value: Any) -> tuple[PostOp, ...]:
        chain = as_sequence(name, value, _MAX_POST_OPS)
        for post_op in chain:
            if not isinstance(post_op, PostOp):
                raise ArgumentTypeError(f"{name} must hold objects of dnnl_ffi.post_ops, not {brief(post_op)}")
        return chain

    def bind(self, name: str, value: Sequence[PostOp], binding: Binding) -> None:
        dst = binding.dst
        for post_op in value:
            post_op._append(binding, dst)

    def read(self, name: str, library: Library, attr: Any) -> list[PostOp]:
        abi, classes = library._abi, {each.__name__.lower(): each for each in get_args(PostOp)}
        chain = abi.get("const_dnnl_post_ops_t", abi.c.dnnl_primitive_attr_get_post_ops, attr)
        found = []
        for index in range(abi.c.dnnl_post_ops_len(chain)):
            kind = abi.name("dnnl_primitive_kind_t", abi.c.dnnl_post_ops_get_kind(chain, index))
            if kind not in classes:
                raise UnimplementedError(f"handle has a {kind} post-op, which only the raw level can run")
            found.append(classes[kind]._from_parameters(library, *abi.post_op(chain, index, kind)))
        return found


class Scales(Kind):
    def check(self, name: str, value: Any) -> Mapping[str, object]:
        return MappingProxyType({role: _as_scale(name, each) for role, each in _items_by_role(name, value)})

    def bind(self, name: str, value: Mapping[str, float | PerAxis], binding: Binding) -> None:
        abi, problem = binding.abi, binding.problem
        scales = {role: binding.factors(name, role, each) for role, each in value.items()}
        if abi.set_scales(binding.handle, binding.chain, problem.name, scales, "bias" in problem.tensors()):
            for argument, _, values in scales.values():
                binding.constants[abi.c.DNNL_ARG_ATTR_SCALES | argument] = np.array(values, np.float32)


class ZeroPoints(Kind):
    def check(self, name: str, value: Any) -> Mapping[str, object]:
        return MappingProxyType({role: _as_zero_point(name, each) for role, each in _items_by_role(name, value)})

    def bind(self, name: str, value: Mapping[str, int | PerAxis], binding: Binding) -> None:
        for role, each in value.items():
            argument, mask, values = binding.factors(name, role, each)
            binding.abi.set_zero_point(binding.handle, argument, mask)
            binding.constants[binding.abi.c.DNNL_ARG_ATTR_ZERO_POINTS | argument] = np.array(values, np.int32)


class RnnData(Kind):
    def check(self, name: str, value: Any) -> tuple[float, ...]:
        pair = tuple(as_float(name, each) for each in as_sequence(name, value))
        if len(pair) != 2:
            raise ArgumentError(f"{name} must be (scale, shift), not {brief(pair)}")
        return pair

    def bind(self, name: str, value: tuple[float, float], binding: Binding) -> None:
        binding.set(name, *value)


@dataclass
class RnnWeights(Kind):
    role: str
    """The weights that it quantizes."""
    channel_axes: tuple[int, ...]
    """Their axes along which it may vary."""

    def check(self, name: str, value: Any) -> float | PerAxis:
        return _as_scale(name, value)

    def bind(self, name: str, value: float | PerAxis, binding: Binding) -> None:
        # The reorder that packs the weights takes the same attribute.
        _, mask, values = binding.factors(name, "dst" if binding.problem.name == "reorder" else self.role, value)
        binding.set(name, len(values), mask, values)


@dataclass(frozen=True, kw_only=True, repr=False)
class Attributes:
    """What modifies a primitive. The meaning is oneDNN 3.x's on every build; what 2.x cannot express is refused.

    A stored value `q` stands for `scale * (q - zero_point)`. So the inputs are scaled first; then come the operation,
    the bias and the post-ops; and the result is divided by dst's scale and offset by its zero point.
    Softmax and the normalizations are an exception: they apply src's scale to their result.

    >>> dnnl.Attributes(post_ops=[dnnl.post_ops.Sum()], scales={"src": 0.5})
    Attributes(post_ops=(Sum(scale=1.0, zero_point=0, data_type=None),), scales={'src': 0.5})
    """

    post_ops: Sequence[PostOp] = field(default=(), metadata={"kind": PostOpChain()})
    """At most 32, applied in order."""
    scales: Mapping[str, float | PerAxis] = field(default_factory=dict, metadata={"kind": Scales()})
    """By argument name, such as `src`, `weights` or `dst`."""
    zero_points: Mapping[str, int | PerAxis] = field(default_factory=dict, metadata={"kind": ZeroPoints()})
    """By argument name."""
    fpmath_mode: FpmathMode | str | None = field(
        default=None, metadata={"kind": Mode(FpmathMode, option="fpmath", default="strict")}
    )
    """The narrower type that f32 arithmetic may use: `bf16`, `f16`, `tf32` or `any`. The default is `strict`, whatever
    `ONEDNN_DEFAULT_FPMATH_MODE` says."""
    rnn_data_qparams: Sequence[float] | None = field(default=None, metadata={"kind": RnnData()})
    """`(scale, shift)` of a recurrent cell's 8-bit data: `q = scale * x + shift`."""
    rnn_weights_qparams: float | PerAxis | None = field(
        default=None, metadata={"kind": RnnWeights("weights_layer", (3, 4))}
    )
    """The factor from its weights to their 8-bit form: one, or one along axes (3, 4) for each gate and channel."""
    rnn_weights_projection_qparams: float | PerAxis | None = field(
        default=None, metadata={"kind": RnnWeights("weights_projection", (3,))}
    )
    """The same for an LSTM's projection: one, or one along axis 3."""
    deterministic: bool = field(default=False, metadata={"kind": Switch(since=(3, 4))})
    """Whether to take only kernels that give the same bits on every run, with the same build, CPU and threads. It
    needs oneDNN 3.4 or later."""

    def __post_init__(self) -> None:
        for each in dataclasses.fields(self):
            if (value := getattr(self, each.name)) is not each.default:
                object.__setattr__(self, each.name, KINDS[each.name].check(each.name, value))

    @property
    def _accumulates(self) -> bool:
        """Whether dst is an input too."""
        return any(isinstance(post_op, Sum) for post_op in self.post_ops)

    def _given(self) -> dict[str, Any]:
        """The attributes that are set, by name."""
        values = {name: getattr(self, name) for name in KINDS}
        return {name: dict(value) if isinstance(value, Mapping) else value for name, value in values.items() if value}

    def __hash__(self) -> int:
        values = self._given().values()
        return hash(tuple(frozenset(value.items()) if isinstance(value, dict) else value for value in values))

    def __repr__(self) -> str:
        return f"Attributes({', '.join(f'{name}={value!r}' for name, value in self._given().items())})"


KINDS: dict[str, Kind] = {each.name: each.metadata["kind"] for each in dataclasses.fields(Attributes)}
