import contextlib
import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi._cases.benchdnn_writer import benchdnn_line
from dnnl_ffi._cases.case import Tensor
from dnnl_ffi.cli import main
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import Draw
from dnnl_ffi.replay import benchdnn
from dnnl_ffi.replay.measure import describe

LINES = [
    "--pool --dir=FWD_I,BWD_D --alg=avg_np,max --tag=axb,aBx8b --dt=f32 mb1ic9_id5kd2sd2dd1_n'a:b'",
    "--pool --dir=FWD_I --dt=s8 --tag=nhwc --attr-post-ops=add:f32:per_oc+linear:0.5:-1 ic3ih7kh3ph1",
    "--reduction --alg=NORM_LP_SUM,mean --p=1,2 --eps=0.5 --stag=axb --attr-post-ops=,sum+relu 4x6x5:4",
    "--conv --dir=FWD_B,BWD_D,BWD_WB --skip-impl=ref --stag=any,axb g2ic4oc6_ih6oh3kh3sh2",
    "--conv --cfg=u8s8f32 --attr-scales=src:common:0.5*+wei:per_oc --attr-zero-points=src:common:1 ic4oc8iw5kw1",
    "--matmul --bia-dt=f32 --bia_mask=4 --wtag=acb --attr-post-ops=prelu:per_oc 2x3x4:1x4x5",
    "--matmul --stag=ab --wtag=ba --dtag=ab --runtime_dims_masks=1:2 3x4:4x5",
    "--matmul --strides=8x1::9x1 3x4:4x5",
    "--rnn --alg=VANILLA_LSTM --prop=FWD_I,BWD_DW --with-peephole=true --with-projection=true t2sic3slc2dhc4dic3",
    "--rnn --activation=RELU,TANH --direction=concat --trivial-strides=false --tag=ntc:any:tnc l2t3sic4",
    "--rnn --alg=LBR_GRU --prop=BWD_DW --flags=,O --mb=3 t2sic4",
]


def one(line):
    (case,), skipped = benchdnn.from_command(line)
    assert not skipped
    return case


def test_defaults():
    pool = one("--pool ic3ih7kh3sh2")
    assert pool.tensors == {"src": Tensor((2, 3, 7, 7), "f32", "abcd"), "dst": Tensor((2, 3, 3, 3), "f32", "any")}
    assert (pool.settings["algorithm"], pool.settings["prop_kind"]) == ("max", "forward_training")
    assert one("--reduction 4x6x5:4").tensors["dst"].dims == (4, 1, 1)
    assert one("--reduction 4x6x5:4").settings == {"algorithm": "sum", "p": 1, "eps": 0}
    conv = one("--conv --mb=5 g2mb1ic4oc6iw9kw3")
    assert [tensor.dims for tensor in conv.tensors.values()] == [(5, 4, 9), (2, 3, 2, 3), (5, 6, 7), (6,)]
    assert "bias" not in one("--conv --dir=FWD_I ic4oc6iw9kw3").tensors
    assert one("--matmul --bia_dt=f32 3x4:4x5").tensors["bias"].dims == (1, 5)
    rnn = one("--rnn sic4")
    assert (rnn.op, rnn.settings["activation"], rnn.settings["alpha"]) == ("VanillaRnnForward", "relu", 0.9)
    assert rnn.tensors["weights_layer"] == Tensor((1, 1, 4, 1, 4), "f32", "any")


def test_gaps_and_data_types_of_cells():
    strided = one("--rnn --trivial-strides=false t3sic4").tensors
    assert (strided["src_layer"].layout, strided["src_iter"].layout) == ((9, 4, 1), (10, 10, 5, 1))
    mixed = one("--rnn --alg=VANILLA_LSTM --cfg=f32u8f32u8 sic4").tensors
    assert [mixed[role].data_type for role in ("src_iter", "src_layer", "weights_iter")] == ["f32", "u8", "s8"]


def test_channels_are_counted_where_each_driver_has_them():
    assert one("--matmul --attr-scales=wei:per_oc 2x3x4:2x4x5").attributes["scales"]["weights"]["axes"] == [2]
    assert one("--conv --attr-scales=wei:per_oc g2ic4oc6iw3kw1").attributes["scales"]["weights"]["axes"] == [0, 1]


