"""From a log's record to the case that does the same work."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from dnnl_ffi._cases import shapes
from dnnl_ffi._cases.case import GEMM_FUNCTION, Case, Tensor
from dnnl_ffi._cases.masks import axes_of, masked
from dnnl_ffi._cases.operations import CELLS, FORWARD, backward_of
from dnnl_ffi._cases.values import NORMALIZATION_FLAGS, UnsupportedError, algorithm, data_type, eltwise, integer, number
from dnnl_ffi._common.checks import brief
from dnnl_ffi._core import problems
from dnnl_ffi._generated.enums import RnnDirection
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.descriptors import WINDOW, Axis, Dims, read_dims, read_sizes, read_window
from dnnl_ffi.formats.verbose import VerboseRecord
from dnnl_ffi.replay.gemm import FUNCTIONS
from dnnl_ffi.replay.log_fields import SIGNED, ZERO_POINT, Descriptor, Line

_CELL_TENSORS = {  # by role, its names in the log
    "src_layer": ["src_layer"],
    "src_iter": ["src_iter"],
    "weights_layer": ["wei_layer"],
    "weights_iter": ["wei_iter", "wei_layer"],  # 1.x gives both one name
    "weights_peephole": ["wei_peephole"],
    "weights_projection": ["wei_proj"],
    "bias": ["bias"],
    "dst_layer": ["dst_layer"],
    "dst_iter": ["dst_iter"],
}
_OPERATIONS = {each._log_name(): each for each in FORWARD}  # the cells share a name, and `_rnn` tells them apart
_READER_ROWS, _READER_PIXELS = 128, 27  # ordinary sizes, for a primitive that is only asked how it wants its weights


def rebuild(record: VerboseRecord) -> Case:
    """Raises `UnsupportedError` if the case would leave out any part of the line."""
    if not re.fullmatch("cpu(:[0-9]+)?", record.engine):
        raise UnsupportedError(f"it ran on a GPU ({record.engine}), and only the CPU engine is driven")
    if record.primitive == "gemm_api":
        return _gemm_function(record)
    if record.primitive == "zero_pad":
        raise UnsupportedError("it is the library clearing a tensor's padding, which no program can ask for")
    operation = _OPERATIONS.get(record.primitive.replace("logsoftmax", "softmax"))  # 2.x has a kind for each
    readers = [_READERS[each] for each in operation._record.__mro__ if each in _READERS] if operation else []
    if not (operation and readers):
        raise UnsupportedError(f"the primitive kind {brief(record.primitive)} is not supported")
    if "*" in record.problem:
        raise UnsupportedError("its sizes were given at run time, and the log does not have them")
    try:
        line = Line(record, operation)
        case = readers[0](line)
        return dataclasses.replace(case, attributes=line.attributes(case))
    except ArgumentError as error:
        raise UnsupportedError(str(error)) from None


def _gemm_function(record: VerboseRecord) -> Case:
    """It reads as a matmul, whose attributes also have the steps between rows where those are not the usual ones."""
    steps = dict(re.findall(r"\b(ld[ab]):([0-9]{1,18})", record.attributes))
    rest = re.sub(r"\bld[ab]:[0-9]{1,18}", "", record.attributes)
    case = rebuild(record._replace(primitive="matmul", attributes=rest))
    tensors = dict(case.tensors)
    if tuple(tensor.data_type for tensor in tensors.values()) not in FUNCTIONS or len(tensors["src"].dims) != 2:
        raise UnsupportedError("the C API has gemm functions only for matrices of f32 and of 8-bit integers")
    for role, name in [("src", "lda"), ("weights", "ldb")]:
        if step := int(steps.get(name, 0)):
            tensors[role] = tensors[role]._replace(layout=(1, step) if tensors[role].layout == "ba" else (step, 1))
    return dataclasses.replace(case, tensors=tensors, fill=GEMM_FUNCTION)


def _case(line: Line, tensors: dict[str, Tensor], settings: dict[str, Any], **diffs: Tensor) -> Case:
    """For a family that has a forward and a backward class."""
    if line.prop_kind not in ("forward_inference", "forward_training", "backward", "backward_data", "backward_weights"):
        raise UnsupportedError(f"the propagation kind {brief(line.prop_kind)} is not supported")
    if not line.is_backward:
        return Case(line.operation.__name__, tensors, settings | {"prop_kind": line.prop_kind})
    if (backward := backward_of(line.operation, line.prop_kind)) is None:
        raise UnsupportedError("the line does not say which gradient it is for")
    return Case(line.operation.__name__, tensors, settings, backward=backward, backward_tensors=diffs)


def _window(sizes: dict[str, int], rank: int) -> list[Axis]:
    axes = read_window(sizes)
    return axes[1:] if (rank, len(axes)) == (3, 2) and axes[0].input == 1 else axes  # 1.x prints 1-D as 2-D


def _right_padding(axis: Axis) -> int:
    """The log leaves it out. Take the left padding if that gives this output size, or else the least that does."""
    fitting = range(axis.right, axis.right + axis.stride)
    return next(padding for padding in (axis.left, 0, axis.right) if padding in fitting)


def _weighted(line: Line, dims: dict[str, Dims], settings: dict[str, Any], src: Descriptor) -> Case:
    found = {"src": src, "weights": line.take("wei"), "bias": line.optional("bia"), "dst": line.take("dst")}
    if between := line.optional("src_fused"):  # the line's dst is then the result of a depthwise post-op
        found["dst"], weights, bias = between, line.take("wei_fused"), line.optional("bia_fused")
        if bool(bias) != bool(found["bias"]) or (found["weights"] or weights).data_type != weights.data_type:
            raise UnsupportedError("its depthwise post-op differs from the convolution in its bias or its data type")
    tensors = {role: descriptor.tensor(dims[role]) for role, descriptor in found.items() if descriptor}
    if not line.is_backward:
        return _case(line, tensors, settings)
    hint, diffs = shapes.weighted_passes(tensors, of_weights=line.prop_kind == "backward_weights")
    return _case(line, hint, settings, **diffs)


def _convolution(line: Line) -> Case:
    sizes, src = read_sizes(line.problem, "mb ic oc", f"g {WINDOW}"), line.take("src")
    axes = _window(sizes, src.rank)
    if line.primitive == "deconvolution":
        right = [axis.transposed.right for axis in axes]
    else:
        right = [_right_padding(axis) for axis in axes]
    settings = {
        "algorithm": algorithm(line.setting("alg"), line.primitive),
        **shapes.window_settings(axes, right),
    }
    return _weighted(line, shapes.convolution_dims(sizes, axes), settings, src)


def _inner_product(line: Line) -> Case:
    sizes = read_sizes(line.problem, "mb ic oc", "id ih iw")
    rows, outputs, inner = sizes.pop("mb"), sizes.pop("oc"), tuple(sizes.values())
    dims = {"src": (rows, *inner), "weights": (outputs, *inner), "bias": (outputs,), "dst": (rows, outputs)}
    return _weighted(line, dims, {}, line.take("src"))


def _matmul(line: Line) -> Case:
    if line.problem[0].isdigit():
        src, weights = line.shapes(2, 3)[:2]
    else:
        sizes = read_sizes(line.problem, "m n k", "b")
        batch = (sizes["b"],) if "b" in sizes else ()
        src, weights = (*batch, sizes["m"], sizes["k"]), (*batch, sizes["k"], sizes["n"])
    dst = shapes.product_dims(src, weights)
    tensors = {"src": line.take("src").tensor(src), "weights": line.take("wei").tensor(weights)}
    tensors["dst"] = line.take("dst").tensor(dst)
    if bias := line.optional("bia"):
        if bias.mask is None:
            raise UnsupportedError("the line does not give the dims of its bias")
        tensors["bias"] = bias.tensor(masked(dst, int(bias.mask)))
    masks = [integer(mask) for mask in line.setting("runtime_dims_masks", "0").split(":")]
    return Case("Matmul", shapes.sized_at_run_time(tensors, masks, int(bias.mask or 0) if bias else 0))


def _pooling_or_resampling(line: Line, src: Descriptor, dims: dict[str, Dims], settings: dict[str, Any]) -> Case:
    """The backward lines of these two call the gradients src and dst."""
    dst = line.take("dst")
    settings["algorithm"] = algorithm(line.setting("alg"), line.primitive)
    if not line.is_backward:
        return _case(line, {"src": src.exact(dims["src"]), "dst": dst.tensor(dims["dst"])}, settings)
    tensors = {"src": src.exact(dims["src"]), "dst": dst.exact(dims["dst"])}
    diffs = {"diff_src": src.tensor(dims["src"]), "diff_dst": dst.tensor(dims["dst"])}
    return _case(line, tensors, settings, **diffs)


def _pooling(line: Line) -> Case:
    sizes, src = read_sizes(line.problem, "mb ic", WINDOW), line.take("src")
    axes = _window(sizes, src.rank)
    line.optional("ws")  # the library derives it
    settings = {
        "kernel": [axis.kernel for axis in axes],
        **shapes.window_settings(axes, map(_right_padding, axes)),
    }
    return _pooling_or_resampling(line, src, shapes.pooling_dims(sizes, axes), settings)


def _resampling(line: Line) -> Case:
    if not line.problem.startswith("mb"):  # up to 2.2
        both = read_dims(line.problem.replace(" ", ":"))
        return _pooling_or_resampling(line, line.take("src"), {"src": both[0], "dst": both[-1]}, {})
    sizes = read_sizes(line.problem, "mb ic iw ow", "id od ih oh")
    dims = {
        role: (sizes["mb"], sizes["ic"], *(sizes[side + axis] for axis in "dhw" if side + axis in sizes))
        for role, side in [("src", "i"), ("dst", "o")]
    }
    return _pooling_or_resampling(line, line.take("src"), dims, {})


def _same_shape(line: Line, dims: Dims, settings: dict[str, Any]) -> Case:
    """For families whose tensors all have one shape. Versions of oneDNN differ in which tensors they print."""
    tensors = {"src": line.take("data", "src").exact(dims)}
    if dst := line.optional("dst"):
        tensors["dst"] = dst.tensor(dims)
    diffs = {role: diff.tensor(dims) for role in ("diff_src", "diff_dst") if (diff := line.optional(role))}
    if both := line.optional("diff"):
        diffs = {"diff_src": both.tensor(dims), "diff_dst": both.exact(dims)}
    return _case(line, tensors, settings, **diffs)


def _eltwise(line: Line) -> Case:
    name, *values = line.setting("alg").split(":")  # 1.0 has alpha and beta here
    values = values[:2] or [line.setting("alpha"), line.setting("beta")]
    return _same_shape(line, line.shape(), eltwise(name, *map(number, values)))


def _softmax(line: Line) -> Case:
    name = line.setting("alg", line.primitive)
    name = algorithm({"softmax": "accurate", "logsoftmax": "log"}.get(name, name), "softmax")
    return _same_shape(line, line.shape(), {"algorithm": name, "axis": integer(line.setting("axis"))})


def _shuffle(line: Line) -> Case:
    group = line.setting("group_size", "") or line.setting("group")
    return _same_shape(line, line.shape(), {"axis": integer(line.setting("axis")), "group_size": integer(group)})


def _lrn(line: Line) -> Case:
    match = re.fullmatch("(mb.*)ls([0-9]+)beta(.*)", line.problem)
    if match is None:
        raise UnsupportedError("the line does not give its window")
    line.problem = match[1]
    settings = {"algorithm": algorithm(line.setting("alg"), "lrn"), "local_size": integer(match[2])}
    return _same_shape(line, line.shape(), settings | {"beta": number(match[3])})


def _normalization(line: Line) -> Case:
    letters = line.setting("flags")
    if letters.isdigit():  # 1.0 prints the bits
        letters = "".join("GSR?"[bit] for bit in axes_of(min(integer(letters), 8), 4))
    letters = letters.replace("S", "CH")  # up to 2.x, one tensor may hold the scale and the shift
    if not set(letters) <= NORMALIZATION_FLAGS.keys():
        raise UnsupportedError(f"its flags {brief(letters)} are not all known")
    settings: dict[str, Any] = {"flags": [NORMALIZATION_FLAGS[letter] for letter in letters]}
    if line.primitive == "group_normalization":
        groups, start, rest = line.problem.partition("mb")
        settings["groups"], line.problem = read_sizes(groups, "g")["g"], start + rest
    dims, statistics = line.shape(), line.optional("stats")
    for name in ("scale", "shift", "diff_scale", "diff_shift"):
        if (factor := line.optional(name)) and factor.data_type != "f32":
            settings["scale_shift_data_type"] = data_type(factor.data_type)
    case = _same_shape(line, dims, settings)
    if statistics:
        case = dataclasses.replace(case, tensors={**case.tensors, "stat": statistics.tensor(dims[:-1])})
    only_src = {"prop_kind": line.prop_kind} if line.prop_kind == "backward_data" else {}
    return dataclasses.replace(case, backward_settings=only_src)


def _prelu(line: Line) -> Case:
    src, weights = line.shapes(2)
    tensors = {"src": line.take("data").exact(src), "weights": line.take("wei", "weights").tensor(weights)}
    if not line.is_backward:
        return _case(line, tensors, {})
    diff, diff_weights = line.take("diff").tensor(src), line.take("diff_wei", "diff_weights").tensor(weights)
    return _case(line, tensors, {}, diff_src=diff, diff_dst=diff, diff_weights=diff_weights)


def _sources(line: Line, src_dims: list[Dims], dst: Dims) -> dict[str, Tensor]:
    tensors = {f"src{index}": line.take("src").tensor(dims) for index, dims in enumerate(src_dims)}
    return tensors | {"dst": line.take("dst").tensor(dst)}


def _binary(line: Line) -> Case:
    src_dims = line.shapes(2, 3)
    tensors = _sources(line, src_dims, shapes.broadcast(*src_dims[:2]))
    return Case("Binary", tensors, {"algorithm": algorithm(line.setting("alg"), "binary")})


def _concat(line: Line) -> Case:
    src_dims, axis = line.shapes(), integer(line.setting("axis"))
    return Case("Concat", _sources(line, src_dims, shapes.joined_dims(src_dims, axis)), {"axis": axis})


def _sum(line: Line) -> Case:
    dims = line.shape()
    line.setting("num", "")
    sources = iter(lambda: line.optional("src"), None)
    tensors = {f"src{index}": src.exact(dims) for index, src in enumerate(sources)}
    return Case("Sum", tensors | {"dst": line.take("dst").tensor(dims)})


def _reorder(line: Line) -> Case:
    dims = line.shape()
    line.setting("num", "")
    found = {role: line.take(role) for role in ("src", "dst")}
    readers = {role: _reader_of(each, dims) for role, each in found.items() if each.is_compensated}
    tensors = {role: each.open(dims) if role in readers else each.exact(dims) for role, each in found.items()}
    return Case("Reorder", tensors, packed_for=readers)


def _reader_of(weights: Descriptor, dims: Dims) -> Case:
    """A primitive that wants weights with this compensation. No tag can ask for one, so a kernel has to."""
    flags, masks = int(weights.flags or 0), re.findall("m([0-9]{1,4})", weights.extras or "")
    mask = int(masks[0]) if masks else 1  # the axes that count outputs
    tensors, is_depthwise = {"weights": weights.open(dims)}, len(dims) == 5 and dims[1:3] == (1, 1)
    if len(dims) >= 2 and mask >> len(dims) - 1:
        op, src = "Matmul", (*dims[:-2], _READER_ROWS, dims[-2])
    elif len(dims) == 2:
        op, src = "InnerProductForward", (_READER_ROWS, dims[1])
    elif len(dims) >= 3 + (grouped := mask == 3 or is_depthwise):
        image = (size + _READER_PIXELS for size in dims[2 + grouped :])
        op, src = "ConvolutionForward", (1, dims[0] * dims[2] if grouped else dims[1], *image)
    else:
        raise UnsupportedError(f"no primitive has weights of dims {dims} with this compensation")
    tensors["src"] = Tensor(src, "s8" if flags & SIGNED else "u8", None if op == "Matmul" else "any")
    return Case(op, tensors, attributes={"zero_points": {"src": 1}} if flags & ZERO_POINT else {})


def _reduction(line: Line) -> Case:
    src, dst = line.shapes(2)
    settings = {name: number(line.setting(name)) for name in ("p", "eps")}
    tensors = {"src": line.take("src").exact(src), "dst": line.take("dst").tensor(dst)}
    return Case("Reduction", tensors, {"algorithm": algorithm(line.setting("alg"), "reduction"), **settings})


def _rnn(line: Line) -> Case:
    sizes, cell = read_sizes(line.problem, "l t mb sic slc", "dhc dic dlc"), line.setting("alg")
    if cell not in CELLS or not {"dhc", "dic"} & sizes.keys():
        raise UnsupportedError(f"the cell {brief(cell)} is unknown, or the line does not give its width")
    sizes = {"dhc": sizes.get("dic", 0), "dic": sizes.get("dhc", 0)} | sizes  # 1.x has only one of them
    direction, activation = line.setting("direction").removeprefix("unidirectional_"), line.setting("activation")
    settings = {"direction": direction} | ({"activation": activation} if cell == "vanilla_rnn" else {})
    dims, flags = shapes.recurrent_dims(sizes, cell, direction), line.setting("flags", "")
    found = {role: item for role, names in _CELL_TENSORS.items() if (item := line.optional(*names))}
    tensors = {role: descriptor.tensor(dims[role]) for role, descriptor in found.items()}
    if flags not in ("", "O") or direction not in RnnDirection.__members__:
        raise UnsupportedError("its direction or its flags are unknown")
    for role in sorted({"src_layer", "weights_layer", "weights_iter"} - tensors.keys()):
        raise UnsupportedError(f"the line does not describe its {role}")
    if cell == "vanilla_lstm":  # the log leaves out the cell states, which come with the hidden ones
        tensors |= {f"{role}_c": Tensor(dims[f"{role}_c"]) for role in ("src_iter", "dst_iter") if role in tensors}
    elif {"weights_peephole", "weights_projection"} & tensors.keys():
        raise UnsupportedError("only LSTM has peepholes and a projection")
    diffs = {}
    for role in found if line.is_backward else ():
        diff = line.optional(f"diff_{_CELL_TENSORS[role][0]}")
        if diff and role not in ("bias", "weights_projection"):  # for these, oneDNN prints the forward's tensor
            diffs[f"diff_{role}"] = diff.tensor(dims[role])
        if role in ("weights_layer", "weights_iter", "weights_projection"):  # the forward reads them transposed
            diffs[role], tensors[role] = tensors[role], found[role].open(dims[role])
    if line.is_backward and "diff_src_layer" not in diffs:
        raise UnsupportedError("up to 2.4, a cell's backward line gives its gradients' types and layouts, not its own")
    line.operation = CELLS[cell]
    case = _case(line, tensors, settings, **diffs)
    overwrite = {"diff_weights_overwrite": True} if flags and line.is_backward else {}
    return dataclasses.replace(case, backward_settings=overwrite)


# By the operation's record, or else by the nearest base of that.
_READERS: dict[type, Callable[[Line], Case]] = {
    problems.Binary: _binary,
    problems.Concat: _concat,
    problems.Convolution: _convolution,
    problems.Eltwise: _eltwise,
    problems.InnerProduct: _inner_product,
    problems.Lrn: _lrn,
    problems.Matmul: _matmul,
    problems.Normalization: _normalization,
    problems.Pooling: _pooling,
    problems.Prelu: _prelu,
    problems.Recurrent: _rnn,
    problems.Reduction: _reduction,
    problems.Reorder: _reorder,
    problems.Resampling: _resampling,
    problems.Shuffle: _shuffle,
    problems.Softmax: _softmax,
    problems.Sum: _sum,
}
