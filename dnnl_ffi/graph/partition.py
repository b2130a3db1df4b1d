"""Partitions: the groups of operations that oneDNN runs as one, and their kernels."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dnnl_ffi import defects
from dnnl_ffi._abi import creation_lock
from dnnl_ffi._common.checks import brief
from dnnl_ffi._core.arguments import as_memory, require_apart
from dnnl_ffi._core.arrays import Array, aligned_bytes, as_array, dtype_of
from dnnl_ffi._core.attributes import Attributes
from dnnl_ffi._core.library import Library
from dnnl_ffi._core.memory import Memory
from dnnl_ffi._core.memory_desc import MemoryDesc
from dnnl_ffi._core.primitive import in_layout
from dnnl_ffi._core.runtime import Engine, Stream
from dnnl_ffi._native.signals import holding_signals
from dnnl_ffi._native.threads import on_a_new_thread
from dnnl_ffi.defects._signals import gemm_moves_its_stack
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, DefectError, DefectWarning, Error, UnimplementedError
from dnnl_ffi.graph._rules import check_fusion
from dnnl_ffi.graph._trial import attempt
from dnnl_ffi.graph.op import Op
from dnnl_ffi.graph.tensor import LogicalTensor

# The library's cache of compiled partitions compares the ids of their operations, but not how they are connected. So no
# id is ever used twice.
_op_ids = itertools.count()
_NO_ATTRIBUTES = Attributes()
_FENCE_BYTES, _FENCE_VALUE = 4096, 0xA5
_MAX_COMPARED_ELEMENTS = 2**26


class Source(NamedTuple):
    """All that decides a graph's partitions, in a form that can be sent to another process."""

    library: Library
    ops: tuple[Op, ...]
    fpmath_mode: str
    apply_to_int: bool
    policy: str = "fusion"


class _CGraph:
    """A finalized graph in the library, with what its ids stand for."""

    def __init__(self, source: Source) -> None:
        library, abi, c = source.library, source.library._abi, source.library.c
        self.source, self.ops = source, {next(_op_ids): op for op in source.ops}
        self.tensors = list({each.name: each for op in source.ops for each in (*op.inputs, *op.outputs)}.values())
        self.c_tensors = {tensor.name: tensor._to_c(library, number) for number, tensor in enumerate(self.tensors)}
        mode = abi.number("dnnl_fpmath_mode_t", source.fpmath_mode)
        self.handle = abi.make("graph_graph", c.dnnl_graph_graph_create_with_fpmath_mode, c.dnnl_cpu, mode)
        if source.apply_to_int:
            abi.check(c.dnnl_graph_graph_set_fpmath_mode(self.handle, mode, True), "set apply_to_int")
        for number, op in self.ops.items():
            abi.check(c.dnnl_graph_add_op(self.handle, op._to_c(library, number, self.c_tensors)), op._adding)
        abi.check(c.dnnl_graph_graph_finalize(self.handle), "finalize the graph")


def partition(source: Source) -> tuple[Partition, ...]:
    abi, c = source.library._abi, source.library.c
    with creation_lock:
        graph, policy = _CGraph(source), getattr(c, f"dnnl_graph_partition_policy_{source.policy}")
        abi.check(c.dnnl_graph_graph_filter(graph.handle, policy), "partition the graph")
    count = abi.get("size_t", c.dnnl_graph_graph_get_partition_num, graph.handle)
    handles = abi.ffi.new("dnnl_graph_partition_t[]", count)
    abi.check(c.dnnl_graph_graph_get_partitions(graph.handle, count, handles), "get the partitions")
    return tuple(Partition(graph, abi.own("graph_partition", handle)) for handle in handles)


