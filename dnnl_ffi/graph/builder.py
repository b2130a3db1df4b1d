"""Graphs: operations added one by one, and all their partitions run in order."""

from __future__ import annotations

import dataclasses
from typing import Any

from dnnl_ffi import defects
from dnnl_ffi._abi.symbols import needs_newer
from dnnl_ffi._common.checks import as_bool, as_choice, as_instance, as_sequence, brief
from dnnl_ffi._common.symbol import as_symbol
from dnnl_ffi._core.arguments import require_apart
from dnnl_ffi._core.arrays import Array
from dnnl_ffi._core.library import Library, library_or_default
from dnnl_ffi._generated.enums import FpmathMode
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError, UnimplementedError
from dnnl_ffi.graph import _rules
from dnnl_ffi.graph._trial import attempt
from dnnl_ffi.graph.op import Op, as_attribute, as_kind
from dnnl_ffi.graph.partition import (
    CompiledPartition,
    Partition,
    Source,
    as_input,
    as_output,
    check_schemas,
    count_partitions,
    infer_dims,
    partition,
    require_names,
)
from dnnl_ffi.graph.tensor import LogicalTensor

_MAX_OUTPUTS = 64


class Graph:
    """Operations on logical tensors, for oneDNN to fuse.

    `fpmath_mode` lets float32 kernels compute in a narrower type, and `apply_to_int` extends that to integer weights.

    >>> graph = dnnl.graph.Graph()
    >>> graph.add_op("matmul", dnnl.graph.LogicalTensor("a", (2, 3)), dnnl.graph.LogicalTensor("b", (3, 5)))
    LogicalTensor('matmul_0', (2, 5), 'f32')
    """

    def __init__(
        self, *, fpmath_mode: str = "strict", apply_to_int: bool = False, library: Library | None = None
    ) -> None:
        library = library_or_default(library)
        if library.version < (3, 1):
            raise needs_newer("the graph API", (3, 1), library.version)
        mode = as_symbol("fpmath_mode", fpmath_mode, FpmathMode)
        self._source = Source(library, (), mode, as_bool("apply_to_int", apply_to_int))
        self._tensors: dict[str, LogicalTensor] = {}
        # These raise if the build lacks them.
        library._abi.number("dnnl_fpmath_mode_t", mode)
        getattr(library.c, "dnnl_graph_graph_set_fpmath_mode" if apply_to_int else "dnnl_graph_graph_create")

    @property
    def library(self) -> Library:
        """The build that it belongs to."""
        return self._source.library

    @property
    def ops(self) -> tuple[Op, ...]:
        """The operations, in the order in which they were added."""
        return self._source.ops

    def add_op(self, kind: str, /, *inputs: LogicalTensor, output: Any = None, **attributes: Any) -> Any:
        """Add an operation, and return its output with the dims that oneDNN infers. After an error nothing is added.

        `kind` and the attributes have the C API's names without their prefixes: `matmul`, `transpose_b`. `output` is
        a name, a `LogicalTensor` to choose the data type or the strides too, or a tuple of these for an operation
        with several outputs. The operation `end` has none: it makes its input one of the graph's outputs.

        >>> graph, x = dnnl.graph.Graph(), dnnl.graph.LogicalTensor("x", (2, 3))
        >>> graph.add_op("matmul", x, x, transpose_b=True, output="gram")
        LogicalTensor('gram', (2, 2), 'f32')
        """
        kind = as_kind(self.library, kind)
        checked = tuple((name, as_attribute(self.library, name, value)) for name, value in attributes.items())
        tensors = dict(self._tensors)
        for index, tensor in enumerate(inputs):
            if as_instance(f"input {index} of {kind}", tensor, LogicalTensor).dims is None:
                raise ArgumentError(f"{tensor.name} has no dims: give them, or use the tensor that add_op returned")
            if tensors.setdefault(tensor.name, tensor) != tensor:
                raise ArgumentError(f"{tensor!r} has the name of {tensors[tensor.name]!r}: give it another")
            if kind == "end" and not any(tensor in op.outputs for op in self.ops):
                raise ArgumentError(f"end marks a result, and no operation writes {tensor.name}")
            tensor._desc(self.library)  # this checks the size and the data type
        op = Op(kind, inputs, self._outputs(kind, inputs, output, tensors), checked)
        op = dataclasses.replace(op, outputs=self._with_dims(op))
        for tensor in op.outputs:
            tensor._desc(self.library)
            tensors[tensor.name] = tensor
        self._source, self._tensors = self._source._replace(ops=(*self.ops, op)), tensors
        return op.outputs if isinstance(output, tuple | list) else next(iter(op.outputs), None)

    def _outputs(
        self, kind: str, inputs: tuple[LogicalTensor, ...], output: Any, taken: dict[str, LogicalTensor]
    ) -> tuple[LogicalTensor, ...]:
        if output is None:
            output = () if kind == "end" else f"{kind}_{len(self.ops)}"
        outputs: list[LogicalTensor] = []
        for each in as_sequence("output", output, _MAX_OUTPUTS) if isinstance(output, tuple | list) else [output]:
            if not isinstance(each, str | LogicalTensor):
                raise ArgumentTypeError(f"output must be a name, a LogicalTensor or a tuple of them, not {brief(each)}")
            data_type = "f32" if outputs else _rules.output_type(kind, inputs)  # further outputs are statistics
            tensor = LogicalTensor(each, None, data_type) if isinstance(each, str) else each
            if tensor.name in taken or tensor.name in [other.name for other in outputs]:
                raise ArgumentError(f"the graph already has a tensor named {tensor.name}: give output another name")
            outputs.append(tensor)
        return tuple(outputs)

    def _with_dims(self, op: Op) -> tuple[LogicalTensor, ...]:
        """oneDNN believes the dims that it is given, so it is asked without them, and they are compared afterwards."""
        unknown = tuple(LogicalTensor(tensor.name, None, tensor.data_type) for tensor in op.outputs)
        alone = self._source._replace(ops=(dataclasses.replace(op, outputs=unknown),))
        attempt(op._adding, check_schemas, alone)
        _rules.check(op)
        inferred = _rules.output_dims(op) or attempt(op._adding, infer_dims, alone, self.library._get_threads())
        outputs = []
        for index, tensor in enumerate(op.outputs):
            dims = inferred[index] if inferred else tensor.dims
            if dims is None:
                raise UnimplementedError(
                    f"cannot {op._adding}: oneDNN {self.library.version} does not support it on this CPU, and so "
                    "cannot infer its dims. To add it all the same, pass a LogicalTensor with dims as output"
                )
            if tensor.dims not in (None, dims) or min(dims, default=1) < 1:
                raise ArgumentError(f"cannot {op._adding}: the dims of {tensor!r} would be {dims}")
            outputs.append(LogicalTensor(tensor.name, dims, tensor.data_type, tensor.strides))
        return tuple(outputs)

    def partitions(self, policy: str = "fusion") -> tuple[Partition, ...]:
        """How oneDNN divides the graph, in an order in which the parts can run. The policy `debug` fuses nothing.

        >>> graph, x = dnnl.graph.Graph(), dnnl.graph.LogicalTensor("x", (2, 2))
        >>> y = graph.add_op("relu", graph.add_op("matmul", x, x))
        >>> len(graph.partitions()), len(graph.partitions("debug"))
        (1, 2)
        """
        source = self._source._replace(policy=as_choice("policy", policy, ("fusion", "debug")))
        if not source.ops:
            raise ArgumentError("the graph is empty: call add_op first")
        if defects.guarded():
            attempt("partition the graph", count_partitions, source, is_valid=True)
        return partition(source)

    def compile(self, policy: str = "fusion") -> CompiledGraph:
        """Compile every partition. If one is not supported, this raises `UnimplementedError`.

        >>> graph = dnnl.graph.Graph()
        >>> y = graph.add_op("relu", dnnl.graph.LogicalTensor("x", (4,)), output="y")
        >>> graph.compile()
        <CompiledGraph: x -> y>
        """
        return CompiledGraph(self.partitions(policy))

    def __repr__(self) -> str:
        return f"<Graph of {', '.join(op.kind for op in self.ops) or 'nothing'} on oneDNN {self.library.version}>"


