"""Large inner products and matmuls: the layers of real networks, and any shape at a moderate size."""

import math
from collections.abc import Sequence
from string import ascii_lowercase

from dnnl_ffi._cases.case import Case, Layout, Tensor
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.conformance.families.linear.cases import inner_product_of
from dnnl_ffi.conformance.families.shared.addresses import dense_strides
from dnnl_ffi.conformance.families.shared.draws import draw_broadcast
from dnnl_ffi.conformance.families.shared.networks import LENGTHS, cropped, draw_batch, draw_limit, draw_size
from dnnl_ffi.conformance.families.shared.variations import draw_until
from dnnl_ffi.conformance.families.shared.weighted import draw_attributes, draw_types

# The inputs and the outputs of a fully connected layer.
_DENSE = (
    *((768, 768), (768, 3072), (3072, 768), (768, 2)),  # BERT
    *((384, 1152), (1536, 384), (128, 30000)),  # MiniLM, and ALBERT's vocabulary
    *((4096, 512), (11008, 256)),  # the share of one device in a layer of Llama 2
    *((13, 512), (479, 1024), (1024, 512), (256, 1)),  # DLRM
    *((2048, 1000), (1280, 1000), (25088, 128)),  # the classifiers of ResNet-50 and MobileNetV2, and a face embedding
    *((1600, 29), (640, 1025)),  # the outputs of Deep Speech 2 and of a transducer
)
_HEADS = ((12, 64), (6, 64), (8, 40), (32, 128), (3, 32))  # BERT, Whisper tiny, Stable Diffusion, Llama 2 and Swin
# Products over all the pixels or points, with their number of matrices, channels and positions: the attention over
# channels in Restormer, linear attention, Gram matrices for style transfer, and the covariance of a point cloud.
_GRAM = ((2, 48, 16384), (4, 32, 4096), (1, 64, 50176), (2, 256, 3136), (2, 3, 40000), (3, 3, 2048))
_MAX_ELEMENTS = 2**19  # in each operand of a problem of any shape
_MAX_RESULTS = 2**16


def _draw_dense(draw: Draw) -> tuple[int, int, int]:
    inputs, outputs = draw.pick(*_DENSE)
    rows, _ = cropped((draw.pick(*LENGTHS, 4, 32, 2048), max(inputs, outputs)), (0,), draw_limit(draw))
    return rows, inputs, outputs


def _draw_shape(draw: Draw, matrices: int = 1) -> tuple[int, int, int]:
    def draw_sizes(draw: Draw) -> tuple[int, int, int]:
        m, k, n = (1 if draw.chance(0.1) else draw_size(draw, largest) for largest in (4096, 65536, 8192))
        return m, k, n

    def is_moderate(sizes: tuple[int, int, int]) -> bool:
        m, k, n = sizes
        return matrices * k * max(m, n) <= _MAX_ELEMENTS and matrices * m * n <= _MAX_RESULTS

    return draw_until(draw_sizes, draw, is_moderate)


def draw_inner_product_layer(draw: Draw) -> Case:
    return _inner_product(draw, *_draw_dense(draw))


def draw_inner_product_shape(draw: Draw) -> Case:
    return _inner_product(draw, *_draw_shape(draw))