def test_match_chooses_by_name():
    assert one("--pool --match=.*second.* ic1iw4kw1_nfirst ic2iw4kw1_nsecond").tensors["src"].dims[1] == 2


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--pool --attr-sparkle=0.5 ic1iw4kw1", "--attr-sparkle is not supported"),
        ("--pool --engine=gpu ic1iw4kw1", "--engine=gpu"),
        ("--pool --stag=axb ic1iw4kw1", "--stag"),
        ("--pool --dt=f7 ic1iw4kw1", "--dt"),
        ("--pool --alg=avg_np ic1iw4kw1pw1", "invalid"),
        ("--reduction --alg=norm_lp_max --sdt=s8 2x2:1x1", "invalid"),
        ("--rnn --alg=VANILLA_AUGRU l2sic4", "invalid"),
        ("--rnn --skip-nonlinear=true sic4", "--skip-nonlinear"),
        ("--conv --attr-post-ops=dw:k3 ic1oc1ih4kh1", "--attr-post-ops"),
        ("--matmul 1000000x1000000:1000000x1000000", "too large"),
    ],
)
def test_skipped_cases_say_why(line, reason):
    cases, (skipped,) = benchdnn.from_command(line)
    assert not cases
    assert skipped.text == line
    assert reason in skipped.reason


@pytest.mark.parametrize("line", ["--pool ih4kh1", "--conv ic0oc1iw1kw1", "--matmul 3x4", "--rnn sic4dlc4"])
def test_a_bad_descriptor_is_an_error(line):
    with pytest.raises(dnnl.ArgumentError, match=r"the benchdnn line: bad \w+ problem"):
        benchdnn.from_command(line)


@pytest.mark.parametrize("line", LINES)
def test_the_printed_line_gives_the_case_back(line):
    cases, skipped = benchdnn.from_command(line)
    assert cases
    assert not skipped
    assert [one(benchdnn_line(case)).id for case in cases] == [case.id for case in cases]


@pytest.mark.parametrize("kind", ["pooling", "reduction", "convolution", "matmul", "vanilla_lstm", "lbr_gru"])
def test_the_printed_line_of_a_suite_case_has_its_sizes_and_types(kind):
    def arguments(case):
        desc = describe(case, dnnl.load())
        return {role: (tensor.dims, tensor.data_type) for role, tensor in (desc.inputs | desc.outputs).items()}

    compared = 0
    for seed in range(25):
        case = FAMILIES[kind].draw(Draw(f"{kind}{seed}"))
        with contextlib.suppress(dnnl.Error):
            if line := benchdnn_line(case):
                ours, theirs = arguments(case), arguments(one(line))  # benchdnn adds a cell's optional states
                assert ours.items() - theirs.items() <= {("workspace", ours.get("workspace"))}, line
                compared += 1
    assert compared >= 5


def test_kinds_without_a_driver_have_no_line():
    assert benchdnn_line(FAMILIES["softmax"].draw(Draw("softmax"))) is None


@pytest.mark.parametrize(
    "attributes",
    [
        {"rnn_data_qparams": [64, 64]},
        {"post_ops": [{"kind": "Depthwise", "algorithm": "relu"}]},
        {"post_ops": [{"kind": "Sum"}, {"kind": "Eltwise", "algorithm": "relu", "gamma": 2}]},
        {"scales": {"weights": {"values": [1] * 5, "axes": [1], "stride": 2}}},
    ],
    ids=str,
)
def test_there_is_no_line_if_it_would_leave_out_an_attribute(attributes):
    case = one("--matmul 3x4:4x5")
    assert benchdnn_line(dataclasses.replace(case, attributes={"fpmath_mode": "strict", "post_ops": []}))
    assert benchdnn_line(dataclasses.replace(case, attributes=attributes)) is None


@given(st.randoms(use_true_random=True))
def test_a_mutated_line_gives_cases_or_our_error(random):
    for line in LINES:
        other, at = random.choice(LINES), random.randrange(len(line))
        start = random.randrange(len(other))
        insert = random.choice(["", "0", ":", "x", "+", "-1", "9" * 20, other[start : start + random.randrange(20)]])
        with contextlib.suppress(dnnl.ArgumentError):
            cases, skipped = benchdnn.from_command(line[:at] + insert + line[at + random.randrange(6) :])
            assert cases or skipped
            assert all((benchdnn_line(case) or "benchdnn").startswith("benchdnn") for case in cases)


def test_conform_runs_every_driver(build, tmp_path):
    arguments = [f"--benchdnn={line}" for line in LINES]
    status = main(["conform", "--library", str(build("3.2").path), "--json", str(tmp_path / "r.json"), *arguments])
    results = json.loads((tmp_path / "r.json").read_text())["results"]
    assert status == 0
    passed = {result["case"] for result in results if result["status"] == "passed"}
    assert passed == {case.id for line in LINES for case in benchdnn.from_command(line)[0]}
