"""The sizes that real networks have, from their papers and model cards, and the streams of large cases."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from dnnl_ffi._cases.case import Case
from dnnl_ffi.conformance.families.family import LONG_MANTISSAS, Draw, Stream
from dnnl_ffi.conformance.families.shared import variations
from dnnl_ffi.conformance.families.shared.variations import Drawer

Dims = tuple[int, ...]

# The channels of a layer's result, and its sizes.
FEATURE_MAPS = (
    *((64, 112, 112), (256, 56, 56), (512, 28, 28), (1024, 14, 14), (2048, 7, 7)),  # ResNet-50
    *((24, 56, 56), (144, 56, 56), (960, 7, 7)),  # MobileNetV2
    *((116, 28, 28), (232, 14, 14)),  # ShuffleNetV2
    *((96, 55, 55), (288, 35, 35), (768, 17, 17)),  # AlexNet and Inception v3
    *((3, 640, 640), (255, 80, 80), (256, 100, 152)),  # YOLOv5 and a feature pyramid
    *((320, 64, 64), (1280, 8, 8)),  # Stable Diffusion
    *((32, 32, 48, 48), (512, 2, 7, 7)),  # V-Net and C3D
    *((512, 3199), (80, 3000), (384, 1500)),  # wav2vec 2.0 and Whisper
)
# The width of a token: Whisper tiny, BERT, BERT large, GPT-2 XL, Llama 2 and its feed-forward layer.
WIDTHS = (384, 768, 1024, 1600, 4096, 11008)
# How many tokens: one step of decoding, CLIP's text, BERT, ViT, BERT on SQuAD, and Whisper's audio.
LENGTHS = (1, 77, 128, 197, 384, 1500)
# The classes of ImageNet, and the vocabularies of BERT, Llama 2, GPT-2 and Llama 3.
VOCABULARIES = (1000, 30522, 32000, 50257, 128256)

SLOW_KERNELS = ("ref",)  # where each result is a long sum, a reference kernel would take most of a run's time

_MAX_ELEMENTS = 2**24  # in all the tensors of a case
_MAX_WEIGHTS = 2**22


def stream(name: str, draw_case: Drawer, count: int, skipped_kernels: Sequence[str] = ()) -> Stream:
    """`count` large cases for the default suite, on any number of threads. The smoke suite has none."""

    def draw_large(draw: Draw) -> Case:
        case = variations.draw_until(draw_case, draw, _is_affordable)
        case = variations.with_threads(case, draw) if draw.chance(0.85) else case
        case = variations.with_slices(case, draw) if draw.chance(0.1) else case
        fill = LONG_MANTISSAS if variations.is_bf16_gradient(case) else case.fill
        return replace(case, fill=fill, skipped_kernels=(*skipped_kernels, *case.skipped_kernels))

    return Stream(name, draw_large, (0, count, 6 * count))


def _is_affordable(case: Case) -> bool:
    sizes = {role: math.prod(tensor.dims) for role, tensor in case.tensors.items()}
    weights = sum(size for role, size in sizes.items() if role.startswith("weights"))
    return sum(sizes.values()) <= _MAX_ELEMENTS and weights <= _MAX_WEIGHTS


def draw_limit(draw: Draw) -> int:
    """How many elements a case's largest activation may have. A few cases outgrow the caches that kernels block for."""
    return draw.pick(*[2**18] * 20, *[2**19] * 5, *[2**20] * 6, 2**22)


def cropped(dims: Sequence[int], axes: Sequence[int], limit: int) -> Dims:
    """`dims`, with these axes halved in turn until there are at most `limit` elements."""
    sizes = list(dims)
    for axis in axes:
        while math.prod(sizes) > limit and sizes[axis] > 1:
            sizes[axis] = -(-sizes[axis] // 2)
    return tuple(sizes)


def draw_batch(draw: Draw) -> int:
    return draw.pick(1, 1, 2, 3, 8, 32)


def draw_feature_map(draw: Draw) -> Dims:
    return cropped((draw_batch(draw), *draw.pick(*FEATURE_MAPS)), (0, 2), draw_limit(draw))


def draw_tokens(draw: Draw) -> Dims:
    dims = draw_batch(draw), draw.pick(*LENGTHS), draw.pick(*WIDTHS)
    batch, length, width = cropped(dims, (0, 1), draw_limit(draw))
    return draw.pick((batch, length, width), (batch * length, width))


def draw_activations(draw: Draw) -> Dims:
    return draw.pick(draw_feature_map, draw_feature_map, draw_tokens)(draw)


def draw_size(draw: Draw, largest: int) -> int:
    """Every order of magnitude is as likely as any other. Many sizes are at or next to a multiple of a block."""
    power = 2 ** draw.integer(0, largest.bit_length() - 1)
    size = draw.integer(power, 2 * power - 1)
    return min(draw.pick(size, size, power, power + 1, size - size % 16 or size), largest)


def draw_shape(draw: Draw, lowest_rank: int) -> Dims:
    """Any dims, of a size between those of the small cases and those of real networks."""
    rank = draw.integer(lowest_rank, 5)
    return variations.draw_until(
        lambda draw: tuple(draw_size(draw, 2 ** (16 - 2 * rank)) for _ in range(rank)),
        draw,
        lambda dims: 2**6 <= math.prod(dims) <= 2**15,
    )


def streams(
    draw_case: Callable[[Draw, Dims], Case],
    draw_dims: Callable[[Draw], Dims],
    count: int,
    lowest_rank: int = 1,
    skipped_kernels: Sequence[str] = (),
) -> list[Stream]:
    """For a family whose cases are drawn around given dims: those of networks, and three times as many of any shape."""
    return [
        stream("networks", lambda draw: draw_case(draw, draw_dims(draw)), count, skipped_kernels),
        stream("shapes", lambda draw: draw_case(draw, draw_shape(draw, lowest_rank)), 3 * count),
    ]
