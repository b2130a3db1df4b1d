"""Random arguments: valid but odd, or plain junk."""

import contextlib
import ctypes
import mmap
import random
import string

import numpy as np

import dnnl_ffi as dnnl
from dnnl_ffi._core import arrays, memory, scratch

SIZES = (1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 16, 17, 32)
TYPES = ("f32", "f32", "bf16", "f16", "s8", "u8", "s32")
DTYPES = {"f32": "f4", "f16": "f2", "f64": "f8", "s32": "i4", "s8": "i1", "u8": "u1"}
with contextlib.suppress(dnnl.UnimplementedError):  # without ml_dtypes
    DTYPES["bf16"] = arrays.dtype_of("bf16")
_X = np.ones((2, 3, 4), np.float32)
JUNK = (
    *(None, True, False, ..., object(), print, float, np.float32, np.dtype("c8"), 1j, b"", b"1234", bytearray(3)),
    *(0, 1, -1, 2, 3, 13, 255, 2**16, 2**31 - 1, 2**31, 2**32 + 1, 2**47, 2**63, -(2**63), 10**5000, np.int8(-1)),
    *(0.0, 0.5, -2.5, 1e-45, 1e39, float("nan"), float("inf"), -float("inf"), np.float16(2), np.True_),
    *("", "any", "f32", "max", "undef", "last", "nchw", "src", "dst", "a\0b", "\ud800", "<b>", "x" * 5000),
    *((), [], {}, set(), (0,), (-1,), (1, 2), [[1, 2], [3]], (None, 2), ("a",), (1.5,), (1,) * 13, (2**31,) * 3),
    *({"src": 1}, {"dst": None}, {1: 2}, range(10**12), slice(2), [_X, None], iter(())),
    *(_X, _X[::-1], _X[:0], _X[0, 0, 0], _X.T, _X.astype(">f4"), _X.astype(float), _X.astype(int), _X.astype(bool)),
    *(np.array(2), np.array([2, 2]), np.array(["a"]), np.array([None]), np.zeros(2, "i4,f4"), np.zeros(2, "M8[s]")),
    *(np.ma.masked_array(_X), np.broadcast_to(_X[0, 0, 0], (2**20, 2**10, 2**10)), np.ones((1,) * 14, np.float32)),
    np.frombuffer(bytes(97), np.float32, 24, 1).reshape(2, 3, 4),
)
_MOST_FENCED = 1 << 26
_mprotect = ctypes.CDLL(None).mprotect


