"""A line is rebuilt rightly if running the rebuilt case makes the library print that line again."""

import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi._cases.benchdnn_writer import benchdnn_line
from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.replay.benchdnn import from_command
from dnnl_ffi.replay.measure import bind, describe
from dnnl_ffi.replay.rebuild import rebuild

DRAWS = 8
# What a log does not say, and what the object level cannot ask of 2.x.
KNOWN_GAPS = (
    "needs oneDNN|"
    "given at run time|up to 2.4|'oscale'|part of a larger tensor|is packed|no tag|oneDNN 2.x (cannot|computes)"
)
CONV = (
    "cpu,convolution,jit:avx2,forward_inference,src_u8::blocked:acdb:f0 wei_s8::blocked:ABcd2b8a4b:f1 "
    "bia_undef::undef::f0 dst_u8::blocked:acdb:f0,{},alg:convolution_direct,"
    "mb1_ic8oc2_ih8oh4kh3sh2dh0ph1_iw7ow4kw2sw2dw0pw0"
)
REORDER = "cpu,reorder,jit:uni,undef,src:f32::blocked:abcd::f0 dst:{},,,1x8x1x4"
PLAIN = "src_f32::blocked:abc:f0 dst_f32::blocked:abc:f0"


def record(fields):
    (found,) = dnnl.parse_verbose(f"dnnl_verbose,exec,{fields},0.5")
    return found


def logged(case, library):
    run = bind(case, describe(case, library))
    with dnnl.capture_verbose(library=library) as log:
        run()
    assert not log.unreadable
    return [each for each in log if each.primitive != "zero_pad"][-1]


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_rebuilt_line_prints_itself(kind, library):
    compared = 0
    for seed in range(DRAWS):
        case = FAMILIES[kind].draw(Draw(f"{kind}{seed}"))
        try:
            first = logged(case, library)
        except dnnl.Error:  # this build does not have the case
            continue
        try:
            again = logged(rebuild(first), library)
        except (UnsupportedError, dnnl.UnimplementedError) as error:
            assert re.search(KNOWN_GAPS, str(error)), first
            continue
        # The order of two axes of size 1 means nothing, and 2.x prints either.
        same = ["primitive", "prop_kind", "attributes", "auxiliary", "problem"]
        # 2.x prints no strides, and on AVX-512 a tensor with gaps gets another kernel than a dense one.
        if library.version >= (3,) or not any(isinstance(each.layout, list | tuple) for each in case.tensors.values()):
            same.append("implementation")
        assert [getattr(again, name) for name in same] == [getattr(first, name) for name in same]
        assert again.tensors == first.tensors or (library.version < (3,) and "dhc1d" in first.problem)
        compared += 1
    assert compared or (library.version < (3, 5) and kind in ("augru", "lbr_augru", "group_normalization"))


@pytest.mark.parametrize("direction", ["FWD_I", "BWD_W"])
def test_deterministic_goes_from_benchdnn_through_the_log_and_back(build, direction):
    line = f"--conv --dir={direction} --attr-deterministic=true,false ic4oc8iw5kw1"
    (on, off), _ = from_command(line)
    again = [rebuild(logged(case, build("3.13"))) for case in (on, off)]
    assert [case.attributes for case in again] == [{"deterministic": True}, {}]
    assert ["--attr-deterministic=true" in benchdnn_line(case) for case in again] == [True, False]


def test_old_attributes_and_derived_padding():
    case = rebuild(
        record(CONV.format("oscale:2;zero_points:'src:0:3_dst:0:*';post_ops:'sum:2;eltwise_bounded_relu:6;';"))
    )
    assert case.tensors["weights"] == Tensor((2, 8, 3, 2), "s8", "any")
    assert (case.settings["padding_l"], case.settings["padding_r"]) == ([1, 0], [1, 1])
    assert case.attributes == {
        "scales": {"weights": {"values": (0.5, 0.25), "axes": [0]}},
        "zero_points": {"src": 3, "dst": 1},
        "post_ops": [
            {"kind": "Sum", "scale": 2, "zero_point": 0},
            {"kind": "Eltwise", "algorithm": "clip", "alpha": 0, "beta": 6},
        ],
    }


