"""AUGRU's forward and backward pass, beside autograd on a careful PyTorch loop."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

from benchmarks.harness import OURS, Case, Group, Target
from dnnl_ffi import torch as dnnl_torch
from examples.dien import augru_loop

TORCH = "PyTorch"


def groups() -> list[Group]:
    torch.manual_seed(0)
    return [
        Group("AUGRU training, small steps", [case(100, 128, 36), case(50, 1, 128)], [Target([TORCH], 2, floor=2)]),
        Group("AUGRU training, large steps", [case(50, 256, 128)], [Target([TORCH], 1)]),
    ]


def case(steps: int, rows: int, size: int) -> Case:
    weights = [torch.randn(1, 1, *shape, 3, size) / size**0.5 for shape in [(size,), (size,), ()]]
    inputs = [each.requires_grad_() for each in (torch.randn(steps, rows, size), torch.rand(steps, rows), *weights)]
    grad = torch.randn(steps, rows, size)

    def gradients(augru: Callable[..., tuple[torch.Tensor, torch.Tensor]]) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(augru(*inputs)[0], inputs, grad)

    contenders = {OURS: partial(gradients, dnnl_torch.augru), TORCH: partial(gradients, augru_loop)}
    return Case(f"T={steps}, N={rows}, H={size}", contenders)
