"""Primitives: compiled kernels, and the ways to run them."""

from __future__ import annotations

import copy
import functools
import os
import threading
import warnings
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._abi import creation_lock
from dnnl_ffi._common.checks import as_instance
from dnnl_ffi._common.lazy import cached_property
from dnnl_ffi._core import problems
from dnnl_ffi._core.arguments import as_memory, require_apart, require_layout, require_packed
from dnnl_ffi._core.arrays import Array, as_array
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.fields import Tensor
from dnnl_ffi._core.late_sizes import completed, dims_of
from dnnl_ffi._core.launch import Launch
from dnnl_ffi._core.library import require_same
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.operation import EXAMPLE_IMAGE, Describe, Operation
from dnnl_ffi._core.primitive_desc import PrimitiveDesc, refuse_crashes
from dnnl_ffi._core.runtime import Stream
from dnnl_ffi._native.threads import on_a_new_thread
from dnnl_ffi.errors import ArgumentError, DefectWarning, SlowKernelWarning


class Primitive:
    """A compiled kernel, made from a `PrimitiveDesc` or straight from an operation. Any threads may share it.

    A large problem that lands on a reference kernel gives a `SlowKernelWarning`.

    Arguments go by name: `desc.inputs` and `desc.outputs` list them. There are three ways to run it:

    - `primitive(**arrays)` reorders whatever needs it, and returns NumPy arrays.
    - `primitive.execute(**arguments)` takes exactly the descriptor's layouts, copies nothing, and returns Memory.
    - `primitive.bind(**arguments)` checks once, for running again and again on the same buffers.

    >>> x = np.arange(8, dtype=np.float32).reshape(1, 1, 8)
    >>> pool = dnnl.Primitive(dnnl.ops.PoolingForward(algorithm="max", src=x, kernel=2, strides=2))
    >>> pool(src=x)["dst"].tolist()
    [[[1.0, 3.0, 5.0, 7.0]]]
    """

    desc: PrimitiveDesc
    """What it computes, on which kernel and in which layouts."""
    handle: Any
    """The raw `dnnl_primitive_t`, valid while this object lives."""

    def __init__(self, desc: PrimitiveDesc | Operation, attributes: Attributes | None = None) -> None:
        if not isinstance(desc, PrimitiveDesc):
            desc = PrimitiveDesc(desc, attributes)
        elif attributes is not None:
            raise ArgumentError("attributes go with an operation: this PrimitiveDesc already has its own")
        library = desc.library
        desc._require_runnable()
        if defects.guarded():
            found = desc.defects
            refuse_crashes(library, found)
            for defect in found:
                warnings.warn(f"oneDNN {library.version}: {defect}", DefectWarning, stacklevel=2)
            for role, output in desc.outputs.items():
                if output._is_broadcast:
                    raise ArgumentError(f"{role} has a stride of 0, so its elements overlap: give it a dense layout")
            if slowness := desc._slowness():
                warnings.warn(slowness, SlowKernelWarning, stacklevel=2)
        self.desc = desc
        self.handle = _compile(desc)
        self._stream = Stream(desc.engine)
        self._idle: list[Launch] = []  # pop and append are atomic, so threads need no lock
        self._held = {role: Memory(desc.inputs[role]) for role in desc._problem.zeros}
        self._accumulates = desc.attributes._accumulates

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        """Run on arrays or Memory of any layout. Returns each output as a new array; a workspace stays Memory.

        With a Sum post-op, `dst` is an input too, and is left as it was.

        >>> x = np.ones((2, 3), np.float32)
        >>> total = dnnl.Primitive(dnnl.ops.Reduction(algorithm="sum", src=x, dst=dnnl.MemoryDesc((2, 1))))
        >>> total(src=np.asfortranarray(x))["dst"].tolist()
        [[3.0], [3.0]]
        """
        self._require_known(inputs, [*self.desc.inputs, *(["dst"] if self._accumulates else [])])
        inputs = self._accepted(inputs)
        wanted = self._wanted(inputs)
        attributes = self.desc.attributes
        ready = {role: in_layout(role, inputs[role], wanted[role], attributes, role == "dst") for role in inputs}
        return {role: out if role == "workspace" else _to_array(out) for role, out in self.execute(**ready).items()}

    def hold(self, /, **inputs: Any) -> Primitive:
        """The same kernel with these inputs copied into its layouts once, so that calls can leave them out.

        >>> x, w = np.ones((1, 4), np.float32), np.ones((4, 2), np.float32)
        >>> op = dnnl.ops.Matmul(src=x, weights=dnnl.MemoryDesc(w.shape, "f32", "any"))
        >>> dnnl.Primitive(op).hold(weights=w)(src=x)["dst"].tolist()
        [[4.0, 4.0]]
        """
        wanted = self.desc.inputs
        self._require_known(inputs, [role for role, desc in wanted.items() if not desc._is_incomplete])
        holder, inputs = copy.copy(self), self._accepted(inputs)
        attributes = self.desc.attributes
        holder._held = self._held | {
            role: in_layout(role, value, wanted[role], attributes, always_copy=True) for role, value in inputs.items()
        }
        return holder

    def execute(self, stream: Stream | None = None, /, **arguments: Any) -> dict[str, Memory]:
        """Run on Memory or arrays that have exactly the descriptor's layouts. Returns the outputs by name.

        Outputs that are not given are allocated as zeros. The GIL is released while the kernel runs.

        >>> x, y = np.array([-1, 2], np.float32), np.empty(2, np.float32)
        >>> outputs = dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="abs", src=x)).execute(src=x, dst=y)
        >>> y.tolist()
        [1.0, 2.0]
        """
        if stream is not None or self._sized_at_run_time:
            launch, memories = self._pointed(stream, arguments)
            launch.run()
        else:
            memories = self._check(arguments)
            self._run(*[memory._pointer for memory in memories.values()])
        return {role: memories[role] for role in self._outputs}

    def bind(self, stream: Stream | None = None, /, **arguments: Any) -> Execution:
        """Check the arguments as `execute` does, and return a callable that runs on them with no more checks.

        >>> x = np.array([-1, 2], np.float32)
        >>> run = dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="abs", src=x)).bind(src=x)
        >>> x[0] = -5
        >>> run()["dst"].numpy().tolist()
        [5.0, 2.0]
        """
        launch, memories = self._pointed(stream, arguments)
        for role, value in arguments.items():
            if isinstance(value, np.ndarray) and role in memories and memories[role].desc._bits == 4:
                raise ArgumentError(f"{role} would be packed once, and later changes to it lost: pass a Memory")
        launch.keep_scratchpad()
        return Execution(launch, memories, {role: memories[role] for role in self._outputs})

    def _pointed(self, stream: Stream | None, arguments: dict[str, Any]) -> tuple[Launch, dict[str, Memory]]:
        """Check the arguments, and make a new launch that points at them."""
        if stream is not None:
            require_same("stream", as_instance("stream", stream, Stream).engine.library, self.desc.library)
        memories = self._check(arguments)
        launch = self._launch({role: memory.desc for role, memory in memories.items()}, stream)
        launch.point([memory._pointer for memory in memories.values()])
        return launch, memories

    def _run(self, *pointers: Any) -> None:
        """Unchecked: the address of each input, then of each output, in the descriptor's order."""
        try:
            launch = self._idle.pop()
        except IndexError:
            launch = self._launch(self._wanted({}), None)
        launch.point(pointers)
        launch.run()
        self._idle.append(launch)

    def _launch(self, descs: dict[str, MemoryDesc], stream: Stream | None) -> Launch:
        tensors = [(argument.number, descs[role]) for role, argument in self.desc._arguments.items()]
        launch = Launch(self.desc, self.handle, tensors, stream or self._stream)
        if defects.guarded() and all(0 in descs[role].dims for role in self._outputs):
            launch.skip()
        elif defects.guarded() and self._sized_at_run_time and 0 in descs["src"].dims:  # only now is K known to be 0
            for defect in defects.find(self.desc._problem_with_kernel().replace(src=descs["src"])):
                if defect not in self.desc.defects:
                    warnings.warn(f"oneDNN {self.desc.library.version}: {defect}", DefectWarning, stacklevel=4)
        return launch

    @cached_property
    def _outputs(self) -> list[str]:
        return list(self.desc.outputs)

    @cached_property
    def _sized_at_run_time(self) -> bool:
        return any(argument.desc._is_incomplete for argument in self.desc._arguments.values())

    def _wanted(self, given: dict[str, Any]) -> dict[str, MemoryDesc]:
        """Every argument's descriptor, with sizes and strides that were left to run time taken from `given`."""
        wanted = {role: argument.desc for role, argument in self.desc._arguments.items()}
        if not self._sized_at_run_time:
            return wanted
        given, problem = self._held | given, self.desc._problem
        self._require_given(given)
        # The operation's own descriptors know whether they were made from a tag.
        declared = wanted | {role: desc for role, desc in problem.tensors().items() if desc.format_kind != "any"}
        actual = problem.replace(dst=None)
        for role in self.desc.inputs:
            if role in self.desc._attribute_arguments:
                continue
            wanted[role] = completed(role, declared[role], dims_of(role, given[role]), given[role])
            if role in problem.tensors():
                setattr(actual, role, wanted[role])
        self.desc._class._complete(actual)
        wanted |= {role: each.sized(actual.tensors()) for role, each in self.desc._attribute_arguments.items()}
        return wanted | {"dst": completed("dst", declared["dst"], actual.tensors()["dst"].dims, given.get("dst"))}

    def _check(self, given: dict[str, Any]) -> dict[str, Memory]:
        self._require_known(given, list(self.desc._arguments))
        given = self._held | self._accepted(given)
        self._require_given(given)
        memories = {}
        for role, desc in self._wanted(given).items():
            if role not in given:
                memories[role] = Memory(desc)
                memories[role]._packed = True
                continue
            memory = memories[role] = as_memory(role, given[role], desc)
            require_layout(role, memory, desc)
            if self._sized_at_run_time and memory.desc.strides != desc.strides:  # kernels read those of unit axes too
                memories[role] = Memory._over(desc, memory._owner)
            if not memory.writable and (role in self._outputs or role == "workspace"):
                hint = "Memory(desc)" if desc._bits == 4 else "a writable array"
                raise ArgumentError(f"{role} is read-only, and the primitive writes to it: pass {hint}")
            if desc.format_kind == "opaque":
                require_packed(role, memory, role in self._outputs)
        if defects.guarded():
            require_apart(memories, [role for role in self._outputs if role in given], self.desc._class._in_place)
        return memories

    def _accepted(self, given: dict[str, Any]) -> dict[str, Any]:
        """The values of attributes may be given as numbers, and in more shapes than one."""
        arguments = self.desc._attribute_arguments
        return given | {role: each.accept(given[role]) for role, each in arguments.items() if role in given}

    def _require_known(self, given: dict[str, Any], known: list[str]) -> None:
        for role in given:
            if role not in known:
                raise ArgumentError(f"{role} is not an argument here: it takes {', '.join(known)}")

    def _require_given(self, given: dict[str, Any]) -> None:
        for role, argument in self.desc._arguments.items():
            if role not in given and (not argument.is_output or (role == "dst" and self._accumulates)):
                raise ArgumentError(f"{role} is missing: the primitive reads {argument.desc!r} from it")

    def __repr__(self) -> str:
        return repr(self.desc).replace("PrimitiveDesc", "Primitive", 1)

    def _repr_html_(self) -> str:
        return self.desc._repr_html_("Primitive")


