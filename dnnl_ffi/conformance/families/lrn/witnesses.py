"""The known defects of local response normalization."""

from functools import partial

from dnnl_ffi._core.problems import Lrn
from dnnl_ffi.conformance.families.family import Outputs
from dnnl_ffi.conformance.families.shared.models import Failure, data_assumed_in
from dnnl_ffi.conformance.families.shared.witness import Cpu, f32, witness


def _gradients_assumed_like_src(failure: Failure[Lrn]) -> Outputs:
    return data_assumed_in(failure, failure.problem.chosen["src"].layout)


_backward = partial(witness, "LrnForward", backward="LrnBackward")

WITNESSES = {
    "lrn-backward-channel-tail": _backward(src=f32((1, 19, 2, 1), "acdb"), local_size=7, alpha=0.5, cpus=Cpu.AVX512),
    "lrn-backward-layout": _backward(
        src=f32((2, 8, 3), "acb"),
        local_size=3,
        backward_tensors=dict.fromkeys(["diff_src", "diff_dst"], f32((2, 8, 3))),
        model=_gradients_assumed_like_src,
    ),
    "lrn-backward-small-window": _backward(src=f32((1, 16, 2, 2), "acdb"), local_size=1, cpus=Cpu.AVX512),
}
