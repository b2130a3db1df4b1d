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
from dnnl_ffi._cases.values import UnsupportedError, with_plus_signs
from dnnl_ffi.formats.benchdnn import Problem

# benchdnn 3.13 ignores the scale that 2.x took after an eltwise post-op's alpha and beta.
_ELTWISE_SCALE = re.compile(r"(?<=[a-z0-9])((?::[-0-9.]+){2}):[-0-9.]+(?=\+|$)")


def to_case(problem: Problem) -> Case:
    """Raises `ArgumentError` where benchdnn would stop, and `UnsupportedError` for a problem to skip."""
    options = Options(_in_current_syntax(problem))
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


def _in_current_syntax(problem: Problem) -> dict[str, str]:
    """The options, with attributes as 3.x writes them. 1.x has `--attr=oscale=per_oc:2;post_ops='sum;relu'`."""
    options = dict(problem.options)
    if old := options.pop("attr", "").strip("\"'"):
        for entry in re.split(r";(?=\w+=)", old):
            name, _, value = entry.partition("=")
            options[f"attr-{name.replace('_', '-')}"] = value
    if scale := options.pop("attr-oscale", "").rstrip(";"):  # 3.x does the same multiplication on an input
        role = "src" if problem.driver == "reorder" else "wei"
        options["attr-scales"] = "+".join(filter(None, [options.get("attr-scales"), f"{role}:{scale}"]))
    for name in options.keys() & {"attr-post-ops", "attr-scales", "attr-zero-points"}:
        options[name] = with_plus_signs(options[name].strip("\"';"))
    if "attr-post-ops" in options:
        options["attr-post-ops"] = _ELTWISE_SCALE.sub(r"\1", options["attr-post-ops"])
    return options


def _attributes(options: Options, case: Case) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in sorted(SYNTAX, key=lambda name: SYNTAX[name].forward_only):  # the modes come first
        if (option := OPTIONS[name]) in options.unread:
            read = functools.partial(read_attribute, name, case=case, read_tag=from_benchdnn_tag)
            found |= options.read(option, "", read)
    for name in found:
        if case.backward and SYNTAX[name].forward_only:
            raise UnsupportedError(f"--{OPTIONS[name]} is not supported for a backward pass")
    return found
