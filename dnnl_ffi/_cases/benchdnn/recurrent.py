"""The driver of the recurrent cells, with the defaults of benchdnn 3.13."""

from __future__ import annotations

import re
from collections.abc import Mapping

from dnnl_ffi._cases import shapes
from dnnl_ffi._cases.attribute_syntax import recurrent_quantization
from dnnl_ffi._cases.benchdnn.draft import INVALID, Draft
from dnnl_ffi._cases.benchdnn.parts import Part, forward_direction, only, prop_kind
from dnnl_ffi._cases.benchdnn.sizes import named_sizes
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.layouts import dense_strides, from_benchdnn_tag, require_tag, tag_of
from dnnl_ffi._cases.operations import CELLS, backward_of
from dnnl_ffi._cases.values import UnsupportedError

_DIRECTIONS = {
    "left2right": "left2right",
    "right2left": "right2left",
    "concat": "bidirectional_concat",
    "sum": "bidirectional_sum",
}
_SCALINGS = {"weights_layer": "scaling", "weights_projection": "scaling-proj"}
DEFAULT_CELL = "vanilla_rnn"
_RELU_SLOPE = 0.9  # of a vanilla RNN; benchdnn has no option for it
_FLOAT_CELLS = ("f32", "bf16", "f16", "bf16f32", "f16f32")
_INT8_CELLS = [
    name.replace("q", sign) for sign in "us" for name in ("q8q8q8q8", "q8q8q8f32", "f32q8f32q8", "f32q8f32f32")
]
_CONFIGURATIONS = (*_FLOAT_CELLS, *_INT8_CELLS)


def _read(draft: Draft) -> None:
    options = draft.options
    sizes = options.override({"l": 1, "t": 1} | named_sizes(draft, "sic", "l t slc dhc dic"), "l", "t")
    for name, default in [("slc", "sic"), ("dhc", "sic"), ("dic", "dhc")]:
        sizes[name] = sizes.get(name) or sizes[default]
    cell, direction = (
        options.choice("alg", DEFAULT_CELL, *CELLS),
        _DIRECTIONS[options.choice("direction", *_DIRECTIONS)],
    )
    extras = [name for name in ("peephole", "projection") if options.flag(f"with-{name}")]
    dense = options.flag("trivial-strides", default=True)
    tags = options.take("tag", "any" if dense else "abx:any:abx").split(":")  # as before benchdnn had --tag
    if len(tags) not in (1, 3):
        raise UnsupportedError("--tag takes one tag, or SRC:WEIGHTS:DST")
    tags *= 3 // len(tags)
    if reason := _invalid_cell(cell, sizes, direction, extras, open_but_strided=not dense and "any" in tags[::2]):
        raise UnsupportedError(f"{INVALID}: {reason}")

    configuration, prop = options.choice("cfg", *_CONFIGURATIONS), options.choice("prop", "fwd_i", "fwd_d", "bwd_dw")
    data_types, dims = _cell_data_types(configuration), shapes.recurrent_dims(sizes, cell, direction)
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

    draft.operation, draft.tensors = CELLS[cell], tensors
    draft.settings = {"direction": direction, "prop_kind": prop_kind(prop)}
    activation = options.choice("activation", "relu", "tanh", "logistic", "undef")
    if cell == "vanilla_rnn":
        draft.settings |= {"activation": activation, "alpha": _RELU_SLOPE}
    per_channel = [role for role, name in _SCALINGS.items() if options.choice(name, "common", "per_oc") == "per_oc"]
    if configuration in _INT8_CELLS:
        draft.attributes = recurrent_quantization(tensors, [64, 64 if "u8" in configuration else 0], per_channel)
    overwrite = options.choice("flags", "", "o")
    if prop == "bwd_dw":
        _make_backward(draft)
        draft.backward_settings = {"diff_weights_overwrite": True} if overwrite else {}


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


def _cell_data_types(configuration: str) -> dict[str, str]:
    """The data types that a `--cfg` gives a cell's tensors, by role. Any other tensor is f32."""
    names = re.findall("[a-z]+[0-9]+", configuration)
    if len(names) == 4:
        weights = dict.fromkeys(("weights_layer", "weights_iter", "weights_projection"), "s8")
        data = dict(zip(("src_iter", "src_layer", "dst_iter", "dst_layer"), names, strict=True))
        return weights | data | {"attention": names[1]}
    roles = ["src_layer", "src_iter", "attention", "weights_layer", "weights_iter", "dst_layer", "dst_iter"]
    return dict.fromkeys([*roles, *(["src_iter_c", "dst_iter_c", "bias"] if len(names) == 1 else [])], names[0])


def _make_backward(draft: Draft) -> None:
    """A layout that is given for the weights applies to their gradients. The forward pass chooses its own."""
    draft.backward = backward_of(draft.operation)
    for role in ("weights_layer", "weights_iter"):
        if draft.tensors[role].layout != "any":
            draft.backward_tensors[f"diff_{role}"] = draft.tensors[role]._replace(data_type="f32")
            draft.change(role, layout="any")


def _write(case: Case) -> dict[str, str]:
    tensors, settings = case.tensors, case.settings
    src, weights = tensors["src_layer"], case.backward_tensors.get("diff_weights_layer", tensors["weights_layer"])
    cell = next(cell for cell, operation in CELLS.items() if case.op == operation.__name__)
    fitting = [
        name
        for name in _CONFIGURATIONS
        if all(_cell_data_types(name).get(role, "f32") == item.data_type for role, item in tensors.items())
    ]
    activation = settings.get("activation", "tanh").removeprefix("eltwise_") if cell == "vanilla_rnn" else "undef"
    if not fitting or (activation == "relu" and settings.get("alpha") != _RELU_SLOPE):
        raise UnsupportedError("the driver has no such data types, or no such slope")
    dense = tag_of(src) is not None
    layers = [src, tensors.get("dst_layer", src._replace(layout="abc"))]
    first, last = (require_tag(layer if dense else _without_gaps(layer)) for layer in layers)
    directions = {ours: theirs for theirs, ours in _DIRECTIONS.items()}
    options = {
        "prop": "BWD_DW" if case.backward else forward_direction(case),
        "cfg": fitting[0],
        "alg": cell.upper(),
        "activation": activation.upper(),
        "direction": directions[settings.get("direction", "left2right")],
        "tag": f"{first}:{require_tag(weights)}:{last}",
        "trivial-strides": str(dense).lower(),
        "flags": "O" if case.backward_settings.get("diff_weights_overwrite") else "",
    }
    options |= {f"with-{name}": "true" for name in ("peephole", "projection") if f"weights_{name}" in tensors}
    for option, name in [("scaling", "weights"), ("scaling-proj", "weights_projection")]:
        options[option] = "per_oc" if isinstance(case.attributes.get(f"rnn_{name}_qparams"), Mapping) else ""
    (steps, rows, channels), (stacked, _, state, _, hidden) = src.dims, tensors["weights_iter"].dims
    output = tensors["weights_projection"].dims[-1] if "weights_projection" in tensors else hidden
    return options | {"descriptor": f"l{stacked}t{steps}mb{rows}sic{state}slc{channels}dhc{hidden}dic{output}"}


def _without_gaps(tensor: Tensor) -> Tensor:
    """The dense tensor that `--trivial-strides=false` turns into this one."""
    if isinstance(tensor.layout, str | None):
        raise UnsupportedError("the driver puts gaps into all data tensors or none")
    return tensor._replace(layout=[stride - (stride == max(tensor.layout)) for stride in tensor.layout])


PARTS = [Part(_read, _write), only("skip-nonlinear", "false", "0")]