def _inner_product(draw: Draw, rows: int, inputs: int, outputs: int) -> Case:
    backward = draw.pick(None, None, "Data", "Weights")
    side = draw.pick(1, 1, 2, 7)  # a flattened feature map
    features = (inputs // side**2, side, side) if inputs % side**2 == 0 and draw.chance(0.4) else (inputs,)
    return inner_product_of(draw, backward, draw_types(draw, bool(backward)), rows, outputs, features)


def draw_matmul_layer(draw: Draw) -> Case:
    return draw.pick(_draw_projection, _draw_projection, _draw_attention, _draw_gram)(draw)


def _draw_projection(draw: Draw) -> Case:
    """A fully connected layer, or the gradient of its weights."""
    rows, inputs, outputs = _draw_dense(draw)
    if inputs * outputs <= 2**19 and draw.chance(0.3):
        return _matmul(draw, (inputs, rows), (rows, outputs), ("ba", "ab", "ab"))
    if rows % 2 == 0 and draw.chance(0.4):
        return _matmul(draw, (2, rows // 2, inputs), (1, inputs, outputs), ("abc", draw.pick("any", "acb"), "abc"))
    return _matmul(draw, (rows, inputs), (inputs, outputs), ("ab", draw.pick("any", "ab", "ba"), "ab"))


def _draw_attention(draw: Draw) -> Case:
    """The scores or the weighted values. The heads have their own memory, or are still side by side in each token."""
    (heads, depth), keys = draw.pick(*_HEADS), draw.pick(*LENGTHS[1:5])
    scores = draw_batch(draw), heads, draw.pick(1, keys, keys), keys
    batch, heads, queries, _ = cropped(scores, (0, 2), draw_limit(draw))
    tokens, transposed = draw.pick(("abcd", "abdc"), ("acbd", "adbc"))
    if draw.chance(0.5):
        return _matmul(draw, (batch, heads, queries, depth), (batch, heads, depth, keys), (tokens, transposed, "abcd"))
    return _matmul(draw, (batch, heads, queries, keys), (batch, heads, keys, depth), ("abcd", tokens, tokens))


def draw_decoding_step(draw: Draw) -> Case:
    """One row for each matrix of a batch."""
    batch, k, n = [draw.integer(1, 3) for _ in range(draw.pick(0, 1, 2))], draw_size(draw, 128), draw_size(draw, 128)
    return _matmul(draw, (*batch, 1, k), (*batch, k, n), [ascii_lowercase[: len(batch) + 2]] * 3)


def _draw_gram(draw: Draw) -> Case:
    count, channels, positions = draw.pick(*_GRAM)
    layouts = draw.pick(("abc", "acb", "abc"), ("acb", "abc", "abc"))  # from row-major images, or channels-last ones
    return _matmul(draw, (count, channels, positions), (count, positions, channels), layouts)


def draw_matmul_shape(draw: Draw) -> Case:
    """The axes of the operands may lie in any order."""
    batch = [draw.pick(1, 2, 2, 3, draw_size(draw, 16)) for _ in range(draw.pick(0, 0, 1, 1, 2, 2))]
    sides = [draw.pick((size, size), (size, size), (size, 1), (1, size)) for size in batch]
    m, k, n = _draw_shape(draw, math.prod(batch))
    plain = ascii_lowercase[: len(batch) + 2]
    transposed = plain[:-2] + plain[:-3:-1]
    src, weights = (*(side[0] for side in sides), m, k), (*(side[1] for side in sides), k, n)

    def shuffled(dims: Sequence[int]) -> list[int]:
        return dense_strides(draw.some(len(dims), range(len(dims))), dims)

    def pick(*options: Layout) -> Layout:
        return draw.pick(*options)

    layouts = (
        pick(plain, plain, transposed, shuffled(src)),
        pick(plain, "any", transposed, shuffled(weights)),
        pick(plain, plain, plain, plain, shuffled(_result_dims(src, weights))),
    )
    return _matmul(draw, src, weights, layouts)


def _result_dims(src: Sequence[int], weights: Sequence[int]) -> tuple[int, ...]:
    return (*map(max, src[:-2], weights[:-2]), src[-2], weights[-1])


def _matmul(draw: Draw, src: Sequence[int], weights: Sequence[int], layouts: Sequence[Layout]) -> Case:
    types, rank, dst = draw_types(draw, backward=False), len(src), _result_dims(src, weights)
    attributes, fill = draw_attributes(draw, types, dst, (rank - 1,), dst[-1], ("src", "weights", "dst"))
    has_tags = all(isinstance(layout, str) for layout in layouts)
    late = draw.pick("m", "m", "m" if "any" in layouts else "mkn") if has_tags and draw.chance(0.15) else ""

    def run_time(names: str) -> list[int]:
        return [rank - 2 + axis for axis, name in enumerate(names) if name in late]

    tensors = {
        "src": Tensor(src, types.src, layouts[0], run_time("mk")),
        "weights": Tensor(weights, types.weights, layouts[1], run_time("kn")),
        "dst": Tensor(dst, types.dst, layouts[2], run_time("mn")),
    }
    if "n" not in late and draw.chance(0.5):
        per_column = (*[1] * (rank - 1), dst[-1])
        tensors["bias"] = Tensor(per_column if late or draw.chance(0.8) else draw_broadcast(draw, dst), types.bias)
    return Case("Matmul", tensors, attributes=attributes, fill=fill)
