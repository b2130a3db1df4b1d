"""Classify a photograph with ResNet-18, on oneDNN primitives alone.

    pip install '.[examples]'
    python examples/resnet18.py [PHOTOGRAPH] [--weights FILE.safetensors]

Each batch normalization is folded into its convolution once. ReLUs and shortcuts are post-ops, and the activations
stay from layer to layer in the layout that the kernels choose: blocked or channels-last, by the build and the CPU.
"""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
LABELS = "microsoft/resnet-50", "config.json"  # it names ImageNet's classes, which the weights' repository does not
# The preparation that the weights' model card gives.
SIZE, CROP = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EPSILON = 1e-5
RELU = post_ops.Eltwise("relu")


class ResNet18:
    """Call it on normalized images (batch, 3, 224, 224) for their logits. `state` has torchvision's and timm's names.

    Its primitives are bound to buffers of its own, so it serves one thread at a time.
    """

    def __init__(self, state: Mapping[str, np.ndarray], batch: int = 1, library: dnnl.Library | None = None) -> None:
        self.kernels: Counter[str] = Counter()
        self._state, self._library = {name: array.astype(np.float32) for name, array in state.items()}, library
        self._steps: list[dnnl.Execution] = []
        self._images = np.zeros((batch, 3, SIZE, SIZE), np.float32)

        x = self._convolve(dnnl.Memory(self._images, library=library), "conv1", "bn1", 2, [RELU])
        x = self._add(ops.PoolingForward(algorithm="max", src=x, kernel=3, strides=2, padding_l=1), src=x)
        for stage in range(1, 5):
            x = self._block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
            x = self._block(x, f"layer{stage}.1", stride=1)
        x = self._add(ops.PoolingForward(algorithm="avg_exclude_padding", src=x, kernel=7, strides=1), src=x)
        x = self._reorder(x, self._describe(x.desc.dims))
        weights, bias = self._state["fc.weight"][..., None, None], self._state["fc.bias"]
        classify = ops.InnerProductForward(
            src=x,
            weights=self._describe(weights.shape, "any"),
            bias=self._describe(bias.shape),
            dst=self._describe((batch, len(bias))),
        )
        self._logits = self._add(classify, held={"weights": weights, "bias": bias}, src=x).numpy()
        del self._state  # the primitives hold their own copies

    def __call__(self, images: np.ndarray) -> np.ndarray:
        self._images[...] = images
        for step in self._steps:
            step()
        return self._logits.copy()

    def _block(self, x: dnnl.Memory, name: str, stride: int) -> dnnl.Memory:
        y = self._convolve(x, f"{name}.conv1", f"{name}.bn1", stride, [RELU])
        if stride > 1:
            x = self._convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride, [])
        # Sum adds what dst already holds, so the block's result replaces its shortcut.
        return self._convolve(y, f"{name}.conv2", f"{name}.bn2", 1, [post_ops.Sum(), RELU], shortcut=x)

    def _convolve(
        self, x: dnnl.Memory, name: str, norm: str, stride: int, fused: list[Any], shortcut: dnnl.Memory | None = None
    ) -> dnnl.Memory:
        state = self._state
        scale = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + EPSILON)
        weights = state[f"{name}.weight"] * scale[:, None, None, None]
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
        op = ops.ConvolutionForward(
            src=self._describe(x.desc.dims, "any"),
            weights=self._describe(weights.shape, "any"),
            bias=self._describe(bias.shape),
            strides=stride,
            padding_l=weights.shape[-1] // 2,
        )
        desc = dnnl.PrimitiveDesc(op, dnnl.Attributes(post_ops=fused))
        dst = {"dst": self._reorder(shortcut, desc.dst_desc)} if shortcut else {}
        return self._add(desc, held={"weights": weights, "bias": bias}, src=self._reorder(x, desc.src_desc), **dst)

    def _reorder(self, x: dnnl.Memory, desc: dnnl.MemoryDesc) -> dnnl.Memory:
        return x if x.desc == desc else self._add(ops.Reorder(src=x, dst=desc), src=x)

    def _add(self, op: Any, held: Mapping[str, np.ndarray] | None = None, **memories: dnnl.Memory) -> dnnl.Memory:
        """Append a primitive to the network, and return the memory that it writes."""
        primitive = dnnl.Primitive(op).hold(**held or {})
        self.kernels[f"{primitive.desc.kind} on {primitive.desc.implementation}"] += 1
        self._steps.append(primitive.bind(**memories))
        return self._steps[-1].outputs["dst"]

    def _describe(self, dims: tuple[int, ...], layout: str | None = None) -> dnnl.MemoryDesc:
        return dnnl.MemoryDesc(dims, "f32", layout, library=self._library)


def load_weights(path: str | None = None) -> dict[str, np.ndarray]:
    """The arrays of a safetensors file; by default the published weights, 47 MB that are downloaded once."""
    return load_file(path or hf_hub_download(*WEIGHTS))


def load_photograph(path: str | None = None) -> np.ndarray:
    """The middle of a photograph as the network's input (1, 3, 224, 224); by default one that matplotlib ships."""
    with Image.open(path or get_sample_data("grace_hopper.jpg", asfileobj=False)) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    width, height = image.size
    half = min(width, height) * CROP / 2
    middle = width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half
    pixels = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC, middle)) / 255
    return np.ascontiguousarray(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None], np.float32)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Classify a photograph with ResNet-18 on oneDNN.")
    parser.add_argument("photograph", nargs="?", help="an image file (default: matplotlib's portrait of Grace Hopper)")
    parser.add_argument("--weights", help=f"a safetensors file (default: download {WEIGHTS[0]} and the class names)")
    arguments = parser.parse_args(argv)
    try:
        images = load_photograph(arguments.photograph)
        network = ResNet18(load_weights(arguments.weights))
        labels = {} if arguments.weights else json.loads(Path(hf_hub_download(*LABELS)).read_bytes())["id2label"]
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"error: {error}")
    except (KeyError, TypeError, ValueError, SafetensorError) as error:
        sys.exit(f"error: --weights must be a safetensors file of ResNet-18 with timm's names, but: {error!r}")

    network(images)  # the first call pays for page faults
    start = time.perf_counter()
    logits = network(images)[0]
    seconds = time.perf_counter() - start
    odds = np.exp(logits - logits.max())
    for index in np.argsort(logits)[::-1][:5]:
        print(f"{odds[index] / odds.sum():6.1%}  class {index:<3}  {labels.get(str(index), '')}".rstrip())
    print(f"\n{seconds * 1e3:.1f} ms on oneDNN {dnnl.load().version}, with {dnnl.get_num_threads()} thread(s):")
    for kernel, count in network.kernels.items():
        print(f"{count:4} × {kernel}")


if __name__ == "__main__":
    main()
