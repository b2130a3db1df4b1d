"""One direction of one recurrent layer: its weights, and how they run over a sequence from left to right.

Every stack is made of these. That is the only form in which oneDNN takes an AUGRU, or a layer with C ≠ H.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dnnl_ffi._core.arrays import Array, aligned_bytes, new_array, pointer
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive import Reorder
from dnnl_ffi._core.scratch import borrow, give_back
from dnnl_ffi.functional._check import cells
from dnnl_ffi.functional._check.samples import mark_scratch_unwritten, mark_unwritten, sample_points
from dnnl_ffi.functional._operands import F32
from dnnl_ffi.functional._plans.checked import DensePlan, cached, varied
from dnnl_ffi.functional._plans.kernels import KernelName, Kernels
from dnnl_ffi.functional._plans.tuning import Tuning
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.ops.recurrent import AugruForward, GruForward, LbrAugruForward, LbrGruForward, LstmForward

_OPERATIONS: dict[str, Any] = {
    "augru": AugruForward,
    "gru": GruForward,
    "lbr_augru": LbrAugruForward,
    "lbr_gru": LbrGruForward,
    "lstm": LstmForward,
}
_MATRICES = ("weights_layer", "weights_iter", "weights_projection")
_STATES = ("src_iter", "dst_iter"), ("src_iter_c", "dst_iter_c")
_MAX_PACKINGS = 4  # for each cell: one for each build and kernel that it is used with

Shapes = tuple[tuple[str, tuple[int, ...]], ...]
_Descs = tuple[tuple[str, MemoryDesc], ...]


class Cell:
    """It copies `arrays`, which go by oneDNN's argument names and lack the leading (L, D) axes."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = {role: _aligned_copy(array) for role, array in arrays.items()}
        self.channels, self.gates, self.hidden = arrays["weights_layer"].shape
        self.width = len(arrays["weights_iter"])  # of h, which a projection makes differ from `hidden`

        # Kernels finish a partial vector one unit at a time, each as slow as a whole vector, so spare units fill it.
        # They also get at least one channel, because they skip an empty problem.
        lanes = 8
        spare = 0 if "weights_projection" in arrays or self.hidden % lanes < 2 else -self.hidden % lanes
        self._units, self._width = self.hidden + spare, self.width + spare
        inputs = {"weights_layer": max(self.channels, 1), "weights_iter": self._width}
        self._shapes = tuple(
            (role, (1, 1, inputs.get(role, len(array)), *array.shape[1:-1], array.shape[-1] + spare))
            for role, array in arrays.items()
        )
        self._packings: dict[tuple[_Descs, frozenset[KernelName]], dict[str, Any]] = {}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def packed(self, kernels: Kernels, descs: _Descs) -> dict[str, Any]:
        """A pointer to each array in a kernel's size and layout. It keeps those of the last few kernels."""
        key = descs, kernels.avoided
        if (pointers := self._packings.get(key)) is None:
            pointers = _pack(kernels, self.arrays, descs)
            self._packings = dict([*self._packings.items(), (key, pointers)][-_MAX_PACKINGS:])
        return pointers

    def run(
        self, library: Library, kind: str, x: Array, attention: Array | None, states: list[Array], lengths: Array | None
    ) -> Array:
        """Return y, and advance each row of `states` to its last real step. All arrays are dense f32, and not empty.

        Rows never mix, so those that have ended simply run on. What y holds past their length means nothing.
        """
        steps, rows, _ = x.shape
        y = new_array((steps, rows, self.width), F32)
        # Two of each state, which calls read and write in turns: a kernel cannot advance one in place.
        pairs = [np.zeros((2, rows, width), F32) for width in (self._width, self._units)[: len(states)]]
        for state, pair in zip(states, pairs, strict=True):
            pair[0, :, : state.shape[1]] = state

        limit = Tuning.gate_bytes // (4 * rows * self.gates * self._units)
        whole = lengths is None and steps <= min(limit, Tuning.short_steps)
        done = turn = 0
        stops = [steps] if lengths is None else np.unique(lengths[lengths > 0]).tolist()
        for stop in stops if kind == "lstm" else stops[-1:]:  # only c cannot be read from y afterwards
            for count in [steps] if whole else powers_of_two(stop - done, limit):
                plan = _plan(library, kind, self._shapes, count, rows, self.width)
                piece = slice(done, done + count)
                plan.run(self, x[piece], None if attention is None else attention[piece], y[piece], turn, *pairs)
                done, turn = done + count, 1 - turn
            ended = slice(None) if lengths is None else lengths == stop
            for state, pair in zip(states, pairs, strict=True):
                state[ended] = pair[turn, ended, : state.shape[1]]
        if lengths is not None:
            (begun,) = lengths.nonzero()
            states[0][begun] = y[lengths[begun] - 1, begun]
            note_numpy("copy", "each row's last state")
        return y


