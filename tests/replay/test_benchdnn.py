import contextlib
import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi._cases.benchdnn import DRIVERS
from dnnl_ffi._cases.benchdnn_writer import benchdnn_line
from dnnl_ffi._cases.case import Tensor
from dnnl_ffi._cases.operations import BY_DRIVER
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
    "--binary --alg=MUL --sdt=s8:f32 --ddt=s8 --stag=axb:any --inplace=true --attr-scales=src:common:0.5 2x5x3:1x5",
    "--bnorm --dir=FWD_D,BWD_DW --flags=CHR --tag=axb mb3ic5ih2eps1e-05_n'a:b'",
    "--bnorm --dir=BWD_D --flags=G ic5",
    "--concat --sdt=s8 --ddt=f32 --stag=axb --dtag=abx --attr-scales=msrc1:common:2 2x3x4:2x5x4:2x1x4",
    "--deconv --dir=FWD_B,BWD_D,BWD_WB g2ic4oc6_ih3oh6kh3sh2",
    "--eltwise --dir=FWD_I,BWD_D --alg=elu_dst --alpha=2 --inplace=true 3x5",
    "--ip --dir=FWD_B,BWD_W --stag=axb ic3ih2oc4",
    "--lnorm --dir=BWD_DW --flags=CH --stat_tag=undef,abx 2x3x8",
    "--lrn --alg=WITHIN --dir=BWD_D ic3ih4ls3alpha0.5",
    "--prelu --dir=BWD_DW --stag=axb:abx 2x3x4:1x3",
    "--reorder --ddt=s8 --dtag=xba --attr-scales=src:per_dim_1 --attr-zero-points=dst:common:2 2x3x4",
    "--reorder --runtime-dim-mask=63 --dtag=axb --attr-scales=,src:per_dim_1 2x3x4",
    "--resampling --alg=linear --dir=FWD_D,BWD_D ic3ih3oh5",
    "--shuffle --group=2 --axis=2 2x3x6",
    "--softmax --alg=LOGSOFTMAX --dir=BWD_D --axis=0 3x5",
    "--sum --sdt=f32:s8:u8 --stag=axb --scales=0.5 --dtag=undef,any 2x3x4",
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


def test_defaults_of_the_other_drivers():
    assert one("--bnorm ic3id2").tensors["src"] == Tensor((2, 3, 2, 2, 2), "f32", "abcde")
    assert one("--gnorm g2ic4").settings == {
        "groups": 2,
        "epsilon": 1 / 16,
        "flags": [],
        "prop_kind": "forward_training",
    }
    assert [one("--lrn ic3").settings[name] for name in ("local_size", "alpha", "beta", "k")] == [5, 2**-13, 0.75, 1]
    assert one("--deconv ic1oc1iw4kw3sw2pw1").tensors["dst"].dims == (2, 1, 7)
    derived = one("--deconv ic1oc1iw4ow8kw3sw2").settings
    assert (derived["padding_l"], derived["padding_r"]) == ([0], [1])
    assert one("--binary --alg=SELECT 4x1:1x3").tensors["src2"] == Tensor((4, 1), "s8", "ab")
    assert list(one("--concat 2x3:2x4").tensors) == ["src0", "src1"]  # the library describes dst
    assert one("--lnorm --tag=axb 2x3x4").tensors["dst"].layout == "any"
    assert one("--gnorm --tag=axb g1ic3iw4").tensors["dst"].layout == "acb"
    assert one("--ip --attr-post-ops=linear:2:1:3 ic1oc1") == one("--ip --attr-post-ops=linear:2:1 ic1oc1")


def test_every_driver_is_declared():
    assert sorted(DRIVERS) == sorted(BY_DRIVER) == list(benchdnn.DRIVERS)


def test_gaps_and_data_types_of_cells():
    strided = one("--rnn --trivial-strides=false t3sic4").tensors
    assert (strided["src_layer"].layout, strided["src_iter"].layout) == ((9, 4, 1), (10, 10, 5, 1))
    mixed = one("--rnn --alg=VANILLA_LSTM --cfg=f32u8f32u8 sic4").tensors
    assert [mixed[role].data_type for role in ("src_iter", "src_layer", "weights_iter")] == ["f32", "u8", "s8"]


def test_channels_are_counted_where_each_driver_has_them():
    assert one("--matmul --attr-scales=wei:per_oc 2x3x4:2x4x5").attributes["scales"]["weights"]["axes"] == [2]
    assert one("--lnorm --attr-post-ops=add:f32:per_oc 2x3x4").attributes["post_ops"][0]["src1"].dims == (1, 1, 4)
    assert one("--conv --attr-scales=wei:per_oc g2ic4oc6iw3kw1").attributes["scales"]["weights"]["axes"] == [0, 1]


