"""A worker's functions that open the library in SPOILER as a build that cannot be forked, as ACL's with OpenMP."""

import os

import dnnl_ffi as dnnl
from dnnl_ffi.conformance.vendors.onednn import check

__all__ = ["check", "open_acl"]


def open_acl(threads):
    return dnnl.load(os.environ["SPOILER"]), {"threading": "OpenMP"}
