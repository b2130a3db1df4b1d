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

from dnnl_ffi._common.checks import as_bool, as_choice, as_float, as_instance, as_sequence, brief
from dnnl_ffi._common.symbol import Symbol, as_symbol
from dnnl_ffi._core.dims import as_axis
from dnnl_ffi._core.factors import Factor, PerCall, as_scale, as_zero_point
from dnnl_ffi._core.factors import PerAxis as PerAxis
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._generated.enums import AccumulationMode, DataType, FpmathMode, RoundingMode
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, UnimplementedError
from dnnl_ffi.post_ops import Depthwise, PostOp, Sum

if TYPE_CHECKING:
    from dnnl_ffi._core.attribute_binding import Binding

_MAX_POST_OPS = 32


@dataclass(frozen=True, kw_only=True)
class Dropout:
    """Zero each result with some probability `p`, and divide the others by `1 - p`, before the post-ops.

    Each call passes `dropout_probability` and `dropout_seed`. It needs oneDNN 3.6 or later, and any setting but the
    default needs 3.11.

    >>> dnnl.Attributes(dropout=dnnl.Dropout()).dropout.mask
    True
    """

    mask: bool = True
    """Whether there is a u8 output `dropout_mask`, which is 1 where the result was kept."""
    seed_data_type: DataType | str = "s32"
    """`s32` or `s64`."""
    use_offset: bool = False
    """Whether each call also passes `dropout_offset`, an s64 position in the sequence of random numbers."""
    host_scalars: bool = False
    """Whether the library gets these numbers as host scalars, and not in buffers."""

    def __post_init__(self) -> None:
        for name in ("mask", "use_offset", "host_scalars"):
            object.__setattr__(self, name, as_bool(name, getattr(self, name)))
        as_choice("seed_data_type", self.seed_data_type, ("s32", "s64"))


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


class ApplyToInt(Switch):
    """In C it is a part of `fpmath_mode`, and so it is in logs and in benchdnn."""

    def bind(self, name: str, value: bool, binding: Binding) -> None:
        mode = binding.problem.attributes.fpmath_mode or "strict"
        binding.set("fpmath_mode_v2", binding.abi.number("dnnl_fpmath_mode_t", mode), value)

    def read(self, name: str, library: Library, attr: Any) -> bool:
        mode = library.ffi.new("dnnl_fpmath_mode_t *")
        return bool(library._abi.get("int", library.c.dnnl_primitive_attr_get_fpmath_mode_v2, attr, mode))


@dataclass
class Mode(Kind):
    """A member of an enum, which is `dnnl_<name>_t` in C."""

    choices: type[Symbol]

    def check(self, name: str, value: Any) -> Symbol:
        return as_symbol(name, value, self.choices)

    def bind(self, name: str, value: str, binding: Binding) -> None:
        binding.set(name, binding.abi.number(f"dnnl_{name}_t", value))

    def read(self, name: str, library: Library, attr: Any) -> str | None:
        abi, enum = library._abi, f"dnnl_{name}_t"
        mode = abi.name(enum, abi.get(enum, getattr(abi.c, f"dnnl_primitive_attr_get_{name}"), attr))
        return None if mode == self.default else mode