@pytest.mark.parametrize(
    "pasted",
    [
        "run: --conv --attr-scales=wei:per_oc --attr-post-ops=sum+relu ic4oc8iw5kw1",
        "--conv --attr-oscale=per_oc:2.25 --attr-post-ops='sum;relu' ic4oc8iw5kw1",
        """./benchdnn --conv --attr="oscale=per_oc:2.25;post_ops='sum;relu';" ic4oc8iw5kw1""",
    ],
)
def test_lines_as_older_versions_and_the_verbose_mode_print_them(pasted):
    assert one(pasted) == one("--conv --attr-scales=wei:per_oc --attr-post-ops=sum+relu ic4oc8iw5kw1")


def test_a_list_says_what_it_leaves_out(capsys):
    assert main(["conform", "--list", "--benchdnn", "--reorder --oflag=,zp_comp:1 2x3 4x5"]) == 0
    listed, remarks = capsys.readouterr()
    assert len(listed.split()) == 2
    assert "left out 2 problem(s), such as --reorder --oflag=zp_comp:1 2x3: --oflag is not supported" in remarks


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
        ("--softmax --inplace=true --ddt=s8 2x2", "invalid"),
        ("--eltwise --dir=BWD_D --inplace=true 2x2", "invalid"),
        ("--reorder --attr-zero-points=src:common:1 2x2", "invalid"),
        ("--bnorm --flags=M ic2", "--flags"),
        ("--sum --sdt=f32:f32 --stag=ab:ab:ab 2x2", "--stag"),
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


@pytest.mark.parametrize(
    "line",
    ["--pool ih4kh1", "--conv ic0oc1iw1kw1", "--matmul 3x4", "--rnn sic4dlc4", "--gnorm ic4", "--resampling ic1ih2ow2"],
)
def test_a_bad_descriptor_is_an_error(line):
    with pytest.raises(dnnl.ArgumentError, match=r"the benchdnn line: bad \w+ problem"):
        benchdnn.from_command(line)


@pytest.mark.parametrize("line", LINES)
def test_the_printed_line_gives_the_case_back(line):
    cases, skipped = benchdnn.from_command(line)
    assert cases
    assert not skipped
    assert [one(benchdnn_line(case)).id for case in cases] == [case.id for case in cases]


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_printed_line_of_a_suite_case_is_the_same_problem(kind):
    def facts(case):
        desc = describe(case, dnnl.load())
        tensors = (desc.inputs | desc.outputs).items()
        if hasattr(desc._problem, "src_layer"):  # benchdnn adds a cell's optional states, and lays them out itself
            return {(role, tensor.dims, tensor.data_type) for role, tensor in tensors if role in case.tensors}
        settings = {name: value for name, value in vars(desc._problem).items() if isinstance(value, str | int | float)}
        settings.pop("epsilon" if kind == "layer_normalization" else "", None)  # benchdnn has its own
        sized = {(role, tensor.dims, tensor.data_type) for role, tensor in tensors}
        laid_out = {(role, tensor) for role, tensor in tensors if 1 not in tensor.dims and role != "workspace"}
        return {*settings.items(), *case.in_place.items(), *sized, *laid_out}

    written = 0
    for seed in range(20):
        case = FAMILIES[kind].draw(Draw(f"{kind}{seed}"))
        if line := benchdnn_line(case):
            written += 1
            with contextlib.suppress(dnnl.UnimplementedError, dnnl.DefectError):
                assert not facts(case) - facts(one(line)), line
    assert written >= 8


@pytest.mark.parametrize(
    "changes",
    [
        {"tensors": {"src": Tensor((2, 3, 4), "f32", "ncw"), "dst": Tensor((2, 3, 4), "f32", "nwc")}},
        {"tensors": {"src": Tensor((2, 3, 4), "f32", (24, 8, 1))}},
        {"tensors": {"src": Tensor((2, 3, 4)), "dst": Tensor((2, 3, 4), "bf16")}},
        {"backward": "LrnBackward", "backward_tensors": {"diff_dst": Tensor((2, 3, 4), "f32", "acb")}},
        {"tensors": {"src": Tensor((2, 3, 0))}},
        {"offsets": {"src": 1}},
        {"in_place": {"dst": "src"}},
    ],
    ids=str,
)
def test_there_is_no_line_if_it_would_have_other_tensors(changes):
    case = one("--lrn ic3iw4")
    assert benchdnn_line(case)
    assert benchdnn_line(dataclasses.replace(case, **changes)) is None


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
    for line in random.sample(LINES, 8):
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
