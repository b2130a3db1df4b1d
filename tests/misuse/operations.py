"""Every operation with odd but fitting tensors and attributes: created, queried and run."""

import dataclasses
import math

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops
from dnnl_ffi.enums import AccumulationMode, Algorithm, FpmathMode, NormalizationFlag, QuantizationMode, RnnDirection
from tests.misuse.dice import TYPES

QUERIES = [name for name in dir(dnnl.PrimitiveDesc) if isinstance(getattr(dnnl.PrimitiveDesc, name), property)]


def _number(dice):
    return dice.choice((0.0, 0.0, 0.5, 1.0, 2.0, -1.0, 1 / 6, math.inf))


def _geometry(dice, axes):
    def each(*values):
        return [dice.choice(values) for _ in range(axes)]

    return {
        "strides": each(1, 1, 1, 2, 2, 3, 11),
        "dilation": dice.choice((0, each(0, 0, 0, 1, 1, 6))),
        "padding_l": dice.choice((0, each(0, 1, 1, 2, 5))),
        "padding_r": dice.maybe(each(0, 0, 1, 1, 2, 2, 5, -1)),
    }


def _weights_type(dice):
    return "s8" if dice.data_type == "u8" else None


def _convolution(dice, name):
    axes, groups, inputs, outputs = dice.randint(1, 3), dice.choice((0, 0, 1, 2, 8)), dice.size(), dice.size()
    kernel = [dice.size(3) for _ in range(axes)]
    return {
        "src": dice.desc([dice.size(3), inputs * (groups or 1), *(dice.size(9) for _ in kernel)]),
        "weights": dice.desc(
            [groups] * (groups > 0) + [outputs, inputs, *kernel], _weights_type(dice), dice.choice(("any", "plain"))
        ),
        "bias": dice.maybe(dice.desc([outputs * (groups or 1)], "f32")),
        "algorithm": dice.member(Algorithm, f"{name.lower()}_") if dice.chance(0.2) else "direct",
        **_geometry(dice, axes),
    }


def _cell(dice, name):
    def desc(*dims, data_type=None, usual="plain"):
        return dice.desc(dims, data_type, usual)

    simple = "Augru" in name or dice.chance(0.5)
    direction = "left2right" if simple else dice.member(RnnDirection)
    stack = 1 if simple else dice.size(2), 1 + direction.startswith("bi")
    steps, rows, hidden = dice.size(3), dice.size(), dice.size()
    width = dice.size() if name == "Lstm" and dice.chance(0.3) else hidden
    channels, gates = dice.size() if simple else width, {"VanillaRnn": 1, "Lstm": 4}.get(name, 3)
    weights = {"data_type": _weights_type(dice), "usual": dice.choice(("any", "any", "plain"))}
    fields = {
        "src_layer": desc(steps, rows, channels),
        "weights_layer": desc(*stack, channels, gates, hidden, **weights),
        "weights_iter": desc(*stack, width, gates, hidden, **weights),
        "bias": dice.maybe(desc(*stack, gates + name.startswith("Lbr"), hidden, data_type="f32")),
        "dst_layer": dice.maybe(desc(steps, rows, width * (1 + direction.endswith("concat")))),
        "direction": direction,
    }
    for role in ("src_iter", "dst_iter"):
        fields[role] = dice.maybe(desc(*stack, rows, width))
        if name == "Lstm":
            fields[f"{role}_c"] = fields[role] and desc(*stack, rows, hidden, data_type="f32")
    if name == "Lstm":
        fields["weights_peephole"] = desc(*stack, 3, hidden, data_type="f32") if dice.chance(0.3) else None
        fields["weights_projection"] = desc(*stack, hidden, width, **weights) if width != hidden else None
    if name == "VanillaRnn":
        fields |= {"activation": dice.choice(("relu", "tanh", "logistic")), "alpha": _number(dice)}
    if "Augru" in name:
        fields["attention"] = dice.maybe(desc(steps, rows, 1))
    return fields


def _matmul(dice):
    batch = [dice.size(3) for _ in range(dice.choice((0, 0, 1, 2, 5)))]
    m, k, n = (None if dice.chance(0.1) else dice.size() for _ in range(3))
    usual = dice.choice(("plain", "plain", "permuted", "any"))
    return {
        "src": dice.desc([*(dice.part_of(batch) if dice.chance(0.3) else batch), m, k], usual="plain"),
        "weights": dice.desc([*dice.part_of(batch), k, n], _weights_type(dice), usual),
        "bias": dice.maybe(dice.desc(dice.part_of([1] * len(batch) + [m, n]), "f32", "plain")),
    }


