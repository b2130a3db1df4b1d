"""One direction of one recurrent layer: its weights, and how they run over a sequence from left to right.

Every stack is made of these. That is the only form in which oneDNN takes an AUGRU, or a layer with C ≠ H.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dnnl_ffi._arrays import Array, aligned_bytes, new_array, pointer
from dnnl_ffi.functional._kernel import MOST_PLANS, Kernel, kernel, kernel_or_none
from dnnl_ffi.functional._operands import F32
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.library import Library
from dnnl_ffi.memory_desc import MemoryDesc
from dnnl_ffi.ops.recurrent import AugruForward, GruForward, LbrAugruForward, LbrGruForward, LstmForward
from dnnl_ffi.primitive import Reorder

_OPERATIONS: dict[str, Any] = {
    "augru": AugruForward,
    "gru": GruForward,
    "lbr_augru": LbrAugruForward,
    "lbr_gru": LbrGruForward,
    "lstm": LstmForward,
}
_MATRICES = ("weights_layer", "weights_iter", "weights_projection")
_STATES = ("iter", "iter_c")
_MOST_PACKINGS = 4  # for each cell: one for each build and kernel that it is used with
_PIECE_BYTES = 1 << 21  # of gates in one call, which bounds the kernel's scratchpad

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class Cell:
    """It copies `arrays`, which go by oneDNN's argument names and lack the leading (L, D) axes."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = {role: _aligned_copy(array) for role, array in arrays.items()}
        self.channels, self.gates, self.hidden = arrays["weights_layer"].shape
        self.width = len(arrays["weights_iter"])  # of h, which a projection makes differ from `hidden`
        if not self.channels:  # oneDNN skips a problem that has an empty tensor, so there is one channel of zeros
            self.arrays["weights_layer"] = np.zeros((1, self.gates, self.hidden), F32)
        self._shapes = tuple((role, (1, 1, *array.shape)) for role, array in self.arrays.items())
        self._packed = functools.lru_cache(_MOST_PACKINGS)(functools.partial(_pack, self.arrays))

    def run(
        self, library: Library, kind: str, x: Array, attention: Array | None, states: list[Array], lengths: Array | None
    ) -> Array:
        """Return y, and advance each row of `states` to its last real step. All arrays are dense f32, and not empty.

        Rows never mix, so those that have ended simply run on. What y holds past their length means nothing.
        """
        steps, rows, _ = x.shape
        y = new_array((steps, rows, self.width), F32)
        sequences = {"src_layer": x if self.channels else np.zeros((steps, rows, 1), F32), "dst_layer": y}
        if attention is not None:
            sequences["attention"] = attention
        starts = [(role, pointer(array), array.nbytes // steps) for role, array in sequences.items()]
        before, after = [state.copy() for state in states], [np.empty_like(state) for state in states]
        threads, done = library._get_threads(), 0
        for stop in [steps] if lengths is None else np.unique(lengths[lengths > 0]).tolist():
            for count in _pieces(stop - done, _PIECE_BYTES // (4 * rows * self.gates * self.hidden)):
                plan = _plan(library, threads, kind, self._shapes, count, rows)
                pointers = self._packed(plan.weights) | {role: start + done * step for role, start, step in starts}
                for name, source, target in zip(_STATES, before, after, strict=False):
                    pointers[f"src_{name}"], pointers[f"dst_{name}"] = pointer(source), pointer(target)
                plan.kernel(*[pointers[role] for role in plan.roles])
                before, after, done = after, before, done + count
            ended = slice(None) if lengths is None else lengths == stop
            for state, current in zip(states, before, strict=True):
                state[ended] = current[ended]
        if lengths is not None:
            note_numpy("copy", "each row's last state")
        return y


class _Plan:
    def __init__(self, kernel: Kernel, shapes: Shapes) -> None:
        self.kernel = kernel
        self.roles = [*kernel.desc.inputs, *kernel.desc.outputs]
        self.weights = tuple((role, kernel.desc.inputs[role]) for role, _ in shapes)


@functools.lru_cache(MOST_PLANS)
def _plan(library: Library, threads: int, kind: str, shapes: Shapes, steps: int, rows: int) -> _Plan:
    describe = functools.partial(MemoryDesc, library=library)
    weights = {role: describe(dims) for role, dims in shapes}
    _, _, channels, _, hidden = weights["weights_layer"].dims
    tensors = weights | {"src_layer": describe((steps, rows, channels))}
    tensors["src_iter"] = tensors["dst_iter"] = describe((1, 1, rows, weights["weights_iter"].dims[2]))
    if kind == "lstm":
        tensors["src_iter_c"] = tensors["dst_iter_c"] = describe((1, 1, rows, hidden))
    # Only the JIT kernels gain from a layout of their own. The other one's changes with T and N, and is no faster.
    free = {role: desc._like("any") for role, desc in weights.items() if role in _MATRICES}
    best = kernel_or_none(_OPERATIONS[kind](**tensors | free))
    return _Plan(best if best and best.is_jit else kernel(_OPERATIONS[kind](**tensors)), shapes)


def _pieces(steps: int, most: int) -> Iterator[int]:
    """Powers of two that add up to `steps`, so that a few kernels serve sequences of every length."""
    while steps:
        count = 1 << (max(min(steps, most), 1).bit_length() - 1)
        yield count
        steps -= count


def _pack(arrays: dict[str, Array], descs: tuple[tuple[str, MemoryDesc], ...]) -> dict[str, Any]:
    """A pointer to each array in its layout. The pointers keep their buffers alive."""
    pointers = {role: pointer(array) for role, array in arrays.items()}
    for role, desc in descs:
        if not desc._is_row_major:
            packed = pointer(aligned_bytes(desc.size, zeroed=True))
            kernel(Reorder(src=desc._like(), dst=desc))(pointers[role], packed)
            pointers[role] = packed
    return pointers


def _aligned_copy(array: Array) -> Array:
    copy = aligned_bytes(4 * array.size).view(F32).reshape(array.shape)
    copy[...] = array
    return copy
