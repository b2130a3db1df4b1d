"""Adds the cases for the array functions and the notebook's tools."""

import importlib.util
import io

import numpy as np

import dnnl_ffi as dnnl
from tests.misuse import graphs as graphs  # it adds its cases
from tests.misuse import operations
from tests.misuse.objects import CASES as CASES
from tests.misuse.objects import covers

_LOG = (
    "onednn_verbose,exec,cpu,pooling,jit:avx2,forward_inference,src_f32::blocked:acdb:f0 dst_f32::blocked:acdb:f0,,"
    "alg:pooling_max,mb1ic8_ih6oh3kh2sh2dh0ph0_iw6ow3kw2sw2dw0pw0,0.01\n"
)


def _apply(dice, function, *arguments, **keywords):
    """Call an array function, perhaps through `explain`, and perhaps again with `out`."""
    dice.oddness["junk"] = dice.choice((0, 0.5))
    keywords["library"] = dice.library
    if dice.chance(0.1):
        dice.call(dnnl.explain, function, *arguments, **keywords)
    result = dice.call(function, *arguments, **keywords)
    if isinstance(result, np.ndarray) and result.ndim and dice.chance(0.3):
        dice.call(function, *arguments, out=dice.array(result.shape), **keywords)
    return result


def _each(dice, axes, *values):
    return dice.choice((dice.choice(values), [dice.choice(values) for _ in range(axes)]))


@covers("max_pool avg_pool max_pool_backward avg_pool_backward explain")
def pooling(dice):
    axes, is_max = dice.randint(1, 3), dice.chance(0.5)
    x = dice.array(dice.dims(2 + axes))
    geometry = (
        _each(dice, axes, 1, 2, 2, 3),
        dice.maybe(_each(dice, axes, 1, 2, 3, 11)),
        _each(dice, axes, 0, 0, 1, 1, 2, (0, 1)),
        _each(dice, axes, 1, 1, 1, 2),
    )
    options = ("ceil_mode", "channels_last", "assume_finite" if is_max else "count_include_pad")
    options = {name: dice.chance(0.4) for name in options}
    if is_max and dice.chance(0.3):
        _apply(dice, dnnl.max_pool, x, *geometry, return_indices=True, **options)
    y = _apply(dice, dnnl.max_pool if is_max else dnnl.avg_pool, x, *geometry, **options)
    backward = dnnl.max_pool_backward if is_max else dnnl.avg_pool_backward
    _apply(dice, backward, dice.array(y.shape), x, *geometry, **options)


@covers("reduce")
def reduce(dice):
    dims = dice.dims(dice.randint(1, 7))
    op = dice.member(dnnl.enums.Algorithm, "reduction_").removeprefix("reduction_")
    axis = dice.choice((None, -1, [axis for axis in range(len(dims)) if dice.chance(0.5)]))
    options = {"p": dice.choice((1, 2, 3.5, np.inf)), "eps": dice.choice((0, 1)), "assume_finite": dice.chance(0.5)}
    _apply(dice, dnnl.reduce, dice.array(dims), op, axis, keepdims=dice.chance(0.5), **options)


@covers("conv")
def conv(dice):
    axes, groups, inputs, outputs = dice.randint(1, 3), dice.choice((1, 1, 2, 8)), dice.size(9), dice.size(9)
    x = dice.array([dice.size(3), groups * inputs, *(dice.size(9) for _ in range(axes))])
    weight = dice.array([groups * outputs, inputs, *(dice.size(3) for _ in range(axes))])
    geometry = _each(dice, axes, 1, 1, 2, 11), _each(dice, axes, 0, 1, 2, 5), _each(dice, axes, 1, 1, 2, 7)
    _apply(dice, dnnl.conv, x, weight, dice.maybe(dice.array([groups * outputs])), *geometry, groups)


