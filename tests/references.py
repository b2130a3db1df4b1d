"""Pooling, reduction and AUGRU as plain float64 loops, in oneDNN's conventions. They share no code with the package."""

import itertools
import math

import numpy as np


def _windows(sizes, kernel, strides, dilation, padding_l, padding_r):
    """The spatial shape of the output, and for each of its places the input places that its window covers."""
    padding_r = padding_l if padding_r is None else padding_r
    per_axis = [np.broadcast_to(value, len(sizes)) for value in (kernel, strides, dilation, padding_l, padding_r)]
    axes = []
    for size, taps, stride, skipped, before, after in zip(sizes, *per_axis, strict=True):
        span = (taps - 1) * (skipped + 1) + 1
        starts = range(-before, size + after - span + 1, stride)
        axes.append([[at for at in range(start, start + span, skipped + 1) if 0 <= at < size] for start in starts])
    shape = tuple(map(len, axes))
    covered = [list(itertools.product(*window)) for window in itertools.product(*axes)]
    return shape, dict(zip(np.ndindex(shape), covered, strict=True)), math.prod(per_axis[0])


def pool(x, algorithm, kernel, strides, dilation=0, padding_l=0, padding_r=None):
    """`max`, `avg_include_padding` or `avg_exclude_padding` of x (N, C, *spatial). Dilation 0 is dense."""
    shape, windows, taps = _windows(x.shape[2:], kernel, strides, dilation, padding_l, padding_r)
    y = np.empty((*x.shape[:2], *shape))
    for place, covered in windows.items():
        values = np.array([x[(..., *at)] for at in covered], np.float64).reshape(len(covered), *x.shape[:2])
        if algorithm == "max":
            y[(..., *place)] = values.max(0)
        else:
            y[(..., *place)] = values.sum(0) / (taps if algorithm == "avg_include_padding" else len(covered))
    return y


def pool_backward(grad, x, algorithm, kernel, strides, dilation=0, padding_l=0, padding_r=None):
    """The gradient for x. That of a maximum goes to the first one of its window."""
    _, windows, taps = _windows(x.shape[2:], kernel, strides, dilation, padding_l, padding_r)
    dx = np.zeros(x.shape)
    for plane, (place, covered) in itertools.product(np.ndindex(x.shape[:2]), windows.items()):
        share = float(grad[plane][place])
        if algorithm == "max":
            dx[plane][covered[np.argmax([x[plane][at] for at in covered])]] += share
        else:
            for at in covered:
                dx[plane][at] += share / (taps if algorithm == "avg_include_padding" else len(covered))
    return dx


def reduce(x, algorithm, axes, p=2.0, eps=0.0):
    """One of oneDNN's nine reductions along `axes`, which stay, with size 1."""
    y = np.empty([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    for place in np.ndindex(y.shape):
        part = x[tuple(slice(None) if axis in axes else slice(at, at + 1) for axis, at in enumerate(place))]
        values = part.astype(np.float64).ravel().tolist()
        if algorithm.startswith("norm"):
            total = math.fsum(abs(value) ** p for value in values)
            total = max(total, eps) if algorithm.endswith("max") else total + eps
            y[place] = total if "power_p" in algorithm else total ** (1 / p)
        elif algorithm == "mean":
            y[place] = math.fsum(values) / len(values)
        else:
            y[place] = {"max": max, "min": min, "sum": math.fsum, "mul": math.prod}[algorithm](values)
    return y


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def augru(x, attention, layer, recurrent, bias, h):
    """Every state (T, N, H), for x (T, N, C), attention (T, N, 1), weights (C or H, 3, H) and h (N, H).

    A bias of 4 rows means linear-before-reset. With an attention of zero this is a GRU.
    """
    states = []
    for row, a in zip(x.astype(np.float64), attention, strict=True):
        h = h.astype(np.float64)
        u, r = (_sigmoid(row @ layer[:, gate] + h @ recurrent[:, gate] + bias[gate]) for gate in (0, 1))
        past = r * (h @ recurrent[:, 2] + bias[3]) if len(bias) == 4 else (r * h) @ recurrent[:, 2]
        u = (1 - a.astype(np.float64)) * u
        h = u * h + (1 - u) * np.tanh(row @ layer[:, 2] + past + bias[2])
        states.append(h)
    return np.array(states)


def lstm(x, layer, recurrent, bias):
    """Every hidden state (T, N, H) from a state of zeros, for weights (C or H, 4, H)."""
    h = c = np.zeros((x.shape[1], bias.shape[1]))
    states = []
    for row in x.astype(np.float64):
        i, f, candidate, o = (row @ layer[:, gate] + h @ recurrent[:, gate] + bias[gate] for gate in range(4))
        c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(candidate)
        h = _sigmoid(o) * np.tanh(c)
        states.append(h)
    return np.array(states)
