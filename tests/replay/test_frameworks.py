"""Lines as OpenVINO 2025.3, PyTorch 2.13 and TensorFlow 2.22 printed them, with smaller sizes."""

import io
import json

import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._cases.build import forward_call
from dnnl_ffi._cases.case import Case
from dnnl_ffi.cli import main
from dnnl_ffi.conformance.report.script import _source
from dnnl_ffi.formats.verbose import scan
from dnnl_ffi.replay.gemm import GemmCall
from dnnl_ffi.replay.measure import describe
from dnnl_ffi.replay.rebuild import rebuild
from dnnl_ffi.replay.workload import Workload

HEAD = "onednn_verbose,v1,primitive"
CONV = (
    "convolution,jit_uni_int8_1x1:avx2,forward_inference,src:u8::blocked:acdb::f0 wei:s8:a:blocked:ABcd2b8a4b::f0 "
    "bia:f32::blocked:a::f0 dst:u8::blocked:acdb::f0,attr-scratchpad:user {},alg:convolution_direct,"
    "mb1_ic16oc8_ih4oh4kh1sh1dh0ph0_iw4ow4kw1sw1dw0pw0"
)
OPENVINO = CONV.format(
    "attr-scales:dst:0:f32:1::+wei:1:f32:1::attr-legacy-input-zero-points::2:16  "
    "attr-post-ops:binary_prelu:f32:2+eltwise_round_half_to_even"
)
REORDER = "reorder,jit:uni,undef,src:s8::blocked:{} dst:s8::blocked:{},attr-scratchpad:user{},,{}"
PACKINGS = [
    REORDER.format("abcd::f0", "AcdB64a4b::f8:zpm1", " attr-scales:dst:1:f32", "64x8x3x3"),
    REORDER.format("abcde::f0", "debcA16a::f8:zpm1", "", "32x1x1x3x3"),
    REORDER.format("ba::f0", "BA16a64b4a::f8:zpm2", "", "64x128"),
]
GEMM = "gemm_api,,undef,src_{}::blocked:{}:f0 wei_{}::blocked:{}:f0 dst_{}::blocked:ab:f0,{},,4x6:6x5"
GEMMS = [
    GEMM.format("f32", "ab", "f32", "ba", "f32", ""),
    GEMM.format("f32", "ba", "f32", "ab", "f32", "lda:7 ldb:9 attr-scales:src:common:0.3 attr-post-ops:sum:2 "),
    GEMM.format("u8", "ab", "s8", "ab", "s32", "lda:8 attr-post-ops:sum:1 "),
]


def log_of(*lines):
    return "".join(f"{HEAD},exec,cpu,{line},0.5\n" for line in lines)


def case_of(line):
    return rebuild(*dnnl.parse_verbose(log_of(line)))


def test_all_of_their_kinds_of_line_are_replayed_and_right(build, tmp_path, capsys):
    (tmp_path / "log").write_text(log_of(OPENVINO, *PACKINGS, *GEMMS))
    options = ["--check", "--min-share=100", f"--library={build('3.13').path}", f"--json={tmp_path / 'out'}"]
    assert main(["replay", str(tmp_path / "log"), *options]) == 0
    assert capsys.readouterr().out.startswith("Replayed 7 of 7 problem(s), with 100.0% of the log's time.\n")
    runs = [problem["runs"][0] for problem in json.loads((tmp_path / "out").read_text())["problems"]]
    assert [run["check"]["status"] for run in runs] == ["passed"] * 7
    assert [run["implementation"] for run in runs[-2:]] == ["dnnl_sgemm", "dnnl_gemm_u8s8s32"]


def test_openvinos_attributes_become_those_of_other_builds():
    theirs = case_of(OPENVINO).attributes
    usual = "attr-scales:dst:0+wei:1 attr-zero-points:src0:0 attr-post-ops:prelu:2+eltwise_round"
    assert theirs == case_of(CONV.format(usual)).attributes


@pytest.mark.parametrize("line", PACKINGS)
def test_weights_are_packed_as_a_kernel_wants_them(line, build):
    library, case = build("3.13"), case_of(line)
    packed = describe(case, library).outputs["dst"]
    assert packed == describe(case.packed_for["dst"], library).inputs["weights"]
    assert case.packed_for["dst"].attributes == {"zero_points": {"src": 1}}
    assert Case.from_json(json.loads(json.dumps(case.to_json()))).id == case.id
    names = {"dnnl": dnnl, "desc": lambda *arguments: dnnl.MemoryDesc(*arguments, library=library)}
    assert eval(_source(forward_call(case).arguments["dst"]), names) == packed  # as a reproducer has it


@pytest.mark.parametrize("line", GEMMS)
def test_a_gemm_line_prints_itself(line, build):
    call = GemmCall(case_of(line), library := build("3.13"))
    assert not call.faults()
    with dnnl.capture_verbose(library=library) as log:
        call.run()
    assert log[0][1:-2] == dnnl.parse_verbose(log_of(line))[0][1:-2]
    call._arrays["dst"][3, 4] += 1000
    assert call.faults()


def test_a_tag_that_the_api_has_only_for_other_axes(build):
    case = case_of(REORDER.format("ab::f0", "Ba4b::f0", "", "3x8"))
    dst = describe(case, build("3.13")).outputs["dst"]
    assert (dst.dims, dst.layout, dst.strides) == ((3, 8), "Ba4b", (4, 12))


def declined(*lines):
    return [group.declined for group in Workload(scan(io.StringIO("\n".join(lines)))).groups]


def test_reasons_go_to_their_own_problem():
    tensors = "src:f32::blocked:ab:64x2:f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
    problem = f"cpu,matmul,{{}},undef,{tensors},,,{{}}x16:16x4"
    helper = f"{HEAD},create:dispatch,brgemm_matmul,unsupported format tag,src/cpu/x64/brgemm_matmul_utils.cpp:814"

    def kernel(rows):
        return f"{HEAD},create:dispatch,matmul,{problem.format('gemm:jit', rows)},bad format {rows},src/gemm.cpp:1"

    def ran(rows, name="ref:any"):
        return f"{HEAD},exec,{problem.format(name, rows)},1.5"

    created = ran(8).replace("exec", "create:cache_miss")
    tag = "brgemm_matmul_utils: unsupported format tag (brgemm_matmul_utils.cpp:814)"
    eight, nine = (f"gemm:jit: bad format {rows} (gemm.cpp:1)" for rows in (8, 9))
    assert declined(kernel(8), created, helper, kernel(9), ran(8), ran(9)) == [[eight], [tag, nine]]
    assert declined(kernel(8), helper, kernel(9), ran(8), ran(9)) == [[eight], [nine]]  # it could be for either
    assert declined(helper, ran(8), ran(9)) == [[tag], []]
    assert declined(kernel(8), ran(8, "brg:avx2")) == [[]]