@covers("matmul")
def matmul(dice):
    batch, inner = [dice.size(3) for _ in range(dice.randint(0, 3))], dice.size()
    a = dice.choice(([inner], [*dice.part_of(batch), dice.size(), inner]))
    b = dice.choice(([inner], [*dice.part_of(batch[1:]), inner, dice.size()]))
    _apply(dice, dnnl.matmul, dice.array(a), dice.array(b))


@covers("conv_transpose")
def conv_transpose(dice):
    axes, groups, inputs, outputs = dice.randint(1, 3), dice.choice((1, 1, 2, 8)), dice.size(9), dice.size(9)
    x = dice.array([dice.size(3), groups * inputs, *(dice.size(6) for _ in range(axes))])
    weight = dice.array([groups * inputs, outputs, *(dice.size(3) for _ in range(axes))])
    geometry = _each(dice, axes, 1, 2, 2, 5), _each(dice, axes, 0, 0, 1, 2), _each(dice, axes, 0, 0, 0, 1)
    bias = dice.maybe(dice.array([groups * outputs]))
    _apply(dice, dnnl.conv_transpose, x, weight, bias, *geometry, groups, _each(dice, axes, 1, 1, 2, 7))


@covers("softmax log_softmax layer_norm activation")
def rows(dice):
    dims = dice.dims(dice.randint(1, 5))
    x, last = dice.array(dims), dims[dice.randrange(len(dims)) :]
    _apply(dice, dice.choice((dnnl.softmax, dnnl.log_softmax)), x, dice.randrange(len(dims)))
    _apply(dice, dnnl.layer_norm, x, last, dice.maybe(dice.array(last)), dice.maybe(dice.array(last)), 1e-5)
    _apply(dice, dnnl.activation, x, dice.choice(("relu", "gelu", "logsigmoid", "hardswish")))


@covers("Linear")
def linear(dice):
    outputs, inputs, *rows = dice.dims(dice.randint(2, 4))
    precision, inputs = dice.choice(("f32", "bf16", "int8", "w8", "w4")), inputs * dice.choice((1, 32))
    options = {"precision": precision, "activation": dice.maybe("gelu"), "library": dice.library}
    options["group_size"] = dice.choice((None, inputs, 1)) if precision in ("w8", "w4") else None
    layer = dice.call(dnnl.Linear, dice.array((outputs, inputs)), dice.maybe(dice.array((outputs,))), **options)
    if layer:
        dice.call(layer, dice.array((*rows, inputs)), out=dice.maybe(dice.array((*rows, outputs))))


@covers("adaptive_avg_pool interpolate")
def resizing(dice):
    axes = dice.randint(1, 3)
    x, size = dice.array(dice.dims(2 + axes)), _each(dice, axes, 1, 2, 5, 12)
    _apply(dice, dnnl.adaptive_avg_pool, x, size)
    _apply(dice, dnnl.interpolate, x, size, mode=dice.choice(("nearest", "linear")))


@covers("scaled_dot_product_attention")
def attention(dice):
    batch, (queries, keys, width, values) = [dice.size(3) for _ in range(dice.randint(0, 3))], dice.dims(4)
    arrays = [dice.array([*dice.part_of(batch), *last]) for last in [(queries, width), (keys, width), (keys, values)]]
    mask = dice.maybe(dice.array(dice.part_of([queries, keys])))
    options = {"is_causal": mask is None and dice.chance(0.5), "scale": dice.maybe(0.5)}
    _apply(dice, dnnl.scaled_dot_product_attention, *arrays, mask, **options)


