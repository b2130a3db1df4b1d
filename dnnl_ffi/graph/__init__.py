"""oneDNN's graph API: describe several operations, and let the library fuse them into partitions.

It needs oneDNN 3.1 or later.

>>> from dnnl_ffi.graph import Graph, LogicalTensor
>>> graph = Graph()
>>> product = graph.add_op("matmul", LogicalTensor("x", (1, 2)), LogicalTensor("w", (2, 2)))
>>> y = graph.add_op("relu", product, output="y")
>>> graph.partitions()
(<Partition of matmul, relu: x, w -> y>,)
>>> graph.compile()(x=np.float32([[1, 2]]), w=np.float32([[1, 1], [1, -1]]))["y"].tolist()
[[3.0, 0.0]]
"""

from dnnl_ffi.graph.builder import CompiledGraph, Graph
from dnnl_ffi.graph.op import Op
from dnnl_ffi.graph.partition import CompiledPartition, Partition
from dnnl_ffi.graph.tensor import LogicalTensor

__all__ = ["CompiledGraph", "CompiledPartition", "Graph", "LogicalTensor", "Op", "Partition"]
