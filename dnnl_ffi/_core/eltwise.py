"""What an eltwise operation and an eltwise post-op share: the meaning of `alpha` and `beta`."""

from __future__ import annotations

import warnings

from dnnl_ffi._core.fields import Checked
from dnnl_ffi._generated.enums import Algorithm

_HARD_SIGMOID = {"alpha": "1 / 6", "beta": "0.5"}
_CLIP = "clip(x, alpha, beta)", {"beta": "6"}
# The algorithms for which 0 is not the usual value of a parameter: their formulas, and the usual values.
_USUAL = {
    "clip": _CLIP,
    "clip_v2": _CLIP,
    "elu": ("alpha * (exp(x) - 1) below 0", {"alpha": "1"}),
    "hardsigmoid": ("clip(alpha * x + beta, 0, 1)", _HARD_SIGMOID),
    "hardswish": ("x * clip(alpha * x + beta, 0, 1)", _HARD_SIGMOID),
    "linear": ("alpha * x + beta", {"alpha": "1"}),
    "pow": ("alpha * x ** beta", {"alpha": "1", "beta": "2"}),
    "soft_relu": ("log(1 + exp(alpha * x)) / alpha", {"alpha": "1"}),
    "swish": ("x * logistic(alpha * x)", {"alpha": "1"}),
}


class _LeftOut(float):
    """A 0 that can be told from one that was passed."""


LEFT_OUT: float = _LeftOut()


class EltwiseFunction(Checked):
    _algorithms = "eltwise_"

    algorithm: Algorithm | str
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        left_out = [name for name in ("alpha", "beta") if getattr(self, name) is LEFT_OUT]
        super().__post_init__()
        algorithm = self.algorithm.removeprefix(self._algorithms).removesuffix("_use_dst_for_bwd")
        formula, usual = _USUAL.get(algorithm, ("", {}))
        if missing := [name for name in left_out if name in usual]:
            values = ", ".join(f"{name}={usual[name]}" for name in missing)
            message = f"{algorithm} is {formula}, and oneDNN takes 0 for {' and '.join(missing)} if you give no value"
            warnings.warn(f"{message}. The usual choice is {values}", stacklevel=3)
