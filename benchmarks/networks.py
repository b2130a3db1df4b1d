"""Whole networks, beside ONNX Runtime and eager PyTorch: the examples' ResNet-18 and all-MiniLM-L6-v2."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import onnx
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

import dnnl_ffi as dnnl
from benchmarks.harness import OURS, Case, Group, Target
from benchmarks.peers import ORT, TORCH
from examples import resnet18, sentence_encoder

ONNX_MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"  # the same weights, exported
TOLERANCES = {"f32": 1e-4, "bf16": 0.03, "int8": 0.2}  # of the largest state
_BLOCKS = [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]


def groups() -> Iterator[Group]:
    yield Group("ResNet-18", [_resnet18()], [Target([ORT], 1.0), Target([TORCH])])
    session, state = onnx_session(hf_hub_download(*ONNX_MINILM)), _minilm_state()
    for precision in TOLERANCES:
        with contextlib.suppress(dnnl.UnimplementedError):  # this CPU lacks the precision
            encoder = sentence_encoder.SentenceEncoder(precision)
            cases = [_minilm(encoder, session, state, shape, TOLERANCES[precision]) for shape in [(1, 16), (8, 128)]]
            yield Group(f"MiniLM in {precision}, peers in f32", cases, [Target([ORT]), Target([TORCH])])


def onnx_session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = dnnl.get_num_threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnx_minilm(session: onnxruntime.InferenceSession, tokens: np.ndarray, is_token: np.ndarray) -> np.ndarray:
    inputs = {"input_ids": tokens, "attention_mask": is_token.astype(np.int64), "token_type_ids": 0 * tokens}
    return session.run(None, inputs)[0]


@torch.inference_mode()
def torch_minilm(state: Mapping[str, torch.Tensor], tokens: torch.Tensor) -> torch.Tensor:
    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(x, state[f"{name}.weight"], state[f"{name}.bias"])

    def normalize(x: torch.Tensor, name: str) -> torch.Tensor:
        factors = state[f"{name}.LayerNorm.weight"], state[f"{name}.LayerNorm.bias"]
        return functional.layer_norm(x, x.shape[-1:], *factors, sentence_encoder.EPSILON)

    words, positions, types = (state[f"embeddings.{k}_embeddings.weight"] for k in ("word", "position", "token_type"))
    x = normalize(words[tokens] + positions[: tokens.shape[1]] + types[0], "embeddings")
    for name in (f"encoder.layer.{number}" for number in range(sentence_encoder.LAYERS)):
        parts = (linear(x, f"{name}.attention.self.{part}") for part in ("query", "key", "value"))
        heads = (part.unflatten(2, (sentence_encoder.HEADS, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = normalize(linear(mixed, f"{name}.attention.output.dense").add_(x), f"{name}.attention.output")
        hidden = functional.gelu(linear(x, f"{name}.intermediate.dense"))
        x = normalize(linear(hidden, f"{name}.output.dense").add_(x), f"{name}.output")
    return x


@torch.inference_mode()
def torch_resnet18(state: Mapping[str, torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """The network of examples/resnet18.py in eager PyTorch, step for step as its `nn.Module` runs."""

    def convolve(x: torch.Tensor, name: str, norm: str, stride: int) -> torch.Tensor:
        weight = state[f"{name}.weight"]
        x = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        statistics = [state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(x, *statistics)

    x = functional.max_pool2d(convolve(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for name in _BLOCKS:
        shrinks = f"{name}.downsample.0.weight" in state
        y = convolve(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1).relu_()
        y = convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
        x = y.add_(convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x).relu_()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def _onnx_resnet18(state: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> bytes:
    """The same network as an ONNX model. ONNX Runtime folds and fuses it by itself."""
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, *inputs: str, **settings: object) -> str:
        nodes.append(onnx.helper.make_node(kind, inputs, [f"node{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def convolve(x: str, name: str, norm: str, stride: int) -> str:
        x = add("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=[state[f"{name}.weight"].shape[-1] // 2] * 4)
        return add("BatchNormalization", x, *(f"{norm}.{p}" for p in ("weight", "bias", "running_mean", "running_var")))

    x = add("MaxPool", add("Relu", convolve("x", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name in _BLOCKS:
        shrinks = f"{name}.downsample.0.weight" in state
        y = add("Relu", convolve(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1))
        shortcut = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x
        x = add("Relu", add("Add", convolve(y, f"{name}.conv2", f"{name}.bn2", 1), shortcut))
    y = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)]
        for name, dims in [("x", shape), (y, None)]
    ]
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in state.items() if array.ndim]
    graph = onnx.helper.make_graph(nodes, "resnet18", *ends, constants)
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def _resnet18() -> Case:
    state, images = resnet18.load_weights(), resnet18.load_photograph()
    tensors = {name: torch.tensor(array) for name, array in state.items()}
    contenders = {
        OURS: partial(resnet18.ResNet18(state), images),
        ORT: partial(onnx_session(_onnx_resnet18(state, images.shape)).run, None, {"x": images}),
        TORCH: partial(torch_resnet18, tensors, torch.from_numpy(images)),
    }
    return Case("batch 1", contenders)


def _minilm_state() -> dict[str, torch.Tensor]:
    return load_file(hf_hub_download(sentence_encoder.MODEL, "model.safetensors"))


def _minilm(
    encoder: sentence_encoder.SentenceEncoder,
    session: onnxruntime.InferenceSession,
    state: Mapping[str, torch.Tensor],
    shape: tuple[int, int],
    tolerance: float,
) -> Case:
    tokens, is_token = np.random.default_rng(0).integers(2000, 20000, shape), np.ones(shape, bool)
    contenders = {
        OURS: partial(encoder.states, tokens, is_token),
        ORT: partial(onnx_minilm, session, tokens, is_token),
        TORCH: partial(torch_minilm, state, torch.from_numpy(tokens)),
    }
    return Case(f"{shape[0]}×{shape[1]} tokens", contenders, tolerance=tolerance)
