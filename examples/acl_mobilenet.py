"""Classify a photograph with MobileNetV3-Small on the Arm Compute Library, and check each layer.

    pip install '.[examples]'
    python examples/acl_mobilenet.py [PHOTOGRAPH]

Each layer also runs on oneDNN and on NumPy, from the same input, and the table shows how far they are from ACL.
For a machine that has only NumPy, or for scripts/arm-python, prepare the inputs elsewhere:

    python examples/acl_mobilenet.py --save inputs.npz
    scripts/arm-python examples/acl_mobilenet.py --load inputs.npz
"""

import argparse
import json
import sys
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import acl_ffi as acl
import dnnl_ffi as dnnl

WEIGHTS = "timm/mobilenetv3_small_100.lamb_in1k", "model.safetensors"
LABELS = "microsoft/resnet-50", "config.json"  # it names ImageNet's classes, which the weights' repository does not
# The preparation that the weights' model card gives.
SIZE, CROP = 224, 0.875
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EPSILON = 1e-5
# Each stage's number of blocks, the stride of its first block, and its activation.
STAGES = (1, 2, "relu"), (2, 2, "relu"), (3, 2, "hard_swish"), (2, 1, "hard_swish"), (3, 2, "hard_swish")
ONEDNN_NAMES = {"relu": "relu", "bounded_relu": "relu6", "hard_swish": "hardswish"}
TOLERANCE = 1e-4  # of a layer's largest result


class MobileNet:
    """Call it on normalized images (batch, height, width, 3) for their probabilities. `state` has timm's names."""

    def __init__(self, state: Mapping[str, np.ndarray]) -> None:
        self._state = state
        self.rows: list[tuple[str, acl.Operator, float, float]] = []  # each layer, and its distance from the other two

    def __call__(self, images: np.ndarray) -> np.ndarray:
        x = self._convolve(images, "conv_stem", "bn1", "hard_swish", stride=2)
        for stage, (blocks, stride, activation) in enumerate(STAGES):
            for block in range(blocks):
                x = self._block(x, f"blocks.{stage}.{block}", activation, 1 if block else stride)
        x = self._convolve(x, "blocks.5.0.conv", "blocks.5.0.bn1", "hard_swish")
        x = self._convolve(self._average(x, "pool"), "conv_head", None, "hard_swish")[:, 0, 0]
        weights, bias = self._state["classifier.weight"].T, self._state["classifier.bias"]
        logits = self._layer("classifier", dnnl.matmul(x, weights) + bias, acl.gemm, x, weights, bias)
        return self._layer("softmax", dnnl.softmax(logits), acl.softmax, logits)

    def _block(self, x: np.ndarray, name: str, activation: str, stride: int) -> np.ndarray:
        expands = f"{name}.conv_pwl.weight" in self._state  # all blocks do but the first
        y = self._convolve(x, f"{name}.conv_pw", f"{name}.bn1", activation) if expands else x
        y = self._convolve(y, f"{name}.conv_dw", f"{name}.bn{1 + expands}", activation, stride)
        if f"{name}.se.conv_reduce.weight" in self._state:
            gate = self._convolve(self._average(y, f"{name}.se"), f"{name}.se.conv_reduce", None, "relu")
            # ACL has no hard sigmoid, which is relu6(x + 3) / 6.
            y = y * self._convolve(gate, f"{name}.se.conv_expand", None, "bounded_relu", shift=3) / 6
        y = self._convolve(y, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", f"{name}.bn{2 + expands}", None)
        return x + y if x.shape == y.shape else y

    def _convolve(
        self, x: np.ndarray, name: str, norm: str | None, activation: str | None, stride: int = 1, shift: float = 0
    ) -> np.ndarray:
        state, weights = self._state, self._state[f"{name}.weight"]
        if norm:  # fold the batch normalization into the weights
            scale = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + EPSILON)
            weights = weights * scale[:, None, None, None]
            bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
        else:
            bias = state[f"{name}.bias"] + shift
        groups, pad = x.shape[-1] // weights.shape[1], weights.shape[-1] // 2
        theirs = dnnl.conv(x, weights, bias, stride, pad, groups=groups, channels_last=True)
        if activation:
            theirs = dnnl.activation(theirs, ONEDNN_NAMES[activation])
        function, ohwi = acl.depthwise_conv2d if groups > 1 else acl.conv2d, weights.transpose(0, 2, 3, 1)
        options = {"stride": stride, "pad": pad, "layout": "NHWC", "activation": activation}
        return self._layer(name, theirs, function, x, ohwi, bias, **options)

    def _average(self, x: np.ndarray, name: str) -> np.ndarray:
        pixels = x.reshape(len(x), -1, x.shape[-1])
        return self._layer(name, dnnl.reduce(pixels, "mean", 1), acl.reduce, pixels, "mean", 1)[:, None, None]

    def _layer(
        self,
        name: str,
        on_onednn: np.ndarray,
        function: Callable[..., np.ndarray],
        x: np.ndarray,
        *more: Any,
        **options,
    ) -> np.ndarray:
        """Run one layer on ACL. A program that serves many images would keep the operator, and only call it again."""
        operator = acl.configure(function, x, *more, **options)
        y, on_numpy = operator(x), function(x, *more, **options, backend="numpy")
        largest = np.abs(on_numpy).max() or 1
        self.rows.append((name, operator, np.abs(y - on_onednn).max() / largest, np.abs(y - on_numpy).max() / largest))
        return y


