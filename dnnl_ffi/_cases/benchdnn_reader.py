"""From a benchdnn problem to a case, with the defaults of benchdnn 3.13."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from dnnl_ffi._cases import shapes
from dnnl_ffi._cases.attribute_syntax import OPTIONS, SYNTAX, read_attribute, recurrent_quantization
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.layouts import dense_strides, from_benchdnn_tag, tag_of
from dnnl_ffi._cases.masks import masked
from dnnl_ffi._cases.operations import CELLS, backward_of
from dnnl_ffi._cases.values import UnsupportedError, algorithm, data_type, integer, number
from dnnl_ffi._common.checks import brief
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.benchdnn import Problem
from dnnl_ffi.formats.descriptors import WINDOW, Dims, read_dims, read_sizes, read_window

T = TypeVar("T")

INVALID = "benchdnn holds it invalid"
POOLING = {"max": "max", "avg_np": "avg_exclude_padding", "avg_p": "avg_include_padding"}
DIRECTIONS = {
    "left2right": "left2right",
    "right2left": "right2left",
    "concat": "bidirectional_concat",
    "sum": "bidirectional_sum",
}
SCALINGS = {"weights_layer": "scaling", "weights_projection": "scaling-proj"}
DEFAULT_CELL = "vanilla_rnn"
RELU_SLOPE = 0.9  # of a vanilla RNN; benchdnn has no option for it
_FLOAT_CELLS = ("f32", "bf16", "f16", "bf16f32", "f16f32")
_INT8_CELLS = [
    name.replace("q", sign) for sign in "us" for name in ("q8q8q8q8", "q8q8q8f32", "f32q8f32q8", "f32q8f32f32")
]
CONFIGURATIONS = (*_FLOAT_CELLS, *_INT8_CELLS)


class _Options:
    """A problem's options. Reading one removes it, so those that are left at the end are not supported."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.unread = dict(given)

    def take(self, name: str, default: str = "") -> str:
        return self.unread.pop(name, default)

    def read(self, name: str, default: str, convert: Callable[[str], T]) -> T:
        value = self.take(name, default)
        try:
            return convert(value)
        except (UnsupportedError, ArgumentError) as error:
            raise UnsupportedError(f"--{name}: {error}") from None

    def choice(self, name: str, *choices: str) -> str:
        """The option's value, which must be one of `choices`. The first is the default."""
        value = self.take(name, choices[0])
        if value.lower() not in choices:
            raise UnsupportedError(f"--{name}={value[:40]} is not supported")
        return value.lower()

    def flag(self, name: str, default: bool = False) -> bool:
        return self.choice(name, str(int(default)), "true", "false", "1", "0") in ("true", "1")

    def override(self, sizes: dict[str, int], *names: str) -> dict[str, int]:
        return sizes | {name: size for name in names if (size := self.read(name, "0", integer))}

    def data_types(self, count: int) -> list[str]:
        if "cfg" in self.unread:  # before 3.1, as in u8s8f32
            return self.read("cfg", "", lambda text: _data_types(re.findall("[a-z]+[0-9]+|.+", text), count))
        return self.read("dt", "f32", lambda text: _data_types(text.split(":"), count))

    def tensor(self, dims: Dims, stored_as: str, option: str, default: str = "any") -> Tensor:
        return Tensor(dims, stored_as, self.read(option, default, lambda tag: from_benchdnn_tag(tag, dims)))


def to_case(problem: Problem) -> Case:
    """Raises `ArgumentError` where benchdnn would stop, and `UnsupportedError` for a problem to skip."""
    options = _Options(problem.options)
    case = _DRIVERS[problem.driver](options, problem.descriptor.strip("\"'"))
    attributes = {**case.attributes, **_attributes(options, case)}
    options.choice("attr-scratchpad", "library", "user")
    options.choice("engine", "cpu", "cpu:0")
    options.choice("cpu-isa-hints", "none")
    skipped = f"{options.take('skip-impl')},{options.take('global-skip-impl')}"
    for name in options.unread:
        raise UnsupportedError(f"--{name[:40]} is not supported")
    return dataclasses.replace(case, attributes=attributes, skipped_kernels=tuple(re.findall("[^,\"']+", skipped)))


