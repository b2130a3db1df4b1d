"""The same pooling or reduction for each contender."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F

import dnnl_ffi as dnnl
from benchmarks.harness import OURS, Case

FINITE, TORCH, ORT, NUMPY = "assume_finite", "PyTorch", "ONNX Runtime", "NumPy"


def channels_last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def pooling(x: np.ndarray, kind: str, kernel: int, stride: int, padding: int, dilation: int = 1, job: str = "") -> Case:
    """`job` is empty, `indices` or `backward`. A peer that lacks the type or the operation is left out."""
    rank, tensor, is_max = x.ndim - 2, torch.from_numpy(x), kind == "max"
    window = (kernel, stride, padding, dilation) if is_max else (kernel, stride, padding)
    options = {"return_indices": True} if job == "indices" else {}
    ours, theirs = getattr(dnnl, f"{kind}_pool"), getattr(F, f"{kind}_pool{rank}d")
    contenders = {OURS: lambda: ours(x, *window, **options), TORCH: lambda: theirs(tensor, *window, **options)}
    if job == "backward":
        backward, leaf = getattr(dnnl, f"{kind}_pool_backward"), tensor.detach().requires_grad_()
        y = theirs(leaf, *window)
        grad = torch.rand_like(y)
        grad_array = grad.numpy()
        # Ours is given x alone, so it finds the maxima again. PyTorch is charged for that too; an average has none.
        contenders = {
            OURS: lambda: backward(grad_array, x, *window),
            TORCH: lambda: torch.autograd.grad(theirs(leaf, *window) if is_max else y, leaf, grad, retain_graph=True),
        }
    elif not job and x.flags.c_contiguous and (is_max or x.dtype == np.float32):
        contenders[ORT] = _onnx_pooling(x, is_max, kernel, stride, padding, dilation)
    if x.dtype != np.float32:
        try:
            contenders[TORCH]()
        except RuntimeError:  # it has few integer kernels, so do as its users would
            contenders[TORCH] = lambda: theirs(tensor.float(), *window).round().to(tensor.dtype)
    layout = "" if x.flags.c_contiguous else " channels-last"
    geometry = f"k{kernel} s{stride} p{padding}" + (f" d{dilation}" if dilation > 1 else "")
    return Case(f"{kind} {_describe(x)}{layout} {geometry} {job}".strip(), contenders, x)


def reduction(x: np.ndarray, op: str, axis: tuple[int, ...], p: float = 2) -> Case:
    tensor = torch.from_numpy(x)

    def torch_product() -> Any:
        product = tensor
        for index in sorted(axis, reverse=True):
            product = product.prod(index)
        return product

    def numpy_norm() -> Any:
        if len(axis) in (1, x.ndim):  # all that np.linalg.norm takes
            return np.linalg.norm(x, p, axis[0]) if len(axis) == 1 else np.linalg.norm(x.ravel(), p)
        return (np.square(x) if p == 2 else np.abs(x) ** p).sum(axis) ** (1 / p)

    power = p if "power_p" in op else 1
    numpy_way, torch_way = {
        "sum": (lambda: x.sum(axis), lambda: tensor.sum(axis)),
        "mean": (lambda: x.mean(axis), lambda: tensor.mean(axis, dtype=torch.float32)),
        "max": (lambda: x.max(axis), lambda: tensor.amax(axis)),
        "min": (lambda: x.min(axis), lambda: tensor.amin(axis)),
        "mul": (lambda: x.prod(axis), torch_product),
    }.get(op, (numpy_norm, lambda: torch.linalg.vector_norm(tensor, p, axis)))
    contenders = {OURS: lambda: dnnl.reduce(x, op, axis, p=p), TORCH: torch_way, NUMPY: numpy_way}
    if op.startswith("norm") and power == 1 and p == 2:  # an expert's way, shown beside the usual one
        every = list(range(x.ndim))
        contenders["np.einsum"] = lambda: np.sqrt(np.einsum(x, every, x, every, sorted({*every} - {*axis})))
    if power != 1:
        contenders |= {TORCH: lambda: torch_way() ** power, NUMPY: lambda: numpy_way() ** power}
    name = f"{op}{f' p={p}' if 'norm' in op else ''} {_describe(x)} axis {','.join(map(str, axis))}"
    return Case(name, contenders, x, tolerance=1e-2)  # the peers add naively along leading axes


def _describe(x: np.ndarray) -> str:
    return "×".join(map(str, x.shape)) + ("" if x.dtype == np.float32 else f" {x.dtype}")


def _onnx_pooling(
    x: np.ndarray, is_max: bool, kernel: int, stride: int, padding: int, dilation: int
) -> Callable[[], Any]:
    rank, element = x.ndim - 2, onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    settings = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [padding] * 2 * rank}
    settings |= {"dilations": [dilation] * rank} if is_max else {"count_include_pad": 1}
    node = onnx.helper.make_node("MaxPool" if is_max else "AveragePool", ["x"], ["y"], **settings)
    source, result = (
        onnx.helper.make_tensor_value_info(*value) for value in [("x", element, x.shape), ("y", element, None)]
    )
    graph = onnx.helper.make_graph([node], "pool", [source], [result])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = dnnl.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})[0]
