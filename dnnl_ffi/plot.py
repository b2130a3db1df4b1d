"""Pictures of layouts and pooling windows. They need the `plot` extra, which is matplotlib.

Each function returns a `matplotlib.figure.Figure`. A notebook shows it, `savefig` stores it, and pyplot does not know
of it, so there is nothing to close.

>>> import io
>>> dnnl.plot.layout(dnnl.MemoryDesc((2, 3), "f32", "ba")).savefig(io.BytesIO(), format="svg")
"""

from __future__ import annotations

import io
import itertools
import string
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dnnl_ffi._common.checks import as_instance, as_ints, brief
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi._core.problems import Pooling
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, Error
from dnnl_ffi.ops import PoolingForward

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["layout", "pooling_window"]

_MAX_COLUMNS, _MAX_ROWS, _MAX_SIDE = 16, 8, 40
_IMAGE_AXES = {3: "ncw", 4: "nchw", 5: "ncdhw"}
# Cells have their own light colours and dark text. Everything else follows matplotlib's style, which may be dark.
_COLOURS = ("#9ecae8", "#ffc78a", "#a8dba0", "#f5a9a9", "#cdb8e6", "#f2e68f", "#9fe0d8", "#d9bfa9")
_INK = "#1a1a1a"
_BORDER: dict[str, Any] = {"edgecolor": "#999999", "linewidth": 0.5, "clip_on": False, "in_layout": False}
_PADDING = {"facecolor": "#e4e4e4", "hatch": "///", "edgecolor": "#b8b8b8"}
_PLAIN = {"facecolor": "#fafafa"}
_CHOSEN = {"facecolor": _COLOURS[1]}
_NEXT = {"facecolor": "none", "edgecolor": "#2b7bba", "linewidth": 2, "zorder": 2}


class _MissingExtraError(Error, ImportError):
    pass


