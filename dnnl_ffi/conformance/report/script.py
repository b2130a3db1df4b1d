"""Write a failure as a reproducer script for a vendor's bug tracker. The script fails until the fault is fixed."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from dnnl_ffi import __version__, post_ops
from dnnl_ffi._cases.build import Call, ChosenWeights, Submemory, attributes_call, backward_call, forward_call
from dnnl_ffi._cases.case import CACHED_WALK, SECOND_RUN, Case, Tensor
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi.conformance.records import Build, Result
from dnnl_ffi.conformance.report.summary import describe_fault
from dnnl_ffi.conformance.vendors import Target

_ONEDNN = """\
import os
from contextlib import suppress

os.environ.update({environment})
import dnnl_ffi as dnnl

library = dnnl.load({path!r})
import numpy as np
from numpy import inf, nan
from dnnl_ffi.defects import unguarded

def desc(*arguments):
    return dnnl.MemoryDesc(*arguments, library=library)

def kernel_named(name, op, attributes, namesakes_before=0):
    offered = dnnl.PrimitiveDesc(op, attributes).implementations()
    found = [each for each in offered if each.implementation == name][namesakes_before:]
    if not found:
        raise SystemExit(f"nothing was tested: this build has no kernel {{name}} for the problem on this CPU")
    return found[0]
"""

# The script allocates its own buffers, with guard bytes, for faults that the returned arrays would not show.
_FENCED = """\
raw = {role: np.full(each.size + 8192, 255, np.uint8) for role, each in (kernel.inputs | kernel.outputs).items()}
memory = {role: dnnl.Memory(each, raw[role][4096:]) for role, each in (kernel.inputs | kernel.outputs).items()}
packed = {role: x[role] for role in kernel.inputs if role == "workspace" or memory[role].desc.format_kind != "blocked"}
for role in memory.keys() & x.keys() - packed.keys():
    memory[role].write(x[role])
before = {role: each.copy() for role, each in raw.items()}
"""
_EXECUTE = """\
dnnl.Primitive(kernel).hold(**packed).execute(**{role: memory[role] for role in memory.keys() - packed.keys()})
y = {role: memory[role].numpy() for role in kernel.outputs if role != "workspace"}
"""
_DAMAGE = {
    "write out of bounds": "assert (raw[{0!r}][:4096] == 255).all() and (raw[{0!r}][-4096:] == 255).all()",
    "changed input": "assert (raw[{0!r}] == before[{0!r}]).all()",
    "dirty padding": "assert np.count_nonzero(memory[{0!r}].bytes.view(y[{0!r}].dtype)) == np.count_nonzero(y[{0!r}])",
    "write between elements": (
        "dnnl.Memory(memory[{0!r}].desc, before[{0!r}][4096:]).write(y[{0!r}])\n"
        "assert (raw[{0!r}] == before[{0!r}]).all()"
    ),
}
_SCRATCHPAD = """\
from dnnl_ffi import _scratch  # lend the primitive a scratchpad that is longer than it asks for
size = kernel.scratchpad_desc.size
scratch = _scratch.Scratch(size + 65536)
scratch.bytes[:], _scratch._idle[:] = 255, [scratch]
dnnl.Primitive(kernel).hold(**{role: x[role] for role in kernel.inputs}).execute()
assert (scratch.bytes[size:] == 255).all()
"""
_DISPATCHED = "kernel = dnnl.PrimitiveDesc(op, attributes)"  # picking one by name would empty the primitive cache
_RUN_ON_ZEROS = """\
if all(defect.effect != "crash" for defect in kernel.defects):
    dnnl.Primitive(kernel).execute(**{role: dnnl.Memory(each) for role, each in kernel.inputs.items()})
"""
_PACK = """\
packed = kernel.inputs[{role!r}]
pack = dnnl.Primitive(dnnl.ops.Reorder(src=desc(packed.dims, packed.data_type, {layout!r}), dst=packed))
weights = dnnl.Memory(pack.desc.inputs["src"])
if isinstance(x[{role!r}], np.ndarray):
    weights.write(x[{role!r}])
x[{role!r}] = pack.execute(src=weights)["dst"]
"""
_WALK = """\
from dnnl_ffi.primitive_desc import _handles  # creates a descriptor, then asks for the next until there is none
dnnl.Primitive(kernel)  # puts it in the primitive cache
names = [kernel._with_handle(each).implementation for each in _handles(kernel._problem, kernel._bound.handle)]
assert names == list(dict.fromkeys(names)), names
"""

_ACL = """\
import numpy as np
from numpy import inf, nan
from acl_ffi import DataLayout, DataType, PoolingType, QuantizationInfo, _backend, _native, set_num_threads
from acl_ffi._problem import Axis, Problem