def download(photograph: str | None) -> dict[str, np.ndarray]:
    """The published weights (10 MB, downloaded once), the names of the classes, and the middle of the photograph."""
    from huggingface_hub import hf_hub_download
    from matplotlib.cbook import get_sample_data
    from PIL import Image, ImageOps
    from safetensors.numpy import load_file

    with Image.open(photograph or get_sample_data("grace_hopper.jpg", asfileobj=False)) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    side = round(SIZE / CROP)
    middle = ImageOps.crop(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC), (side - SIZE) // 2)
    names = json.loads(Path(hf_hub_download(*LABELS)).read_bytes())["id2label"]
    return load_file(hf_hub_download(*WEIGHTS)) | {
        "images": ((np.asarray(middle)[None] / 255 - MEAN) / DEVIATION).astype(np.float32),
        "labels": np.array([names[str(index)] for index in range(len(names))]),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run MobileNetV3-Small on ACL, beside oneDNN and NumPy.")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("photograph", nargs="?", help="an image file (default: matplotlib's portrait of Grace Hopper)")
    source.add_argument("--load", metavar="FILE.npz", help="take the weights and the photograph that --save wrote")
    parser.add_argument("--save", metavar="FILE.npz", help="write the weights and the photograph, and run nothing")
    arguments = parser.parse_args(argv)
    try:
        inputs = dict(np.load(arguments.load)) if arguments.load else download(arguments.photograph)
        if arguments.save:
            return np.savez(arguments.save, **inputs)
        network = MobileNet(inputs)
        odds, labels = network(inputs["images"])[0], inputs["labels"]
    except (OSError, ImportError, acl.Error, dnnl.Error) as error:
        sys.exit(f"error: {error}")
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        sys.exit(f"error: --load takes a file that --save wrote, but: {error!r}")

    active = acl.backend()
    where = f"ACL {active.version}" if active.name == "acl" else f"the NumPy fallback, not ACL ({active.reason})"
    print(f"The layers ran on {where}.\nTheir distances from oneDNN {dnnl.load().version} and from NumPy:\n")
    for name, operator, from_onednn, from_numpy in network.rows:
        print(f"{name:26} {operator.name:28} {operator.method or '':12} {from_onednn:7.0e} {from_numpy:7.0e}")
    print()
    for index in np.argsort(odds)[::-1][:3]:
        print(f"{odds[index]:6.1%}  {labels[index]}")
    if not np.max([row[2:] for row in network.rows]) <= TOLERANCE:
        sys.exit(f"error: a layer is more than {TOLERANCE} from oneDNN or from NumPy")


if __name__ == "__main__":
    main()
