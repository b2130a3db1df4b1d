"""Adds the cases for the graph API and the GEMM functions."""

import dnnl_ffi as dnnl
from dnnl_ffi.graph import Graph, LogicalTensor
from tests.graph_ops import USES
from tests.misuse.objects import covers

_FUSIBLE = ("add", "multiply", "relu", "gelu", "softmax", "matmul", "quantize", "static_transpose", "select", "end")
_ODD_ATTRIBUTES = {
    "auto_broadcast": ("none", "numpy"),
    "auto_pad": ("SAME_UPPER", "SAME_LOWER", "VALID"),
    "axis": (0, 1, -1, 2, 7),
    "begin_norm_axis": (0, 1, 2, -2),
    "data_format": ("NCX",),
    "groups": (0, 2, 3, 4),
    "keep_dims": (True,),
    "keep_stats": (False,),
    "mode": ("linear", "bilinear", "inf_as_zero", "gelu_tanh"),
    "output_padding": ((1, 1), (3,)),
    "per_channel_broadcast": (False,),
    "qtype": ("per_tensor", "per_channel", "per_group"),
    "rounding_type": ("ceil",),
    "scales": ((2, 2), (0.01, 1)),
    "transpose_a": (True,),
    "transpose_b": (True,),
    "use_affine": (False,),
    "weights_format": ("OIX", "IOX"),
}


def _altered(dice, items, choices):
    """A tuple with one item changed, dropped or added."""
    items, at = list(items), dice.randint(0, len(items))
    items[at : at + dice.randint(0, 1)] = [dice.choice(choices)] * (dice.chance(0.8))
    return tuple(items)


def _tensor(dice, name, data_type, dims):
    dims = _altered(dice, dims, (1, 1, 2, 3, 4, 8, 33)) if dice.chance("dims") else dims
    data_type = dice.choice(("bf16", "f16", "s8", "u8", "s32", "boolean", "s4")) if dice.chance("type") else data_type
    strides = None
    if dims and dice.chance("layout"):
        strides, step = [0] * len(dims), 1
        for axis in dice.sample(range(len(dims)), len(dims)):
            strides[axis] = step + dice.chance(0.03)
            step = strides[axis] * dims[axis]
    return dice.call(LogicalTensor, name, dims, data_type, strides)


def _add_op(dice, graph, kind, previous):
    inputs, outputs, attributes = USES[kind]
    number, attributes = len(graph.ops), dict(attributes)
    inputs = [_tensor(dice, f"in{number}_{index}", *each) for index, each in enumerate(inputs)]
    for index in range(min(len(inputs), 2)) if previous else ():
        if dice.chance(0.2 if index else 0.9):
            inputs[index] = dice.choice(previous[-2:])
    if dice.chance("count"):
        inputs = _altered(dice, inputs, inputs)
    outputs = _altered(dice, outputs, ("f32",)) if dice.chance("count") else outputs
    for name in [name for name in attributes if dice.chance("attribute")]:
        value = attributes.pop(name)
        if isinstance(value, tuple):
            attributes[name] = _altered(dice, value, (-1, 0, 1, 2, 3, 7, 100))
    while dice.chance("attribute"):
        name = dice.choice(list(_ODD_ATTRIBUTES))
        attributes[name] = dice.choice(_ODD_ATTRIBUTES[name])
    output = [LogicalTensor(f"out{number}_{index}", None, data_type) for index, data_type in enumerate(outputs)]
    if output and dice.chance(0.3):  # declared, rightly or not
        twin = Graph(library=dice.library).add_op(kind, *inputs, output=output, **attributes)
        output = [_tensor(dice, tensor.name, tensor.data_type, tensor.dims) for tensor in twin]
    dice.call(graph.add_op, kind, *inputs, output=output, **attributes)


def _array(dice, tensor):
    """In a fenced buffer where it can be, so that an overrun shows."""
    if tensor.data_type == "boolean":
        return dice.array(tensor.dims) > 2
    if not tensor.dims or dice.chance(0.3):
        return dice.array(tensor.dims or (1,), tensor.data_type)
    return dice.noise(dnnl.MemoryDesc(tensor.dims, tensor.data_type, tensor.strides, library=dice.library))


@covers(
    "graph.Graph graph.Graph.add_op graph.Graph.partitions graph.Graph.compile graph.LogicalTensor graph.Op "
    "graph.Partition graph.Partition.compile graph.CompiledPartition graph.CompiledGraph"
)
def graphs(dice):
    dice.oddness |= {way: dice.choice((0, 0, 0.3)) for way in ("dims", "count", "attribute")}
    mode = dice.choice(("strict", "strict", "bf16", "any"))
    graph, tensors = dice.call(Graph, fpmath_mode=mode, apply_to_int=dice.chance(0.05), library=dice.library), []
    kinds = [dice.choice(dice.choice((list(USES), list(USES), ["matmul", "convolution"])))]
    for kind in kinds + dice.choices(_FUSIBLE, k=dice.choice((0, 0, 1, 3))):
        try:
            _add_op(dice, graph, kind, tensors)
            tensors += graph.ops[-1].outputs
        except dnnl.Error:
            if not tensors:
                raise
    policy = dice.choice(("fusion", "fusion", "debug"))
    if dice.chance(0.5):
        compiled = ports = dice.call(graph.compile, policy)
    else:
        ports = dice.choice(dice.call(graph.partitions, policy))
        compiled = dice.call(ports.compile)
    given = ports.inputs | (ports.outputs if dice.chance(0.3) else {})
    dice.call(compiled, **{name: _array(dice, tensor) for name, tensor in given.items()})


@covers("sgemm gemm_u8s8s32 gemm_s8s8s32")
def gemm(dice):
    function, *types = dice.choice(
        (
            (dnnl.sgemm, "f32", "f32", "f32"),
            (dnnl.gemm_u8s8s32, "u8", "s8", "s32"),
            (dnnl.gemm_s8s8s32, "s8", "s8", "s32"),
        )
    )
    m, n, k = dice.size(), dice.size(), dice.size()
    a, b, c = map(dice.array, ((m, k), (k, n), (m, n)), types)
    options = {"alpha": dice.choice((1, 0, -2.5)), "beta": dice.choice((0, 0, 1, 0.5))}
    if function is not dnnl.sgemm:
        co = dice.choice((0, 7, dice.array((n,), "s32"), dice.array((m, 1), "s32")))
        options |= {"ao": dice.choice((0, 3)), "bo": dice.choice((0, -3)), "co": co}
    dice.call(function, a, b, dice.maybe(c), library=dice.library, **options)
