"""Every line here was written for the test. Logs of real builds are read in tests/replay."""

import contextlib
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi.formats.lines import MAX_LINE_LENGTH
from dnnl_ffi.formats.verbose import VerboseRecord

TENSORS = "src_f32::blocked:abcd:f0 dst_f32::blocked:acdb:f0"
BODY = f"cpu,pooling,jit:avx2,forward_inference,{TENSORS},attr-scratchpad:user ,alg:pooling_max,mb1ic8_iw9ow4kw3sw2pw0"
LINE = f"onednn_verbose,exec,{BODY},0.125"
RECORD = VerboseRecord(1, *(field.strip() for field in BODY.split(",")), 0.125, None)
STARTS = [
    "dnnl_verbose,{}exec",
    "onednn_verbose,{}exec",
    "onednn_verbose,{}primitive,exec",
    "onednn_verbose,v1,{}primitive,exec",
]


def only(log):
    assert not log.unreadable
    (record,) = log
    return record


@pytest.mark.parametrize("timestamp", [None, 1700000000123.456])
@pytest.mark.parametrize("start", STARTS)
def test_every_format(start, timestamp):
    line = f"{start.format(f'{timestamp},' if timestamp else '')},{BODY},0.125"
    assert only(dnnl.parse_verbose(line)) == RECORD._replace(timestamp_ms=timestamp)


def test_lines_that_lack_a_field():
    old = only(dnnl.parse_verbose(f"mkldnn_verbose,exec,cpu,reorder,jit:uni,undef,{TENSORS},num:1,2x3x4x5,7.5"))
    assert (old.attributes, old.auxiliary, old.problem, old.time_ms) == ("", "num:1", "2x3x4x5", 7.5)
    gemm = only(dnnl.parse_verbose(f"onednn_verbose,exec,cpu,gemm_api,,undef,{TENSORS},lda:9 ,2x3:3x4,1e-05"))
    assert (gemm.attributes, gemm.auxiliary, gemm.problem, gemm.time_ms) == ("lda:9", "", "2x3:3x4", 1e-5)


def test_kinds_have_their_current_names():
    assert only(dnnl.parse_verbose(LINE.replace(",pooling,", ",pooling_v2,"))) == RECORD


@pytest.mark.parametrize(
    "text",
    [
        f"2025-03-01T10:00:00.1Z [rank 0, pid 7] INFO: {LINE}",
        f"    > {LINE}  ",
        f"- **{LINE}**",
        f"__{LINE}__",
        f"| `{LINE}` |",
        LINE.replace("jit:avx2", "**jit:avx2**"),
        LINE.replace("jit:avx2", "<b>jit:avx2</b>") + "<br>",
        LINE.replace("_", "\\_"),
        LINE.replace(",", ", "),
        LINE.replace("verbose", "\x1b[01;31m\x1b[Kverbose\x1b[m\x1b[K") + "\x1b[0m",
        f"\ufeff{LINE}\r\n",
        f" 10%|#   | 1/10\r 20%|##  | 2/10\r{LINE}\n",
        json.dumps({"log": LINE + "\n", "stream": "stdout"}),
        repr([LINE, "done"]),
        f"{LINE},,\n",
    ],
)
def test_lines_as_people_paste_them(text):
    assert only(dnnl.parse_verbose(text)) == RECORD


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_files_as_people_save_them(encoding, compress, tmp_path):
    path = tmp_path / "model.log"
    path.write_bytes(compress(f"Époque 1\r\n{LINE}\r\n".encode(encoding)))
    for source in (path, path.read_bytes(), io.BytesIO(path.read_bytes())):
        assert only(dnnl.parse_verbose(source)) == RECORD._replace(line=2)


def test_only_executions_become_records():
    lines = [
        "$ ONEDNN_VERBOSE=all python model.py | grep onednn_verbose > log",
        "onednn_verbose,v1,info,oneDNN v3.9.0 (commit 0)",
        "onednn_verbose,v1,cpu,debuginfo,platform,cache",
        "onednn_verbose,v1,info,graph,backend,0:dnnl_backend",
        "onednn_verbose,v1,graph,info,template:operation,engine,partition_id,implementation,exec_time",
        f"onednn_verbose,v1,primitive,create:cache_miss,{BODY},9.5",
        f"onednn_verbose,v1,primitive,create_nested:cache_hit,{BODY},9.5",
        "onednn_verbose,v1,primitive,exec:check,primitive,an argument is unused,file.cpp:1",
        LINE,
    ]
    assert only(dnnl.parse_verbose("\n".join(lines))) == RECORD._replace(line=9)