class PostOpChain(Kind):
    def check(self, name: str, value: Any) -> tuple[PostOp, ...]:
        chain = as_sequence(name, value, _MAX_POST_OPS)
        for post_op in chain:
            if not isinstance(post_op, PostOp):
                raise ArgumentTypeError(f"{name} must hold objects of dnnl_ffi.post_ops, not {brief(post_op)}")
        kinds = [type(post_op) for post_op in chain]
        if Depthwise in kinds and (kinds.count(Depthwise) > 1 or Sum in kinds):
            raise ArgumentError(f"{name} with a Depthwise cannot also hold a Sum or a second Depthwise")
        return chain

    def bind(self, name: str, value: Sequence[PostOp], binding: Binding) -> None:
        dst = binding.dst
        for post_op in value:
            post_op._append(binding, dst)
            if isinstance(post_op, Depthwise):
                binding.tensors = post_op._quantized(dst)
                _, dst = binding.tensors["depthwise_dst"]

    def read(self, name: str, library: Library, attr: Any) -> list[PostOp]:
        abi, classes = library._abi, {each.__name__.lower(): each for each in get_args(PostOp)}
        chain = abi.get("const_dnnl_post_ops_t", abi.c.dnnl_primitive_attr_get_post_ops, attr)
        found = []
        for index in range(abi.c.dnnl_post_ops_len(chain)):
            kind = abi.name("dnnl_primitive_kind_t", abi.c.dnnl_post_ops_get_kind(chain, index))
            if kind not in classes:
                raise UnimplementedError(f"handle has a {kind} post-op: make it from an op and Attributes")
            found.append(classes[kind]._from_parameters(library, *abi.post_op(chain, index, kind)))
        return found


class Scales(Kind):
    def check(self, name: str, value: Any) -> Mapping[str, object]:
        return MappingProxyType({role: as_scale(name, each) for role, each in _items_by_role(name, value)})

    def bind(self, name: str, value: Mapping[str, Factor], binding: Binding) -> None:
        if binding.abi.version >= (3,):
            for role, factor in value.items():
                binding.add_factor(name, role, factor, "f32")
            return
        scales = {role: binding.plain_values(name, role, factor) for role, factor in value.items()}
        problem = binding.problem
        binding.abi.fold_scales(binding.handle, binding.chain, problem.name, scales, "bias" in problem.tensors())


class ZeroPoints(Kind):
    def check(self, name: str, value: Any) -> Mapping[str, object]:
        return MappingProxyType({role: as_zero_point(name, each) for role, each in _items_by_role(name, value)})

    def bind(self, name: str, value: Mapping[str, Factor], binding: Binding) -> None:
        for role, factor in value.items():
            binding.add_factor(name, role, factor, "s32")


class Rounding(Kind):
    def check(self, name: str, value: Any) -> Mapping[str, object]:
        modes = {role: as_symbol(name, mode, RoundingMode) for role, mode in _items_by_role(name, value)}
        for role in modes:
            as_choice(f"a key of {name}", role, ("dst", "diff_src", "diff_weights"))
        return MappingProxyType({role: mode for role, mode in modes.items() if mode != "environment"})

    def bind(self, name: str, value: Mapping[str, str], binding: Binding) -> None:
        is_backward = binding.problem.forward is not None
        for role, mode in value.items():
            if role.startswith("diff_") == is_backward:  # both directions may share their attributes
                binding.set("rounding", binding.tensor(name, role)[0], binding.abi.number("dnnl_rounding_mode_t", mode))
                binding.add_number("rounding_seed", "s32")


