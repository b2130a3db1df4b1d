"""Write a failure as a C program against oneDNN's public API. This runs in a worker, which it leaves unfit for more."""

from __future__ import annotations

import contextlib
import json
import math
import textwrap
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._cases import build
from dnnl_ffi._cases.case import CACHED_WALK, SECOND_RUN, Case
from dnnl_ffi._core.arrays import Array, dtype_of
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive_desc import PrimitiveDesc
from dnnl_ffi.conformance.bug_reports import helpers
from dnnl_ffi.conformance.bug_reports.calls import Call, CreationReached, Recorder, numbers
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import Arrays, Skip
from dnnl_ffi.conformance.records import Fault, Job, Result
from dnnl_ffi.conformance.runner.buffers import given_dtype
from dnnl_ffi.conformance.vendors.onednn import execution
from dnnl_ffi.conformance.vendors.onednn.kernels import Kernel, list_kernels
from dnnl_ffi.errors import Error, UnimplementedError

T = TypeVar("T")

PERIODS = (13, 61)  # primes, so that rows and blocks seldom get the same values
MAX_VALUES = 10**6
_WIDTH = 116


def write(library: Library, job: Job) -> Iterator[Result]:
    """Yield the `script` for the job's `failure`, or the `reason` why there is none."""
    try:
        with defects.unguarded(), np.errstate(all="ignore"):
            yield {"script": _Program(library).source(job)}
    except (Skip, Error) as error:
        yield {"reason": str(error)}