def layout(desc: MemoryDesc | Memory, names: str | None = None) -> Figure:
    """Draw a descriptor's buffer, address by address, with the index of the element that lies at each.

    Colours follow axis 1, the channels. Hatched cells are a block's padding, and empty ones are gaps between strides.
    `names` has a letter for each axis: by default `ncw`, `nchw` or `ncdhw`, and else `ab...`. Of a large
    buffer, only the first 8 rows are drawn: 128 addresses at most.

    >>> figure = dnnl.plot.layout(dnnl.MemoryDesc((1, 3, 2, 2), "f32", "nChw8c"))
    >>> figure.axes[0].get_title("left")
    'nChw8c (aBcd8b): dims (1, 3, 2, 2), padded to (1, 8, 2, 2), 128 bytes'
    """
    desc = as_instance("desc", desc.desc if isinstance(desc, Memory) else desc, MemoryDesc)
    if desc.format_kind != "blocked" or not desc.size or desc._is_broadcast:
        raise ArgumentError(f"desc is {desc!r}: pass one with a known layout, in which each element has its own place")
    rank = len(desc.dims)
    names = _IMAGE_AXES.get(rank, string.ascii_lowercase[:rank]) if names is None else as_instance("names", names, str)
    if len(names) != rank or not (names.isascii() and names.isalpha()):
        raise ArgumentError(f"names must be {rank} letters, one for each axis, not {brief(names)}")

    length = 1 + sum(_distance(desc, axis, size - 1) for axis, size in enumerate(desc.padded_dims))
    columns = min(_row_length(desc), length)
    shown = min(length, columns * _MAX_ROWS)
    rows = -(-shown // columns)
    coloured = min(1, rank - 1)
    pairs = [range(first, min(first + 2, rank)) for first in range(0, rank, 2)]
    lines = [named for pair in pairs if (named := [axis for axis in pair if desc.dims[axis] > 1 or axis == coloured])]

    figure = _new_figure(max(6.0, 0.8 + 0.58 * columns), 0.9 + rows * (0.18 + 0.14 * len(lines)))
    axes = figure.add_subplot()
    indices = _indices(desc, shown)
    for place in range(shown):
        row, column = divmod(place, columns)
        index = indices.get(place)
        if index is None:
            _cell(axes, row, column, {"facecolor": "none"})
        elif any(at >= size for at, size in zip(index, desc.dims, strict=True)):
            _cell(axes, row, column, _PADDING)
        else:
            label = "\n".join(" ".join(f"{names[axis]}{index[axis]}" for axis in line) for line in lines)
            _cell(axes, row, column, {"facecolor": _COLOURS[index[coloured] % len(_COLOURS)]}, label)

    padded = f", padded to {desc.padded_dims}" if desc.padded_dims != desc.dims else ""
    _frame(axes, f"{_spelled(desc, names)}: dims {desc.dims}{padded}, {desc.size:,} bytes", range(rows), range(columns))
    axes.set_xticks(range(columns), [f"+{column}" for column in range(columns)])
    axes.set_yticks(range(rows), [str(desc.offset + row * columns) for row in range(rows)])
    axes.set_xlabel("address in elements" + (f" (the first {shown} of {length:,})" if shown < length else ""), size=9)
    return figure


def pooling_window(op: PoolingForward | PrimitiveDesc, at: int | Sequence[int] | None = None) -> Figure:
    """Draw the taps of `src` that give the element of `dst` at the spatial index `at`, by default the first.

    Taps are numbered in row-major order, padding is hatched, and the next window along the row is outlined. `op` has
    one or two spatial axes, each at most 40 elements long with its padding.

    >>> src = dnnl.MemoryDesc((1, 1, 7, 7))
    >>> op = dnnl.ops.PoolingForward(algorithm="max", src=src, kernel=3, strides=2, dilation=1, padding_l=1)
    >>> [axes.get_title("left") for axes in dnnl.plot.pooling_window(op, at=(1, 0)).axes]
    ['src (7, 7)', 'dst (3, 3)']
    """
    problem = op._problem() if isinstance(op, PoolingForward) else op._problem if isinstance(op, PrimitiveDesc) else op
    if not isinstance(problem, Pooling) or problem.name != "pooling_forward":
        raise ArgumentTypeError(f"op must be an ops.PoolingForward or its PrimitiveDesc, not {brief(op)}")
    src, dst = problem.src.dims[2:], problem.dst.dims[2:]
    extents = [
        range(-before, size + max(after, 0))
        for before, size, after in zip(problem.padding_l, src, problem.padding_r, strict=True)
    ]
    if len(src) > 2 or max(map(len, extents)) > _MAX_SIDE or 0 in dst:
        raise ArgumentError(
            f"op pools {src} to {dst}: draw one with 1 or 2 spatial axes of 1 to {_MAX_SIDE} elements, padding included"
        )
    at = (0,) * len(dst) if at is None else as_ints("at", at)
    if len(at) != len(dst) or not all(0 <= index < size for index, size in zip(at, dst, strict=True)):
        raise ArgumentError(f"at must be an index into dst's spatial dims {dst}, not {at}")

    def taps(output: Sequence[int]) -> list[tuple[int, ...]]:
        geometry = zip(output, problem.strides, problem.padding_l, problem.kernel, problem.dilation, strict=True)
        along = [
            [index * stride - before + tap * (gap + 1) for tap in range(kernel)]
            for index, stride, before, kernel, gap in geometry
        ]
        return list(itertools.product(*along))

    following = [(*at[:-1], at[-1] + 1)] if at[-1] + 1 < dst[-1] else []
    widths, height = (len(extents[-1]), dst[-1]), len(extents[0]) if len(src) == 2 else 1
    inches = min(0.36, 10 / sum(widths), 8 / height)
    figure = _new_figure(max(6.0, 1.2 + inches * sum(widths)), 1.2 + inches * height)
    left, right = figure.subplots(1, 2, width_ratios=widths)
    numbered = {tap: str(number) if inches > 0.25 else "" for number, tap in enumerate(taps(at))}
    _grid(left, "src", src, extents, numbered, [tap for output in following for tap in taps(output)])
    _grid(right, "dst", dst, [range(size) for size in dst], {at: ""}, following)
    settings = ("kernel", "strides", "dilation", "padding_l", "padding_r")
    figure.suptitle(", ".join(f"{name} {'×'.join(map(str, getattr(problem, name)))}" for name in settings), size=10)
    return figure


def _spelled(desc: MemoryDesc, names: str) -> str:
    """The layout in the picture's letters, and in oneDNN's generic ones."""
    if not isinstance(desc.layout, str):
        return f"strides {desc.layout}"
    generic = string.ascii_lowercase[: len(names)]
    tag = desc.layout.translate(str.maketrans(generic + generic.upper(), names.lower() + names.upper()))
    return tag if tag == desc.layout else f"{tag} ({desc.layout})"


def _distance(desc: MemoryDesc, axis: int, index: int) -> int:
    """What this index along one axis adds to an element's address, in elements."""
    distance, step = 0, 1
    for blocked, block in reversed(desc.inner_blocks):
        if blocked == axis:
            index, within = divmod(index, block)
            distance += within * step
        step *= block
    return int(distance + index * desc.strides[axis])


def _indices(desc: MemoryDesc, count: int) -> dict[int, tuple[int, ...]]:
    """The index at each of the first `count` addresses, found without visiting the rest of a large tensor."""
    indices: dict[int, tuple[int, ...]] = {0: ()}
    for axis, size in enumerate(desc.padded_dims):
        distances = [_distance(desc, axis, index) for index in range(min(size, count))]
        indices = {
            place + distance: (*known, index)
            for place, known in indices.items()
            for index, distance in enumerate(distances)
            if place + distance < count
        }
    return indices


def _row_length(desc: MemoryDesc) -> int:
    """A multiple of the longest stride or block that fits in a row, so that the layout's pattern lines up."""
    periods = [*desc.strides, *(block for _, block in desc.inner_blocks[-1:]), 1]
    period = max(period for period in periods if 1 <= period <= _MAX_COLUMNS)
    return int(_MAX_COLUMNS // period * period)


def _grid(
    axes: Axes,
    name: str,
    dims: Sequence[int],
    extents: Sequence[range],
    chosen: dict[tuple[int, ...], str],
    outlined: Sequence[tuple[int, ...]],
) -> None:
    """One spatial plane, or one row if there is a single axis."""
    for index in itertools.product(*extents):
        row, column = (0, *index)[-2:]
        inside = all(0 <= at < size for at, size in zip(index, dims, strict=True))
        style = (_PLAIN if inside else _PADDING) | (_CHOSEN if index in chosen else {})
        _cell(axes, row, column, style, chosen.get(index, ""))
        if index in outlined:
            _cell(axes, row, column, _NEXT)
    rows, columns = (range(1), *extents)[-2:]
    _frame(axes, f"{name} {dims}", rows, columns)
    axes.set_aspect("equal", anchor="N")
    axes.set_xticks(range(0, dims[-1], 1 + dims[-1] // 16))
    axes.set_yticks(range(0, dims[0], 1 + dims[0] // 16) if len(dims) == 2 else [])


def _cell(axes: Axes, row: int, column: int, style: dict[str, Any], label: str = "") -> None:
    from matplotlib.patches import Rectangle

    axes.add_artist(Rectangle((column - 0.5, row - 0.5), 1, 1, **_BORDER | style))
    if label:
        axes.text(column, row, label, ha="center", va="center", size=8, color=_INK, in_layout=False)


def _frame(axes: Axes, title: str, rows: range, columns: range) -> None:
    axes.set_title(title, loc="left", size=10)
    axes.set(xlim=(columns.start - 0.5, columns.stop - 0.5), ylim=(rows.stop - 0.5, rows.start - 0.5), frame_on=False)
    axes.tick_params(length=0, labelsize=8)
    axes.grid(False)


def _new_figure(width: float, height: float) -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise _MissingExtraError("dnnl_ffi.plot needs the plot extra: pip install matplotlib") from None
    figure = Figure((width, height), layout="constrained")

    def png() -> bytes:
        file = io.BytesIO()
        figure.savefig(file, format="png")
        return file.getvalue()

    vars(figure)["_repr_png_"] = png  # until pyplot has drawn something, a notebook cannot show a figure by itself
    return figure
