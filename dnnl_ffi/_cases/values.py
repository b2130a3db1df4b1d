"""Numbers, data types and algorithms, as the verbose log and benchdnn both spell them."""

from __future__ import annotations

import math
import re
from typing import Any

from dnnl_ffi._common.checks import brief
from dnnl_ffi._generated.enums import Algorithm, DataType

NORMALIZATION_FLAGS = {
    "G": "use_global_stats",
    "C": "use_scale",
    "H": "use_shift",
    "R": "fuse_norm_relu",
    "A": "fuse_norm_add_relu",
    "M": "rms_norm",
}
_NUMBER = re.compile(r"[-+]?([0-9]{1,40}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


class UnsupportedError(Exception):
    """The problem can be read, but not rebuilt as it is. The message says why."""


def number(text: str) -> float:
    if text in ("inf", "-inf"):  # a clip that is open at one end
        return math.copysign(3.4028234e38, float(text))
    if not _NUMBER.fullmatch(text):
        raise UnsupportedError(f"{brief(text)} is not a finite number")
    return float(text)


def write_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0").replace("e+", "e")  # a plus would start the next post-op


def integer(text: str) -> int:
    if not re.fullmatch("-?[0-9]{1,18}", text):
        raise UnsupportedError(f"{brief(text)} is not an integer")
    return int(text)


def data_type(name: str) -> str:
    if name not in DataType.__members__:
        raise UnsupportedError(f"the data type {brief(name)} is unknown")
    return name


def algorithm(name: str, family: str) -> str:
    """The name without the family's prefix."""
    short = name.removeprefix(f"{family}_")
    if f"{family}_{short}" not in Algorithm.__members__:
        raise UnsupportedError(f"the {family} algorithm {brief(name)} is unknown")
    return short


def eltwise(name: str, alpha: float = 0.0, beta: float = 0.0) -> dict[str, Any]:
    """The algorithm, alpha and beta that 3.x has for an eltwise function, as any version prints it."""
    name = re.sub("(?<!use)_dst$", "_use_dst_for_bwd", name.removeprefix("eltwise_"))
    name = {"gelu": "gelu_tanh", "srelu": "soft_relu", "soft_relu_v2": "soft_relu"}.get(name, name)
    if name in ("bounded_relu", "brelu"):
        name, alpha, beta = "clip", 0.0, alpha
    elif name == "logsigmoid":
        name, alpha = "soft_relu", -1.0
    elif name == "soft_relu":
        alpha = alpha or 1.0
    elif name == "hardswish" and (alpha, beta) in [(0, 0), (0.166667, 0.5)]:  # 2.x has no parameters
        alpha, beta = 1 / 6, 0.5
    return {"algorithm": algorithm(name, "eltwise"), "alpha": alpha, "beta": beta}


def eltwise_name(algorithm: str) -> str:
    """benchdnn's name for it."""
    return algorithm.removeprefix("eltwise_").replace("_use_dst_for_bwd", "_dst")


def with_plus_signs(text: str) -> str:
    """Up to 2.2, semicolons separate post-ops, and underscores separate scales and zero points."""
    return re.sub("(?<=[0-9*])_(?=(src1?|wei|dst):)|;", "+", text.rstrip(";"))


def entries(text: str) -> list[str]:
    """The parts of a list of post-ops, scales or zero points. The plus in 1e+06 does not separate two."""
    return re.split(r"\+(?![0-9])", text)
