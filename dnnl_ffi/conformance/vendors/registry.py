"""The vendors, by the names that reports give them."""

from __future__ import annotations

from dnnl_ffi.conformance.vendors import Vendor
from dnnl_ffi.conformance.vendors.acl import vendor as acl
from dnnl_ffi.conformance.vendors.onednn import vendor as onednn

VENDORS: dict[str, Vendor] = {"oneDNN": onednn, "ACL": acl}


def vendor_of(case_id: str) -> str:
    return "ACL" if case_id.startswith("acl-") else "oneDNN"