class Execution:
    """A primitive bound to its buffers, from `Primitive.bind`. Call it to run; it returns `outputs`.

    >>> x = np.array([-1, 2], np.float32)
    >>> run = dnnl.Primitive(dnnl.ops.EltwiseForward(algorithm="relu", src=x)).bind(src=x, dst=x)
    >>> run() is run.outputs, x.tolist()
    (True, [0.0, 2.0])
    """

    outputs: dict[str, Memory]
    """The memory that each run writes, by argument name."""

    def __init__(self, _launch: Launch, _memories: dict[str, Memory], _outputs: dict[str, Memory]) -> None:
        self._run, self._memories, self.outputs = _launch.run, _memories, _outputs
        self._lock = threading.Lock()  # two runs at once would share the scratchpad
        _executions.add(self)

    def __call__(self) -> dict[str, Memory]:
        with self._lock:
            self._run()
        return self.outputs

    def __repr__(self) -> str:
        return f"<Execution on {', '.join(self._memories)}>"


def _unlock_executions() -> None:
    """A forked child lacks the threads that were running them."""
    for execution in _executions:
        execution._lock = threading.Lock()


_executions: weakref.WeakSet[Execution] = weakref.WeakSet()
os.register_at_fork(after_in_child=_unlock_executions)


@dataclass(frozen=True, kw_only=True)
class Reorder(Operation):
    """Copy `src` to `dst`, which has the same dims and any layout and data type. Integers round and saturate.

    Sizes and strides that are None are taken from the arguments of each execution.

    >>> x = np.array([[1.5, 300.0]], np.float32)
    >>> dnnl.Primitive(dnnl.ops.Reorder(src=x, dst=dnnl.MemoryDesc((1, 2), "u8")))(src=x)["dst"].tolist()
    [[2, 255]]
    """

    _record, _driver = problems.Reorder, "reorder"
    _inputs, _run_time_dims, _four_bit = "src", True, True

    src: Tensor
    dst: Tensor

    @classmethod
    def _complete(cls, problem: problems.Reorder) -> None:
        problem.derive("dst", problem.src, problem.src.dims)

    @classmethod
    def _example(cls, data: Describe, weights: Describe) -> dict[str, Any]:
        return {"src": data(EXAMPLE_IMAGE, data_type="f32"), "dst": data(EXAMPLE_IMAGE, layout="nhwc")}


