"""ACL's operators beside oneDNN and PyTorch, on layers of real networks. It needs an Arm machine with the shim built.

ACL's operators are configured once. The other two are called as functions, which get the weights with each call.
Times that are taken under emulation mean nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import acl_ffi as acl
import dnnl_ffi as dnnl
from benchmarks.core import noise
from benchmarks.harness import Case, Group, Target
from benchmarks.peers import TORCH

ACL, ONEDNN = "ACL", "oneDNN"


def _case(name, function, onednn, pytorch, x, *constants, **options) -> Case:
    operator = acl.configure(function, x, *constants, **options)
    contenders = {ACL: partial(operator, x), ONEDNN: partial(onednn, x), TORCH: partial(pytorch, torch.from_numpy(x))}
    return Case(" ".join(filter(None, [name, "×".join(map(str, x.shape)), operator.method])), contenders)


def _products() -> Iterator[Case]:
    for rows, terms, columns in (1, 1024, 1000), (128, 384, 1536), (1024, 1024, 1024):
        b = noise((terms, columns))
        peers = partial(lambda b, a: dnnl.matmul(a, b), b), partial(torch.matmul, other=torch.from_numpy(b))
        yield _case(f"{columns} columns from", acl.gemm, *peers, noise((rows, terms)), b)


def _convolution(side, channels, filters, kernel, stride, groups=1, **options) -> Case:
    """All three get their channels last."""
    x, ohwi = noise((1, side, side, channels)), noise((filters, kernel, kernel, channels // groups))
    oihw, bias, pad = ohwi.transpose(0, 3, 1, 2), noise((filters,)), kernel // 2
    tensors = torch.from_numpy(oihw), torch.from_numpy(bias)
    return _case(
        f"{filters} filters {kernel}×{kernel}/{stride}{' with fast math' * bool(options)} on",
        acl.depthwise_conv2d if groups > 1 else acl.conv2d,
        lambda x: dnnl.conv(x, oihw, bias, stride, pad, groups=groups, channels_last=True),
        lambda x: functional.conv2d(x.permute(0, 3, 1, 2), *tensors, stride, pad, groups=groups).permute(0, 2, 3, 1),
        *(x, ohwi, bias),
        **{"stride": stride, "pad": pad, "layout": "NHWC"} | options,
    )


def _convolutions() -> Iterator[Case]:
    for layer in (224, 3, 64, 7, 2), (56, 64, 64, 3, 1), (14, 256, 256, 3, 1), (28, 128, 512, 1, 1):
        yield _convolution(*layer)
    fast = _convolution(28, 32, 96, 5, 1, fast_math=True)
    fast.tolerance = 1e-2  # it may compute in bfloat16
    yield fast


def _depthwise() -> Iterator[Case]:
    for side, channels, kernel, stride in (112, 32, 3, 1), (56, 144, 3, 2), (14, 240, 5, 1):
        yield _convolution(side, channels, channels, kernel, stride, groups=channels)


def _others() -> Iterator[Case]:
    rows = noise((1024, 1024))
    yield _case("softmax of", acl.softmax, dnnl.softmax, partial(torch.softmax, dim=-1), rows)
    for axis in 0, 1:
        peers = partial(lambda axis, x: dnnl.reduce(x, "sum", axis), axis), partial(torch.sum, dim=axis)
        yield _case(f"sum along axis {axis} of", acl.reduce, *peers, rows, "sum", axis)
    for ours, theirs in ("relu", "relu"), ("logistic", "sigmoid"):
        peers = partial(dnnl.activation, function=theirs), getattr(torch, theirs)
        yield _case(f"{ours} of", acl.activation, *peers, rows, ours)
    if acl.backend().version != "20.08":  # which has no 3-D pooling
        yield _case(
            "2×2×2 maximum of",
            acl.pool3d,
            lambda x: np.moveaxis(dnnl.max_pool(np.moveaxis(x, -1, 1), 2), 1, -1),
            lambda x: functional.max_pool3d(x.movedim(-1, 1), 2).movedim(1, -1),
            *(noise((1, 16, 56, 56, 64)), "max", 2),
            stride=2,
        )


def every_group() -> list[Group]:
    cases = {"gemm": _products(), "conv2d": _convolutions(), "depthwise_conv2d": _depthwise(), "others": _others()}
    targets = [Target([ONEDNN], ours=ACL), Target([TORCH], ours=ACL)]
    return [Group(f"ACL's {title}", each, targets) for title, each in cases.items()]


def groups() -> list[Group]:
    if (active := acl.backend()).name != "acl":  # the fallback's time is not ACL's
        print(f"\nACL is not timed: {active.reason}")
        return []
    acl.set_num_threads(dnnl.get_num_threads())
    print(f"\nACL {active.version}")
    return every_group()
