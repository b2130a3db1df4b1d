"""The only code that knows oneDNN 2.x from 3.x. Everything above it uses the terms of 3.x."""

from dnnl_ffi._abi.base import Abi, Layout, Refusal, creation_lock
from dnnl_ffi._native.build import Build

__all__ = ["Abi", "Layout", "Refusal", "creation_lock", "open_abi"]


def open_abi(build: Build, version: tuple[int, int, int]) -> Abi:
    if version[0] == 2:
        from dnnl_ffi._abi.v2 import Abi2

        return Abi2(build, version)
    from dnnl_ffi._abi.v3 import Abi3

    return Abi3(build, version)
