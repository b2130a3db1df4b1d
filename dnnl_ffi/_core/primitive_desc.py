"""Primitive descriptors: an operation, with the kernel and the layouts that the library chose for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, overload

from dnnl_ffi import defects, post_ops
from dnnl_ffi._abi import Refusal, creation_lock
from dnnl_ffi._common.checks import INT_MAX, as_bool, as_instance, brief
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._common.tables import html_table
from dnnl_ffi._core.attribute_arguments import AttributeArgument
from dnnl_ffi._core.attribute_binding import (
    attr_of,
    attr_without_post_ops,
    bind_attributes,
    has_dropout,
    read_attributes,
)
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.declined import Request, vendors_reasons
from dnnl_ffi._core.library import Library, library_or_default, require_same
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import Backward, Operation, argument_number
from dnnl_ffi._core.problems import Eltwise, Problem, WithSrcs
from dnnl_ffi._core.queries import Queries
from dnnl_ffi._core.refusal import explain_refusal, explain_slowness
from dnnl_ffi._core.runtime import Engine
from dnnl_ffi._native.loader import file_at
from dnnl_ffi.defects._defect import KIND_NAMES
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, DefectError, Error, UnimplementedError


class Argument(NamedTuple):
    number: int
    desc: MemoryDesc
    is_output: bool


class PrimitiveDesc(Queries):
    """An operation from `dnnl_ffi.ops`, with the kernel and the layouts that the library chose for it.

    The library is that of the operation's descriptors. No tensor may have 2**31 elements or more.

    >>> src = dnnl.MemoryDesc((1, 8, 6, 6), "f32", "nhwc")
    >>> desc = dnnl.PrimitiveDesc(dnnl.ops.PoolingForward(algorithm="max", src=src, kernel=2, strides=2))
    >>> desc.dst_desc, desc.kernel
    (MemoryDesc((1, 8, 3, 3), 'f32', 'acdb'), (2, 2))
    """

    attributes: Attributes
    """The attributes that it was made with."""
    _is_picked = False  # whether it was taken from the list of kernels, rather than dispatched to

    def __init__(self, op: Operation, attributes: Attributes | None = None, *, engine: Engine | None = None) -> None:
        self._create(op, attributes, engine, explain=True)

    @overload
    @classmethod
    def create(
        cls,
        op: Operation,
        attributes: Attributes | None = None,
        *,
        engine: Engine | None = None,
        allow_empty: Literal[False] = False,
    ) -> PrimitiveDesc: ...

    @overload
    @classmethod
    def create(
        cls, op: Operation, attributes: Attributes | None = None, *, engine: Engine | None = None, allow_empty: bool
    ) -> PrimitiveDesc | None: ...

    @classmethod
    def create(
        cls,
        op: Operation,
        attributes: Attributes | None = None,
        *,
        engine: Engine | None = None,
        allow_empty: bool = False,
    ) -> PrimitiveDesc | None:
        """As the constructor; with `allow_empty`, None where the build has no kernel. Bad arguments still raise.

        >>> src = dnnl.MemoryDesc((2, 3), "s8")
        >>> op = dnnl.ops.Reduction(algorithm="sum", src=src, dst=dnnl.MemoryDesc((2, 1), "f16"))
        >>> print(dnnl.PrimitiveDesc.create(op, allow_empty=True))
        None
        """
        if not as_bool("allow_empty", allow_empty):
            return cls(op, attributes, engine=engine)
        desc = cls.__new__(cls)
        try:
            desc._create(op, attributes, engine, explain=False)
        except UnimplementedError:
            return None
        return desc

    @classmethod
    def from_handle(cls, handle: Any, kind: type[Operation], *, library: Library | None = None) -> PrimitiveDesc:
        """Copy a live raw `dnnl_primitive_desc_t` of `library`. `kind` is its class in `dnnl_ffi.ops`.

        It has no other implementations to walk. Quantization cannot be read back, so one that has any answers queries
        but makes no `Primitive`.

        >>> op = dnnl.ops.Reduction(algorithm="sum", src=dnnl.MemoryDesc((2, 3)), dst=dnnl.MemoryDesc((2, 1)))
        >>> first = dnnl.PrimitiveDesc(op)
        >>> dnnl.PrimitiveDesc.from_handle(first.handle, dnnl.ops.Reduction).algorithm
        'reduction_sum'
        """
        library = library_or_default(library)
        abi = library._abi
        if not (isinstance(kind, type) and issubclass(kind, Operation) and dataclasses.is_dataclass(kind)):
            raise ArgumentTypeError(f"kind must be a class of dnnl_ffi.ops, not {brief(kind)}")
        _require_handle(handle, library)
        desc = cls.__new__(cls)
        desc.library, desc.handle, desc._class = library, handle, kind
        desc._require_kind(kind)
        desc._problem = desc._queried_problem(kind)
        if kind._name() == "reorder":  # a reorder's clone loses its engines, so ask for the same one again
            desc.handle = _first_handle(desc._problem, attr_of(library, handle))
        else:
            desc.handle = abi.make("primitive_desc", abi.c.dnnl_primitive_desc_clone, handle)
        desc.attributes, desc._bound = read_attributes(library, handle), None
        desc._problem.attributes = desc.attributes
        desc._threads = library._get_threads()
        return desc

    def _create(self, op: Operation, attributes: Attributes | None, engine: Engine | None, explain: bool) -> None:
        if not isinstance(op, Operation):
            raise ArgumentTypeError(f"op must be an object of dnnl_ffi.ops, not {brief(op)}")
        attributes = Attributes() if attributes is None else as_instance("attributes", attributes, Attributes)
        problem = op._problem()
        attributes = problem.attributes = attributes._without_negative_axes(problem.tensors())
        library = problem.library
        if engine is not None:
            require_same("engine", as_instance("engine", engine, Engine).library, library)
        for role, desc in problem.tensors().items():
            if desc._padded_elements > INT_MAX and not desc._is_sparse:
                raise ArgumentError(f"{role} has dims {desc.dims}: 2**31 elements or more overflow oneDNN's kernels")
        refuse_crashes(library, defects.find(problem))
        self._class, self._problem, self.library, self.attributes = type(op), problem, library, attributes
        self._bound: Any = bind_attributes(attributes, problem)
        self._threads: int = library._get_threads()
        try:
            self.handle = _first_handle(problem, self._bound.handle)
        except Refusal as refusal:
            if not explain:  # bad arguments were refused above, so whatever the status says, a kernel is missing
                raise
            reasons = vendors_reasons(self._request(None), _handles) if defects.guarded() else []
            raise explain_refusal(refusal, problem, _try, reasons) from None
        if not self.outputs:  # 2.4 answers the backward of an integer eltwise with a forward kernel
            raise UnimplementedError(f"oneDNN {library.version} has no {problem.name} for these data types: use f32")
        for role, argument in self._arguments.items():
            if argument.desc.format_kind == "any":  # 2.4 takes it where it has nothing to choose a layout by
                raise UnimplementedError(f"{role} needs a definite layout: oneDNN {library.version} chooses none")

    def _require_kind(self, kind: type[Operation]) -> None:
        family: str = self.cell_kind or self.kind
        family = family if family == "vanilla_rnn" else family.removeprefix("vanilla_")
        name = f"{family}_{self.prop_kind}" if self.prop_kind else family  # such as pooling_forward_inference
        if family != kind._family() or not name.startswith(kind._name()):
            raise ArgumentError(f"handle is a {name}, but kind is {kind.__name__}")

    def _queried_problem(self, kind: type[Operation]) -> Problem:
        problem = kind._record(name=kind._name(), family=kind._family(), library=self.library)
        self._problem = problem
        renamed = {"dilation": "dilations", "eps": "epsilon", "activation": "activation_kind", "groups": "group_size"}
        forward = kind._of if issubclass(kind, Backward) else kind
        for field in dataclasses.fields(forward):
            if field.name == "srcs":
                count = self.library._abi.query(self.handle, "num_of_inputs_s32", "int")
                vars(problem)["srcs"] = tuple(self.desc(f"src{index}") for index in range(count))
            elif field.name in forward._tensor_fields():
                role = field.name
                gradient = self.desc(f"diff_{role}") if issubclass(kind, Backward) and role != "stat" else None
                vars(problem)[role] = self.desc(role) or gradient
                if gradient:
                    vars(problem)[f"diff_{role}"] = gradient
            else:
                setattr(problem, field.name, getattr(self, renamed.get(field.name, field.name), None))
        return problem

    def implementations(self) -> list[PrimitiveDesc]:
        """A descriptor for every kernel that accepts this operation, in the library's order of preference.

        This empties the library's cache of primitives, because the walk repeats itself for those that are in it.

        >>> op = dnnl.ops.PoolingForward(algorithm="max", src=dnnl.MemoryDesc((1, 8, 4, 4)), kernel=2, strides=2)
        >>> any("ref" in desc.implementation for desc in dnnl.PrimitiveDesc(op).implementations())
        True
        """
        if self._bound is None:
            return [self]
        library, walk = self.library, _handles(self._problem, self._bound.handle)
        handles = library._threads.call(library._get_threads(), library._abi.without_cache, list, walk)
        return [self._with_handle(handle) for handle in handles]

    def declined(self) -> list[str]:
        """Why the kernels that the library prefers to this one did not take the operation, in the vendor's words.

        Each line has a kernel, its reason, and the place in oneDNN's source. 2.x logs no reasons, and 3.2 only a few.
        The library is asked in a second process, which takes a moment to start and ends after a minute without work.

        >>> src = dnnl.MemoryDesc((2, 8, 4, 4), "f32", "chwn", library=dnnl.load("3.13"))
        >>> desc = dnnl.PrimitiveDesc(dnnl.ops.PoolingForward(algorithm="max", src=src, kernel=2, strides=2))
        >>> [line for line in desc.declined() if "nchw" in line]  # doctest: +ELLIPSIS
        ['simple_nchw:any: unsupported format tag for src (src/cpu/nchw_pooling.hpp:...)']
        """
        return [] if self._bound is None else vendors_reasons(self._request(self.implementation), _handles)

    def _request(self, implementation: str | None) -> Request:
        forward = self._problem.forward
        earlier = forward._request(forward.implementation) if forward else None
        return Request(self._problem.replace(forward=None), self._threads, implementation, earlier)

    def _slowness(self) -> str | None:
        """What to warn of, if a large problem was dispatched to a reference kernel."""
        if self._is_picked or self._bound is None:
            return None
        return explain_slowness(self._problem, self.kind, self.implementation, _try)

    def _first(self, is_wanted: Callable[[PrimitiveDesc], bool]) -> PrimitiveDesc | None:
        """The first of `implementations` that is wanted. Repeats do no harm here, so the library keeps its cache."""
        assert self._bound
        wanted = filter(is_wanted, map(self._with_handle, _handles(self._problem, self._bound.handle)))
        with creation_lock:
            return self.library._threads.call(self.library._get_threads(), lambda: next(wanted, None))

    def _require_runnable(self) -> None:
        """Refuse a descriptor from `from_handle` that needs something that execution here cannot provide."""
        abi = self.library._abi
        if abi.query(self.handle, "memory_consumption_s64", "int64_t"):
            raise UnimplementedError(
                "desc keeps its scratchpad in the library, where a second thread crashes on it: create its handle "
                "with dnnl_scratchpad_mode_user"
            )
        if self._bound is None:
            if has_dropout(self.library, self.handle):
                raise UnimplementedError("desc wraps a handle with dropout: make it from an op and Attributes")
            probe = Eltwise(name="eltwise_forward", algorithm="eltwise_relu", alpha=0.0, beta=0.0, library=self.library)
            probe.prop_kind, probe.src = "forward_inference", MemoryDesc((1,), library=self.library)
            probe.dst_like_src()
            try:  # the C API has no getters for quantization, but an eltwise refuses all of it
                _first_handle(probe, attr_without_post_ops(self.library, self.handle))
            except Error:
                raise UnimplementedError("desc wraps a quantized handle: make it from an op and Attributes") from None

    def _with_handle(self, handle: Any) -> PrimitiveDesc:
        other = PrimitiveDesc.__new__(PrimitiveDesc)
        vars(other).update({name: getattr(self, name) for name in ("_class", "_problem", "_bound", "attributes")})
        other.library, other.handle, other._threads = self.library, handle, self.library._get_threads()
        other._is_picked = True
        return other

    @property
    def defects(self) -> tuple[defects.Defect, ...]:
        """The entries of `dnnl_ffi.defects` that apply to this descriptor. `kind` says which are defects."""
        return defects.find(self._problem_with_kernel())

    def _problem_with_kernel(self) -> Problem:
        chosen = self.inputs | self.outputs
        return self._problem.replace(implementation=self.implementation, chosen=chosen, threads=self._threads)

    @property
    def inputs(self) -> dict[str, MemoryDesc]:
        """What execution reads, by argument name."""
        return {role: argument.desc for role, argument in self._arguments.items() if not argument.is_output}

    @property
    def outputs(self) -> dict[str, MemoryDesc]:
        """What execution writes, by argument name."""
        return {role: argument.desc for role, argument in self._arguments.items() if argument.is_output}

    @cached_property
    def _arguments(self) -> dict[str, Argument]:
        inputs, outputs = self._class._arguments(self._problem)
        (inputs if issubclass(self._class, Backward) else outputs).append("workspace")
        arguments = {
            role: Argument(argument_number(self._problem, role), desc, role in outputs)
            for role in (*inputs, *outputs)
            if (desc := self.desc(role)) is not None
        }
        c = self.library.c
        for index, post_op in enumerate(self.attributes.post_ops):
            if isinstance(post_op, post_ops.ReadsTensor):
                for role, (number, desc) in post_op._inputs(index, arguments["dst"].desc).items():
                    reported = None if isinstance(post_op, post_ops.Prelu) else self.query_md("exec_arg", number)
                    arguments[role] = Argument(number, reported or desc, False)
        for role, each in self._attribute_arguments.items():
            arguments[role] = Argument(each.number, each.desc, each.is_output)
        if self.attributes.dropout and (mask := self.query_md("exec_arg", c.DNNL_ARG_ATTR_DROPOUT_MASK)):
            arguments["dropout_mask"] = Argument(c.DNNL_ARG_ATTR_DROPOUT_MASK, mask, True)
        return dict(sorted(arguments.items(), key=lambda item: item[1].is_output))

    @property
    def _attribute_arguments(self) -> dict[str, AttributeArgument]:
        return self._bound.arguments if self._bound else {}

    def __repr__(self) -> str:
        tensors = ", ".join(
            f"{role} {a.desc.data_type} {a.desc.dims} {a.desc.layout}" for role, a in self._arguments.items()
        )
        return f"<PrimitiveDesc {self._class.__name__} on {self.implementation}: {tensors}>"

    def _repr_html_(self, noun: str = "PrimitiveDesc") -> str:
        rows = [
            (role, "out" if is_output else "in", desc.dims, desc.data_type, desc.layout, f"{desc.size:,}")
            for role, (_, desc, is_output) in self._arguments.items()
        ]
        what = " ".join(filter(None, [noun, self._class.__name__, self.algorithm]))
        title = f"{what} on {self.implementation}, oneDNN {self.library.version}"
        notes: list[tuple[str, object]] = [*self.attributes._given().items()]
        notes += [(KIND_NAMES[defect.kind], defect) for defect in self.defects]
        table = html_table(title, rows, ("argument", "use", "dims", "data type", "layout", "bytes"))
        return table + (html_table("", notes) if notes else "")


def refuse_crashes(library: Library, found: tuple[defects.Defect, ...]) -> None:
    for defect in found:
        if defect.effect == "crash" and defects.guarded():
            raise DefectError(f"oneDNN {library.version} would crash: {defect}")


def _require_handle(handle: Any, library: Library) -> None:
    ffi = library.ffi
    if not (isinstance(handle, ffi.CData) and ffi.typeof(handle) is ffi.typeof("dnnl_primitive_desc_t") and handle):
        raise ArgumentTypeError(f"handle must be a dnnl_primitive_desc_t of {library!r}, not {brief(handle)}")
    # Builds of one generation share the C type. The object starts with a pointer to its vtable, inside its own build.
    maker, ours = (file_at(ffi.cast("uintptr_t *", each)[0]) for each in (handle, library._engine))
    if maker not in (None, ours):
        raise ArgumentError(f"handle belongs to {maker}, not to {library!r}: pass its own library=")


def _handles(problem: Problem, attr: Any) -> Iterator[Any]:
    values = {name: value.handle if isinstance(value, MemoryDesc) else value for name, value in vars(problem).items()}
    values |= {"attr": attr, "engine": problem.library._engine}
    if isinstance(problem, WithSrcs):
        values["srcs"] = [desc.handle for desc in problem.srcs]
    values["hint_fwd_pd"] = problem.forward and problem.forward.handle
    return problem.library._abi.implementations(problem.name, values)


def _first_handle(problem: Problem, attr: Any) -> Any:
    with creation_lock:
        return problem.library._threads.call(problem.library._get_threads(), next, _handles(problem, attr))


def _try(problem: Problem) -> str:
    """The name of the kernel that it is dispatched to."""
    refuse_crashes(problem.library, defects.find(problem))
    binding = bind_attributes(problem.attributes, problem)
    return problem.library._abi.implementation(_first_handle(problem, binding.handle))