def cell_data_types(configuration: str) -> dict[str, str]:
    """The data types that a `--cfg` gives a cell's tensors, by role. Any other tensor is f32."""
    names = re.findall("[a-z]+[0-9]+", configuration)
    if len(names) == 4:
        weights = dict.fromkeys(("weights_layer", "weights_iter", "weights_projection"), "s8")
        data = dict(zip(("src_iter", "src_layer", "dst_iter", "dst_layer"), names, strict=True))
        return weights | data | {"attention": names[1]}
    roles = ["src_layer", "src_iter", "attention", "weights_layer", "weights_iter", "dst_layer", "dst_iter"]
    return dict.fromkeys([*roles, *(["src_iter_c", "dst_iter_c", "bias"] if len(names) == 1 else [])], names[0])


def _attributes(options: _Options, case: Case) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in sorted(SYNTAX, key=lambda name: SYNTAX[name].forward_only):  # the modes come first
        if (option := OPTIONS[name]) in options.unread:
            read = functools.partial(read_attribute, name, case=case, read_tag=from_benchdnn_tag)
            found |= options.read(option, "", read)
    for name in found:
        if case.backward and SYNTAX[name].forward_only:
            raise UnsupportedError(f"--{OPTIONS[name]} is not supported for a backward pass")
    return found


