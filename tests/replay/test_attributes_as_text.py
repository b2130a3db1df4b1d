"""The attributes that 3.x added are read from the library's own log, and from the benchdnn lines that we write."""

import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._cases.benchdnn_writer import benchdnn_line
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.replay.benchdnn import from_command
from dnnl_ffi.replay.rebuild import rebuild
from tests.replay.test_rebuild import logged

DRAWS = 12
STREAMS = [
    ("matmul", "attributes"),
    ("matmul", "quantized"),
    ("convolution", "attributes"),
    ("convolution", "fused depthwise"),
    ("softmax", "attributes"),
    ("reorder", "groups"),
]


@pytest.mark.filterwarnings("ignore::dnnl_ffi.DefectWarning", "ignore::dnnl_ffi.SlowKernelWarning")
@pytest.mark.parametrize(("family", "name"), STREAMS)
def test_the_library_prints_the_same_line_again(build, family, name):
    library, draw = build("3.13"), next(stream.draw for stream in FAMILIES[family].streams if stream.name == name)
    compared = 0
    for seed in range(DRAWS):
        case = draw(Draw(f"{family} {name} {seed}"))  # the first cases of the default suite
        [written], _ = from_command(benchdnn_line(case))
        try:
            first = logged(case, library)
        except (dnnl.UnimplementedError, dnnl.DefectError):  # this CPU has no sound kernel for it
            continue
        again = logged(rebuild(first), library)
        assert (again.attributes, again.problem) == (first.attributes, first.problem)
        with_wide_seed = first.attributes.replace("dropout:any:s32", "dropout:any:s64")  # benchdnn has no other
        assert logged(written, library).attributes == with_wide_seed
        compared += 1
    assert compared