class DropoutKind(Kind):
    def check(self, name: str, value: Any) -> Dropout:
        return as_instance(name, value, Dropout)

    def bind(self, name: str, value: Dropout, binding: Binding) -> None:
        abi, dst = binding.abi, binding.tensor(name, "dst")[1]
        if None in dst.dims:
            raise UnimplementedError("dropout needs every size of dst: leave none to run time")
        mask = dst._like("any", data_type="u8")
        if value == Dropout():
            binding.set(name, mask.handle)
        else:
            binding.require(f"{value}", (3, 11))
            seed_type = abi.number("dnnl_data_type_t", value.seed_data_type)
            handle = mask.handle if value.mask else abi.make_desc("tag", 0, abi.dims([]), 0, 0, doing="omit the mask")
            binding.set("dropout_v2", handle, seed_type, value.use_offset, value.host_scalars)
        binding.add_number("dropout_probability", "f32", value.host_scalars)
        binding.add_number("dropout_seed", value.seed_data_type, value.host_scalars)
        if value.use_offset:
            binding.add_number("dropout_offset", "s64", value.host_scalars)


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
        scale = as_scale(name, value)
        if isinstance(scale, PerCall) or (isinstance(scale, PerAxis) and (scale.groups or scale.data_type)):
            raise ArgumentError(f"{name} must be a number, or a PerAxis without groups and data_type")
        return scale

    def bind(self, name: str, value: float | PerAxis, binding: Binding) -> None:
        # The reorder that packs the weights takes the same attribute.
        role = "dst" if binding.problem.name == "reorder" else self.role
        _, mask, values = binding.plain_values(name, role, value)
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
    scales: Mapping[str, float | PerAxis | PerCall] = field(default_factory=dict, metadata={"kind": Scales()})
    """By argument name, such as `src`, `weights` or `dst`. Each is one number, a `PerAxis`, or a `PerCall`."""
    zero_points: Mapping[str, int | PerAxis | PerCall] = field(default_factory=dict, metadata={"kind": ZeroPoints()})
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
    apply_to_int: bool = field(default=False, metadata={"kind": ApplyToInt(since=(3, 4))})
    """Whether integer weights may be converted to floats, of the precision that `fpmath_mode` allows. A product of
    float data and integer weights needs it. It needs oneDNN 3.4 or later."""
    accumulation_mode: AccumulationMode | str | None = field(
        default=None, metadata={"kind": Mode(AccumulationMode, since=(3, 4), option="acc-mode", default="strict")}
    )
    """The type of partial sums: `strict` (f32 or s32, the default), `relaxed` or `any` (they may have src's or dst's
    type), `f32`, `s32` or `f16`. Any but the default needs oneDNN 3.4 or later."""
    rounding_mode: Mapping[str, RoundingMode | str] = field(
        default_factory=dict, metadata={"kind": Rounding(since=(3, 6))}
    )
    """For `dst`, `diff_src` or `diff_weights`: `environment`, which is the default, or `stochastic`. With the latter,
    each call passes an s32 `rounding_seed`. It needs oneDNN 3.6 or later."""
    dropout: Dropout | None = field(default=None, metadata={"kind": DropoutKind(since=(3, 6))})
    """A `Dropout`."""
    precomputed_reductions: Mapping[str, PerAxis | PerCall] = field(
        default_factory=dict, metadata={"kind": ZeroPoints(since=(3, 10))}
    )
    """For `src`: its s32 sums over each group along K, which an 8-bit matmul multiplies by the weights' zero points
    and otherwise has to work out. It needs oneDNN 3.10 or later."""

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

    def _without_negative_axes(self, tensors: Mapping[str, MemoryDesc]) -> Attributes:
        """The same attributes, with each axis counted from the front of the tensor that it belongs to."""

        def counted(value: Any, role: str) -> Any:
            if role not in tensors or min(getattr(value, "axes", ()), default=0) >= 0:
                return value
            return dataclasses.replace(value, axes=[as_axis(axis, tensors[role].dims) for axis in value.axes])

        given, changed = self._given(), {}
        for name, value in given.items():
            if isinstance(kind := KINDS[name], RnnWeights):
                value = counted(value, kind.role if kind.role in tensors else "dst")
            elif isinstance(value, dict):
                value = {role: counted(each, role) for role, each in value.items()}
            elif isinstance(value, tuple):
                value = tuple(counted(each, "dst") for each in value)
            changed[name] = value
        return self if changed == given else Attributes(**changed)

    def __hash__(self) -> int:
        values = self._given().values()
        return hash(tuple(frozenset(value.items()) if isinstance(value, dict) else value for value in values))

    def __repr__(self) -> str:
        return f"Attributes({', '.join(f'{name}={value!r}' for name, value in self._given().items())})"


KINDS: dict[str, Kind] = {each.name: each.metadata["kind"] for each in dataclasses.fields(Attributes)}
