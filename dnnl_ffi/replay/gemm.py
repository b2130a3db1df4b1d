"""The calls of oneDNN's gemm functions, which TensorFlow makes in place of a matmul primitive."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from dnnl_ffi._cases import build
from dnnl_ffi._cases.case import Case
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi._core.arrays import pointer
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory import Memory
from dnnl_ffi.conformance.families.family import EPSILON, DataGenerator, Expected
from dnnl_ffi.conformance.records import Fault
from dnnl_ffi.conformance.runner.compare import compare_outputs
from dnnl_ffi.replay.memory_limit import require_memory

# By the data types of src, the weights and dst.
FUNCTIONS = {
    ("f32", "f32", "f32"): "dnnl_sgemm",
    ("u8", "s8", "s32"): "dnnl_gemm_u8s8s32",
    ("s8", "s8", "s32"): "dnnl_gemm_s8s8s32",
}


def function_name(case: Case) -> str:
    return next(name for types, name in FUNCTIONS.items() if types[0] == case.tensors["src"].data_type)


class GemmCall:
    """One call on small integers. It goes straight to C, because `sgemm`'s checks take as long as a small product."""

    def __init__(self, case: Case, library: Library) -> None:
        descs = {role: build.memory_desc(tensor, library) for role, tensor in case.tensors.items()}
        require_memory(8 * sum(desc.size for desc in descs.values()), "replay")
        self._alpha, self._beta = _alpha_and_beta(case)
        data = DataGenerator("plain", descs, np.random.default_rng(0))
        self._values = {role: data.integers(role) for role in descs}
        self._arrays = {role: Memory(desc).numpy() for role, desc in descs.items()}
        flags, matrices = [], []
        for role, desc in descs.items():
            self._arrays[role][...] = self._values[role]
            transposed = case.tensors[role].layout == "ba" or desc.strides[1] != 1
            if 0 in desc.dims or desc.strides[not transposed] != 1 or (transposed and role == "dst"):
                raise UnsupportedError(f"the gemm functions cannot take {desc!r} as {role}")
            flags.append(b"T" if transposed else b"N")
            step = max(desc.strides[transposed], desc.dims[not transposed])
            matrices.append((library.ffi.cast("void *", pointer(self._arrays[role])), step))
        (a, b, c), sizes = matrices, (*descs["dst"].dims, descs["src"].dims[1])
        arguments = [*flags[:2], *sizes, self._alpha, *a, *b, self._beta, *c]
        if descs["dst"].data_type == "s32":  # the log leaves out the three offsets
            no_offset = library.ffi.new("int32_t[1]")
            arguments = [*flags[:2], b"F", *sizes, self._alpha, *a, 0, *b, 0, self._beta, *c, no_offset]
        self.run = functools.partial(getattr(library.c, function_name(case)), *arguments)
        library._abi.check(self.run(), "multiply src by the weights")

    def faults(self) -> list[Fault]:
        """What is wrong with the result of the first call, which has already been made."""
        src, weights, dst = self._values.values()
        products, added = self._alpha * (src @ weights), self._beta * dst
        size = abs(self._alpha) * (abs(src) @ abs(weights)) + abs(added)
        # Integers add up exactly. With alpha or beta each partial sum may be rounded, and an integer result too.
        roundings = 0 if (self._alpha, self._beta) in [(1, 0), (1, 1)] else src.shape[1] + 2
        error = roundings * EPSILON * size + (roundings and self._arrays["dst"].dtype.kind == "i")
        expected = Expected(products + added, error, "only alpha and beta cause rounding")
        return compare_outputs({"dst": self._arrays["dst"]}, {"dst": expected}, {}).faults


def _alpha_and_beta(case: Case) -> tuple[float, float]:
    """The log gives them as a scale of src and a sum post-op."""
    given: dict[str, Any] = {"scales": {"src": 1.0}, "post_ops": [{"kind": "Sum", "scale": 0.0}], **case.attributes}
    match given:
        case {"scales": {"src": float(alpha), **scales}, "post_ops": [{"kind": "Sum", "scale": beta}], **others}:
            if not (scales or others):
                return alpha, beta
    raise UnsupportedError("the gemm functions take no attributes but alpha and beta")