set_num_threads({threads})
problem = {problem}
{inputs}
raw = np.full(np.prod(problem.dst_shape) + 2048, 77, problem.data_type.dtype)
y = {{"dst": raw[1024:-1024].reshape(problem.dst_shape), "indices": np.full(problem.dst_shape, 77, np.uint32)}}
src = x["src"].copy()
pooling = _native.Pooling(_backend.library("acl"), problem, {route!r})
for window in {windows}:
    pooling.run(src, y["dst"], y["indices"] if problem.indices else None, window)
assert (raw[:1024] == 77).all() and (raw[-1024:] == 77).all() and src.tobytes() == x["src"].tobytes()
"""
_ACL_FUNCTION = """\
import numpy as np
from numpy import inf, nan
import acl_ffi as acl
from acl_ffi import ActivationLayerInfo, QuantizationInfo
from acl_ffi._runtime.backend import library
from acl_ffi._runtime.function import Function
from acl_ffi._runtime.operator import bare

acl.set_num_threads({threads})
{inputs}
problem, constants = {problem}
raw = np.full(np.prod(problem.dst.shape) + 2048, 77, problem.dst.dtype)
y = {{"dst": raw[1024:-1024].reshape(problem.dst.shape)}}
src = x["src"].copy()
Function(library("acl"), problem, constants).run(src, y["dst"])  # ACL's class, with no workaround
assert (raw[:1024] == 77).all() and (raw[-1024:] == 77).all() and src.tobytes() == x["src"].tobytes()
"""


class _Variable(str):
    """The name of one of the script's variables."""


def script(build: Build, result: Result, body: Iterator[str]) -> str | None:
    """The script, or None if it needs inputs that were too large to list."""
    if "inputs" in result and result["inputs"] is None:
        return None
    fault = result["faults"][0]
    what = describe_fault(fault).splitlines()[0]
    title = (
        f"# {build['vendor']} {build['version']} on {build['isa']}, {result['implementation'] or 'creation'}: {what}"
    )
    return "\n".join([title, f"# It needs dnnl-ffi {__version__}.", *(part.rstrip("\n") for part in body)])


def onednn_program(target: Target, build: Build, case: Case, result: Result) -> Iterator[str]:
    environment = {"OMP_NUM_THREADS": str(case.threads or target.threads)}
    environment |= {"DNNL_MAX_CPU_ISA": target.isa} if target.isa else {}
    yield _ONEDNN.format(environment=environment, path=build["path"])
    if any(re.search("bfloat16|float[48]_|int4'", values) for values in (result.get("inputs") or {}).values()):
        yield "import ml_dtypes"
    yield ""
    yield _inputs(result.get("inputs") or {})
    yield "with unguarded():  # no refusals and no workarounds"
    steps = [*(part for earlier in case.after for part in _earlier_steps(earlier, target)), *_steps(case, result)]
    yield textwrap.indent("\n".join(part.rstrip("\n") for part in steps), "    ")


def _earlier_steps(case: Case, target: Target) -> Iterator[str]:
    """Run a case on zeros, which puts it in the primitive cache."""
    lines = [f"attributes = {_source(attributes_call(case))}", _op(forward_call(case)), _DISPATCHED]
    if case.backward:
        lines += [_op(backward_call(case, _Variable("kernel"))), _DISPATCHED]
    yield f"with suppress(dnnl.Error), dnnl.num_threads({case.threads or target.threads!r}, library=library):"
    yield textwrap.indent("\n".join([*lines, _RUN_ON_ZEROS]), "    ")