class _Plan(DensePlan):
    """So many steps of a cell, and the reorder that cuts its spare units off y."""

    def __init__(self, kernels: Kernels, kind: str, shapes: Shapes, steps: int, rows: int, width: int) -> None:
        describe = functools.partial(MemoryDesc, library=kernels.library)
        weights = {role: describe(dims) for role, dims in shapes}
        _, _, channels, gates, units = weights["weights_layer"].dims
        padded = weights["weights_iter"].dims[2]
        tensors = weights | {"src_layer": describe((steps, rows, channels))}
        tensors["src_iter"] = tensors["dst_iter"] = describe((1, 1, rows, padded))
        if kind == "lstm":
            tensors["src_iter_c"] = tensors["dst_iter_c"] = describe((1, 1, rows, units))
        free = {role: desc._like("any") for role, desc in weights.items() if role in _MATRICES}
        serial = rows * (channels + padded) * gates * units <= Tuning.serial_products
        # Only JIT kernels gain from a layout of their own. The other one's changes with N, and is no faster.
        best = kernels.find(_OPERATIONS[kind](**tensors | free), serial=serial)
        self._advance = best if best and best.is_jit else kernels.require(_OPERATIONS[kind](**tensors), serial=serial)
        self._kernels, self._cut = kernels, None
        if padded != width:
            kept = describe((steps * rows, width))
            self._cut = kernels.require(Reorder(src=kept._like((padded, 1)), dst=kept), serial=serial)
        inputs, outputs = self._advance.desc.inputs, self._advance.desc.outputs
        self._arguments, self._padded_bytes = operator.itemgetter(*inputs, *outputs), outputs["dst_layer"].size
        self._weights = tuple((role, inputs[role]) for role in weights)

    def made_up(self, arguments: tuple[Any, ...]) -> list[Any]:
        cell, *others = super().made_up(arguments)
        scale = 1 / math.sqrt(cell.channels + cell.width)  # so that the gates do not saturate
        return [Cell({role: varied(array, scale, mean=0) for role, array in cell.arrays.items()}), *others]

    def check(
        self, cell: Cell, x: Array, attention: Array | None, y: Array, turn: int, *states: Array
    ) -> tuple[None, bool]:
        before, after = ([pair[index] for pair in states] for index in (turn, 1 - turn))
        for array in (y, after[0][:, : cell.width], after[-1][:, : cell.width]):
            mark_unwritten(array, sample_points(array.shape))
        mark_scratch_unwritten(self._padded_bytes if self._cut else 0)
        self.run(cell, x, attention, y, turn, *states)
        return None, cells.check(cell.arrays, cells.Sequences(x, attention, y, before, after))

    def run(self, cell: Cell, x: Array, attention: Array | None, y: Array, turn: int, *states: Array) -> None:
        """Each of `states` is a pair, of which the kernel reads the one at `turn` and writes the other."""
        pointers = cell.packed(self._kernels, self._weights) | {"src_layer": pointer(x), "dst_layer": pointer(y)}
        if attention is not None:
            pointers["attention"] = pointer(attention)
        for (src, dst), pair in zip(_STATES, states, strict=False):
            first, size = pointer(pair), pair.nbytes // 2
            pointers[src], pointers[dst] = first + turn * size, first + (1 - turn) * size
        if self._cut is None:
            self._advance(*self._arguments(pointers))
            return
        scratch = borrow(self._padded_bytes)
        self._advance(*self._arguments(pointers | {"dst_layer": scratch.pointer}))
        self._cut(scratch.pointer, pointers["dst_layer"])
        give_back(scratch)


_plan = cached(_Plan)


def powers_of_two(steps: int, limit: int) -> Iterator[int]:
    """Powers of two that add up to `steps`, so that a few kernels serve sequences of every length."""
    while steps:
        count = 1 << (max(min(steps, limit), 1).bit_length() - 1)
        yield count
        steps -= count


def _pack(kernels: Kernels, arrays: dict[str, Array], descs: _Descs) -> dict[str, Any]:
    """The pointers keep their buffers alive."""
    pointers = {}
    for role, desc in descs:
        array, shape = arrays[role], desc.dims[2:]
        if array.shape != shape:
            # Nothing reads a spare unit. It repeats a real one, since zeros would turn an infinite x into NaN.
            padded = np.zeros(shape, F32)
            padded[: len(array)] = array[..., np.arange(shape[-1]) % array.shape[-1]]
            array = _aligned_copy(padded)
            note_numpy("copy", "pad the weights, once")
        pointers[role] = pointer(array)
        if not desc._is_row_major:
            pointers[role] = pointer(aligned_bytes(desc.size, zeroed=True))
            kernels.require(Reorder(src=desc._like(), dst=desc))(pointer(array), pointers[role])
    return pointers


def _aligned_copy(array: Array) -> Array:
    copy = aligned_bytes(4 * array.size).view(F32).reshape(array.shape)
    copy[...] = array
    return copy