def _weights(dice, stack, channels, gates, hidden):
    dice.oddness["junk"], source = 0.2, dice.randrange(3)
    if source == 0:
        before_reset = gates == 3 and dice.chance(0.5)
        arrays = [dice.array([*stack, width, gates, hidden]) for width in (channels, hidden)]
        bias = dice.maybe(dice.array([*stack, gates + before_reset, hidden]))
        return dice.call(dnnl.RnnWeights, *arrays, bias, linear_before_reset=before_reset)
    if source == 1:
        arrays = [dice.array([stack[1], gates * hidden, width]) for width in (channels, hidden)]
        bias = dice.maybe(dice.array([stack[1], 2 * gates * hidden]))
        options = dict.fromkeys(["direction", "activations", "clip"]) | {"hidden_size": hidden, "layout": 0}
        return dice.call(dnnl.RnnWeights.from_onnx, *arrays, bias, None, linear_before_reset=1, **options)
    shapes = {"weight_ih": [channels], "weight_hh": [hidden], "bias_ih": [], "bias_hh": []}
    state = {
        f"{name}_l0{way}": dice.junk() if dice.chance(0.03) else dice.array([gates * hidden, *shape])
        for name, shape in shapes.items()
        for way in ("", "_reverse")[: stack[1]]
    }
    return dice.call(dnnl.RnnWeights.from_torch, state)


@covers("augru augru_backward AugruGradients gru lstm RnnWeights RnnWeights.from_onnx RnnWeights.from_torch")
def recurrent(dice):
    function = dice.choice((dnnl.augru, dnnl.gru, dnnl.lstm))
    stack, steps, rows, hidden = (dice.choice((1, 1, 1, 2)), dice.randint(1, 2)), dice.size(4), dice.size(), dice.size()
    channels = dice.size() if stack[0] == 1 else hidden
    weights = _weights(dice, stack, channels, 3 + (function is dnnl.lstm), hidden)
    inputs = [dice.array([steps, rows, channels]), *[dice.array([steps, rows])] * (function is dnnl.augru)]
    states = [dice.maybe(dice.array([*stack, rows, hidden])) for _ in range(1 + (function is dnnl.lstm))]
    direction = dice.member(dnnl.enums.RnnDirection) if dice.chance(0.3) else None
    lengths = dice.maybe([dice.randint(0, steps) for _ in range(rows)])
    _apply(dice, function, *inputs, weights, *states, direction=direction, lengths=lengths)
    if function is dnnl.augru:
        grad, grad_h = dice.maybe(dice.array([steps, rows, stack[1] * hidden])), dice.maybe(states[0])
        options = {"grad_h": grad_h, "direction": direction, "lengths": lengths}
        _apply(dice, dnnl.augru_backward, grad, *inputs, weights, *states, **options)


@covers("parse_verbose")
def parse_verbose(dice):
    dice.oddness["junk"], text = 0.3, _LOG
    for _ in range(dice.randrange(4)):
        at = dice.randrange(len(text))
        text = text[:at] + dice.choice(("", ",", ":", "_", "-1", "9" * 5000, "\0", "\n", "é")) + text[at + 1 :]
    dice.call(dnnl.parse_verbose, dice.choice((text, text.encode(), io.StringIO(text), io.BytesIO(text.encode()))))


@covers("capture_verbose")
def capture_verbose(dice):
    dice.oddness["junk"] = 0.2
    with dice.call(dnnl.capture_verbose, library=dice.library) as log:
        operations.run(dice, dice.choice(dnnl.ops.__all__))
    repr(log)


@covers("time_implementations")
def time_implementations(dice):
    op = operations.operation(dice, dice.choice(dnnl.ops.__all__))
    dice.oddness["junk"] = 0.3
    # Most junk numbers are fine as seconds, and would be honoured.
    seconds = dice.choice((None, "1", -1, np.nan, np.inf)) if dice.chance(0.1) else 1e-5
    dice.call(
        lambda *given, **options: dnnl.time_implementations(*given, seconds=seconds, **options),
        op,
        None,
        tolerance=None,
        progress=False,
    )


@covers("plot.layout plot.pooling_window")
def plot(dice):
    draws = importlib.util.find_spec("matplotlib") and dice.chance(0.1)  # a picture takes as long as 50 other cases
    dice.oddness["junk"] = 0.5 if draws else 1
    if dice.chance(0.5):
        dice.call(dnnl.plot.layout, dice.desc(dice.dims(dice.randint(1, 4))) if draws else dice.junk(), None)
    else:
        dice.call(dnnl.plot.pooling_window, operations.operation(dice, "PoolingForward"), None if draws else -1)
