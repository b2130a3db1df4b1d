"""A valid use of every kind of graph operation: its inputs, its outputs' data types, and its attributes."""

IMAGE, POOLED, CHANNELS, ROWS = (2, 6, 6, 4), (2, 3, 3, 4), (4,), (2, 6, 6)
FEATURES, WEIGHTS = (2, 4, 4, 8), (3, 3, 4, 8)
WINDOW = {"strides": (2, 2), "kernel": (2, 2), "pads_begin": (0, 0), "pads_end": (0, 0)}
CONV = {"strides": (1, 1), "dilations": (1, 1), "pads_begin": (0, 0), "pads_end": (0, 0)}
ONE, TWO = [IMAGE], [IMAGE, IMAGE]


def uses(kinds, inputs, outputs="f32", **attributes):
    """An input is dims, or a data type with dims."""
    typed = [each if each and isinstance(each[0], str) else ("f32", each) for each in inputs]
    return {kind: (typed, outputs.split(), attributes) for kind in kinds.split()}


USES = {
    **uses("abs exp gelu hard_swish log mish reciprocal relu reorder round sigmoid softplus sqrt square tanh", ONE),
    **uses("add divide maximum minimum multiply squared_difference subtract", [IMAGE, CHANNELS]),
    **uses("abs_backward gelu_backward hard_swish_backward mish_backward relu_backward sigmoid_backward", TWO),
    **uses("softplus_backward sqrt_backward tanh_backward", TWO),
    **uses("elu leaky_relu", ONE, alpha=0.5),
    **uses("elu_backward", TWO, alpha=0.5),
    **uses("clamp", ONE, min=0, max=1),
    **uses("clamp_backward", TWO, min=0, max=1),
    **uses("hard_sigmoid", ONE, alpha=0.2, beta=0.5),
    **uses("hard_sigmoid_backward", TWO, alpha=0.2, beta=0.5),
    **uses("pow", ONE, beta=2),
    **uses("softmax log_softmax", ONE, axis=-1),
    **uses("softmax_backward log_softmax_backward concat", TWO, axis=-1),
    **uses("reduce_l1 reduce_l2 reduce_max reduce_mean reduce_min reduce_prod reduce_sum", ONE, axes=(1, 2)),
    **uses("avg_pool", ONE, exclude_pad=True, **WINDOW),
    **uses("avg_pool_backward", [POOLED], exclude_pad=True, src_shape=IMAGE, **WINDOW),
    **uses("max_pool", ONE, **WINDOW),
    **uses("max_pool_backward", [IMAGE, POOLED], dilations=(1, 1), **WINDOW),
    **uses("batch_norm_inference", [IMAGE, *[CHANNELS] * 4], epsilon=1e-5),
    **uses("batch_norm_forward_training", [IMAGE, *[CHANNELS] * 4], "f32 " * 5, epsilon=1e-5, momentum=0.9),
    **uses("batch_norm_backward", [*TWO, *[CHANNELS] * 3], "f32 " * 3, epsilon=1e-5),
    **uses("layer_norm", [IMAGE, CHANNELS, CHANNELS], "f32 " * 3),
    **uses("layer_norm_backward", [*TWO, ROWS, ROWS, CHANNELS, CHANNELS], "f32 " * 3),
    **uses("group_norm", [IMAGE, CHANNELS, CHANNELS], "f32 " * 3, groups=2),
    **uses("rms_norm bias_add prelu", [IMAGE, CHANNELS]),
    **uses("bias_add_backward", ONE),
    **uses("prelu_backward", [IMAGE, CHANNELS, IMAGE], "f32 f32"),
    **uses("convolution", [IMAGE, WEIGHTS, (8,)], **CONV),
    **uses("convolution_backward_data", [FEATURES, WEIGHTS], dst_shape=IMAGE, **CONV),
    **uses("convolution_backward_weights", [IMAGE, FEATURES], weights_shape=WEIGHTS, **CONV),
    **uses("conv_transpose", [FEATURES, WEIGHTS, CHANNELS], **CONV),
    **uses("conv_transpose_backward_data", [IMAGE, WEIGHTS], **CONV),
    **uses("conv_transpose_backward_weights", [FEATURES, IMAGE], weights_shape=WEIGHTS, **CONV),
    **uses("interpolate", ONE, mode="nearest", sizes=(3, 3)),
    **uses("interpolate_backward", [IMAGE, POOLED], mode="nearest", sizes=(3, 3)),
    **uses("matmul", [IMAGE, (4, 8), (8,)]),
    **uses("quantize", ONE, "u8", qtype="per_channel", axis=3, scales=(1, 2, 3, 4), zps=(0, 0, 0, 0)),
    **uses("dequantize", [("u8", IMAGE)], scales=0.5, zps=3),
    **uses("dynamic_quantize", [IMAGE, (1,), ("s32", (1,))], "s8"),
    **uses("dynamic_dequantize", [("s8", IMAGE), CHANNELS], qtype="per_channel", axis=3),
    **uses("type_cast", ONE, "bf16"),
    **uses("static_reshape", ONE, shape=(0, -1), special_zero=True),
    **uses("static_transpose", ONE, order=(0, 3, 1, 2)),
    **uses("select", [("boolean", IMAGE), *TWO]),
    **uses("greater_equal", TWO, "boolean"),
    **uses("gen_index", ONE, "s32", axis=1),
    **uses("dropout", [IMAGE, ("s64", ()), ("s64", ()), ()]),
    **uses("end", ONE, ""),
    **uses("wildcard", ONE),
}
