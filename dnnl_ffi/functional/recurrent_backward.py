"""The gradient of AUGRU."""

from __future__ import annotations

from typing import Any, NamedTuple

from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library
from dnnl_ffi.functional._operands import F32, deliver, native, operand
from dnnl_ffi.functional._plans.training.stack import TrainingStack
from dnnl_ffi.functional.rnn_weights import RnnWeights


class AugruGradients(NamedTuple):
    """What `augru_backward` returns: the gradient of each input of `augru`, in that input's shape.

    `layer`, `iter` and `bias` are float32, in the shapes that `RnnWeights` takes. The others have their input's type.

    >>> dnnl.AugruGradients._fields
    ('x', 'attention', 'layer', 'iter', 'bias', 'h0')
    """

    x: Array
    attention: Array
    layer: Array
    iter: Array
    bias: Array
    h0: Array


def augru_backward(
    grad: Any,
    x: Any,
    attention: Any,
    weights: RnnWeights,
    h0: Any = None,
    *,
    grad_h: Any = None,
    direction: str | None = None,
    lengths: Any = None,
    library: Library | None = None,
) -> AugruGradients:
    """The true gradients of `y, h = augru(x, attention, weights, h0, ...)`, given `grad` for y and `grad_h` for h.

    Either may be None, which means zeros. Past a row's length `grad`, `x` and `attention` may hold anything, and the
    gradients are zero. The other arguments are as in `augru`. It runs the forward pass itself, to get the gates.

    >>> zeros = np.zeros((1, 1, 1, 3, 1), np.float32)
    >>> x, attention = np.zeros((2, 1, 1), np.float32), np.array([[0.0], [0.5]], np.float32)
    >>> h0 = np.ones((1, 1, 1, 1), np.float32)
    >>> grads = dnnl.augru_backward(None, x, attention, dnnl.RnnWeights(zeros, zeros), h0, grad_h=h0)
    >>> grads.h0.item(), grads.attention.ravel().tolist()
    (0.125, [-0.125, -0.25])
    """
    x, attention = operand("x", x), operand("attention", attention)
    h0 = None if h0 is None else operand("h0", h0)
    stack = TrainingStack(x, attention, weights, direction, lengths, library)
    given = stack.as_gradients(grad, grad_h)
    _, _, tapes = stack.forward(x, attention, h0)
    pairs = zip(stack.backward(tapes, *given), (x, attention, None, None, None, h0), strict=True)
    return AugruGradients(*(deliver(each, None, F32 if like is None else native(like.dtype)) for each, like in pairs))
