"""Find out why the library refused a descriptor. It gives only a status, so try variants until it accepts one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from dnnl_ffi._abi import Refusal
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Problem, WithSrcs
from dnnl_ffi.errors import Error, UnimplementedError

_Variant = tuple[str, Problem, Attributes]


def explain_refusal(
    refusal: Refusal, problem: Problem, attributes: Attributes, create: Callable[[Problem, Attributes], object]
) -> Error:
    library, kind = problem.library, refusal.kind
    cause = "no other layout or data type helps, so check its sizes and settings against oneDNN's documentation"
    for hint, variant, its_attributes in _variants(problem, attributes):
        try:
            create(variant, its_attributes)
        except Error:
            continue
        cause, kind = hint, UnimplementedError
        break
    tensors = "".join(f"\n  {role}: {desc!r}" for role, desc in problem.tensors().items())
    what = f"{problem.name} {vars(problem).get('algorithm') or ''}".strip()
    return kind(f"oneDNN {library.version} on {library.isa} refuses {what}: {cause}{tensors}")


def _variants(problem: Problem, attributes: Attributes) -> Iterator[_Variant]:
    given = attributes._given()
    changed: dict[str, Any]
    for name in given:
        yield f"it works without the attribute {name}", problem, Attributes(**{k: given[k] for k in given if k != name})
    tensors = {role: desc for role, desc in vars(problem).items() if isinstance(desc, MemoryDesc)}
    for role, desc in tensors.items():
        layout, said = (None, "a definite layout") if desc.format_kind == "any" else ("any", "layout 'any'")
        yield f"{role} needs {said}", problem.replace(**{role: desc._like(layout)}), attributes
    types = ", ".join(sorted({desc.data_type for desc in problem.tensors().values()}))
    for layout, said in [("any", "layout 'any'"), (None, "row-major layouts")]:
        changed = {role: desc._like(layout) for role, desc in tensors.items()}
        yield f"it has no kernel for these layouts; it works with {said}", problem.replace(**changed), attributes
        if given:
            yield f"it works with {said} and no attributes", problem.replace(**changed), Attributes()
    for layout in ("any", None):
        changed = {role: desc._like(layout, data_type="f32") for role, desc in tensors.items()}
        if isinstance(problem, WithSrcs):
            changed["srcs"] = tuple(desc._like(data_type="f32") for desc in problem.srcs)
        yield f"it has no kernel for data types {types}; it works in f32", problem.replace(**changed), Attributes()
