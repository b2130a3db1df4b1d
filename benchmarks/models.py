"""Recurrent layers, convolution and matrix products, beside PyTorch and NumPy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import dnnl_ffi as dnnl
from benchmarks.harness import OURS, Case, Group, Target

TORCH, NUMPY = "PyTorch", "NumPy"
SEQUENCES = [(100, 128, 36), (50, 256, 128), (50, 1, 128)]  # T, N and C = H
CONVOLUTIONS = [  # x, weight, stride, padding and groups
    ((1, 3, 224, 224), (64, 3, 7, 7), 2, 3, 1),
    ((8, 64, 56, 56), (64, 64, 3, 3), 1, 1, 1),
    ((8, 256, 28, 28), (128, 256, 1, 1), 1, 0, 1),
    ((8, 128, 56, 56), (128, 1, 3, 3), 1, 1, 128),
    ((8, 64, 4000), (64, 64, 5), 1, 2, 1),
    ((1, 16, 16, 32, 32), (32, 16, 3, 3, 3), 1, 1, 1),
]
PRODUCTS = [
    ((1024, 1024), (1024, 1024)),
    ((8, 128, 768), (768, 768)),
    ((96, 128, 64), (96, 64, 128)),
    ((4096, 1024), (1024,)),
]


def groups() -> list[Group]:
    torch.manual_seed(0)
    return [
        Group("AUGRU", [_augru(*shape) for shape in SEQUENCES], [Target([TORCH], 2.5)]),
        Group("GRU", [_module(torch.nn.GRU, dnnl.gru, *shape) for shape in SEQUENCES], [Target([TORCH], 1.3)]),
        Group("LSTM", [_module(torch.nn.LSTM, dnnl.lstm, *shape) for shape in SEQUENCES], [Target([TORCH])]),
        Group("Convolution", [_conv(*problem) for problem in CONVOLUTIONS], [Target([TORCH])]),
        Group("Matrix product", [_matmul(*shapes) for shapes in PRODUCTS], [Target([TORCH], 1.2), Target([NUMPY])]),
        Group("Matrix product in bf16", [_matmul_in_bf16(*shapes) for shapes in PRODUCTS], [Target([TORCH], 0.9)]),
    ]


@torch.inference_mode()
def torch_augru(
    x: torch.Tensor, attention: torch.Tensor, layer: torch.Tensor, recurrent: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """A careful loop: one product for all of x, fused and in-place steps, and no allocation of y's rows."""
    steps, rows, _ = x.shape
    hidden = len(recurrent)
    of_x = torch.addmm(bias.flatten(), x.flatten(0, 1), layer.flatten(1)).view(steps, rows, -1)
    for_gates, for_candidate = recurrent[:, :2].flatten(1).contiguous(), recurrent[:, 2].contiguous()
    y, h = x.new_empty(steps, rows, hidden), x.new_zeros(rows, hidden)
    for gates, candidate, kept, out in zip(*of_x.split(2 * hidden, 2), 1 - attention, y, strict=True):
        update, reset = torch.addmm(gates, h, for_gates).sigmoid_().chunk(2, 1)
        h = torch.lerp(torch.addmm(candidate, reset * h, for_candidate).tanh_(), h, update * kept, out=out)
    return y


def _augru(steps: int, rows: int, size: int) -> Case:
    x, attention = torch.randn(steps, rows, size), torch.rand(steps, rows, 1)
    parameters = [torch.randn(*shape, 3, size) / size**0.5 for shape in [(size,), (size,), ()]]
    weights = dnnl.RnnWeights(*(parameter[None, None] for parameter in parameters))
    ours = partial(dnnl.augru, x.numpy(), attention.numpy(), weights)
    contenders = {OURS: lambda: ours()[0], TORCH: partial(torch_augru, x, attention, *parameters)}
    return Case(f"T={steps}, N={rows}, H={size}", contenders)


def _module(kind: type[torch.nn.RNNBase], function: Callable[..., tuple], steps: int, rows: int, size: int) -> Case:
    x, module = torch.randn(steps, rows, size), kind(size, size).eval()
    ours = partial(function, x.numpy(), dnnl.RnnWeights.from_torch(module.state_dict()))
    contenders = {OURS: lambda: ours()[0], TORCH: torch.inference_mode()(lambda: module(x)[0])}
    return Case(f"T={steps}, N={rows}, H={size}", contenders)


def _conv(x_shape: tuple[int, ...], weight_shape: tuple[int, ...], stride: int, padding: int, groups: int) -> Case:
    tensors = torch.randn(x_shape), torch.randn(weight_shape), torch.randn(weight_shape[0])
    geometry = stride, padding, 1, groups
    contenders = {
        OURS: partial(dnnl.conv, *(tensor.numpy() for tensor in tensors), *geometry),
        TORCH: partial(getattr(functional, f"conv{len(x_shape) - 2}d"), *tensors, *geometry),
    }
    return Case(f"{_text(x_shape)} with {_text(weight_shape)}, s{stride} p{padding}", contenders)


def _matmul(a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> Case:
    a, b = torch.randn(a_shape), torch.randn(b_shape)
    contenders = {
        OURS: partial(dnnl.matmul, a.numpy(), b.numpy()),
        TORCH: partial(torch.matmul, a, b),
        NUMPY: partial(np.matmul, a.numpy(), b.numpy()),
    }
    return Case(f"{_text(a_shape)} @ {_text(b_shape)}", contenders)


def _matmul_in_bf16(a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> Case:
    a, b = (torch.randn(shape).bfloat16() for shape in (a_shape, b_shape))
    contenders = {OURS: partial(dnnl.matmul, a, b), TORCH: partial(torch.matmul, a, b)}
    return Case(f"{_text(a_shape)} @ {_text(b_shape)}", contenders, tolerance=0.01)


def _text(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
