"""From a benchdnn problem to a case."""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Any

from dnnl_ffi._cases.attribute_syntax import OPTIONS, SYNTAX, read_attribute
from dnnl_ffi._cases.benchdnn import DRIVERS
from dnnl_ffi._cases.benchdnn.draft import Draft, Options
from dnnl_ffi._cases.case import Case
from dnnl_ffi._cases.layouts import from_benchdnn_tag
from dnnl_ffi._cases.operations import BY_DRIVER
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi.formats.benchdnn import Problem

# benchdnn 3.13 ignores the scale that 2.x took after an eltwise post-op's alpha and beta.
_ELTWISE_SCALE = re.compile(r"(?<=[a-z0-9])((?::[-0-9.]+){2}):[-0-9.]+(?=\+|$)")


def to_case(problem: Problem) -> Case:
    """Raises `ArgumentError` where benchdnn would stop, and `UnsupportedError` for a problem to skip."""
    options = Options(problem.options)
    sizes = problem.descriptor.strip("\"'").partition("n")[0].removesuffix("_")  # a name may follow, after an `n`
    draft = Draft(options, sizes, BY_DRIVER[problem.driver])
    for part in DRIVERS[problem.driver]:
        part.read(draft)
    case = draft.case()
    attributes = {**case.attributes, **_attributes(options, case)}
    options.choice("attr-scratchpad", "library", "user")
    options.choice("engine", "cpu", "cpu:0")
    options.choice("cpu-isa-hints", "none")
    skipped = f"{options.take('skip-impl')},{options.take('global-skip-impl')}"
    for name in options.unread:
        raise UnsupportedError(f"--{name[:40]} is not supported")
    return dataclasses.replace(case, attributes=attributes, skipped_kernels=tuple(re.findall("[^,\"']+", skipped)))


def _attributes(options: Options, case: Case) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if "attr-post-ops" in options.unread:
        options.unread["attr-post-ops"] = _ELTWISE_SCALE.sub(r"\1", options.unread["attr-post-ops"])
    for name in sorted(SYNTAX, key=lambda name: SYNTAX[name].forward_only):  # the modes come first
        if (option := OPTIONS[name]) in options.unread:
            read = functools.partial(read_attribute, name, case=case, read_tag=from_benchdnn_tag)
            found |= options.read(option, "", read)
    for name in found:
        if case.backward and SYNTAX[name].forward_only:
            raise UnsupportedError(f"--{OPTIONS[name]} is not supported for a backward pass")
    return found
