"""Seeded pooling cases, a plain float64 reference that shares nothing with the package, and the tolerances."""

import math
import random
from dataclasses import dataclass

import numpy as np

import acl_ffi as acl


@dataclass
class Sample:
    x: np.ndarray
    info: acl.PoolingLayerInfo
    src_quantization: acl.QuantizationInfo | None = None
    dst_quantization: acl.QuantizationInfo | None = None
    indices: bool = False

    def __repr__(self):
        return (
            f"{self.x.dtype}{self.x.shape} {self.info} {self.src_quantization} {self.dst_quantization} {self.indices}"
        )

    def pool2d(self, backend):
        """Return (y, indices or None)."""
        result = acl.pool2d(
            self.x,
            self.info,
            backend=backend,
            src_quantization=self.src_quantization,
            dst_quantization=self.dst_quantization,
            return_indices=self.indices,
        )
        return result if self.indices else (result, None)

    def infos(self):
        """Return the arguments of `validate` and `configure`."""
        src = acl.TensorInfo(self.x.shape, self.x.dtype, self.info.data_layout, self.src_quantization)
        dst = acl.TensorInfo(quantization_info=self.dst_quantization)
        return src, dst, self.info, acl.TensorInfo() if self.indices else None

    def run_kernel(self, backend, rng):
        """Run the kernel in shuffled parts, checking that each writes only its own elements."""
        kernel = acl.CpuPoolingKernel(backend=backend)
        infos = self.infos()
        kernel.configure(*infos)
        tensors = {"src": self.x, "dst": np.full(infos[1].shape, 77, self.x.dtype)}
        if self.indices:
            tensors["indices"] = np.full(infos[1].shape, 77, np.uint32)
        total, dimension = rng.choice([1, 2, 3]), rng.randrange(4)
        for part in rng.sample(range(total), total):
            window = kernel.window.split_window(dimension, part, total)
            expected = tensors["dst"].copy()
            kernel.run_op(tensors, window)
            expected[window.slices] = tensors["dst"][window.slices]
            assert expected.tobytes() == tensors["dst"].tobytes(), self
        return tensors["dst"], tensors.get("indices")


def draw(seed):
    """Return a random case, which may be one that is refused."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    dtype = np.dtype(rng.choice(["float32", "float32", "float16", "uint8", "int8"]))
    layout = rng.choice(["NCHW", "NHWC"])
    pool_type = rng.choice(["max", "avg", "l2"] if dtype.kind == "f" else ["max", "avg"])
    indices = dtype.kind == "f" and pool_type == "max" and rng.random() < 0.4
    size = [2, 2] if indices else rng.choice([[2, 2], [3, 3], [7, 7], *[[rng.randint(1, 6), rng.randint(1, 6)]] * 2])
    info = acl.PoolingLayerInfo(
        pool_type,
        size,
        layout,
        pad=[rng.randrange(size[side // 2]) for side in range(4)] if rng.random() < 0.5 else 0,
        stride=rng.choice([1, 2, (rng.randint(1, 4), rng.randint(1, 4)), (rng.randint(1, 8), rng.randint(1, 3))]),
        exclude_padding=rng.random() < 0.5,
        is_global_pooling=not indices and rng.random() < 0.05,
        rounding=rng.choice(["floor", "ceil"]),
    )
    # Channels and widths on both sides of the kernels' vector lengths.
    lengths = {"N": rng.randint(1, 2), "C": rng.choice([1, 2, 3, 4, 5, 9, 16, 19]), "H": rng.randint(1, 11)}
    lengths["W"] = rng.choice([rng.randint(1, 12), rng.randint(1, 40)])
    for letter in rng.sample("NCHW", rng.choice([0, 0, 0, 0, 2, 3])):
        lengths[letter] = 1
    shape = [lengths[letter] for letter in layout]
    if dtype.kind == "f":
        x = data.uniform(-1, 1, shape) - rng.choice([0, 0, 1])
        if indices and rng.random() < 0.5:
            x = np.round(x * 2)  # Ties.
        if rng.random() < 0.2:
            for special in rng.sample([np.nan, np.inf, -np.inf], rng.randint(1, 2)):
                x[data.random(shape) < rng.choice([0.05, 0.9])] = special
        return Sample(x.astype(dtype), info, indices=indices)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    source = acl.QuantizationInfo(rng.uniform(0.01, 2), rng.randint(low, high))
    ratio = rng.choice([None, None, None, rng.uniform(0.45, 1.7), rng.uniform(0.45, 1.7), 10, 1, 300, 0.01])
    destination = ratio and acl.QuantizationInfo(source.scale / ratio, rng.randint(low, high))
    return Sample(data.integers(low, high, shape, dtype, endpoint=True), info, source, destination)


def accepted(seeds):
    """Yield the cases among these seeds that the fallback's `validate` accepts."""
    return (case for case in map(draw, seeds) if acl.CpuPoolingKernel.validate(*case.infos(), backend="numpy"))