class _Program:
    def __init__(self, library: Library) -> None:
        self._library, self._major, self._calls = library, library.version.major, Recorder(library)
        self._say = self._calls.statements.append
        self._arrays: dict[str, str] = {}  # the name of each array of values, by its content

    def source(self, job: Job) -> str:
        case, failure = Case.from_json(job["case"]), job["failure"]
        for earlier in job.get("earlier", ()):
            with contextlib.suppress(UnimplementedError):
                self._run_earlier(self._kernel(Case.from_json(earlier["case"]), *earlier["only"]))
        for each in case.after:
            with contextlib.suppress(Error, Skip):  # the test leaves these out too
                if not (kernel := self._kernel(each, None)).has_known_crash:
                    self._run_earlier(kernel)
        if failure["implementation"] is None:
            self._say(f"list_kernels({self._calls.declare(self._creation(case, failure.get('forward')), 'cursor')});")
        else:
            is_first = failure.get("dispatched") or case.after
            self._test(self._kernel(case, None if is_first else failure["implementation"]), failure, job.get("period"))
        return self._whole()

    def _whole(self) -> str:
        statements = [
            "setbuf(stdout, NULL);",
            'printf("oneDNN %d.%d.%d (commit %s)\\n", dnnl_version()->major, dnnl_version()->minor, '
            "dnnl_version()->patch, dnnl_version()->hash);",
            "SET_UP(dnnl_engine_create(&engine, dnnl_cpu, 0));",
            "SET_UP(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));",
            "",
            *self._calls.statements,
            'puts(failed ? "FAILED" : "passed");',
            "return failed;",
        ]
        main = "\n".join(["int main(void) {", *(_wrapped(each, "    ") for each in statements), "}\n"])
        arrays = (f"static const double {name}[] = {{{values}}};" for values, name in self._arrays.items())
        data = "".join(f"{_wrapped(array, '')}\n" for array in arrays)
        return "\n".join(filter(None, [helpers.START, *helpers.used_by(main, self._major), data, main]))

    def _kernel(self, case: Case, name: str | None) -> Kernel:
        """The kernel of this name, or with None the dispatched one."""
        kernels = _result_of(list_kernels(case, self._library, first_only=name is None))
        if name and name not in kernels:
            raise Skip(f"the build did not offer {name} again")
        return kernels[name or next(iter(kernels))]

    def _creation(self, case: Case, forward_name: str | None) -> Call:
        """The call in which the build failed before it had offered a kernel. It is not made again."""
        op, attributes = build.forward_op(case, self._library), build.attributes(case, self._library)
        if forward_name:
            offered = PrimitiveDesc(op, attributes).implementations()
            forward = next(each for each in offered if each.implementation == forward_name.partition(" #")[0])
            self._declare(forward, "forward_pd", forward_name)
            op = build.backward_op(case, forward)
        self._calls.stops = True
        try:
            PrimitiveDesc(op, attributes)
        except CreationReached as reached:
            call: Call = reached.args[0]
        return call

    def _declare(self, desc: PrimitiveDesc, variable: str, kernel: str | None) -> str:
        """Create the descriptor of the kernel of this name, or with None of the dispatched one. Return its variable."""
        call = self._calls.origin(desc.handle)
        if kernel:
            name, _, number = kernel.partition(" #")
            found = f"find_kernel({self._calls.declare(call, 'cursor')}, {_quoted(name)}, {int(number or 1) - 1})"
        elif "iterator" in call.function:
            found = f"dnnl_primitive_desc_iterator_fetch({self._calls.declare(call, 'cursor')})"
        else:
            call.expression = self._calls.declare(call, variable)
            return call.expression
        call.expression = self._calls.variable(variable)
        self._say(f"dnnl_primitive_desc_t {call.expression} = {found};")
        return call.expression

    def _run_earlier(self, kernel: Kernel) -> None:
        inputs = execution.fill(FAMILIES[kernel.case.primitive], kernel, PERIODS[0])
        self._say("/* The fault shows only if this has run before. */")
        self._run(kernel, inputs, ())
        self._say("")

    def _test(self, kernel: Kernel, failure: Result, period: int | None) -> None:
        faults = failure["faults"]
        if kernel.case.fill == CACHED_WALK:
            self._compare_walks(kernel)
        elif faults[0]["fault"] == "overlapping elements":
            self._declare_kernel(kernel)
            tensor = kernel.desc.outputs[role := faults[0]["tensor"]]
            size = f"dnnl_memory_desc_get_size({self._calls.expression(tensor.handle, role)})"
            self._say(f'expect({size} >= {tensor._like().size}, "{role} has room for all its elements");')
        else:
            self._run(kernel, execution.fill(FAMILIES[kernel.case.primitive], kernel, period), faults)

    def _compare_walks(self, kernel: Kernel) -> None:
        call = self._calls.origin(kernel.desc.handle)
        self._say(f"int count = list_kernels({self._calls.declare(call, 'cursor')});")
        self._create_primitive(self._declare_kernel(kernel))
        claim = '"as many kernels are offered when one of them is in the primitive cache"'
        self._say(f"expect(list_kernels({self._calls.declare(call, 'cursor')}) == count, {claim});")

    def _declare_kernel(self, kernel: Kernel) -> str:
        if kernel.case.backward:
            self._declare(kernel.forward, "forward_pd", None if kernel.dispatched else kernel.forward_name)
        return self._declare(kernel.desc, "pd", None if kernel.dispatched else kernel.name)

    def _create_primitive(self, pd: str) -> str:
        primitive = self._calls.variable("primitive")
        self._say(f'printf("kernel: %s\\n", kernel_name({pd}));')
        self._say(f"dnnl_primitive_t {primitive};")
        self._say(f"RUN(dnnl_primitive_create(&{primitive}, {pd}));")
        return primitive

    def _run(self, kernel: Kernel, inputs: Arrays, faults: Sequence[Fault]) -> None:
        self._declare_kernel(kernel)
        from_forward = {}
        if roles := kernel.desc.inputs.keys() & kernel.forward.outputs.keys():
            forward = Kernel(kernel.case, kernel.forward, kernel.forward)
            tensors = self._tensors(forward, {}, "forward_")
            self._fill(forward, tensors, inputs)
            self._execute(forward, self._create_primitive(self._calls.origin(forward.desc.handle).expression), tensors)
            from_forward = {role: tensors[role] for role in sorted(roles)}
        tensors = self._tensors(kernel, kernel.case.in_place, "", from_forward.pop("workspace", None))
        primitive = self._create_primitive(self._calls.origin(kernel.desc.handle).expression)
        if kernel.case.fill == SECOND_RUN:
            self._fill(kernel, tensors, {role: np.zeros(1) for role in inputs})
            self._execute(kernel, primitive, tensors)
        self._fill(kernel, tensors, inputs)
        for role, source in from_forward.items():
            self._say(f"reorder({source}, {tensors[role]}, NULL);")
        checks = [self._check(kernel, fault, tensors, inputs) for fault in faults if "tensor" in fault]
        self._execute(kernel, primitive, tensors)
        self._calls.statements += checks

    def _tensors(
        self, kernel: Kernel, in_place: Mapping[str, str], prefix: str, workspace: str | None = None
    ) -> dict[str, str]:
        """Allocate the arguments, and return the variable of each role."""
        desc, tensors = kernel.desc, {"workspace": workspace} if workspace else {}
        if any(each.layout.host_scalar for each in desc._attribute_arguments.values()):
            raise Skip("a program cannot pass host scalars")
        self._say("")
        for role, tensor in kernel.sized(desc.inputs | desc.outputs).items():
            if role not in tensors:
                tensors[role] = (
                    tensors[in_place[role]] if role in in_place else self._allocate(prefix + role, tensor, role)
                )
        for number, memory in desc._bound.constants.items():
            role = "_".join(
                word.strip().removeprefix("DNNL_ARG_").lower() for word in self._calls.argument(number).split("|")
            )
            tensors[str(number)] = variable = self._allocate(role if role.isidentifier() else "constant", memory.desc)
            self._say(f"FILL({variable}, {self._array(variable, memory.numpy())}, NULL);")
        tensors["scratchpad"] = variable = self._calls.variable(f"{prefix}scratchpad")
        pd = self._calls.origin(desc.handle).expression
        self._say(f"tensor {variable} = allocate(dnnl_primitive_desc_query_md({pd}, dnnl_query_scratchpad_md, 0), 0);")
        return tensors

    def _allocate(self, name: str, tensor: MemoryDesc, role: str = "") -> str:
        """The library's own size leaves out a submemory's offset, and is too small for some strides."""
        size = tensor.size if tensor.format_kind == "blocked" and (tensor.offset or not tensor._is_dense) else 0
        desc, variable = self._calls.expression(tensor.handle, f"{role or name}_desc"), self._calls.variable(name)
        self._say(f"tensor {variable} = allocate({desc}, {size});")
        return variable

    def _fill(self, kernel: Kernel, tensors: Mapping[str, str], inputs: Arrays) -> None:
        desc, packings = kernel.desc, kernel.packings
        for role, tensor in (desc.inputs | desc.outputs).items():
            if role not in inputs or not inputs[role].size or (role in kernel.case.in_place and role in desc.outputs):
                continue
            values = self._array(role, inputs[role])
            if role in packings:
                source = packings[role].src
                assert isinstance(source, MemoryDesc)
                plain = self._allocate(f"plain_{role}", source)
                self._say(f"FILL({plain}, {values}, NULL);")
                self._say(f"reorder({plain}, {tensors[role]}, NULL);")
            else:
                is_quantized = given_dtype(role, tensor, desc.attributes) != dtype_of(tensor.data_type)
                attr = self._calls.expression(desc._bound.handle, "attr") if is_quantized else "NULL"
                self._say(f"FILL({tensors[role]}, {values}, {attr});")

    def _array(self, name: str, values: Array) -> str:
        """The name of a C array with these values, or with their start if they repeat."""
        flat = np.ravel(values).astype(np.float64)
        periods = (period for period in (1, *PERIODS) if np.array_equal(flat[period:], flat[:-period], equal_nan=True))
        flat = flat[: next(periods, None)]
        if flat.size > MAX_VALUES:
            raise Skip(f"it needs over {MAX_VALUES:,} values of {name}, and did not fail with values that repeat")
        content = numbers(value if value.is_integer() else float(str(np.float32(value))) for value in flat.tolist())
        if content not in self._arrays:
            self._arrays[content] = self._calls.variable(f"{name}_values")
        return self._arrays[content]

    def _execute(self, kernel: Kernel, primitive: str, tensors: Mapping[str, str]) -> None:
        numbered = {role: argument.number for role, argument in kernel.desc._arguments.items()}
        numbered |= {str(number): number for number in kernel.desc._bound.constants}
        numbered["scratchpad"] = self._library.c.DNNL_ARG_SCRATCHPAD
        pairs = (
            f"{{{self._calls.argument(number, role)}, {tensors[role]}.memory}}" for role, number in numbered.items()
        )
        arguments = self._calls.variable("args")
        self._calls.statements += [f"dnnl_exec_arg_t {arguments}[] = {{", *(f"    {pair}," for pair in pairs), "};"]
        self._say(f"RUN(dnnl_primitive_execute({primitive}, stream, {len(numbered)}, {arguments}));")
        self._say("RUN(dnnl_stream_wait(stream));")

    def _check(self, kernel: Kernel, fault: Fault, tensors: Mapping[str, str], inputs: Arrays) -> str:
        """Print what has to come before the execution, and return the statement that looks for the fault after it."""
        role, variable = fault["tensor"], tensors[fault["tensor"]]
        if fault["fault"] == "write out of bounds":
            return f'expect(has_whole_guards({variable}), "nothing is written outside {role}");'
        if fault["fault"] == "changed input":
            copy = self._calls.variable(f"earlier_{role}")
            self._say(f"void *{copy} = memcpy(malloc({variable}.size), {variable}.bytes, {variable}.size);")
            return f'expect(!memcmp({copy}, {variable}.bytes, {variable}.size), "{role} is unchanged");'
        if "index" not in fault:
            return f'expect(holds_only_elements({variable}), "{role} has zeros as its padding, and untouched gaps");'
        tensor, (low, high) = kernel.sized(kernel.outputs)[role], map(float, fault["accepted"])
        unwritten = float(np.full(8, 0xFF, np.uint8).view(dtype_of(tensor.data_type))[0])
        if role not in (*inputs, *kernel.case.in_place) and (low <= unwritten <= high or math.isnan(low)):
            self._say(f"FILL({variable}, {self._array(role, np.array(float(fault['got'])))}, NULL);")
        position = np.ravel_multi_index(fault["index"], tensor.dims)
        return f'expect_element({variable}, {position}, "{role}{fault["index"]}", {numbers([low, high])});'


def _result_of(generator: Generator[Any, None, T]) -> T:
    try:
        while True:
            next(generator)
    except StopIteration as finished:
        result: T = finished.value
        return result


def _quoted(text: str) -> str:
    return json.dumps(text).replace("??", "?\\?")  # two question marks may start a trigraph


def _wrapped(statement: str, indent: str) -> str:
    """Lines break only after a comma outside a string."""
    parts = statement.split('"')
    parts[::2] = [part.replace(", ", ",\0") for part in parts[::2]]
    text = '"'.join(parts).replace(" ", "\1").replace("\0", " ")
    lines = textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\1", " ")
