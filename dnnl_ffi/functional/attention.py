"""`scaled_dot_product_attention`."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi._common.checks import as_bool, as_float
from dnnl_ffi._core.arrays import Array, new_array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.functional._operands import F32, FLOATS, apart, check_out, compute, deliver, dense, native, operand
from dnnl_ffi.functional._plans.checked import cached
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pieces import Shape, pieces, slabs
from dnnl_ffi.functional._plans.program import RESULT, SOURCE, Program, extra
from dnnl_ffi.functional.plan import note_numpy
from dnnl_ffi.ops.elementwise import Binary
from dnnl_ffi.ops.linear import Matmul
from dnnl_ffi.ops.normalization import SoftmaxForward

_KEY, _VALUE, _MASK = map(extra, range(3))
_CAUSAL_ROWS = 256


class _MaskShape(NamedTuple):
    """Head i of the flattened leading axes gets the mask's matrix `i // shared % matrices`."""

    matrices: int
    shared: int
    rows: int  # 1 if every query has the same row


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    library: Library | None = None,
) -> Array:
    """`softmax(query @ key.T * scale + attn_mask) @ value`, as PyTorch's function of this name gives it.

    `query` is (..., L, E), `key` (..., S, E) and `value` (..., S, V). Their leading axes broadcast, and the result is
    (..., L, V). `scale` is 1 / sqrt(E) by default. `attn_mask` broadcasts to (..., L, S): floats are added to the
    scores, and booleans say which keys take part. `is_causal` lets query i see keys 0 to i. A query that may see no
    key gives zeros.

    >>> x, value = np.zeros((2, 4), np.float32), np.array([[2], [4]], np.float32)
    >>> dnnl.scaled_dot_product_attention(x, x, value, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    library = library_or_default(library)
    query, key, value = operand("query", query), operand("key", key), operand("value", value)
    batch = _batch_shape(query.shape, key.shape, value.shape)
    (queries, width), keys = query.shape[-2:], key.shape[-2]
    scale = 1 / math.sqrt(width) if scale is None else as_float("scale", scale)
    mask = _given_mask(attn_mask, as_bool("is_causal", is_causal), (*batch, queries, keys))
    shape, dtype = (*batch, queries, value.shape[-1]), native(query.dtype)
    out = check_out(out, shape, dtype)
    result = apart(out, shape, dtype, query, key, value, *([] if mask is None else [mask]))
    query, key, value = (_spread(array, batch) for array in (query, key, value))
    if not (keys and result.size):
        result[...] = 0
    elif is_causal:  # each band of queries skips the keys that none of them sees
        for start, count in pieces(queries, max(_CAUSAL_ROWS, queries // 8)):
            rows, seen = np.s_[..., start : start + count, :], np.s_[..., : start + count, :]
            band = _causal_mask(start, count, min(start + count, keys))
            _attend(query[rows], key[seen], value[seen], band, scale, result[rows], library)
    else:
        _attend(query, key, value, mask, scale, result, library)
    return deliver(result, out, dtype)


def _attend(
    query: Array, key: Array, value: Array, mask: Array | None, scale: float, out: Array, library: Library
) -> None:
    """In slabs that bound the copies. All but the mask have the same leading axes."""
    (*batch, queries, width), keys = query.shape, key.shape[-2]
    if mask is not None:
        mask = _without_repeats(mask.reshape((1,) * (query.ndim - mask.ndim) + mask.shape))
    # Cutting along the mask's own axes first converts no part of it twice.
    cuts = [] if mask is None else slabs(mask.shape[:-1], range(mask.ndim - 1), math.prod(mask.shape[:-1]) * keys)
    if len(cuts) < 2:
        cuts = slabs(query.shape[:-1], range(query.ndim - 2), max(each.size for each in (query, key, value, out)))
    if len(cuts) > 1:
        for where in cuts:
            part = None if mask is None else np.broadcast_to(mask, (*batch, queries, keys))[where]
            _attend(query[where], key[where[:-1]], value[where[:-1]], part, scale, out[where], library)
        return

    def fill(source: Array, result: Array) -> None:
        arrays, mask_shape = [dense(key), dense(value)], None
        if mask is not None:
            added = _added_mask(mask, keys)
            stored, mask_shape = _stored_mask(added, tuple(batch), queries)
            arrays.append(stored)
        plan = _plan(library, math.prod(batch), queries, keys, width, value.shape[-1], scale, mask_shape)
        plan.run(source, result, *arrays)
        # Only a query that may not see the first key can see none.
        if mask is not None and (added[..., 0] == -np.inf).any():
            note_numpy("repair", "zero the queries that see no key")
            np.copyto(result, 0, where=added.max(-1, keepdims=True) == -np.inf)

    compute(fill, query, out.shape, out)


@cached
def _plan(
    kernels: Kernels,
    heads: int,
    queries: int,
    keys: int,
    width: int,
    values: int,
    scale: float,
    mask: _MaskShape | None,
) -> Program:
    """The scores of a few heads, or of some queries of one head, stay in cache from the first product to the second."""
    program, elements = Program(kernels, heads * queries * keys), kernels.tuning.staged_bytes // 4
    describe = program.desc
    # Within a group, the heads either share one mask or have masks that lie one after another.
    group = heads if mask is None or mask.matrices == 1 else mask.shared if mask.shared > 1 else mask.matrices
    tiles = [
        (start + first, count, row, height)
        for start in range(0, heads, group)
        for first, count in pieces(group, elements // (queries * keys))
        for row, height in pieces(queries, max(elements // keys, 16))
    ]
    for head, count, row, height in tiles:
        with program.reusing_scratch():
            rows, offset = count * height, head * queries + row
            scaled, scores = program.temporary(4 * rows * width), program.temporary(4 * rows * keys)
            program.map("linear", rows * width, SOURCE.after(offset * width), scaled, alpha=scale)
            op = Matmul(src=describe((count, height, width)), weights=describe((count, width, keys), "acb"))
            program.add(op, scaled, _KEY.after(head * keys * width), scores)
            if mask:
                # The fast kernel repeats one row of its second source, so that row is all that differs in the tile.
                length = keys if mask.rows == 1 else (count if mask.shared == 1 else 1) * height * keys
                tile = describe((rows * keys // length, length))
                start = (head // mask.shared % mask.matrices * mask.rows + row % mask.rows) * keys
                add = Binary(algorithm="add", src0=tile, src1=describe((1, length)), dst=tile)
                program.add(add, scores, _MASK.after(start), scores)
            program.add(SoftmaxForward(src=describe((rows, keys)), axis=1), scores, scores)
            op = Matmul(src=describe((count, height, keys)), weights=describe((count, keys, values)))
            program.add(op, scores, _VALUE.after(head * keys * values), RESULT.after(offset * values))
    return program


@functools.lru_cache
def _batch_shape(query: Shape, key: Shape, value: Shape) -> Shape:
    shapes = f"query {query}, key {key} and value {value}"
    if min(map(len, (query, key, value))) < 2 or not 0 < query[-1] == key[-1] or key[-2] != value[-2]:
        raise ArgumentError(f"{shapes} must be (..., L, E), (..., S, E) and (..., S, V), with E above 0")
    try:
        return np.broadcast_shapes(query[:-2], key[:-2], value[:-2])
    except ValueError:
        raise ArgumentError(f"the leading axes of {shapes} do not broadcast: each is equal in all, or 1") from None


def _spread(matrices: Array, batch: Shape) -> Array:
    return matrices if matrices.shape[:-2] == batch else np.broadcast_to(matrices, batch + matrices.shape[-2:])


def _given_mask(mask: Any, is_causal: bool, scores: Shape) -> Array | None:
    if mask is None:
        return None
    if is_causal:
        raise ArgumentError("attn_mask and is_causal=True cannot go together: put the causal part into attn_mask")
    array = operand("attn_mask", mask, (*FLOATS, "bool"))
    sizes = zip(array.shape[::-1], scores[::-1], strict=False)
    if array.ndim > len(scores) or any(size not in (1, full) for size, full in sizes):
        raise ArgumentError(f"attn_mask has shape {array.shape}, which does not broadcast to the scores, {scores}")
    return array


def _causal_mask(first: int, queries: int, keys: int) -> Array:
    """The numbers to add for the queries from `first` on. The rows are overlapping views of one vector."""
    vector = np.where(np.arange(queries + keys - 1) < first + queries, np.float32(0), np.float32(-np.inf))
    return np.lib.stride_tricks.sliding_window_view(vector, keys)[::-1]


def _without_repeats(array: Array) -> Array:
    """An axis that only repeats the array gets the size 1."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def _added_mask(mask: Array, keys: int) -> Array:
    """The mask as numbers to add, with whole rows."""
    if mask.dtype == bool:
        note_numpy("convert", "the mask to 0 and -inf")
        numbers = new_array(mask.shape, F32, zeroed=True)
        np.copyto(numbers, -np.inf, where=~mask)
        mask = numbers
    return np.broadcast_to(mask, (*mask.shape[:-1], keys))


def _stored_mask(mask: Array, batch: Shape, queries: int) -> tuple[Array, _MaskShape]:
    """Dense matrices for the leading axes from the first to the last along which the mask varies."""
    varying = [axis for axis in range(len(batch)) if mask.shape[axis] > 1]
    first, end = (varying[0], varying[-1] + 1) if varying else (0, 0)
    shared = math.prod(batch[end:])
    rows = queries if varying and shared == 1 else mask.shape[-2]
    shape = (*mask.shape[:first], *batch[first:end], *mask.shape[end:-2], rows, mask.shape[-1])
    return dense(np.broadcast_to(mask, shape)), _MaskShape(math.prod(batch[first:end]), shared, rows)
