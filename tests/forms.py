"""Arrays as people have them. Each form holds the same values as the array that it is given."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import strategies as st

# Kernels divide their work in other ways when there are more threads than batches, or an odd number.
THREAD_COUNTS = st.sampled_from([2, 1, 3, 4, 7, 16])


def _misaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def _read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def _mapped(array):
    with tempfile.TemporaryFile() as file:
        file.write(array.tobytes())
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=array.shape)


class _Dlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


WRITABLE_FORMS = {
    "sliced": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "every-other": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "fortran": np.asfortranarray,
    "transposed": lambda array: array.swapaxes(-1, array.ndim - 2).copy().swapaxes(-1, array.ndim - 2),
    "channels-last": lambda array: np.moveaxis(np.moveaxis(array, 1 % array.ndim, -1).copy(), -1, 1 % array.ndim),
    "misaligned": _misaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
FORMS = WRITABLE_FORMS | {"read-only": _read_only, "memory-mapped": _mapped, "dlpack": _Dlpack}


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_threads_agree(function, inputs):
    """8 threads at once, on different inputs, get what one thread gets afterwards."""
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(function, inputs * 8))
    for result, expected in zip(results, [*map(function, inputs)] * 8, strict=True):
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5)