def _fields(dice, name):
    if name.endswith(("Rnn", "Lstm", "Gru", "Augru")):
        return _cell(dice, name)
    if name.endswith("onvolution"):
        return _convolution(dice, name)
    if name == "Matmul":
        return _matmul(dice)
    usual = (3, 4, 4, 5) if name in ("Pooling", "Resampling") else (2, 3, 4, 4, 5)
    dims = dice.dims(dice.choice(usual if dice.chance(0.85) else (1, 6, 8)))
    axis, other = dice.randrange(len(dims)), dice.size()

    def source(dims=dims):
        return dice.desc(dims, usual="plain" if dice.usual_layout == "any" else None)

    def algorithm():
        return dice.member(Algorithm, f"{name.lower()}_")

    def normalization(**more):
        flags = [flag for flag in NormalizationFlag if dice.chance(0.4 if flag.startswith("use") else 0.04)]
        return {"src": source(), "flags": flags, "epsilon": _number(dice), **more}

    def binary(algorithm):
        condition = dice.desc(dice.part_of(dims), "s8") if algorithm == "binary_select" else None
        first = source(dice.part_of(dims) if dice.chance(0.2) else dims)
        return {"algorithm": algorithm, "src0": first, "src1": dice.desc(dice.part_of(dims)), "src2": condition}

    return {
        "BatchNormalization": normalization,
        "Binary": lambda: binary(algorithm()),
        "Concat": lambda: {"srcs": [source(), source([*dims[:axis], other, *dims[axis + 1 :]])], "axis": axis},
        "Eltwise": lambda: {"algorithm": algorithm(), "src": source(), "alpha": _number(dice), "beta": _number(dice)},
        "GroupNormalization": lambda: normalization(groups=dice.choice((1, 2, *dims[1:2]))),
        "InnerProduct": lambda: {
            "src": dice.desc(dims),
            "weights": dice.desc([other, *dims[1:]], _weights_type(dice)),
            "bias": dice.maybe(dice.desc([other], "f32")),
        },
        "LayerNormalization": lambda: normalization(
            stat=dice.maybe(dice.desc(dims[:-1] or [1], "f32")),
            scale_shift_data_type=dice.choice(TYPES) if dice.chance(0.1) else None,
        ),
        "Lrn": lambda: {
            "algorithm": algorithm(),
            "src": source(),
            "local_size": dice.choice((5, 5, dice.size())),
            "beta": dice.choice((0.75, 0.75, _number(dice))),
        },
        "Pooling": lambda: {
            "algorithm": algorithm(),
            "src": source(),
            "kernel": [dice.size(size + 1) for size in dims[2:]],
            **_geometry(dice, len(dims) - 2),
        },
        "Prelu": lambda: {"src": source(), "weights": dice.desc(dice.part_of(dims))},
        "Reduction": lambda: {
            "algorithm": algorithm(),
            "src": source(),
            "dst": dice.desc(dice.part_of(dims)),
            "p": dice.choice((1, 2, 3.5, math.inf)),
            "eps": _number(dice),
        },
        "Reorder": lambda: {"src": source(), "dst": dice.desc(dims, usual=dice.choice(("last", "blocked", "tiled")))},
        "Resampling": lambda: {
            "algorithm": algorithm(),
            "src": source(),
            "dst": dice.desc([*dims[:2], *(dice.size(9) for _ in dims[2:])]),
        },
        "Shuffle": lambda: {"src": source(), "axis": axis, "group_size": dice.choice((1, 2, dims[axis]))},
        "Softmax": lambda: {"algorithm": algorithm(), "src": source(), "axis": axis},
        "Sum": lambda: {"srcs": [source() for _ in range(3)], "scales": dice.maybe([_number(dice), 1, 2])},
    }[name]()


def post_op(dice, dims):
    kind = dice.choice(post_ops.__all__)
    if kind == "Depthwise":
        window = {"kernel": dice.choice((3, 3, 1, 5)), "stride": dice.randint(1, 3), "padding_l": dice.randint(0, 2)}
        types = {f"{role}_data_type": dice.choice(("f32", "f32", "f32", "s8")) for role in ("weights", "bias", "dst")}
        return dice.call(post_ops.Depthwise, **window, **types)
    algorithm = dice.member(Algorithm, "binary_")
    condition = dice.desc(dims, "s8") if algorithm == "binary_select" and None not in dims else None
    arguments = {
        "Binary": lambda: (algorithm, dice.desc(dice.part_of(dims), "f32"), condition),
        "Eltwise": lambda: (dice.member(Algorithm, "eltwise_"), _number(dice), _number(dice)),
        "Prelu": lambda: ([axis for axis in range(len(dims)) if dice.chance(0.4)],),
        "Sum": lambda: (_number(dice), dice.choice((0, 0, 0, 3)), dice.choice((None, None, None, "s8", "s32"))),
    }[kind]()
    return dice.call(getattr(post_ops, kind), *arguments)


