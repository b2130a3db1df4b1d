"""From a case to the benchdnn problem that says the same."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from dnnl_ffi._cases import benchdnn_reader
from dnnl_ffi._cases.case import CACHED_WALK, Case, Tensor
from dnnl_ffi._cases.read_tensors import CELLS, UnsupportedError, tag_of
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.benchdnn import Problem
from dnnl_ffi.formats.descriptors import Axis, write_dims, write_window

Options = dict[str, str]


def benchdnn_line(case: Case) -> str | None:
    """The benchdnn line for the same problem, or None if it has none. benchdnn fills it with data of its own."""
    try:
        problem = to_problem(case)
        benchdnn_reader.to_case(problem)  # benchdnn refuses some that the library takes, such as an empty axis
    except (UnsupportedError, ArgumentError):
        return None
    return f"benchdnn {problem}"


def line_of_failure(case: Case) -> str | None:
    """None also if the case tests something that benchdnn would not do."""
    return None if case.is_acl or case.packed_from or case.fill == CACHED_WALK else benchdnn_line(case)


def to_problem(case: Case) -> Problem:
    """Raises `UnsupportedError` if benchdnn has no words for it."""
    writers = {"PoolingForward": _pool, "Reduction": _reduction, "ConvolutionForward": _conv, "Matmul": _matmul}
    writers |= {f"{name}Forward": _rnn for name, _ in CELLS.values()}
    if case.op not in writers or case.in_place:
        raise UnsupportedError("no driver has this kind, or runs it in place")
    driver, options, descriptor, _ = writers[case.op](case)
    options |= _attributes(case.attributes) | {"skip-impl": ",".join(case.skipped_kernels)}
    return Problem(driver, {name: value for name, value in options.items() if value}, descriptor)


def _tag(tensor: Tensor) -> str:
    if (tag := tag_of(tensor)) is None:
        raise UnsupportedError("the driver takes no strides")
    return tag


def _real(value: float) -> str:
    return repr(float(value)).removesuffix(".0").replace("e+", "e")  # a plus would start the next post-op


def _mask(axes: Any) -> int:
    return sum(1 << axis for axis in ([axes] if isinstance(axes, int) else axes))


def _spread(tensor: Tensor) -> int:
    return _mask(axis for axis, size in enumerate(tensor.dims) if size != 1)


def _is_training(case: Case) -> bool:
    return case.settings.get("prop_kind") == "forward_training"


def _window(case: Case, kernel: Any) -> list[Axis]:
    sizes = case.tensors["src"].dims[2:]

    def each(value: Any) -> Any:
        return [value] * len(sizes) if isinstance(value, int) else value

    left = each(case.settings.get("padding_l", 0))
    right = each(case.settings.get("padding_r", left))
    steps = each(case.settings.get("strides", 1)), each(case.settings.get("dilation", 0))
    axes = [Axis(size, 0, *rest) for size, *rest in zip(sizes, each(kernel), *steps, left, strict=True)]
    return [
        axis._replace(output=(axis.input + axis.left + after - axis.span) // axis.stride + 1)
        for axis, after in zip(axes, right, strict=True)
    ]


def _pool(case: Case) -> Problem:
    src = case.tensors["src"]
    dst = case.tensors.get("dst", src)
    if dst.layout != "any" and _tag(dst) != _tag(src):
        raise UnsupportedError("the driver leaves dst's layout to the library")
    names = {ours: theirs for theirs, ours in benchdnn_reader.POOLING.items()}
    options = {
        "dir": "BWD_D" if case.backward else "FWD_D" if _is_training(case) else "FWD_I",
        "dt": f"{src.data_type}:{dst.data_type}",
        "tag": _tag(src),
        "alg": names[case.settings["algorithm"].removeprefix("pooling_")],
    }
    window = write_window(_window(case, case.settings["kernel"]))
    return Problem("pool", options, f"mb{src.dims[0]}ic{src.dims[1]}_{window}")


def _reduction(case: Case) -> Problem:
    src, dst = case.tensors["src"], case.tensors["dst"]
    options = {"sdt": src.data_type, "ddt": dst.data_type, "stag": _tag(src), "dtag": _tag(dst)}
    options["alg"] = case.settings["algorithm"].removeprefix("reduction_")
    if "norm" in options["alg"] or (case.settings.get("p", 1), case.settings.get("eps", 0)) != (1, 0):
        options |= {"p": _real(case.settings.get("p", 2)), "eps": _real(case.settings.get("eps", 0))}
    return Problem("reduction", options, write_dims(src.dims, dst.dims))


def _weighted(tensors: Mapping[str, Tensor], dst_layout: str | None) -> Options:
    src = tensors["src"]
    three = {"s": src, "w": tensors["weights"], "d": tensors.get("dst", src._replace(layout=dst_layout))}
    options = {"dt": ":".join(tensor.data_type for tensor in three.values())}
    options |= {f"{name}tag": tag for name, tensor in three.items() if (tag := tag_of(tensor)) and tag != "any"}
    strides = ["" if tag_of(tensor) else write_dims(tensor.layout) for tensor in three.values()]  # type: ignore[arg-type]
    return options | ({"strides": ":".join(strides)} if any(strides) else {})


def _conv(case: Case) -> Problem:
    tensors = {**case.tensors, **{role.removeprefix("diff_"): item for role, item in case.backward_tensors.items()}}
    src, weights, bias = tensors["src"].dims, tensors["weights"].dims, tensors.get("bias")
    direction = "FWD_D" if _is_training(case) else "FWD_I"
    if case.backward:
        direction = "BWD_D" if case.backward.endswith("Data") else "BWD_W"
    options = {"dir": direction, **_weighted(tensors, "any")}
    if bias and bias.data_type == "f32" and direction in ("FWD_D", "BWD_W"):  # which every version of benchdnn knows
        options["dir"] = {"FWD_D": "FWD_B", "BWD_W": "BWD_WB"}[direction]
    elif bias and direction != "BWD_D":
        options["bia-dt"] = bias.data_type
    options["alg"] = case.settings.get("algorithm", "direct").removeprefix("convolution_").removesuffix("grad")
    grouped = len(weights) > len(src)
    channels = f"g{weights[0]}mb{src[0]}_ic{src[1]}oc{weights[0] * weights[1]}"
    channels = channels if grouped else f"mb{src[0]}_ic{src[1]}oc{weights[0]}"
    return Problem("conv", options, f"{channels}_{write_window(_window(case, weights[2 + grouped :]))}")


def _matmul(case: Case) -> Problem:
    src, weights = case.tensors["src"], case.tensors["weights"]
    options = _weighted(case.tensors, None)
    if bias := case.tensors.get("bias"):
        options |= {"bia-dt": bias.data_type, "bia_mask": str(_spread(bias) | _mask(bias.run_time))}
    if src.run_time or weights.run_time:
        options["runtime_dims_masks"] = f"{_mask(src.run_time)}:{_mask(weights.run_time)}"
    return Problem("matmul", options, write_dims(src.dims, weights.dims))


def _rnn(case: Case) -> Problem:
    tensors, settings = case.tensors, case.settings
    src, weights = tensors["src_layer"], case.backward_tensors.get("diff_weights_layer", tensors["weights_layer"])
    cell = next(cell for cell, (name, _) in CELLS.items() if case.op == f"{name}Forward")
    fitting = [
        name
        for name in benchdnn_reader.CONFIGURATIONS
        if all(
            benchdnn_reader.cell_data_types(name).get(role, "f32") == item.data_type for role, item in tensors.items()
        )
    ]
    activation = settings.get("activation", "tanh").removeprefix("eltwise_") if cell == "vanilla_rnn" else "undef"
    if not fitting or (activation == "relu" and settings.get("alpha") != benchdnn_reader.RELU_SLOPE):
        raise UnsupportedError("the driver has no such data types, or no such slope")
    dense = tag_of(src) is not None
    layers = [src, tensors.get("dst_layer", src._replace(layout="abc"))]
    first, last = (_tag(layer if dense else _without_gaps(layer)) for layer in layers)
    directions = {ours: theirs for theirs, ours in benchdnn_reader.DIRECTIONS.items()}
    options = {
        "prop": "BWD_DW" if case.backward else "FWD_D" if _is_training(case) else "FWD_I",
        "cfg": fitting[0],
        "alg": cell.upper(),
        "activation": activation.upper(),
        "direction": directions[settings.get("direction", "left2right")],
        "tag": f"{first}:{_tag(weights)}:{last}",
        "trivial-strides": str(dense).lower(),
        "flags": "O" if case.backward_settings.get("diff_weights_overwrite") else "",
    }
    options |= {f"with-{name}": "true" for name in ("peephole", "projection") if f"weights_{name}" in tensors}
    for option, name in [("scaling", "weights"), ("scaling-proj", "weights_projection")]:
        options[option] = "per_oc" if isinstance(case.attributes.get(f"rnn_{name}_qparams"), Mapping) else ""
    (steps, rows, channels), (stacked, _, state, _, hidden) = src.dims, tensors["weights_iter"].dims
    output = tensors["weights_projection"].dims[-1] if "weights_projection" in tensors else hidden
    return Problem("rnn", options, f"l{stacked}t{steps}mb{rows}sic{state}slc{channels}dhc{hidden}dic{output}")


def _without_gaps(tensor: Tensor) -> Tensor:
    """The dense tensor that `--trivial-strides=false` turns into this one."""
    if isinstance(tensor.layout, str | None):
        raise UnsupportedError("the driver puts gaps into all data tensors or none")
    return tensor._replace(layout=[stride - (stride == max(tensor.layout)) for stride in tensor.layout])


def _attributes(attributes: Mapping[str, Any]) -> Options:
    options = {"attr-post-ops": "+".join(_post_op(**post_op) for post_op in attributes.get("post_ops", ()))}
    for name in ("scales", "zero_points"):
        entries = [
            f"{role.replace('weights', 'wei')}:"
            + (str(_mask(factor["axes"])) if isinstance(factor, Mapping) else f"common:{_real(factor)}")
            for role, factor in attributes.get(name, {}).items()
        ]
        options[f"attr-{name.replace('_', '-')}"] = "+".join(entries)
    return options | {"attr-fpmath": attributes.get("fpmath_mode") or ""}


def _post_op(kind: str, **fields: Any) -> str:
    name = re.sub("^(eltwise|binary)_", "", fields.get("algorithm", ""))
    if kind == "Sum":
        values = [_real(fields.get("scale", 1)), fields.get("zero_point", 0), fields.get("data_type")]
        return ":".join(["sum", *(str(value) for value in values if value is not None)])
    if kind == "Prelu":
        return f"prelu:{_mask(fields.get('axes', ()))}"
    if kind == "Binary":
        src1 = Tensor(*fields["src1"])
        return f"{name}:{src1.data_type}:{_spread(src1)}:{_tag(src1)}"
    name = name.replace("_use_dst_for_bwd", "_dst")
    return f"{name}:{_real(fields.get('alpha', 0))}:{_real(fields.get('beta', 0))}"