def _compile(desc: PrimitiveDesc) -> Any:
    """The library's cache may answer with another descriptor's kernel, which needs another scratchpad or workspace.

    The cache's key leaves out two things: the strides of axes of size 1, which can decide the kernel and its code, and
    the forward kernel that made a workspace.
    """
    abi = desc.library._abi
    if desc._problem.name != "batch_normalization_backward" or desc.workspace_desc is None:
        with creation_lock:
            handle = _generate_code(desc)
        its_desc = abi.get("const_dnnl_primitive_desc_t", abi.c.dnnl_primitive_get_primitive_desc, handle)
        if abi.implementation(its_desc) == desc.implementation and _has_same_strides(its_desc, desc):
            return handle
    return abi.without_cache(_generate_code, desc)


def _has_same_strides(handle: Any, desc: PrimitiveDesc) -> bool:
    abi = desc.library._abi
    for number, tensor, _ in desc._arguments.values():
        theirs = abi.query_desc(handle, "exec_arg", number) if 1 in tensor.dims else None
        if theirs is not None and MemoryDesc._from_handle(desc.library, theirs).strides != tensor.strides:
            return False
    return True


def _generate_code(desc: PrimitiveDesc) -> Any:
    """This takes a thread of its own, because oneDNN's assembler never forgets a thread's first error.

    After one, everything else that the thread compiles would fail or crash, PyTorch's kernels included.
    """
    abi, threads = desc.library._abi, desc.library._threads

    def create(*arguments: Any) -> Any:
        # Kernels are generated for the thread count of the moment, which has to be the descriptor's.
        return on_a_new_thread(functools.partial(threads.call, desc._threads, abi.c.dnnl_primitive_create, *arguments))

    return abi.make("primitive", create, desc.handle, doing=f"compile {desc!r}")