@pytest.mark.parametrize(
    ("fields", "dims"),
    [
        (f"matmul,gemm,undef,wei_f32::blocked:acb:f0 {PLAIN},,,b2m3n4k5", [(2, 3, 5), (2, 5, 4), (2, 3, 4)]),
        (
            f"binary,ref,undef,src_f32::blocked:abc:f0 {PLAIN},,alg:binary_add,2x3x4:2x1x1 2x3x4",
            [(2, 3, 4), (2, 1, 1), (2, 3, 4)],
        ),
        (f"resampling,ref,forward_training,{PLAIN},,alg:resampling_linear,2x3x4 2x3x8", [(2, 3, 4), (2, 3, 8)]),
        (
            f"pooling,ref,forward_training,{PLAIN},,alg:pooling_max,mb2ic3_ih1oh1kh1sh1ph0_iw8ow4kw2sw2pw0",
            [(2, 3, 8), (2, 3, 4)],
        ),
        ("logsoftmax,ref,forward_training,data_f32::blocked:ab:f0,,alg:logsoftmax axis:1,mb2ic3", [(2, 3)]),
    ],
)
def test_problems_of_1x(fields, dims):
    case = rebuild(record(f"cpu,{fields}"))
    assert [tensor.dims for tensor in case.tensors.values()] == dims
    bind(case, describe(case, dnnl.load()))()


@pytest.mark.parametrize(
    ("printed", "layout"),
    [("aBcd8b:", "aBcd8b"), ("cdaB8b:", "acdB8b"), ("dbca:", (1, 1, 1, 8)), ("abcd:80x10x10x2", (80, 10, 10, 2))],
)
def test_layouts(printed, layout):
    dst = rebuild(record(REORDER.format(f"f32::blocked:{printed}:f0"))).tensors["dst"]
    assert dnnl.MemoryDesc(*dst[:3]) == dnnl.MemoryDesc((1, 8, 1, 4), "f32", "aBcd8b" if "B" in printed else layout)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (CONV.format("").replace("cpu", "gpu:0"), "GPU"),
        (CONV.format("").replace(",convolution,", ",sdpa,"), "'sdpa' is not supported"),
        (CONV.format("").replace("bia_undef::undef:", "mask_u8::blocked:a"), "tensor 'mask'"),
        (CONV.format("").replace("direct", "direct fast:1"), "setting 'fast'"),
        (CONV.format("").replace("_direct", "_fft"), "convolution_fft"),
        (CONV.format("").replace("src_u8", "src_u3"), "'u3'"),
        (CONV.format("attr-deterministic:2"), "true or false"),
        (CONV.format("attr-dropout:any:u8"), "dropout"),
        (CONV.format("attr-fpmath:bf8:true"), "fpmath"),
        (CONV.format("attr-scales:wei:3:f16:32x1x1"), "group sizes"),
        (CONV.format("attr-post-ops:dw:k3"), "dw:k3"),
        (CONV.format("attr-post-ops:eltwise_relu:0:0:2"), "eltwise_relu:0:0:2"),
        (CONV.format("attr-post-ops:eltwise_quantize"), "quantize"),
        (CONV.format("attr-post-ops:depthwise_conv_old"), "stride"),
        (f"cpu,gemm_api,,undef,wei_f32::blocked:abc:f0 {PLAIN},,,2x2x3:2x3x4", "only for matrices"),
        (REORDER.format("f32::opaque:::f0"), "packed"),
        (REORDER.format("f32:0:blocked:abcd:f0"), "part of a larger tensor"),
        (REORDER.format("f32::blocked:aBcd7b::f0"), "no tag"),
        (REORDER.format("f32::blocked:ab::f0"), "does not fit"),
        (f"cpu,matmul,gemm,undef,{PLAIN},,,2x*x3:2x3x4", "run time"),
    ],
)
def test_what_cannot_be_rebuilt_says_why(fields, reason):
    with pytest.raises(UnsupportedError, match=reason):
        rebuild(record(fields))


def test_a_problem_is_measured_before_it_is_allocated(monkeypatch):
    monkeypatch.setattr("dnnl_ffi.replay.memory_limit._memory", lambda: 2**30)
    case = rebuild(record(f"cpu,reorder,jit:uni,undef,{PLAIN},,,1000x1000x1000"))
    with pytest.raises(UnsupportedError, match=r"too large to replay: that needs about 7\.5 GiB"):
        bind(case, describe(case, dnnl.load()))


@pytest.fixture(scope="module")
def real_lines():
    lines = []
    for name, kind in FAMILIES.items():
        for seed in range(3):
            with contextlib.suppress(dnnl.Error):
                lines.append(",".join(logged(kind.draw(Draw(f"{name}{seed}")), dnnl.load())[1:9]))
    return lines


@given(st.randoms(use_true_random=True))
def test_a_mutated_line_gives_a_case_or_a_reason(real_lines, random):
    for line in real_lines:
        other, at = random.choice(real_lines), random.randrange(len(line))
        start = random.randrange(len(other))
        insert = random.choice(["", "0", ":", " ", "-1", "9" * 20, other[start : start + random.randrange(12)]])
        for found in dnnl.parse_verbose(f"dnnl_verbose,exec,{line[:at]}{insert}{line[at + random.randrange(6) :]},0.5"):
            with contextlib.suppress(UnsupportedError):
                case = rebuild(found)
                assert case.id
                assert (benchdnn_line(case) or "benchdnn").startswith("benchdnn")
