"""Say what would help a problem that the library refuses, or gives to a reference kernel, by trying variants of it.

A hint names exactly what was changed in the variant that worked, and makes no guess at the cause.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from dnnl_ffi._abi import Refusal
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.problems import Matmul, Problem, Weighted, WithSrcs
from dnnl_ffi._core.queries import is_reference
from dnnl_ffi._native.locate import HOW_TO_GET_A_NEWER_BUILD
from dnnl_ffi.errors import Error, UnimplementedError
from dnnl_ffi.post_ops import Binary

Dispatch: TypeAlias = Callable[[Problem], str]  # it gives the kernel's name, or raises
_Variants: TypeAlias = Iterator[tuple[str, Problem]]

# A reference kernel takes several milliseconds for either.
_LARGE_ELEMENTS, _LARGE_PRODUCTS = 2**18, 2**21
_MAX_REASONS = 12
_LAYOUTS = {"any": "layout 'any' for every tensor", None: "row-major layouts"}
_MADE_OF_REORDERS = ("concat", "reorder", "sum")  # these are fast even where their name says `ref`


def explain_refusal(refusal: Refusal, problem: Problem, dispatch: Dispatch, reasons: list[str]) -> Error:
    library, kind = problem.library, refusal.kind
    hint = "no other layout or data type that was tried helps, so check its settings against oneDNN's documentation"
    if _has_integer_weights(problem) and library.version < (3, 4):
        hint = f"integer weights with float data need apply_to_int, and so 3.4 or later. {HOW_TO_GET_A_NEWER_BUILD}"
        kind = UnimplementedError
    elif accepted := next(_accepted_variants(problem, dispatch), None):
        hint, kind = f"it works {accepted[0]}", UnimplementedError
    what = f"{problem.name} {vars(problem).get('algorithm') or ''}".strip()
    lines = [f"oneDNN {library.version} on {library.isa} refuses {what}: {hint}"]
    lines += [f"  {role}: {desc!r}" for role, desc in problem.tensors().items()]
    if reasons:
        # Kernels for other CPUs and other types say so, and there are dozens of them.
        telling = sorted(reasons, key=lambda line: "isa" in line or "datatype" in line)[:_MAX_REASONS]
        lines += ["oneDNN's own reasons:", *(f"  {line}" for line in telling)]
        lines += [f"  and {len(reasons) - len(telling)} more"] * (len(reasons) > len(telling))
    return kind("\n".join(lines))


def explain_slowness(problem: Problem, kind: str, implementation: str, dispatch: Dispatch) -> str | None:
    if not is_reference(kind, implementation) or kind in _MADE_OF_REORDERS or not _is_large(problem):
        return None
    faster = (each for each in _accepted_variants(problem, dispatch) if not is_reference(kind, each[1]))
    hint = "It gets {1} {0}".format(*found) if (found := next(faster, None)) else "No variant that was tried is faster"
    return (
        f"oneDNN {problem.library.version} gives this {problem.name} to its reference kernel {implementation}, which "
        f"can be hundreds of times slower than the others. {hint}. desc.declined() has the library's own reasons"
    )


def _is_large(problem: Problem) -> bool:
    dims = {role: [1 if size is None else size for size in desc.dims] for role, desc in problem.tensors().items()}
    if isinstance(problem, Weighted) and (results := math.prod(dims["dst"])):
        terms = dims["src"][-1] if isinstance(problem, Matmul) else math.prod(dims["weights"]) // dims["dst"][1]
        if results * terms >= _LARGE_PRODUCTS:
            return True
    return max(map(math.prod, dims.values())) >= _LARGE_ELEMENTS


def _has_integer_weights(problem: Problem) -> bool:
    integers = ("s8", "u8", "s4", "u4")
    is_mixed = isinstance(problem, Matmul) and problem.weights.data_type in integers
    return is_mixed and problem.tensors()["src"].data_type in ("f32", "bf16", "f16")


def _accepted_variants(problem: Problem, dispatch: Dispatch) -> Iterator[tuple[str, str]]:
    """What was changed, and the kernel that took it. The smallest changes come first."""
    for variants in (_other_attributes, _other_layouts, _other_types):
        with contextlib.suppress(Error):  # a tensor may not exist in another layout or type
            for change, variant in variants(problem):
                with contextlib.suppress(Error):
                    yield change, dispatch(variant)


def _other_attributes(problem: Problem) -> _Variants:
    attributes = problem.attributes

    def having(**changes: Any) -> Problem:
        return problem.replace(attributes=dataclasses.replace(attributes, **changes))

    if _has_integer_weights(problem) and not attributes.apply_to_int:
        yield "with Attributes(apply_to_int=True)", having(apply_to_int=True)
        for mode in ("bf16", "f16"):
            change = f"with Attributes(fpmath_mode={mode!r}, apply_to_int=True)"
            yield change, having(fpmath_mode=mode, apply_to_int=True)
    chain = tuple(attributes.post_ops)
    for index, post_op in enumerate(chain):
        before, after = chain[:index], chain[index + 1 :]
        if isinstance(post_op, Binary) and isinstance(src1 := post_op.src1, MemoryDesc):
            whole = problem.tensors()["dst"].dims
            for dims in dict.fromkeys([(whole[0], *src1.dims[1:]), whole]):
                wider = dataclasses.replace(post_op, src1=src1._like(dims=dims))
                yield f"with post_op_{index} broadcast to dims {dims}", having(post_ops=(*before, wider, *after))
        yield f"without the {type(post_op).__name__} at post_ops[{index}]", having(post_ops=before + after)
    given = attributes._given()
    for name, value in given.items():
        for role in value if isinstance(value, dict) and len(value) > 1 else ():
            yield f"without the {name} of {role}", having(**{name: {key: value[key] for key in value if key != role}})
        others = Attributes(**{key: given[key] for key in given if key != name})
        yield f"without the attribute {name}", problem.replace(attributes=others)
    if len(given) > 1:
        yield "without attributes", problem.replace(attributes=Attributes())


def _other_layouts(problem: Problem) -> _Variants:
    tensors = _named_tensors(problem)
    for role, desc in tensors.items():
        layout, said = (None, "a definite layout") if desc.format_kind == "any" else ("any", "layout 'any'")
        said = "a dense layout" if desc._is_sparse else said
        yield f"with {said} for {role}", problem.replace(**{role: desc._like(layout)})
    for layout, said in _LAYOUTS.items():
        yield from _with_and_without_attributes(
            f"with {said}", problem.replace(**{role: desc._like(layout) for role, desc in tensors.items()})
        )


def _other_types(problem: Problem) -> _Variants:
    tensors = _named_tensors(problem)
    others = {role: desc for role, desc in tensors.items() if desc.data_type != "f32"}

    def in_f32(desc: MemoryDesc) -> MemoryDesc:
        return desc._like(desc.layout, data_type="f32")

    for role, desc in others.items():
        yield f"with f32 for {role}", problem.replace(**{role: in_f32(desc)})
    changed: dict[str, Any] = {role: in_f32(desc) for role, desc in others.items()}
    if isinstance(problem, WithSrcs):
        changed["srcs"] = tuple(map(in_f32, problem.srcs))
    if changed:
        change, floats = f"with f32 for {', '.join(changed)}", problem.replace(**changed)
        yield from _with_and_without_attributes(change, floats)
        for more, variant in _other_layouts(floats):
            yield f"{change}, and {more}", variant


def _with_and_without_attributes(change: str, variant: Problem) -> _Variants:
    yield change, variant
    if variant.attributes._given():
        yield f"{change}, and without attributes", variant.replace(attributes=Attributes())


def _named_tensors(problem: Problem) -> dict[str, MemoryDesc]:
    return {role: desc for role, desc in vars(problem).items() if isinstance(desc, MemoryDesc)}