def attributes(dice, tensors):
    def factor(dims, value, axes=None):
        if dice.chance(0.6) or None in dims:
            return value
        axes = axes or [axis for axis in range(len(dims)) if dice.chance(0.35)]
        return dice.call(dnnl.PerAxis, [value] * math.prod(dims[axis] for axis in axes), axes)

    def per_call(dims, types):
        axes = [axis for axis in range(len(dims)) if dice.chance(0.5)]
        groups = [dice.choice((1, 1, 2, 16, size or 1)) for size in dims[-2:]] if dice.chance(0.3) else ()
        data_type = dice.choice(types) if dice.chance(0.3) else None
        mode = dice.member(QuantizationMode) if dice.chance(0.05) else None
        return dice.call(dnnl.PerCall, axes, groups, data_type, host_scalar=dice.chance(0.1), quantization_mode=mode)

    def factors(value, *types):
        return {
            role: per_call(desc.dims, types) if dice.chance(0.3) else factor(desc.dims, value)
            for role, desc in tensors.items()
            if dice.chance(0.4)
        }

    def dropout():
        switches = {name: dice.chance(0.5) for name in ("mask", "use_offset", "host_scalars")}
        return dice.call(dnnl.Dropout, seed_data_type=dice.choice(("s32", "s64")), **switches)

    if "weights_layer" in tensors and dice.chance(0.9):
        projection = tensors.get("weights_projection")
        return dice.call(
            dnnl.Attributes,
            rnn_data_qparams=(64, 128),
            rnn_weights_qparams=factor(tensors["weights_layer"].dims, 32, dice.maybe((3, 4))),
            rnn_weights_projection_qparams=projection and factor(projection.dims, 32, dice.maybe((3,))),
        )
    dims = (tensors.get("dst") or next(iter(tensors.values()))).dims
    return dice.call(
        dnnl.Attributes,
        post_ops=[post_op(dice, dims) for _ in range(dice.choice((0, 0, 1, 1, 1, 2, 3)))],
        scales=factors(0.5, "f16", "bf16", "e8m0") if dice.chance(0.4) else {},
        zero_points=factors(3, "s8", "u8", "u4") if dice.chance(0.2) else {},
        fpmath_mode=dice.member(FpmathMode) if dice.chance(0.1) else None,
        apply_to_int=dice.chance(0.05),
        accumulation_mode=dice.member(AccumulationMode) if dice.chance(0.05) else None,
        rounding_mode={dice.choice(("dst", "diff_src", "diff_weights")): "stochastic"} if dice.chance(0.05) else {},
        dropout=dropout() if dice.chance(0.05) else None,
        precomputed_reductions=factors(3, "s32") if dice.chance(0.02) else {},
    )


def operation(dice, name):
    """A forward operation, or a backward one with the descriptor of its forward."""
    family = name.removesuffix("Forward").partition("Backward")[0]
    kind = getattr(ops, name if family == name else f"{family}Forward")
    fields = _fields(dice, family)
    if family != name:
        fields["prop_kind"] = "forward_training" if "Backward" in name or dice.chance(0.3) else "forward_inference"
    op = dice.call(kind, **fields)
    if "dst" in vars(op) and op.dst is None and dice.chance(0.4):
        op = dice.call(kind, **fields, dst=dice.desc(op._problem().dst.dims))
    if "Backward" not in name:
        return op
    forward = dice.call(dnnl.PrimitiveDesc, op)
    tensors, fields = forward.inputs | forward.outputs, {}
    for field in dataclasses.fields(getattr(ops, name)):
        if field.name == "prop_kind":
            fields[field.name] = dice.choice(("backward", "backward_data"))
        elif (like := tensors.get(field.name.removeprefix("diff_"))) and dice.chance(0.3):
            fields[field.name] = dice.desc(like.dims)
    return dice.call(getattr(ops, name), forward=forward, **fields)


def primitive_desc(dice, name):
    op = operation(dice, name)
    modified = dice.chance(0.05 if "Backward" in name else 0.4)
    return dice.call(dnnl.PrimitiveDesc, op, attributes(dice, op._problem().tensors()) if modified else None)


def run(dice, name):
    desc = primitive_desc(dice, name)
    if dice.chance(0.3):
        desc = dice.choice(dice.call(desc.implementations))
    if dice.chance(0.05):
        desc = dice.call(dnnl.PrimitiveDesc.from_handle, desc.handle, getattr(ops, name), library=dice.library)
    if dice.chance(0.05):
        for query in QUERIES:
            getattr(desc, query)
    primitive = dice.call(dnnl.Primitive, desc)
    tensors = desc.inputs | desc.outputs
    if dice.chance(0.25) or any(None in tensor.dims for tensor in tensors.values()):
        size = dice.size()
        arrays = {
            role: dice.array([size if each is None else each for each in tensor.dims], tensor.data_type)
            for role, tensor in desc.inputs.items()
        }
        held = {role: arrays.pop(role) for role in list(arrays) if dice.chance(0.2)}
        return dice.call(dice.call(primitive.hold, **held), **arrays)
    memories = {role: dice.noise(tensor) for role, tensor in tensors.items()}
    if dice.chance(0.15):
        memories[dice.choice(list(desc.outputs))] = memories[dice.choice(list(desc.inputs))]
    if dice.chance(0.5):
        return dice.call(primitive.execute, None, **memories)
    return dice.call(dice.call(primitive.bind, dnnl.Stream(desc.engine), **memories))
