"""The paths at which release 0.1.0 had some modules. Stored reproducer scripts and pickles still name them."""

import sys

MOVED = {
    "_backend": "acl_ffi._runtime.backend",
    "_native": "acl_ffi.operators.pooling.native",
    "_problem": "acl_ffi.operators.pooling.problem",
    # A pickle names only public classes, and the package has them all.
    **dict.fromkeys(["_attributes", "_types", "_window"], "acl_ffi"),
}


def keep_released_paths() -> None:
    for old, new in MOVED.items():
        sys.modules[f"acl_ffi.{old}"] = vars(sys.modules["acl_ffi"])[old] = sys.modules[new]