class Partition:
    """Operations that oneDNN has fused, or one that it leaves to the caller. Get them from `Graph.partitions`.

    >>> graph = dnnl.graph.Graph()
    >>> y = graph.add_op("relu", dnnl.graph.LogicalTensor("x", (4,)), output="y")
    >>> [partition] = graph.partitions()
    >>> partition.is_supported, partition.ops, partition.outputs
    (True, (<Op y = relu(x)>,), {'y': LogicalTensor('y', (4,), 'f32')})
    """

    ops: tuple[Op, ...]
    """What was fused, in the order in which it was added."""
    is_supported: bool
    """Whether this build can compile it on this CPU."""
    handle: Any
    """The raw `dnnl_graph_partition_t`, valid while this object lives."""

    def __init__(self, _graph: _CGraph, _handle: Any) -> None:
        self._graph, self._library, self.handle = _graph, _graph.source.library, _handle
        abi, c = self._library._abi, self._library.c

        def items(ctype: str, get_count: Any, get_items: Any) -> Any:
            array = abi.ffi.new(f"{ctype}[]", abi.get("size_t", get_count, _handle))
            abi.check(get_items(_handle, len(array), array), "read a partition")
            return array

        def ports(get_count: Any, get_items: Any) -> list[LogicalTensor]:
            array = items("dnnl_graph_logical_tensor_t", get_count, get_items)
            return [_graph.tensors[port.id] for port in array]

        ids = items("size_t", c.dnnl_graph_partition_get_op_num, c.dnnl_graph_partition_get_ops)
        self.ops = tuple(_graph.ops[number] for number in sorted(ids))
        self.is_supported = bool(abi.get("uint8_t", c.dnnl_graph_partition_is_supported, _handle))
        # A tensor that is read twice is two ports, and the library wants it passed for each.
        self._ports = (
            ports(c.dnnl_graph_partition_get_input_ports_num, c.dnnl_graph_partition_get_input_ports),
            ports(c.dnnl_graph_partition_get_output_ports_num, c.dnnl_graph_partition_get_output_ports),
        )

    @property
    def inputs(self) -> dict[str, LogicalTensor]:
        """The tensors that it reads, by name."""
        return {tensor.name: tensor for tensor in self._ports[0]}

    @property
    def outputs(self) -> dict[str, LogicalTensor]:
        """The tensors that it writes, by name. Those that only pass between its operations are not among them."""
        return {tensor.name: tensor for tensor in self._ports[1]}

    def compile(self) -> CompiledPartition:
        """Generate its kernels, for the present number of threads.

        It is first compiled and run in another process, so that what would crash oneDNN raises an error. A float32
        fusion that differs there from its operations run one by one gives a `DefectWarning`.

        >>> graph = dnnl.graph.Graph()
        >>> y = graph.add_op("relu", dnnl.graph.LogicalTensor("x", (4,)), output="y")
        >>> graph.partitions()[0].compile()
        <CompiledPartition of relu: x -> y>
        """
        if not self.is_supported:
            raise UnimplementedError(
                f"oneDNN {self._library.version} does not support {self!r} on this CPU: compute it yourself, and "
                "compile the other partitions one by one"
            )
        threads = self._library._get_threads()
        if defects.guarded():
            self._try_first(threads)
        return CompiledPartition(self, threads)

    def _try_first(self, threads: int) -> None:
        doing, source = f"compile {self!r}", self._graph.source
        check_fusion(self.ops)
        attempt(doing, _run_on_zeros, source, self.ops, threads, is_valid=True)
        tensors = {tensor for op in self.ops for tensor in (*op.inputs, *op.outputs)}
        # In narrower types, a fusion rightly rounds less often than its operations do.
        is_exact = source.fpmath_mode == "strict" and all(t.data_type in ("f32", "s32", "boolean") for t in tensors)
        if len(self.ops) == 1 or not is_exact or sum(math.prod(t._shape) for t in tensors) > _MAX_COMPARED_ELEMENTS:
            return
        with contextlib.suppress(Error):  # some operations only run when they are fused
            if attempt(doing, _differs_from_unfused, source, self.ops, threads):
                message = f'{self!r} differs from its operations run one by one: compile with the policy "debug"'
                warnings.warn(f"oneDNN {self._library.version}: {message}", DefectWarning, stacklevel=3)

    def _generate_code(self, threads: int, doing: str) -> Any:
        library, abi, c = self._library, self._library._abi, self._library.c
        compiled = abi.make("graph_compiled_partition", c.dnnl_graph_compiled_partition_create, self.handle)
        # The library writes to these, though they are declared const.
        inputs, outputs = (
            [abi.ffi.new("dnnl_graph_logical_tensor_t *", self._graph.c_tensors[tensor.name][0]) for tensor in ports]
            for ports in self._ports
        )
        arguments = self.handle, compiled, len(inputs), inputs, len(outputs), outputs, library._engine
        # As for a primitive: the assembler never forgets a thread's first error.
        with creation_lock:
            status = on_a_new_thread(
                functools.partial(library._threads.call, threads, c.dnnl_graph_partition_compile, *arguments)
            )
        abi.check(status, doing)
        return compiled

    def _compiled_tensor(self, compiled: Any, name: str) -> Any:
        abi, query = self._library._abi, self._library.c.dnnl_graph_compiled_partition_query_logical_tensor
        return abi.get("dnnl_graph_logical_tensor_t", query, compiled, self._graph.c_tensors[name].id)

    def __repr__(self) -> str:
        kinds, verdict = ", ".join(op.kind for op in self.ops), "" if self.is_supported else ", not supported"
        return f"<Partition of {kinds}: {', '.join(self.inputs)} -> {', '.join(self.outputs)}{verdict}>"


