"""From a case to the benchdnn line for the same problem."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dnnl_ffi._cases import benchdnn_reader
from dnnl_ffi._cases.attribute_syntax import write_attributes
from dnnl_ffi._cases.case import CACHED_WALK, SECOND_RUN, Case, Tensor
from dnnl_ffi._cases.layouts import require_tag, tag_of
from dnnl_ffi._cases.masks import mask_of, mask_of_dims
from dnnl_ffi._cases.operations import BY_CLASS_NAME, CELLS
from dnnl_ffi._cases.values import UnsupportedError, write_number
from dnnl_ffi._core.attributes import KINDS
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.benchdnn import Problem
from dnnl_ffi.formats.descriptors import Axis, write_dims, write_window

Options = dict[str, str]


def benchdnn_line(case: Case) -> str | None:
    """The benchdnn line for the same problem, or None if it has none. benchdnn fills it with data of its own."""
    try:
        problem = _to_problem(case)
        read_back = benchdnn_reader.to_case(problem)  # benchdnn refuses some problems that the library takes
    except (UnsupportedError, ArgumentError):
        return None
    # A line that leaves out an attribute, or a part of one, would be another problem.
    defaults = {name: kind.default for name, kind in KINDS.items()}
    given = {name: value for name, value in case.attributes.items() if value != defaults.get(name)}
    return f"benchdnn {problem}" if _has_all_keys(read_back.attributes, given) else None


def line_of_failure(case: Case) -> str | None:
    """As `benchdnn_line`, but None if the case tests a step that benchdnn would not take, such as packing."""
    has_more_steps = case.packed_from or case.after or case.fill in (CACHED_WALK, SECOND_RUN)
    return None if case.is_acl or has_more_steps else benchdnn_line(case)


def _has_all_keys(found: object, given: object) -> bool:
    """Whether `found` has every key that has a value in `given`, at any depth."""
    if isinstance(given, Mapping):
        wanted = {key: value for key, value in given.items() if value and key != "values"}  # benchdnn has its own
        found = found if isinstance(found, Mapping) else {}
        return all(key in found and _has_all_keys(found[key], wanted[key]) for key in wanted)
    if isinstance(given, list | tuple) and isinstance(found, list):
        return all(map(_has_all_keys, found, given))
    return True


def _to_problem(case: Case) -> Problem:
    """Raises `UnsupportedError` if benchdnn cannot express it."""
    driver = BY_CLASS_NAME[case.op]._driver if case.op in BY_CLASS_NAME else ""
    if driver not in _DRIVERS or case.in_place:
        raise UnsupportedError("no supported driver has this operation, or runs it in place")
    options, descriptor = _DRIVERS[driver](case)
    options |= write_attributes(case.attributes) | {"skip-impl": ",".join(case.skipped_kernels)}
    return Problem(driver, {name: value for name, value in options.items() if value}, descriptor)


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


def _pool(case: Case) -> tuple[Options, str]:
    src = case.tensors["src"]
    dst = case.tensors.get("dst", src)
    if dst.layout != "any" and require_tag(dst) != require_tag(src):
        raise UnsupportedError("the driver leaves dst's layout to the library")
    names = {ours: theirs for theirs, ours in benchdnn_reader.POOLING.items()}
    options = {
        "dir": "BWD_D" if case.backward else "FWD_D" if _is_training(case) else "FWD_I",
        "dt": f"{src.data_type}:{dst.data_type}",
        "tag": require_tag(src),
        "alg": names[case.settings["algorithm"].removeprefix("pooling_")],
    }
    window = write_window(_window(case, case.settings["kernel"]))
    return options, f"mb{src.dims[0]}ic{src.dims[1]}_{window}"


def _reduction(case: Case) -> tuple[Options, str]:
    src, dst = case.tensors["src"], case.tensors["dst"]
    options = {"sdt": src.data_type, "ddt": dst.data_type, "stag": require_tag(src), "dtag": require_tag(dst)}
    options["alg"] = case.settings["algorithm"].removeprefix("reduction_")
    if "norm" in options["alg"] or (case.settings.get("p", 1), case.settings.get("eps", 0)) != (1, 0):
        options |= {"p": write_number(case.settings.get("p", 2)), "eps": write_number(case.settings.get("eps", 0))}
    return options, write_dims(src.dims, dst.dims)


def _weighted(tensors: Mapping[str, Tensor], dst_layout: str | None) -> Options:
    src = tensors["src"]
    three = {"s": src, "w": tensors["weights"], "d": tensors.get("dst", src._replace(layout=dst_layout))}
    options = {"dt": ":".join(tensor.data_type for tensor in three.values())}
    options |= {f"{name}tag": tag for name, tensor in three.items() if (tag := tag_of(tensor)) and tag != "any"}
    strides = ["" if tag_of(tensor) else write_dims(tensor.layout) for tensor in three.values()]  # type: ignore[arg-type]
    return options | ({"strides": ":".join(strides)} if any(strides) else {})


def _conv(case: Case) -> tuple[Options, str]:
    tensors = {**case.tensors, **{role.removeprefix("diff_"): item for role, item in case.backward_tensors.items()}}
    src, weights, bias = tensors["src"].dims, tensors["weights"].dims, tensors.get("bias")
    direction = "FWD_D" if _is_training(case) else "FWD_I"
    if case.backward:
        direction = "BWD_D" if case.backward.endswith("Data") else "BWD_W"
    options = {"dir": direction, **_weighted(tensors, "any")}
    if bias and bias.data_type == "f32" and direction in ("FWD_D", "BWD_W"):  # older benchdnn has no --bia-dt
        options["dir"] = {"FWD_D": "FWD_B", "BWD_W": "BWD_WB"}[direction]
    elif bias and direction != "BWD_D":
        options["bia-dt"] = bias.data_type
    options["alg"] = case.settings.get("algorithm", "direct").removeprefix("convolution_").removesuffix("grad")
    grouped = len(weights) > len(src)
    channels = f"g{weights[0]}mb{src[0]}_ic{src[1]}oc{weights[0] * weights[1]}"
    channels = channels if grouped else f"mb{src[0]}_ic{src[1]}oc{weights[0]}"
    return options, f"{channels}_{write_window(_window(case, weights[2 + grouped :]))}"


def _matmul(case: Case) -> tuple[Options, str]:
    src, weights = case.tensors["src"], case.tensors["weights"]
    options = _weighted(case.tensors, None)
    if bias := case.tensors.get("bias"):
        options |= {"bia-dt": bias.data_type, "bia_mask": str(mask_of_dims(bias.dims) | mask_of(bias.run_time))}
    if src.run_time or weights.run_time:
        options["runtime_dims_masks"] = f"{mask_of(src.run_time)}:{mask_of(weights.run_time)}"
    return options, write_dims(src.dims, weights.dims)


def _rnn(case: Case) -> tuple[Options, str]:
    tensors, settings = case.tensors, case.settings
    src, weights = tensors["src_layer"], case.backward_tensors.get("diff_weights_layer", tensors["weights_layer"])
    cell = next(cell for cell, operation in CELLS.items() if case.op == operation.__name__)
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
    first, last = (require_tag(layer if dense else _without_gaps(layer)) for layer in layers)
    directions = {ours: theirs for theirs, ours in benchdnn_reader.DIRECTIONS.items()}
    options = {
        "prop": "BWD_DW" if case.backward else "FWD_D" if _is_training(case) else "FWD_I",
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
    return options, f"l{stacked}t{steps}mb{rows}sic{state}slc{channels}dhc{hidden}dic{output}"


def _without_gaps(tensor: Tensor) -> Tensor:
    """The dense tensor that `--trivial-strides=false` turns into this one."""
    if isinstance(tensor.layout, str | None):
        raise UnsupportedError("the driver puts gaps into all data tensors or none")
    return tensor._replace(layout=[stride - (stride == max(tensor.layout)) for stride in tensor.layout])


# Each gives the options and the problem descriptor.
_DRIVERS = {"pool": _pool, "reduction": _reduction, "rnn": _rnn, "conv": _conv, "matmul": _matmul}
