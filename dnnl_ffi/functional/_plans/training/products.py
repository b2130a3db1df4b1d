"""A plan of matrix products with NumPy's elementwise work between them, which is checked one product at a time."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dnnl_ffi import post_ops
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi.functional._check.cells import ACTIVATION_ERROR
from dnnl_ffi.functional._check.samples import Mismatch, Sample, mark_unwritten, sample_points, summed
from dnnl_ffi.functional._plans.checked import DensePlan, varied
from dnnl_ffi.functional._plans.kernels import Kernel, Kernels
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.ops.linear import Matmul

Products = Mapping[str, Callable[..., None]]  # by name; each takes the addresses of a, b, any bias, and the result

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"logistic": lambda v: 0.5 + 0.5 * np.tanh(v / 2), "tanh": np.tanh}
_CHECKED_CALLS = 2  # a loop's first step often multiplies zeros, which show nothing


class ProductsPlan(DensePlan):
    """A subclass declares its products with `_add`, and calls them in `_compute(products, *arguments)`."""

    _compute: Callable[..., None]

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._products: dict[str, Kernel] = {}
        self._endings: dict[str, tuple[bool, str]] = {}
        self._longest_sum = 1

    def _add(
        self,
        name: str,
        shape: tuple[int, int, int],
        *,
        transposed: bool = False,
        bias: bool = False,
        adds: bool = False,
        then: str = "",
    ) -> None:
        """(M, K) @ (K, N) for this `shape`. It may read a `transposed`, add to the result, and `then` activate it."""
        describe = functools.partial(MemoryDesc, library=self._kernels.library)
        rows, inner, columns = shape
        src = describe((rows, inner), "f32", "ba" if transposed else "ab")
        op = Matmul(src=src, weights=describe((inner, columns)), bias=describe((1, columns)) if bias else None)
        ending: list[Any] = [*([post_ops.Sum()] if adds else []), *([post_ops.Eltwise(then)] if then else [])]
        kernel = self._kernels.require(op, Attributes(post_ops=ending), serial=is_serial(shape))
        kernel.purpose = f"{name}:"
        kernel.warn_if_slow()
        self._products[name], self._endings[name] = kernel, (adds, then)
        self._longest_sum = max(self._longest_sum, 1 if transposed else inner)

    def run(self, *arguments: Array) -> None:
        self._compute(self._products, *arguments)

    def made_up(self, arguments: tuple[Any, ...]) -> list[Any]:
        scale = 1 / math.sqrt(self._longest_sum + 1)  # so that no gate saturates, and nothing grows from step to step
        return [varied(array, scale, mean=0) for array in arguments]

    def check(self, *arguments: Array) -> tuple[None, bool]:
        calls: Counter[str] = Counter()
        proved: set[str] = set()

        def call(name: str, *pointers: Any) -> None:
            calls[name] += 1
            if name in proved or calls[name] > _CHECKED_CALLS:
                self._products[name](*pointers)
            elif _run_checked(self._products[name], pointers, *self._endings[name]):
                proved.add(name)

        self._compute({name: functools.partial(call, name) for name in self._products}, *arguments)
        return None, proved == set(calls)


def is_serial(shape: tuple[int, int, int]) -> bool:
    """Whether such a product ends before other threads could help."""
    return math.prod(shape) <= Tuning.serial_products


def _run_checked(kernel: Kernel, pointers: tuple[Any, ...], adds: bool, then: str) -> bool:
    """Run the kernel, and return what `Sample.check` does."""
    a, b, *bias, result = (memory.numpy() for memory in kernel.memories(pointers))
    points = row, column = sample_points(result.shape, len(b))
    terms = np.multiply(a[row], b[:, column].T, dtype=np.float64)
    addends = [*(each[0, column] for each in bias), *([result[points]] if adds else [])]
    sample = summed(points, np.column_stack([terms, *addends]))
    is_product_seen = bool(
        (np.abs(terms.sum(1)) > 2 * sample.tolerance).mean() > 0.5
    )  # the addends may be all there is
    if then:  # neither activation has a slope above 1
        tolerance = np.where(np.isfinite(sample.values), sample.tolerance + ACTIVATION_ERROR, np.inf)
        sample = Sample(points, _ACTIVATIONS[then](sample.values), tolerance)
    if not adds:
        mark_unwritten(result, points)
    kernel(*pointers)
    try:
        return sample.check(result) and is_product_seen
    except Mismatch as mismatch:
        mismatch.culprit = kernel.name
        raise