@functools.lru_cache(maxsize=256)
def _reorder(src: MemoryDesc, dst: MemoryDesc, attributes: Attributes | None, threads: int) -> Primitive:
    return Primitive(Reorder(src=src, dst=dst), attributes)


def _reordered(memory: Memory, desc: MemoryDesc, attributes: Attributes | None = None) -> Memory:
    return _reorder(memory.desc, desc, attributes, desc.library._get_threads()).execute(src=memory)["dst"]


def in_layout(role: str, value: Any, wanted: MemoryDesc, attributes: Attributes, always_copy: bool) -> Memory:
    if wanted._is_sparse:  # its Memory is a copy that cannot change
        return as_memory(role, value, wanted)
    if not isinstance(value, Memory):
        value = as_array(role, value)
        dense = value.flags.c_contiguous or value.transpose(np.argsort(value.strides)[::-1]).flags.c_contiguous
        as_wanted = value.strides == tuple(stride * value.itemsize for stride in wanted.strides)
        describable = dense or wanted._is_broadcast or (as_wanted and not wanted.inner_blocks)
        usable = describable and value.flags.aligned and value.dtype.isnative
        if value.shape == wanted.dims and not usable:
            value = np.array(value, value.dtype.newbyteorder("="), order="C")
    packed = isinstance(value, Memory) and value.desc == wanted
    if attributes.rnn_weights_qparams and role.startswith("weights_") and wanted.data_type == "s8" and not packed:
        # oneDNN quantizes recurrent weights as it packs them, from f32.
        names = ("rnn_data_qparams", "rnn_weights_qparams", "rnn_weights_projection_qparams")
        mine = {name: getattr(attributes, name) for name in names if ("projection" in name) == ("projection" in role)}
        return _reordered(as_memory(role, value, wanted._like(data_type="f32")), wanted, Attributes(**mine))
    memory = as_memory(role, value, wanted)
    if memory.desc != wanted and wanted._bits == 4 and wanted._holds_only_elements:
        return memory._repacked(wanted)
    if memory.desc != wanted:
        if role == "weights_projection" and memory.desc.format_kind == "blocked":  # packing fails from any other
            memory = _reordered(memory, wanted._like("ldio"))
        return _reordered(memory, wanted)
    if always_copy:
        duplicate = Memory(wanted)
        duplicate.bytes[:], duplicate._packed = memory.bytes, memory._packed
        return duplicate
    return memory


def _to_array(memory: Memory) -> Array:
    desc = memory.desc
    return (_reordered(memory, desc._like()) if desc.inner_blocks and desc._bits > 4 else memory).numpy()
