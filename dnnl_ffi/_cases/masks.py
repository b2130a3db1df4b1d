"""Sets of axes as bit masks, which is how the verbose log and benchdnn give them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dnnl_ffi._cases.values import UnsupportedError, integer
from dnnl_ffi._common.checks import brief
from dnnl_ffi.formats.descriptors import Dims

_POLICIES = {"common": 0, "per_oc": 2, "per_dim_01": 3, "per_ocic": 3} | {f"per_dim_{n}": 1 << n for n in range(4)}


def mask_of(axes: int | Iterable[int]) -> int:
    return sum(1 << axis for axis in ([axes] if isinstance(axes, int) else axes))


def axes_of(mask: int, rank: int) -> list[int]:
    return [axis for axis in range(rank) if mask >> axis & 1]


def masked(dims: Sequence[int], mask: int) -> Dims:
    """`dims` along the mask's axes, and 1 along the others."""
    return tuple(size if mask >> axis & 1 else 1 for axis, size in enumerate(dims))


def mask_of_dims(dims: Sequence[int]) -> int:
    """The axes along which a tensor with these dims is not broadcast."""
    return mask_of(axis for axis, size in enumerate(dims) if size != 1)


def read_mask(policy: str, rank: int) -> int:
    """A number, or one of benchdnn's names for a mask, such as `per_oc`."""
    if policy[:1].isdigit():
        return integer(policy)
    if policy.lower() not in (*_POLICIES, "per_tensor"):
        raise UnsupportedError(f"the policy {brief(policy)} is not supported")
    return _POLICIES.get(policy.lower(), (1 << rank) - 1)
