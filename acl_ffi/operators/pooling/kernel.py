"""ACL's pooling kernel: validate, configure, then run on all of the output or a part."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from acl_ffi._arguments import as_instance, as_operand, as_output, brief
from acl_ffi._errors import ArgumentError, ArgumentTypeError
from acl_ffi._runtime.backend import Backend, Choice, backend, library
from acl_ffi._runtime.status import Status
from acl_ffi._runtime.tensors import DataType, Padding2D, TensorInfo
from acl_ffi._runtime.window import Window
from acl_ffi.operators.pooling.attributes import Pool2dAttributes, PoolingLayerInfo, as_pooling
from acl_ffi.operators.pooling.plan import Plan, make_plan
from acl_ffi.operators.pooling.problem import Problem, describe


class CpuPoolingKernel:
    """ACL's pooling kernel, which runs on the calling thread. `backend` is as for `pool2d`.

    It drives `NEPoolingLayerKernel` on ACL 20.08 and `CpuPool2dKernel` on 24.11. Other versions keep the class
    private, so there it runs `NEPoolingLayer`; `name` says which.

    >>> src, dst = TensorInfo((1, 1, 4, 4), "F32"), TensorInfo()
    >>> kernel = CpuPoolingKernel()
    >>> kernel.configure(src, dst, PoolingLayerInfo("avg", 2, stride=2))
    >>> x, y = np.ones(src.shape, np.float32), np.zeros(dst.shape, np.float32)
    >>> kernel.run_op({"src": x, "dst": y}, kernel.window.split_window(Window.DimY, 0, 2))
    >>> y[0, 0]
    array([[1., 1.],
           [0., 0.]], dtype=float32)
    """

    def __init__(self, *, backend: Choice = "auto") -> None:
        self._library = library(backend)
        self._choice = backend
        self._state: tuple[Problem, Plan] | None = None  # One attribute, so that no thread sees half a change.

    @staticmethod
    def validate(
        src: TensorInfo,
        dst: TensorInfo,
        pool_info: PoolingLayerInfo | Pool2dAttributes,
        indices: TensorInfo | None = None,
        *,
        backend: Choice = "auto",
    ) -> Status:
        """Say whether `configure` would accept these arguments, and if not, why. It changes none of them.

        >>> CpuPoolingKernel.validate(TensorInfo((1, 1, 4, 4), "QASYMM8"), TensorInfo(), PoolingLayerInfo("l2", 2))
        Status(error_description='ACL has no L2 pooling of quantized types; convert to float32')
        """
        kernel = CpuPoolingKernel(backend=backend)
        _check_types(src, dst, pool_info, indices)
        try:
            kernel._prepare(src, dst, pool_info, indices)
        except (ArgumentError, ArgumentTypeError) as refusal:
            return Status(str(refusal))
        return Status()

    def configure(
        self,
        src: TensorInfo,
        dst: TensorInfo,
        pool_info: PoolingLayerInfo | Pool2dAttributes,
        indices: TensorInfo | None = None,
    ) -> None:
        """Validate, get ready to run, and fill in `dst` and `indices` if they are empty.

        A `dst` without `quantization_info` has the source's. A refusal raises, and changes nothing.
        """
        _check_types(src, dst, pool_info, indices)
        problem, _ = self._state = self._prepare(src, dst, pool_info, indices)
        for info, data_type in (dst, problem.data_type), (indices, DataType.U32):
            if info is not None and not info.shape:
                info.shape, info.data_type, info.data_layout = problem.dst_shape, data_type, problem.layout
        dst.quantization_info = dst.quantization_info or src.quantization_info

    def _prepare(
        self, src: TensorInfo, dst: TensorInfo, info: PoolingLayerInfo | Pool2dAttributes, indices: TensorInfo | None
    ) -> tuple[Problem, Plan]:
        if indices is dst:
            raise ArgumentError("dst and indices must be two TensorInfo objects, not the same one")
        problem = describe(src, info, dst.quantization_info, indices is not None)
        for name, given, data_type in ("dst", dst, problem.data_type), ("indices", indices, DataType.U32):
            if given is not None and given.shape:
                wanted = TensorInfo(problem.dst_shape, data_type, problem.layout, given.quantization_info)
                if given != wanted:
                    raise ArgumentError(f"{name} must be {wanted} or empty, not {given}")
        return problem, make_plan(problem, self._library, "kernel")

    def run_op(self, tensors: Mapping[str, Any], window: Window | None = None) -> None:
        """Compute the elements in `window`, by default all, and leave the rest of the outputs as they are.

        `tensors` maps "src", "dst" and, if configured, "indices" to arrays of the configured shapes and types.
        """
        problem, plan = self._configured()
        names = {"src", "dst", "indices"} if problem.indices else {"src", "dst"}
        if not isinstance(tensors, Mapping):
            raise ArgumentTypeError(f"tensors must be a dict with the keys {sorted(names)}, not {brief(tensors)}")
        if set(tensors) != names:
            raise ArgumentError(f"tensors must have the keys {sorted(names)}, not {brief(list(tensors))}")
        src = as_operand("src", tensors["src"], problem.src_shape, problem.data_type.dtype)
        dst = as_output("dst", tensors["dst"], problem.dst_shape, problem.data_type.dtype)
        indices = None
        if problem.indices:
            indices = as_output("indices", tensors["indices"], problem.dst_shape, DataType.U32.dtype)
            if np.shares_memory(dst, indices):
                raise ArgumentError("dst and indices overlap; pass two separate arrays")

        whole = problem.window
        part = whole if window is None else as_instance("window", window, Window)
        if any(span.stop > limit.stop for span, limit in zip(part.dimensions, whole.dimensions, strict=True)):
            raise ArgumentError(f"window must lie within {whole}, not {part}")
        if all(part.dimensions):
            plan.execute(src, dst, indices, None if part == whole else part)

    def _configured(self) -> tuple[Problem, Plan]:
        if self._state is None:
            raise ArgumentError("the kernel is not configured; call configure(src, dst, pool_info) first")
        return self._state

    @property
    def window(self) -> Window:
        """The whole output, in elements. It is the same on every backend, and may be split anywhere."""
        return self._configured()[0].window

    @property
    def border_size(self) -> Padding2D:
        """The elements around the source that ACL's kernel reads. They are supplied for you."""
        native = self._configured()[1].native
        return native.border_size if native else Padding2D()

    @property
    def name(self) -> str:
        """ACL's name for what runs, such as "CpuPool2dKernel/neon_fp32_nchw_pool2"; "numpy" on the fallback."""
        native = self._configured()[1].native
        return native.name if native else "numpy"

    @property
    def is_parallelisable(self) -> bool:
        """Whether parts of the window may be run separately, in any order and from any thread."""
        native = self._configured()[1].native
        return native.is_parallelisable if native else True

    @property
    def workarounds(self) -> tuple[str, ...]:
        """The ids of the known ACL defects that this configuration goes around."""
        return self._configured()[1].workarounds

    @property
    def backend(self) -> Backend:
        """The backend that runs this kernel."""
        return backend(self._choice)

    def __repr__(self) -> str:
        if self._state is None:
            return f"<CpuPoolingKernel on {self.backend.name}, not configured>"
        p = self._state[0]
        return f"<CpuPoolingKernel {self.name}: {p.pool_type} {p.data_type} {p.layout} {p.src_shape} -> {p.dst_shape}>"


def _check_types(src: object, dst: object, pool_info: object, indices: object) -> None:
    as_instance("src", src, TensorInfo)
    as_instance("dst", dst, TensorInfo)
    as_pooling("pool_info", pool_info)
    if indices is not None:
        as_instance("indices", indices, TensorInfo)