def _data_types(names: list[str], count: int) -> list[str]:
    if len(names) not in (1, count):
        raise UnsupportedError(f"it takes one data type or {count}")
    return [data_type(name) for name in names] * (count // len(names))


def _unnamed(descriptor: str) -> str:
    """The descriptor without the problem's name, which may follow the sizes after an `n`."""
    return descriptor.partition("n")[0].removesuffix("_")


def _two_tensors(descriptor: str) -> tuple[Dims, Dims]:
    dims = read_dims(_unnamed(descriptor))
    if len(dims) != 2:
        raise ArgumentError(f"{brief(descriptor)} must be the dims of two tensors, such as 4x8:8x2")
    return dims[0], dims[1] + (1,) * (len(dims[0]) - len(dims[1]))


def _named_sizes(descriptor: str, required: str, optional: str) -> dict[str, int]:
    sizes = {"mb": 2} | read_sizes(_unnamed(descriptor), required, f"mb {optional}")
    for name in required.split():
        if not sizes[name]:
            raise ArgumentError(f"{name} is 0 in {brief(descriptor)}")
    return sizes


def _prop_kind(direction: str) -> str:
    return "forward_inference" if direction == "fwd_i" else "forward_training"


def _pool(options: _Options, descriptor: str) -> Case:
    sizes = options.override(_named_sizes(descriptor, "ic", WINDOW), "mb")
    axes = read_window(sizes)
    dims, (src_type, dst_type) = shapes.pooling_dims(sizes, axes), options.data_types(2)
    direction = options.choice("dir", "fwd_d", "fwd_i", "bwd_d")
    name = options.choice("alg", *POOLING, *(f"pooling_{name}" for name in POOLING.values()))
    name = POOLING.get(name, name.removeprefix("pooling_"))
    if name == "avg_exclude_padding" and any(max(axis.left, axis.right) >= axis.kernel for axis in axes):
        raise UnsupportedError(f"{INVALID}: a window of avg_np lies wholly in the padding")
    tensors = {"src": options.tensor(dims["src"], src_type, "tag", "abx"), "dst": Tensor(dims["dst"], dst_type, "any")}
    settings = {"algorithm": name, "kernel": [axis.kernel for axis in axes], "prop_kind": _prop_kind(direction)}
    settings |= shapes.window_settings(axes, (axis.right for axis in axes))
    return Case("PoolingForward", tensors, settings, backward="PoolingBackward" if direction == "bwd_d" else None)


def _reduction(options: _Options, descriptor: str) -> Case:
    src, dst = _two_tensors(descriptor)
    tensors = {
        "src": options.tensor(src, options.read("sdt", "f32", data_type), "stag", "abx"),
        "dst": options.tensor(dst, options.read("ddt", "f32", data_type), "dtag"),
    }
    name = options.read("alg", "sum", lambda name: algorithm(name.lower(), "reduction"))
    settings: dict[str, Any] = {"algorithm": name}
    settings |= {"p": options.read("p", "1", number), "eps": options.read("eps", "0", number)}
    if "norm" in name and (tensors["src"].data_type[0] in "su" or settings["p"] < 1):
        raise UnsupportedError(f"{INVALID}: a norm needs floats, and p of at least 1")
    return Case("Reduction", tensors, settings)


def _weighted_tensors(options: _Options, dims: Mapping[str, Dims]) -> dict[str, Tensor]:
    tensors = {}
    strides = options.take("strides", "::").split(":")
    if len(strides) != 3:
        raise UnsupportedError("--strides takes SRC:WEIGHTS:DST, of which any may be empty")
    for role, stored_as, steps in zip(("src", "weights", "dst"), options.data_types(3), strides, strict=True):
        tensor = options.tensor(dims[role], stored_as, f"{role[0]}tag")
        tensors[role] = tensor._replace(layout=read_dims(steps)[0]) if steps else tensor
    return tensors


def _bias_type(options: _Options) -> str | None:
    option = "bia_dt" if "bia_dt" in options.unread else "bia-dt"
    return options.read(option, "undef", lambda name: None if name == "undef" else data_type(name))


def _conv(options: _Options, descriptor: str) -> Case:
    sizes = options.override(_named_sizes(descriptor, "ic oc", f"g {WINDOW}"), "mb")
    axes = read_window(sizes)
    dims = shapes.convolution_dims(sizes, axes)
    tensors, bias = _weighted_tensors(options, dims), _bias_type(options)
    direction = options.choice("dir", "fwd_b", "fwd_d", "fwd_i", "bwd_d", "bwd_w", "bwd_wb")
    if direction in ("fwd_b", "bwd_wb"):
        bias = "f64" if tensors["weights"].data_type == "f64" else "f32"
    if bias:
        tensors["bias"] = Tensor(dims["bias"], bias, "any")
    names = ("direct", "wino", "auto", "convolution_direct", "convolution_winograd", "convolution_auto")
    name = options.choice("alg", *names).removeprefix("convolution_")
    settings = {"algorithm": "winograd" if name == "wino" else name, "prop_kind": _prop_kind(direction)}
    settings |= shapes.window_settings(axes, (axis.right for axis in axes))
    if direction.startswith("fwd"):
        return Case("ConvolutionForward", tensors, settings)
    hint, gradients = shapes.weighted_passes(tensors, of_weights=direction != "bwd_d")
    backward = "ConvolutionBackwardData" if direction == "bwd_d" else "ConvolutionBackwardWeights"
    return Case("ConvolutionForward", hint, settings, backward=backward, backward_tensors=gradients)


def _matmul(options: _Options, descriptor: str) -> Case:
    options.choice("grouped", "")  # it changes what the descriptor means
    src, weights = _two_tensors(descriptor)
    dst = shapes.product_dims(src, weights)
    tensors = _weighted_tensors(options, {"src": src, "weights": weights, "dst": dst})
    bias, bias_mask, rank = _bias_type(options), options.read("bia_mask", "2", integer), len(dst)
    masks = options.read("runtime_dims_masks", "0", lambda text: [integer(mask) for mask in f"{text}:0".split(":")])
    if (masks[0] >> rank - 1 ^ masks[1] >> rank - 2) & 1 or (masks[0] ^ masks[1]) % (1 << rank - 2):
        raise UnsupportedError(f"{INVALID}: the run-time masks disagree on K or on the batch")
    if bias:
        tensors["bias"] = Tensor(masked(dst, bias_mask), bias, from_benchdnn_tag("abx" if any(masks) else "any", dst))
    return Case("Matmul", shapes.sized_at_run_time(tensors, masks, bias_mask))


def _rnn(options: _Options, descriptor: str) -> Case:
    sizes = options.override({"l": 1, "t": 1} | _named_sizes(descriptor, "sic", "l t slc dhc dic"), "l", "t", "mb")
    for name, default in [("slc", "sic"), ("dhc", "sic"), ("dic", "dhc")]:
        sizes[name] = sizes.get(name) or sizes[default]
    cell, direction = options.choice("alg", DEFAULT_CELL, *CELLS), DIRECTIONS[options.choice("direction", *DIRECTIONS)]
    extras = [name for name in ("peephole", "projection") if options.flag(f"with-{name}")]
    dense = options.flag("trivial-strides", default=True)
    tags = options.take("tag", "any" if dense else "abx:any:abx").split(":")  # as before benchdnn had --tag
    if len(tags) not in (1, 3):
        raise UnsupportedError("--tag takes one tag, or SRC:WEIGHTS:DST")
    tags *= 3 // len(tags)
    if reason := _invalid_cell(cell, sizes, direction, extras, open_but_strided=not dense and "any" in tags[::2]):
        raise UnsupportedError(f"{INVALID}: {reason}")

    configuration, prop = options.choice("cfg", *CONFIGURATIONS), options.choice("prop", "fwd_i", "fwd_d", "bwd_dw")
    data_types, dims = cell_data_types(configuration), shapes.recurrent_dims(sizes, cell, direction)
    layouts = {"src_layer": tags[0], "src_iter": "abx", "weights_layer": tags[1], "weights_iter": tags[1]}
    layouts |= {"bias": "any", "dst_layer": tags[2], "dst_iter": "abx"}
    layouts |= {"src_iter_c": "abx", "dst_iter_c": "abx"} if cell == "vanilla_lstm" else {}
    layouts |= {"attention": "abx"} if cell.endswith("augru") else {}
    layouts |= {f"weights_{name}": "abx" if name == "peephole" else "any" for name in extras}
    tensors = {
        role: Tensor(dims[role], data_types.get(role, "f32"), from_benchdnn_tag(layouts[role], dims[role]))
        for role in layouts
    }
    if not dense:
        tensors |= {role: _with_gaps(tensor) for role, tensor in tensors.items() if role.startswith(("src", "dst"))}

    settings: dict[str, Any] = {"direction": direction, "prop_kind": _prop_kind(prop)}
    activation = options.choice("activation", "relu", "tanh", "logistic", "undef")
    if cell == "vanilla_rnn":
        settings |= {"activation": activation, "alpha": RELU_SLOPE}
    options.choice("skip-nonlinear", "false", "0")
    per_channel = [role for role, name in SCALINGS.items() if options.choice(name, "common", "per_oc") == "per_oc"]
    attributes = {}
    if configuration in _INT8_CELLS:
        attributes = recurrent_quantization(tensors, [64, 64 if "u8" in configuration else 0], per_channel)
    overwrite = options.choice("flags", "", "o")
    case = Case(CELLS[cell].__name__, tensors, settings, attributes)
    return _backward_cell(case, cell, bool(overwrite)) if prop == "bwd_dw" else case


def _invalid_cell(cell: str, sizes: dict[str, int], direction: str, extras: list[str], open_but_strided: bool) -> str:
    state = sizes["dic"]
    faults = {
        "without a projection, dic must be dhc": "projection" not in extras and sizes["dhc"] != state,
        "with several layers, slc must be dic": sizes["l"] > 1 and sizes["slc"] != state,
        "with several steps or a GRU, sic must be dic": (sizes["t"] > 1 or "gru" in cell) and sizes["sic"] != state,
        "AUGRU has one layer, left to right": "augru" in cell and (sizes["l"], direction) != (1, "left2right"),
        "only LSTM has peepholes and a projection": extras and cell != "vanilla_lstm",
        "--trivial-strides=false needs tags other than any": open_but_strided,
    }
    return next((reason for reason, found in faults.items() if found), "")


def _with_gaps(tensor: Tensor) -> Tensor:
    """The tensor with one unused element after each step of a layer, or after each row of a state."""
    dims = tensor.dims
    if len(dims) == 4:
        return tensor._replace(layout=dense_strides("abcd", (*dims[:3], dims[3] + 1)))
    tag = str(tag_of(tensor))
    if sorted(tag) != list("abc"):
        raise UnsupportedError(f"--trivial-strides=false is not supported with the tag {tag}")
    strides = list(dense_strides(tag, dims))
    strides[strides.index(max(strides))] += 1
    return tensor._replace(layout=tuple(strides))


def _backward_cell(forward: Case, cell: str, overwrite: bool) -> Case:
    """A layout that is given for the weights applies to their gradients. The forward pass chooses its own."""
    weights = {role: forward.tensors[role] for role in ("weights_layer", "weights_iter")}
    given = {role: tensor for role, tensor in weights.items() if tensor.layout != "any"}
    return dataclasses.replace(
        forward,
        tensors={**forward.tensors, **{role: tensor._replace(layout="any") for role, tensor in weights.items()}},
        backward=backward_of(CELLS[cell]),
        backward_tensors={f"diff_{role}": tensor._replace(data_type="f32") for role, tensor in given.items()},
        backward_settings={"diff_weights_overwrite": True} if overwrite else {},
    )


_DRIVERS = {"pool": _pool, "reduction": _reduction, "rnn": _rnn, "conv": _conv, "matmul": _matmul}
