"""What the two ways of pooling share: their problem, and the check of their whole result."""

from __future__ import annotations

import numpy as np

from dnnl_ffi._core.arrays import Array
from dnnl_ffi.functional._check import windows
from dnnl_ffi.functional._check.samples import mark_unwritten
from dnnl_ffi.functional._plans.kernels import Kernels
from dnnl_ffi.functional._plans.pooling.geometry import Job, Pooling
from dnnl_ffi.functional._plans.program import PROBES, SOURCE, Place, Program


class PoolingProgram(Program):
    """Runs on (x, y), on (x, y, taps) for the job `taps`, and on (x, x's gradient, y's gradient) for `backward`."""

    def __init__(self, kernels: Kernels, problem: Pooling, job: Job, probe: bool) -> None:
        super().__init__(kernels, max(problem.work, problem.elements), searches=[np.ndarray.argmin])
        self._problem, self._job = problem, job
        if probe:
            self.probe(SOURCE, problem.elements)

    def check(self, source: Array, result: Array, *extras: Array) -> tuple[bool, bool]:
        problem = self._problem
        inputs, outputs = [axis.size for axis in problem.axes], [axis.outputs for axis in problem.axes]
        x, others = self._as_images(source, inputs), [self._as_images(array, outputs) for array in extras]
        if self._job == "backward":
            written = [self._as_images(result, inputs)]
            samples = [windows.pooling_gradient(x, others[0], problem.axes, problem.algorithm)]
        else:
            written = [self._as_images(result, outputs), *others]
            samples = windows.pooling(x, problem.axes, problem.algorithm, with_taps=bool(others))
        for array, sample in zip(written, samples, strict=True):
            mark_unwritten(array, sample.points)
        is_finite, probes_are_proved = super().check(source, result, *extras)
        is_proved, *_ = [sample.check(array) for array, sample in zip(written, samples, strict=True)]
        return is_finite, is_proved and probes_are_proved

    def _is_checked_alone(self, places: tuple[Place, ...]) -> bool:
        """The result for finite data says nothing about the search for NaN."""
        return places[-1].buffer == PROBES.buffer

    def _as_images(self, array: Array, sizes: list[int]) -> Array:
        problem = self._problem
        if problem.channels_last:
            return np.moveaxis(array.reshape(problem.batch, *sizes, problem.channels), -1, 1)
        return array.reshape(problem.batch, problem.channels, *sizes)