def test_the_template_names_the_fields():
    names = "engine,primitive,implementation,prop_kind,memory_descriptors,attributes,auxiliary,problem_desc"
    text = f"onednn_verbose,primitive,info,template:operation,exec_time,stream,{names}\n"
    assert only(dnnl.parse_verbose(f"{text}onednn_verbose,exec,0.125,3,{BODY}\n")) == RECORD._replace(line=2)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (LINE[:70], "cut off"),
        (LINE[30:], "start is missing"),
        (LINE.replace("0.125", "0,125"), "decimal comma"),
        (LINE.replace("0.125", "0.12Epoch 2"), "no time"),
        (LINE.replace("0.125", "nan"), "no time"),
        (LINE.replace(",", ";"), "does not start"),
        (LINE.replace("forward_inference", "..."), "prop_kind"),
        (LINE.replace("_iw9ow4", "..."), "problem_desc"),
        (LINE.replace("dst_f32", "loss=0.3 dst_f32"), "memory_descriptors"),
        (LINE.replace("exec", "v2,primitive,exec"), "newer"),
        ("onednn_verbose,v1,graph,exec,cpu,100,conv_post_ops,a;b,,,,larger_partition,dnnl_backend,0.5", "graph"),
        ("mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_nchw out:f32_nhwc,num:1,2x2x2x2,0.5", "0.x"),
        pytest.param("x" * MAX_LINE_LENGTH + LINE, "characters", id="overlong"),
    ],
)
def test_unreadable_lines_are_reported_and_cost_no_other(line, reason):
    log = dnnl.parse_verbose(f"{LINE}\n{line}\n{LINE}\n")
    assert [record.line for record in log] == [1, 3]
    ((number, found, _),) = log.unreadable
    assert number == 2
    assert reason in found
    assert reason in repr(log)


def test_a_line_cut_anywhere_is_reported_or_loses_only_decimals():
    line = f"onednn_verbose,exec,cpu,eltwise,jit:avx2,forward_training,{TENSORS},,alg:eltwise_abs,128x64,123.456"
    for end in range(len("onednn_verbose"), len(line)):
        log = dnnl.parse_verbose(f"start\n{line[:end]}")
        assert len(log) + len(log.unreadable) == 1
        assert all(record.problem == "128x64" and record.time_ms >= 123.4 for record in log)


def test_lines_that_ran_together():
    log = dnnl.parse_verbose(f"{LINE} {LINE[:50]}{LINE}{LINE}\n")
    assert log == [RECORD] * 3
    assert [entry.reason for entry in log.unreadable] == ["it is cut off"]


def test_a_cut_off_gzip_file_gives_what_it_has():
    whole = gzip.compress("".join(f"{LINE}{index}\n" for index in range(5000)).encode())
    log = dnnl.parse_verbose(whole[: len(whole) // 2])
    assert len(log) > 1000
    assert [(entry.line, "gzip" in entry.reason) for entry in log.unreadable] == [(len(log) + 1, True)]


def test_a_log_shows_as_a_table_of_text():
    page = dnnl.parse_verbose(f"{LINE.replace('jit:avx2', '<i>')}\n" * 21)._repr_html_()
    assert "21 executions in 2.625 ms" in page
    assert page.count("&lt;i&gt;") == 20


def test_refusals(tmp_path):
    with pytest.raises(dnnl.ArgumentTypeError, match="text must be"):
        dnnl.parse_verbose(3)
    with pytest.raises(dnnl.ArgumentError, match=r"pass Path\("):
        dnnl.parse_verbose(__file__)
    with pytest.raises(dnnl.ArgumentError, match="line 1 has over"):
        dnnl.parse_verbose(gzip.compress(bytes(66 * MAX_LINE_LENGTH), 1))


records = st.builds(
    VerboseRecord,
    line=st.just(0),
    engine=st.sampled_from(["cpu", "gpu:1", "cpu2gpu"]),
    primitive=st.sampled_from(["convolution", "rnn", "sdpa"]),
    implementation=st.sampled_from(["ref", "conv:any+jit_1x1:avx2", "ocl:gen9:blocked", "matmul-gemm:ref", ""]),
    prop_kind=st.sampled_from(["undef", "backward_data", "forward_training"]),
    tensors=st.sampled_from([TENSORS, "src:f8_e5m2:ap:blocked:aB8b:16x8:f8:zpm1 bia:undef::undef:::"]),
    attributes=st.sampled_from(["", "post_ops:'sum;';", "attr-oscale:0:* attr-post-ops:eltwise_clip:-1:1e+06"]),
    auxiliary=st.sampled_from(["", "alg:eltwise_elu alpha:-0.5 beta:0", "flags:"]),
    problem=st.sampled_from(["7", "2x3:3x4", "*x3:3x*", "g2mb1_ic4oc4_iw5ow5kw1sw1dw0pw0", "mb1ic8ls5beta0.75"]),
    time_ms=st.floats(0, 1e7).map(lambda time: float(f"{time if time > 1e-9 else 0:g}")),
    timestamp_ms=st.none() | st.integers(1, 10**12).map(float),
)


@given(st.lists(records, max_size=4), st.sampled_from(STARTS), st.sampled_from(["", "> ", "12:00:01,5 "]))
def test_what_is_printed_is_parsed(written, start, prefix):
    def printed(record):
        stamp = f"{record.timestamp_ms:f}," if record.timestamp_ms else ""
        return f"{prefix}{start.format(stamp)},{','.join(record[1:9])},{record.time_ms:g}\n"

    log = dnnl.parse_verbose("".join(map(printed, written)))
    assert not log.unreadable
    assert log == [record._replace(line=number) for number, record in enumerate(written, 1)]


@given(st.integers(len("onednn_verbose,"), len(LINE)), st.integers(0, 20), st.text(max_size=6))
def test_a_mutated_line_is_read_or_reported(start, length, insert):
    log = dnnl.parse_verbose(LINE[:start] + insert + LINE[start + length :] + "\n")
    assert log or log.unreadable


@given(st.sampled_from([b"", b"\x1f\x8b\x08", b"\xff\xfe", LINE.encode()]), st.binary(max_size=40))
def test_any_bytes_give_a_result_or_our_error(start, rest):
    with contextlib.suppress(dnnl.Error):
        assert len(dnnl.parse_verbose(start + rest)) <= 1