class CompiledGraph:
    """All the partitions of a graph, from `Graph.compile`. Any threads may share it.

    >>> graph = dnnl.graph.Graph()
    >>> y = graph.add_op("square", dnnl.graph.LogicalTensor("x", (2,)), output="y")
    >>> graph.compile()(x=np.float32([-1, 2]))["y"].tolist()
    [1.0, 4.0]
    """

    partitions: tuple[CompiledPartition, ...]
    """What it runs, in order."""

    def __init__(self, _partitions: tuple[Partition, ...]) -> None:
        ops = [op for each in _partitions for op in each.ops]
        written = {tensor.name: tensor for op in ops for tensor in op.outputs}
        read = {tensor.name: tensor for op in ops if op.kind != "end" for tensor in op.inputs}
        ends = {op.inputs[0].name for op in ops if op.kind == "end"}
        self._inputs = {name: tensor for name, tensor in read.items() if name not in written}
        self._outputs = {name: tensor for name, tensor in written.items() if name not in read or name in ends}
        self.partitions = tuple(each.compile() for each in _partitions if {op.kind for op in each.ops} != {"end"})
        self._descs = {name: desc for each in self.partitions for name, desc in each._descs.items()}

    @property
    def inputs(self) -> dict[str, LogicalTensor]:
        """The tensors that no operation writes, by name."""
        return dict(self._inputs)

    @property
    def outputs(self) -> dict[str, LogicalTensor]:
        """The tensors that no operation reads, and those that `end` marks, by name."""
        return dict(self._outputs)

    def __call__(self, /, **arrays: Any) -> dict[str, Array]:
        """Run every partition. The arguments and the result are as for a `CompiledPartition`."""
        require_names(arrays, self._inputs, self._outputs)
        values = {name: as_input(tensor, arrays[name], self._descs[name]) for name, tensor in self._inputs.items()}
        given = [name for name in self._outputs if name in arrays]
        values |= {name: as_output(self._outputs[name], arrays[name], self._descs[name]) for name in given}
        require_apart(values, given, ())
        results: dict[str, Any] = {}
        for compiled in self.partitions:
            known = results | values
            results |= compiled(**{name: known[name] for name in compiled._descs if name in known})
        return {name: results[name] for name in self._outputs}

    def __repr__(self) -> str:
        return f"<CompiledGraph: {', '.join(self._inputs)} -> {', '.join(self._outputs)}>"
