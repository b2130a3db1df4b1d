"""Which elements dropout keeps. oneDNN draws one number for each from Philox4x32-10 (Salmon and others, 2011)."""

import numpy as np

from dnnl_ffi._core.arrays import Array

_WORD = 2**32
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox(counter: list[Array], key: tuple[int, int]) -> list[Array]:
    """Four random words from four words of a counter. Each array holds 32-bit words, as uint64."""
    for step in range(10):
        keys = [np.uint64((start + step * stride) % _WORD) for start, stride in zip(key, _KEY_STEPS, strict=True)]
        first, second = (np.divmod(counter[2 * at] * np.uint64(_MULTIPLIERS[at]), np.uint64(_WORD)) for at in (0, 1))
        counter = [second[0] ^ counter[1] ^ keys[0], second[1], first[0] ^ counter[3] ^ keys[1], first[1]]
    return counter


def kept(positions: Array, probability: float, seed: int, offset: int) -> Array:
    """The mask for the elements that lie at these positions in dst's buffer. Four neighbours share a counter."""
    first = (positions - positions % 4).astype(np.uint64)
    if offset:  # as PyTorch fills the counter and the key
        words = [np.full_like(first, word % _WORD) for word in (offset, offset // _WORD)]
        numbers = philox([*words, first, np.zeros_like(first)], (seed, seed // _WORD))
    else:
        numbers = philox([first + np.uint64(lane) for lane in range(4)], (seed, seed))
    return is_kept(np.choose(positions % 4, numbers), probability)


def is_kept(numbers: Array, probability: float) -> Array:
    return np.asarray(numbers > probability * (_WORD - 1))
