"""The Arm Compute Library as a `Vendor`. It needs no oneDNN."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator, Sequence
from typing import Any

import acl_ffi as acl
from acl_ffi._runtime import backend
from acl_ffi._runtime.shim import Library
from acl_ffi.operators import known
from acl_ffi.operators.pooling import defects
from dnnl_ffi._cases.case import ACL_OPS, Case
from dnnl_ffi.conformance.families import acl_operators
from dnnl_ffi.conformance.families.acl_pooling import FAMILY
from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.records import Build, Job, Result
from dnnl_ffi.conformance.report.script import acl_program
from dnnl_ffi.conformance.vendors import OpenBuild, Target
from dnnl_ffi.conformance.vendors.acl import operators, pooling
from dnnl_ffi.errors import LoadError

program = acl_program


def families(primitives: Sequence[str]) -> list[Family[Any]]:
    others = [
        family for call, family in acl_operators.FAMILIES.items() if Case(ACL_OPS[call], {}).primitive in primitives
    ]
    return [FAMILY, *others] if "pooling" in primitives else others


def options(build: Build) -> list[str]:
    return ["--acl"]


def defect_summaries() -> dict[str, str]:
    return {each.id: each.effect for each in defects.DEFECTS} | {
        name: each.effect for name, each in known.DEFECTS.items()
    }


def open_build(target: Target) -> OpenBuild:
    """The real ACL or an error, never the NumPy fallback."""
    try:
        library: Any = backend.library("acl")
    except acl.Error as error:
        raise LoadError(str(error)) from None
    acl.set_num_threads(threads := target.threads or acl.get_num_threads())
    threading = "OpenMP" if hasattr(ctypes.CDLL(str(library.path)), "omp_get_max_threads") else "ACL"
    build = Build(
        vendor="ACL",
        version=library.version,
        path=str(library.path),
        threading=threading,
        isa=platform.machine(),
        threads=threads,
    )
    return OpenBuild(library, build, can_fork=threading != "OpenMP")  # a forked child would have only one thread


def check(library: Library, job: Job) -> Iterator[Result]:
    case = Case.from_json(job["case"])
    return (operators.check if "call" in case.settings else pooling.check)(library, case, job)