class Dice(random.Random):
    """One case's choices. Most cases are odd in only one or two ways, so that they get as far as a kernel."""

    def __init__(self, seed, library, on_call):
        super().__init__(seed)
        self.library, self._on_call, self._fences = library, on_call, []
        self.numpy = np.random.default_rng(self.getrandbits(32))
        self.data_type = self.choice(("f32",) * 8 + ("s8", "u8") + TYPES)
        self.usual_layout = self.choice(("plain", "plain", "last", "last", "blocked", "any"))
        self.oddness = {way: self.choice((0, 0, 0, 0, 0, 0.15)) for way in ("type", "junk", "zero")}
        self.oddness["layout"] = self.choice((0, 0, 0.15, 0.5))

    def chance(self, odds):
        return self.random() < self.oddness.get(odds, odds)

    def size(self, largest=32):
        return 0 if self.chance("zero") else self.choice([size for size in SIZES if size <= largest])

    def dims(self, rank):
        return [self.size(32 if axis < 2 and rank < 6 else 9 if rank < 6 else 2) for axis in range(rank)]

    def part_of(self, dims):
        """Dims that broadcast to these."""
        return [self.choice((size, 1)) for size in dims]

    def member(self, enum, prefix=""):
        return self.choice([str(member) for member in enum if member.startswith(prefix)])

    def maybe(self, value):
        return value if self.chance(0.5) else None

    def junk(self):
        if self.chance(0.85):
            return self.choice(JUNK)
        desc = dnnl.MemoryDesc(self.dims(self.randint(1, 5)), library=self.choice((self.library, None)))
        return self.choice((desc, dnnl.Memory(desc), desc.library, dnnl.Attributes(), dnnl.Engine(desc.library)))

    def call(self, function, /, *arguments, **keywords):
        """Call, perhaps with junk for one argument or for one item of it."""
        given = dict(enumerate(arguments)) | keywords
        if given and self.chance("junk"):
            key = self.choice(list(given))
            if isinstance(given[key], list | tuple) and given[key] and self.chance(0.5):
                given[key] = [*given[key][1:], self.junk()]
            else:
                given[key] = self.junk()
        if self._on_call:
            self._on_call(function, given)
        result = function(*(given[index] for index in range(len(arguments))), **{key: given[key] for key in keywords})
        if self.chance(0.1):
            repr(result)
            getattr(result, "_repr_html_", str)()
        return result

    def desc(self, dims, data_type=None, usual=None):
        if self.chance("type"):
            data_type = self.choice(TYPES) if self.chance(0.8) else self.member(dnnl.enums.DataType)
        data_type, rank = data_type or self.data_type, len(dims)
        odd = ("plain", "last", "blocked", "any", "permuted", "gaps", "broadcast", "part", "tiled")
        kind = self.choice(odd) if self.chance("layout") else usual or self.usual_layout
        letters = string.ascii_lowercase[:rank]
        layout = {"any": "any", "last": letters[0] + letters[2:] + letters[1:2] if rank < 6 else None}.get(kind)
        if kind == "blocked" and 3 <= rank <= 5:
            layout = f"aB{letters[2:]}{self.choice((4, 8, 8, 16))}b"
        elif kind == "tiled" and 3 <= rank <= 5:
            layout = self.choice((f"AB{letters[2:]}8b8a", f"AB{letters[2:]}16a16b", f"A{letters[1:]}16a"))
        elif kind in ("permuted", "gaps", "broadcast") and None not in dims:
            layout, step = [0] * rank, 1
            for axis in self.sample(range(rank), rank) if self.chance(0.5) else reversed(range(rank)):
                if kind != "broadcast" or self.chance(0.6):
                    layout[axis] = step + (self.choice((0, 0, 1, step)) if kind == "gaps" else 0)
                    step = layout[axis] * max(dims[axis], 1)
        elif kind == "part" and None not in dims:
            offsets = [self.choice((0, 0, 1)) for _ in dims]
            return dnnl.MemoryDesc(np.add(dims, offsets), data_type, library=self.library).submemory(dims, offsets)
        return dnnl.MemoryDesc(dims, data_type, layout, library=self.library)

    def array(self, dims, data_type=None):
        """An array as people have them."""
        dtype = DTYPES.get(data_type or self.data_type, "f4")
        array = self.numpy.uniform(0, 4, [self.size() if size is None else size for size in dims]).astype(dtype)
        if array.size and array.dtype.kind == "f" and self.chance(0.2):
            array.flat[self.randrange(array.size)] = self.choice((np.nan, np.inf, -np.inf))
        if not array.size or not self.chance("layout"):
            return array
        views = (
            np.asfortranarray(array),
            array[::-1],
            array.repeat(2, -1)[..., ::2],
            array.astype(array.dtype.newbyteorder()),
        )
        return self.choice((*views, np.broadcast_to(array[:1], array.shape)))

    def noise(self, desc):
        """Memory of random bytes."""
        memory = dnnl.Memory(desc)
        if desc.size <= _MOST_FENCED:
            memory.bytes[:] = self.numpy.integers(0, 64, desc.size, np.uint8)
        return memory

    def _fenced_bytes(self, size, zeroed=False):
        """Zeros past which a kernel cannot read far, or write at all, unnoticed."""
        if size > _MOST_FENCED:
            return arrays.aligned_bytes(size, zeroed=zeroed)
        page, line = mmap.PAGESIZE, arrays.ALIGNMENT
        whole = np.frombuffer(mmap.mmap(-1, (size + 2 * line) // page * page + 3 * page, mmap.MAP_PRIVATE), np.uint8)
        for edge in (whole, whole[-page:]):
            assert not _mprotect(ctypes.c_void_p(edge.ctypes.data), ctypes.c_size_t(page), 0)
        inside = whole[page:-page]
        start = (inside.size - line - size) // line * line
        for fence in (inside[:start], inside[start + size :]):
            fence[:] = 0xA5
            self._fences.append(fence)
        return inside[start : start + size]

    def __enter__(self):
        """Put fences around the package's own buffers, so that an overrun shows in the case that caused it."""
        memory.aligned_bytes = scratch.aligned_bytes = self._fenced_bytes
        scratch._idle.clear()
        return self

    def __exit__(self, *_):
        assert all((fence == 0xA5).all() for fence in self._fences), "a kernel wrote outside its buffer"