def _steps(case: Case, result: Result) -> Iterator[str]:
    fault = result["faults"][0]
    yield f"attributes = {_source(attributes_call(case))}"
    yield _op(forward_call(case))
    yield _DISPATCHED if case.after else _kernel(result.get("forward"))
    if case.fill == CACHED_WALK:
        yield _WALK
        return
    if fault["fault"] == "overlapping elements":
        yield f"assert 0 not in kernel.outputs[{fault['tensor']!r}].strides, kernel"
        return
    zeros = [] if "inputs" in result else ["x = {role: dnnl.Memory(each) for role, each in kernel.inputs.items()} | x"]
    if zeros and (late := {role: each._replace(run_time=()) for role, each in case.tensors.items() if each.run_time}):
        yield f"sized = {_source(late)}  # with the sizes that were left to run time"
        zeros = ["x = {role: dnnl.Memory(sized.get(role, each)) for role, each in kernel.inputs.items()} | x"]
    yield from zeros
    yield from (_PACK.format(role=role, layout=layout) for role, layout in case.packed_from.items())
    if case.backward:
        yield "x = dnnl.Primitive(kernel)(**{role: x[role] for role in kernel.inputs}) | x"
        yield _op(backward_call(case, _Variable("kernel")))
        yield _DISPATCHED if case.after else _kernel(result["implementation"])
        yield from zeros
    if fault.get("tensor") == "scratchpad":
        yield _SCRATCHPAD
        return
    accumulates = any(role.startswith(("diff_weights", "diff_bias", "dst")) for role in result.get("inputs") or ())
    if case.fill == SECOND_RUN:
        yield "primitive = dnnl.Primitive(kernel)"
        yield "primitive.execute(**{role: dnnl.Memory(each) for role, each in kernel.inputs.items()})  # on zeros"
        yield "y = primitive(**x)"
    elif "inputs" in result and (case.in_place or accumulates or not fault["fault"].startswith("wrong")):
        yield _FENCED
        yield from (f"memory[{output!r}] = memory[{role!r}]" for output, role in case.in_place.items())
        yield _EXECUTE
    else:
        yield "y = dnnl.Primitive(kernel)(**{role: x[role] for role in kernel.inputs})"
    if fault["fault"] in _DAMAGE:
        yield _DAMAGE[fault["fault"]].format(fault["tensor"])
    yield from _assertion(fault)


def _kernel(name: str | None) -> str:
    """Pick the kernel by name, as its position varies between builds and CPUs. `name #2` is the second so named."""
    if name is None:  # it failed before any kernel was reached
        return "kernel = dnnl.PrimitiveDesc(op, attributes)\nkernel.implementations()"
    name, _, number = name.partition(" #")
    return f"kernel = kernel_named({name!r}, op, attributes{f', {int(number) - 1}' if number else ''})"


def acl_program(target: Target, build: Build, case: Case, result: Result) -> Iterator[str]:
    yield (_acl_function if "call" in case.settings else _acl_pooling)(target, case, result)
    yield from _assertion(result["faults"][0])


def _acl_function(target: Target, case: Case, result: Result) -> str:
    inputs = result.get("inputs") or {
        role: f"np.zeros({tuple(each.dims)}, {dtype_of(each.data_type).name!r})" for role, each in case.tensors.items()
    }
    return _ACL_FUNCTION.format(threads=target.threads, problem=result.get("problem"), inputs=_inputs(inputs))


def _acl_pooling(target: Target, case: Case, result: Result) -> str:
    zeros = {"src": "np.zeros(problem.src_shape, problem.data_type.dtype)"}
    split = case.settings.get("split")
    windows = split and f"[problem.window.split_window({split[0]}, part, {split[1]}) for part in range({split[1]})]"
    return _ACL.format(
        threads=target.threads,
        problem=result.get("problem"),
        inputs=_inputs(result.get("inputs") or zeros),
        route=case.settings["route"],
        windows=windows or "[None]",
    )


def _assertion(fault: Mapping[str, Any]) -> Iterator[str]:
    if "index" in fault:
        expected, tolerance = fault["expected"], fault["tolerance"]
        yield f"got = float(y[{fault['tensor']!r}][{', '.join(map(str, fault['index']))}])"
        yield f"assert np.isclose(got, {expected}, rtol=0, atol={tolerance}, equal_nan=True), got"


def _inputs(inputs: Mapping[str, str]) -> str:
    lines = [f"{role!r}: {values}," for role, values in inputs.items()]
    wrapped = [textwrap.fill(line, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines]
    return "\n".join(["x = {", *wrapped, "}"]) if lines else "x = {}"


def _op(call: Call) -> str:
    arguments = (f"    {name}={_source(value)}," for name, value in call.arguments.items())
    return "\n".join([f"op = dnnl.ops.{call.maker.__name__}(", *arguments, ")"])


def _source(value: object) -> str:
    """A Python expression for a call, or for one of its arguments."""
    match value:
        case Call(maker, arguments):
            module = "dnnl.post_ops" if maker.__module__ == post_ops.__name__ else "dnnl"
            listed = ", ".join(f"{name}={_source(each)}" for name, each in arguments.items())
            return f"{module}.{maker.__name__}({listed})"
        case Submemory(whole, dims, offsets):
            return f"{_source(whole)}.submemory{dims, offsets}"
        case ChosenWeights(op, attributes):
            made = _source(op).replace("dnnl.", "dnnl.ops.", 1)
            return f"dnnl.PrimitiveDesc({made}, {_source(attributes)}).inputs['weights']"
        case Tensor():
            return f"desc{value.declared_dims, value.data_type, value.layout}"
        case list():
            return f"[{', '.join(map(_source, value))}]"
        case dict():
            return f"{{{', '.join(f'{key!r}: {_source(each)}' for key, each in value.items())}}}"
        case _Variable():
            return value
    return repr(value)
