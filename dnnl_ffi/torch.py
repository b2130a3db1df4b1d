"""AUGRU for PyTorch's autograd. This is the only module of the package that imports PyTorch.

>>> import torch
>>> from dnnl_ffi import torch as dnnl_torch
>>> module = dnnl_torch.AUGRU(5, 8)
>>> y, h = module(torch.randn(10, 3, 5), torch.rand(10, 3))
>>> h.sum().backward()
>>> module.iter.grad.shape
torch.Size([1, 1, 8, 3, 8])
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from dnnl_ffi._common.checks import as_bool, as_int, brief
from dnnl_ffi._core.library import Library
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, UnimplementedError
from dnnl_ffi.functional import recurrent
from dnnl_ffi.functional._operands import dense
from dnnl_ffi.functional._plans.training.stack import TrainingStack
from dnnl_ffi.functional._plans.training.steps import Tape
from dnnl_ffi.functional.rnn_weights import RnnWeights

__all__ = ["AUGRU", "augru"]


def augru(
    x: Tensor,
    attention: Tensor,
    layer: Tensor,
    iter: Tensor,
    bias: Tensor | None = None,
    h0: Tensor | None = None,
    *,
    lengths: Any = None,
    direction: str | None = None,
    linear_before_reset: bool = False,
    library: Library | None = None,
) -> tuple[Tensor, Tensor]:
    """`dnnl_ffi.augru` on CPU tensors, differentiable once in each of them. Returns `(y, h)`, of x's type.

    `x` is (T, N, C), `attention` (T, N) or (T, N, 1), and `h0` (L, D, N, H). As in `dnnl_ffi.RnnWeights`, `layer` is
    (L, D, C, 3, H), `iter` (L, D, H, 3, H) and `bias` (L, D, 3, H), with one row more for `linear_before_reset`.
    Each call reads the weights anew. The arithmetic is float32.

    >>> import torch
    >>> from dnnl_ffi import torch as dnnl_torch
    >>> zeros, h0 = torch.zeros(1, 1, 1, 3, 1), torch.ones(1, 1, 1, 1)
    >>> attention = torch.tensor([[0.0], [0.5]], requires_grad=True)
    >>> y, h = dnnl_torch.augru(torch.zeros(2, 1, 1), attention, zeros, zeros, h0=h0)
    >>> h.backward()
    >>> attention.grad.flatten().tolist()
    [-0.125, -0.25]
    """
    required = {"x": x, "attention": attention, "layer": layer, "iter": iter}
    tensors: list[Tensor | None] = [_as_float32(name, value) for name, value in required.items()]
    tensors += [None if value is None else _as_float32(name, value) for name, value in [("bias", bias), ("h0", h0)]]
    # The compiler would try to trace NumPy's and cffi's calls. To disable it beforehand would take seconds of imports.
    run = torch.compiler.disable(_run) if torch.compiler.is_compiling() else _run  # type: ignore[no-untyped-call]
    y, h = run(tensors, linear_before_reset, direction=direction, lengths=lengths, library=library)
    return y.to(x.dtype), h.to(x.dtype)


class AUGRU(nn.Module):
    """One AUGRU layer, from left to right. Its parameters `layer`, `iter` and `bias` have the shapes of `augru`'s.

    They start uniform within ±1/√`hidden_size`, as those of `torch.nn.GRU` do. With `batch_first`, `x`, `attention` and
    `y` have N before T.

    >>> import torch
    >>> from dnnl_ffi import torch as dnnl_torch
    >>> module = dnnl_torch.AUGRU(5, 8, batch_first=True)
    >>> y, h = module(torch.randn(3, 10, 5), torch.rand(3, 10), lengths=[10, 4, 7])
    >>> y.shape, h.shape
    (torch.Size([3, 10, 8]), torch.Size([1, 1, 3, 8]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        bias: bool = True,
        batch_first: bool = False,
        linear_before_reset: bool = False,
    ) -> None:
        super().__init__()
        self.input_size = as_int("input_size", input_size, 1)
        """C, the size of x's last axis."""
        self.hidden_size = as_int("hidden_size", hidden_size, 1)
        """H, the size of the state."""
        self.batch_first = as_bool("batch_first", batch_first)
        """Whether sequences are (N, T, ...)."""
        self.linear_before_reset = as_bool("linear_before_reset", linear_before_reset)
        """Whether the reset gate scales Uh + b₄, and not h."""
        self.layer = nn.Parameter(torch.empty(1, 1, self.input_size, 3, self.hidden_size))
        """The weights of x, (1, 1, C, 3, H)."""
        self.iter = nn.Parameter(torch.empty(1, 1, self.hidden_size, 3, self.hidden_size))
        """The weights of the state, (1, 1, H, 3, H)."""
        shape = 1, 1, 3 + self.linear_before_reset, self.hidden_size
        self.bias = nn.Parameter(torch.empty(shape)) if as_bool("bias", bias) else None
        """(1, 1, 3, H), with one row more for `linear_before_reset`, or None."""
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(
        self, x: Tensor, attention: Tensor, h0: Tensor | None = None, *, lengths: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Return `(y, h)` as `augru` does. `h0` and `h` are (1, 1, N, H)."""
        if self.batch_first:
            x, attention = _steps_first("x", x), _steps_first("attention", attention)
        weights = self.layer, self.iter, self.bias
        y, h = augru(x, attention, *weights, h0, lengths=lengths, linear_before_reset=self.linear_before_reset)
        return y.transpose(0, 1) if self.batch_first else y, h

    def extra_repr(self) -> str:
        """The arguments that would make this module again."""
        options = {
            "bias=False": self.bias is None,
            "batch_first=True": self.batch_first,
            "linear_before_reset=True": self.linear_before_reset,
        }
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *(text for text in options if options[text])])


def _run(tensors: list[Any], linear_before_reset: bool, **options: Any) -> tuple[Tensor, ...]:
    x, attention, layer, iter, bias, h0 = (None if tensor is None else tensor.detach() for tensor in tensors)
    # A copy for each call, since nothing tells when weights have changed: a write to `.data` leaves no trace.
    weights = RnnWeights(layer, iter, bias, linear_before_reset=linear_before_reset)
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors):
        return tuple(_Augru.apply(TrainingStack(x, attention, weights, **options), *tensors))  # type: ignore[no-untyped-call]
    return tuple(map(torch.from_numpy, recurrent.augru(x, attention, weights, h0, **options)))


class _Augru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: TrainingStack, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        x, attention, *_, h0 = inputs
        *results, tapes = stack.forward(x, attention, h0)
        y, h = map(torch.from_numpy, results)
        # Autograd frees saved tensors after the backward pass, and notices a write to x or y, which the tapes share.
        ctx.save_for_backward(y, *inputs, *(torch.from_numpy(array) for tape in tapes for array in tape))
        ctx.set_materialize_grads(False)
        ctx.stack = stack
        return y, h

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, grad_h: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, (_, *saved) = ctx.needs_input_grad[1:], ctx.saved_tensors
        inputs, size = saved[: len(needed)], len(Tape._fields)
        arrays = [dense(each.numpy()) for each in saved[len(needed) :]]  # a hook may have moved them
        tapes = [Tape(*arrays[start : start + size]) for start in range(0, len(arrays), size)]
        gradients = _AugruGradient.apply(ctx.stack, tapes, grad, grad_h, *inputs)  # type: ignore[no-untyped-call]
        return None, *(each if is_needed else None for each, is_needed in zip(gradients, needed, strict=True))


class _AugruGradient(torch.autograd.Function):
    """The gradient is a node of its own, so that differentiating it fails. Otherwise it would pass for a constant."""

    @staticmethod
    def forward(ctx: Any, stack: TrainingStack, tapes: list[Tape], *tensors: Tensor | None) -> tuple[Tensor, ...]:
        grad, grad_h, *_ = tensors
        return tuple(map(torch.from_numpy, stack.backward(tapes, *stack.as_gradients(grad, grad_h))))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise UnimplementedError(
            "dnnl_ffi.torch.augru has no second derivative: write the cell as a loop of PyTorch's operations to get one"
        )


def _as_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(f"{name} must be a tensor, not {brief(value)}: for NumPy's arrays, use dnnl_ffi.augru")
    return value


def _as_float32(name: str, value: object) -> Tensor:
    tensor = _as_tensor(name, value)
    if tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ArgumentTypeError(f"{name} is {tensor.dtype}, but oneDNN computes in float32: pass {name}.float()")
    return tensor.float()


def _steps_first(name: str, value: object) -> Tensor:
    tensor = _as_tensor(name, value)
    if tensor.ndim < 2:
        raise ArgumentError(f"{name} has shape {tuple(tensor.shape)}, but with batch_first it must begin with (N, T)")
    return tensor.transpose(0, 1)
