"""Pool a photograph, take its per-channel statistics, and read its rows with an AUGRU.

Each part prints the kernels that ran, and its error against float64 NumPy.
"""

import argparse

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

import dnnl_ffi as dnnl


def show(title, expected, function, *arguments, **keywords):
    result = function(*arguments, **keywords)
    result = result[0] if isinstance(result, tuple) else result
    steps = dnnl.explain(function, *arguments, **keywords).steps
    kernels = dict.fromkeys(f"{step.primitive} on {step.implementation}" for step in steps)
    print(f"\n{title}\n  kernels  {', '.join(kernels)}\n  error    {np.abs(result - expected).max():.1e}")
    print(f"  result   {result.round(3) if result.size <= 3 else f'shape {result.shape}'}")
    return result


def reference_augru(x, attention, layer, recurrent):
    h, states = np.zeros((x.shape[1], layer.shape[-1])), []
    for row, a in zip(x.astype(np.float64), attention, strict=True):
        u, r = (1 / (1 + np.exp(-row @ layer[:, gate] - h @ recurrent[:, gate])) for gate in (0, 1))
        u = u * (1 - a[:, None])
        h = u * h + (1 - u) * np.tanh(row @ layer[:, 2] + (r * h) @ recurrent[:, 2])
        states.append(h)
    return np.array(states)


def sample_photograph():
    from matplotlib import cbook

    return cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="an image file (default: the portrait that Matplotlib ships)")
    try:
        image = Image.open(parser.parse_args().image or sample_photograph()).convert("RGB")
    except OSError as error:
        parser.error(f"cannot read the image: {error}")
    x = np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255  # (N, C, H, W), with the channels last in memory
    print(f"{dnnl.load()}\na photograph of {image.width} × {image.height}")

    padded = np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=-np.inf)
    maxima = sliding_window_view(padded, (5, 5), (2, 3))[:, :, ::4, ::4, ::2, ::2].max((4, 5))
    pooled = show("max pooling, 3 × 3 with dilation 2 and stride 4", maxima, dnnl.max_pool, x, 3, 4, 2, 2)

    exact, planes = x.astype(np.float64), (0, 2, 3)
    show("mean of each channel", exact.mean(planes), dnnl.reduce, x, "mean", planes)
    show("L2 norm of each channel", np.sqrt((exact**2).sum(planes)), dnnl.reduce, x, "norm_lp_sum", planes)

    rows = pooled[0].transpose(1, 0, 2)  # a step for each row, a sequence for each colour
    attention, rng = rows.mean(2), np.random.default_rng(0)
    layer, recurrent = (rng.standard_normal((size, 3, 32), np.float32) / size**0.5 for size in (rows.shape[2], 32))
    weights = dnnl.RnnWeights(layer[None, None], recurrent[None, None])
    states = reference_augru(rows, attention, layer, recurrent)
    show("AUGRU down the pooled rows, attending to the bright ones", states, dnnl.augru, rows, attention, weights)


if __name__ == "__main__":
    main()