def reference(case):
    """Return (y, indices) window by window, in float64. Quantized results are not rounded."""
    info, nhwc = case.info, case.info.data_layout == "NHWC"
    offsets = np.broadcast_to(np.arange(case.x[0].size).reshape(case.x.shape[1:]), case.x.shape)
    x, offsets = (a.transpose(0, 3, 1, 2) if nhwc else a for a in (case.x.astype(np.float64), offsets))
    source = case.src_quantization or acl.QuantizationInfo()
    x = x - source.offset

    def windows(length, size, stride, before, after):
        size = length if info.is_global_pooling else size
        count = (math.ceil if info.rounding == "ceil" else math.floor)((length + before + after - size) / stride) + 1
        for start in range(-before, count * stride - before, stride):
            real = [i for i in range(start, start + size) if 0 <= i < length]
            yield real, len(real) if info.exclude_padding else min(size, length + after - start)

    rows = list(windows(x.shape[2], info.pool_size.height, info.stride.height, info.pad.top, info.pad.bottom))
    columns = list(windows(x.shape[3], info.pool_size.width, info.stride.width, info.pad.left, info.pad.right))
    y = np.empty((*x.shape[:2], len(rows), len(columns)))
    indices = np.empty(y.shape, np.uint32)
    with np.errstate(invalid="ignore"):
        for i, (ys, tall) in enumerate(rows):
            for j, (xs, wide) in enumerate(columns):
                values, places = (a[:, :, ys][..., xs].reshape(*x.shape[:2], -1) for a in (x, offsets))
                if info.pool_type == "max":
                    y[:, :, i, j] = values.max(-1)
                    indices[:, :, i, j] = np.take_along_axis(places, values.argmax(-1)[..., None], -1)[..., 0]
                elif info.pool_type == "avg":
                    y[:, :, i, j] = values.sum(-1) / (tall * wide)
                else:
                    y[:, :, i, j] = np.sqrt((values**2).sum(-1) / (tall * wide))
    if case.x.dtype.kind != "f":
        target, limits = case.dst_quantization or source, np.iinfo(case.x.dtype)
        ratio = float(np.float32(source.scale)) / float(np.float32(target.scale))
        y = np.clip(y * ratio + target.offset, limits.min, limits.max)
    y, indices = (a.transpose(0, 2, 3, 1) if nhwc else a for a in (y, indices))
    return y, indices if case.indices else None


def acl_tolerance(case):
    """How far ACL may be from the right answer: a share of 1 + |answer| for floats, steps for 8-bit types."""
    if case.dst_quantization:
        return 9 if 1.7 < case.src_quantization.scale / case.dst_quantization.scale < 10.01 else 2
    if case.info.pool_type == "max":
        return 0
    return {"float32": 3e-7, "float16": 3e-3}.get(case.x.dtype.name, 1)


def assert_close(case, result, expected, tolerance):
    (y, indices), (right, right_indices) = result, expected
    assert (y.shape, y.dtype) == (right.shape, case.x.dtype), case
    y, right = y.astype(np.float64), right.astype(np.float64)
    close = np.isclose(y, right, tolerance if case.x.dtype.kind == "f" else 0, tolerance, equal_nan=True)
    assert close.all(), f"{case}: {y[~close][:4]} is not {right[~close][:4]}"
    assert np.array_equal(indices, right_indices), f"{case}: indices"
