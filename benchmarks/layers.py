"""softmax, layer_norm, attention and the other everyday layers, beside PyTorch."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch.nn import functional

import dnnl_ffi as dnnl
from benchmarks.core import noise
from benchmarks.harness import OURS, Case, Group, Target
from benchmarks.peers import TORCH


def _case(ours, theirs, *arguments, **keywords) -> Case:
    """Both functions take the same arguments."""
    tensors = [torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in arguments]
    name = ", ".join("×".join(map(str, each.shape)) if hasattr(each, "shape") else str(each) for each in arguments)
    return Case(name, {OURS: partial(ours, *arguments, **keywords), TORCH: partial(theirs, *tensors, **keywords)})


def _linear(rows: int, inputs: int, outputs: int) -> Case:
    arrays = noise((rows, inputs)), noise((outputs, inputs)), noise((outputs,))
    ours, theirs = (
        partial(dnnl.Linear(*arrays[1:]), arrays[0]),
        partial(functional.linear, *map(torch.from_numpy, arrays)),
    )
    return Case(f"{rows} rows, from {inputs} to {outputs}", {OURS: ours, TORCH: theirs})


def groups() -> list[Group]:
    softmax = partial(_case, dnnl.softmax, functional.softmax)
    layer_norm = partial(_case, dnnl.layer_norm, functional.layer_norm)
    attention = partial(_case, dnnl.scaled_dot_product_attention, functional.scaled_dot_product_attention)
    activation = partial(_case, dnnl.activation, lambda x, name: getattr(functional, name)(x))
    upsample = partial(_case, dnnl.interpolate, functional.interpolate)
    average = partial(_case, dnnl.adaptive_avg_pool, functional.adaptive_avg_pool2d)
    transposed = partial(_case, dnnl.conv_transpose, functional.conv_transpose2d)
    rows, heads, images = [(1024, 384), (4096, 1024)], noise((8, 12, 128, 64)), noise((4, 64, 56, 56))
    cases = {
        "softmax": [softmax(noise(shape), axis) for shape, axis in [((96, 128, 128), 2), ((32, 32000), 1)]],
        "layer_norm": [layer_norm(noise(shape), shape[1:], noise(shape[1:]), noise(shape[1:])) for shape in rows],
        "Attention": [
            attention(heads, heads, heads),
            attention(heads, heads, heads, noise((8, 1, 1, 128))),
            attention(*[noise((1, 8, 1024, 64))] * 3, is_causal=True),
        ],
        "Linear": [_linear(rows, 384, 1536) for rows in (1, 16, 100, 1024)] + [_linear(300, 3072, 768)],
        "activation": [activation(noise((1024, 1536)), name) for name in ("relu", "gelu", "silu")],
        "interpolate": [upsample(images, 112, mode="nearest"), upsample(images, 80, mode="bilinear")],
        "adaptive_avg_pool": [average(images, size) for size in (1, 7, 10)],
        "conv_transpose": [transposed(images, noise((64, 32, 4, 4)), None, 2, 1)],
    }
    targets = dict.fromkeys(["softmax", "layer_norm", "Attention", "Linear"], 1.2)
    return [Group(title, group, [Target([TORCH], targets.get(title))]) for title, group in cases.items()]