class CompiledPartition:
    """The kernels of a partition, from `Partition.compile`. Any threads may share it.

    >>> graph = dnnl.graph.Graph()
    >>> y = graph.add_op("abs", dnnl.graph.LogicalTensor("x", (2,)), output="y")
    >>> graph.partitions()[0].compile()(x=np.float32([-1, 2]))["y"].tolist()
    [1.0, 2.0]
    """

    partition: Partition
    """What it computes."""
    handle: Any
    """The raw `dnnl_graph_compiled_partition_t`, valid while this object lives."""

    def __init__(self, _partition: Partition, _threads: int) -> None:
        library = self._library = _partition._library
        self.partition, self.handle = _partition, _partition._generate_code(_threads, f"compile {_partition!r}")
        self._inputs, self._outputs, self._doing = _partition.inputs, _partition.outputs, f"run {_partition!r}"
        self._descs = {name: tensor._desc(library) for name, tensor in (self._inputs | self._outputs).items()}
        self._c_tensors = {name: _partition._graph.c_tensors[name] for name in self._descs}
        for name, tensor in self._outputs.items():
            found = _partition._compiled_tensor(self.handle, name)
            dims, strides = (list(each[0 : found.ndims]) or [1] for each in (found.dims, found.layout.strides))
            if (chosen := self._descs[name]._like(strides, dims=dims)) != self._descs[name]:
                raise ArgumentError(f"cannot compile {_partition!r}: oneDNN would write {tensor!r} as {chosen!r}")
        self._stream = Stream(Engine(library))
        execute = library.c.dnnl_graph_compiled_partition_execute
        has_products = any(op.kind.startswith(("matmul", "conv")) for op in _partition.ops)
        if defects.guarded() and has_products and gemm_moves_its_stack(library):
            execute = functools.partial(holding_signals, library._threads, _threads, execute)
        # Kernels divide their work and their scratchpad by the thread count at compilation.
        self._execute = functools.partial(library._threads.call, _threads, execute, self.handle, self._stream.handle)

    def __call__(self, /, **arrays: Any) -> dict[str, Array]:
        """Run on arrays or Memory, passed by their tensors' names. Returns the outputs by name.

        An input that does not have its tensor's strides is copied first. An output is a new array, unless one is
        passed for it. The GIL is released while the kernels run.
        """
        memories = self._check(arrays)
        self._run(memories)
        return {name: _to_array(tensor, memories[name]) for name, tensor in self._outputs.items()}

    def _check(self, arrays: Mapping[str, Any]) -> dict[str, Memory]:
        require_names(arrays, self._inputs, self._outputs)
        memories = {}
        for name, tensor in self._inputs.items():
            memories[name] = as_input(tensor, arrays[name], self._descs[name])
        for name, tensor in self._outputs.items():
            desc = self._descs[name]
            memories[name] = as_output(tensor, arrays[name], desc) if name in arrays else Memory(desc)
        require_apart(memories, [name for name in self._outputs if name in arrays], ())
        return memories

    def _run(self, memories: Mapping[str, Memory]) -> None:
        abi, engine = self._library._abi, self._library._engine
        tensors = {
            name: abi.make("graph_tensor", abi.c.dnnl_graph_tensor_create, tensor, engine, memories[name]._pointer)
            for name, tensor in self._c_tensors.items()
        }
        inputs, outputs = ([tensors[tensor.name] for tensor in ports] for ports in self.partition._ports)
        abi.check(self._execute(len(inputs), inputs, len(outputs), outputs), self._doing)

    def __repr__(self) -> str:
        return repr(self.partition).replace("Partition", "CompiledPartition", 1)


def require_names(arrays: Iterable[str], inputs: Mapping[str, LogicalTensor], outputs: Iterable[str]) -> None:
    for name in arrays:
        if name not in inputs and name not in outputs:
            raise ArgumentError(f"{brief(name)} is not an argument here: it takes {', '.join([*inputs, *outputs])}")
    for name, tensor in inputs.items():
        if name not in arrays:
            raise ArgumentError(f"{name} is missing: pass an array for {tensor!r}")


def as_input(tensor: LogicalTensor, value: Any, desc: MemoryDesc) -> Memory:
    return in_layout(tensor.name, _as_stored(tensor, value), desc, _NO_ATTRIBUTES, False)


def as_output(tensor: LogicalTensor, value: Any, desc: MemoryDesc) -> Memory:
    memory = as_memory(tensor.name, _as_stored(tensor, value), desc)
    if not memory.writable or memory.desc != desc:
        raise ArgumentError(f"{tensor.name} is an output: pass a writable array with the strides {desc.strides}")
    return memory


def _as_stored(tensor: LogicalTensor, value: Any) -> Array | Memory:
    """A view of the value that `tensor._desc` describes."""
    if isinstance(value, Memory):
        return value
    array = as_array(tensor.name, value)
    if tensor.data_type == "boolean":
        if array.dtype != bool:
            raise ArgumentTypeError(f"{tensor.name} is {array.dtype}: convert it with .astype(bool)")
        array = array.view(np.uint8)
    return array if array.ndim else array.reshape(1)


def _to_array(tensor: LogicalTensor, memory: Memory) -> Array:
    array = memory.numpy().view(bool) if tensor.data_type == "boolean" else memory.numpy()
    return array if tensor.dims else array.reshape(())


def check_schemas(source: Source) -> None:
    _CGraph(source)


def count_partitions(source: Source) -> int:
    return len(partition(source))


def infer_dims(source: Source, threads: int) -> list[tuple[int, ...]] | None:
    """The dims of the outputs of a graph of one operation, or None if oneDNN does not support that alone.

    The C API infers them only as it compiles.
    """
    [alone] = partition(source)
    if not alone.is_supported:
        return None
    compiled = alone._generate_code(threads, source.ops[0]._adding)
    found = [alone._compiled_tensor(compiled, tensor.name) for tensor in source.ops[0].outputs]
    return [tuple(tensor.dims[0 : tensor.ndims]) for tensor in found] if all(t.ndims >= 0 for t in found) else None


def _compile(source: Source, ops: tuple[Op, ...], threads: int) -> CompiledPartition:
    return CompiledPartition(next(each for each in partition(source) if each.ops == ops), threads)


def _differs_from_unfused(source: Source, ops: tuple[Op, ...], threads: int) -> bool:
    """The inputs are positive, which every operation takes. Rounding may tip a rare element over a threshold."""
    fused, rng = _compile(source, ops, threads), np.random.default_rng(0)
    values = {}
    for name, tensor in fused.partition.inputs.items():
        noise = rng.uniform(0.5, 1.5, tensor._shape)
        values[name] = noise > 1 if tensor.data_type == "boolean" else noise.astype(dtype_of(tensor.data_type))
    results = fused(**values)
    for each in partition(source._replace(ops=tuple(op for op in ops if op.kind != "end"), policy="debug")):
        values |= CompiledPartition(each, threads)(**{name: values[name] for name in each.inputs})
    for name, result in results.items():
        expected = values[name].astype(np.float32)
        typical = np.median(np.abs(np.nan_to_num(expected)))
        if np.isclose(result, expected, rtol=1e-3, atol=1e-3 * typical + 1e-5, equal_nan=True).mean() < 0.99:
            return True
    return False


def _run_on_zeros(source: Source, ops: tuple[Op, ...], threads: int) -> None:
    compiled = _compile(source, ops, threads)
    memories, fences = {}, {}
    for name, desc in compiled._descs.items():
        buffer = aligned_bytes(desc.size + _FENCE_BYTES, zeroed=True)
        memories[name], fences[name] = Memory(desc, buffer), buffer[desc.size :]
        fences[name][:] = _FENCE_VALUE
    compiled._run(memories)
    for name, fence in fences.items():
        if (fence != _FENCE_VALUE).any():
            raise DefectError(f'{compiled!r} writes past the end of {name}: try the policy "debug", or other strides')
