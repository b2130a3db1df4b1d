import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi.formats import benchdnn
from dnnl_ffi.formats.benchdnn import Problem, read_batch, read_command
from dnnl_ffi.formats.descriptors import WINDOW, Axis, read_sizes, read_window, write_window
from dnnl_ffi.formats.lines import MAX_LINE_LENGTH


def expanded(line):
    return [str(problem).removeprefix("--pool ") for problem in read_command(line, "pool")]


def window(text):
    return read_window(read_sizes(text, "", WINDOW))


@pytest.mark.parametrize(
    ("line", "problems"),
    [
        ("--dt=s8 A B --dt=u8 C", ["--dt=s8 A", "--dt=s8 B", "--dt=u8 C"]),
        ("--mb=1,2 --tag=,axb A", ["--mb=1 A", "--mb=1 --tag=axb A", "--mb=2 A", "--mb=2 --tag=axb A"]),
        ("--mb=1 --dt=s8 --mb= A", ["--dt=s8 A"]),
        ("--engine=gpu --mb=1 --reset A", ["--engine=gpu A"]),
        ("--skip-impl=ref,simple A", ["--skip-impl=ref,simple A"]),
        ("--mode=P -v5 --max-ms-per-prb=10 --perf-template=a,b A", ["A"]),
        ("$ ONEDNN_VERBOSE=1 ./tests/benchdnn/benchdnn --pool \\\n  --mb='3' A", ["--mb=3 A"]),
        ("7:FAILED (errors:1 total:8) __REPRO: --pool --mb=3 A", ["--mb=3 A"]),
        ("--mb=3 ic1_n'from_benchdnn'", ["--mb=3 ic1_nfrom_benchdnn"]),
    ],
)
def test_command_lines(line, problems):
    assert expanded(line) == problems


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_batch_files(tmp_path, encoding, newline):
    (tmp_path / "shapes").mkdir()
    files = {
        "top": "# lists\n--mb=1, \\\n  # inside\n  2,\\\n 3 --batch=shapes/inner  # --dt=s8\nC --reset --batch=leaf\n",
        "shapes/inner": "A#1 --mb=4\n--batch=leaf",
        "shapes/leaf": "B",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding, newline=newline)
    found = [(problem.options.get("mb"), problem.descriptor) for problem in read_batch(tmp_path / "top", "pool")]
    assert found == [("1", "A#1"), ("2", "A#1"), ("3", "A#1"), ("4", "B"), ("4", "C"), (None, "B")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["--batch=0"], "0, line 1: 0 includes itself"),
        (["A --batch=1", "\n--batch=./0"], "1, line 2: 0 includes itself"),
        ([f"--batch={n + 1}" for n in range(40)], "nest over 32"),
        ([*(f"--batch={n + 1} " * 10 for n in range(20)), ""], "words"),
        ([" ".join(f"--o{n}=0,1,2,3,4,5,6,7,8,9" for n in range(30)) + " A"], "over 250,000 problems"),
        ([" ".join(f"--o{n}=0" for n in range(99))], "over 64 options"),
        (["A" * (MAX_LINE_LENGTH + 1)], "characters"),
        (["\x7fELF\0"], "binary"),
        (["--batch=absent"], "no batch file 'absent'"),
        (["--mb=2 # A"], "no problem"),
        (["--mb 2"], "--name=value"),
        (["--conv A"], "driver conv, not pool"),
        (["--brgemm A"], "brgemm is not supported"),
    ],
)
def test_refusals(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(benchdnn, "MAX_WORDS", 10_000)
    for number, text in enumerate(files):
        (tmp_path / str(number)).write_text(text)
    with pytest.raises(dnnl.ArgumentError, match=message):
        read_batch(tmp_path / "0", "pool")


@pytest.mark.parametrize(
    ("line", "message"),
    [("A", "--driver"), ("--pool 'A", "quotation"), ("DNNL_MAX_CPU_ISA=AVX2 benchdnn --pool A", "--isa")],
)
def test_refused_command_lines(line, message):
    with pytest.raises(dnnl.ArgumentError, match=message):
        read_command(line)


@pytest.mark.parametrize(
    ("text", "axes", "right"),
    [
        ("iw10kw3", [(10, 8, 3, 1, 0, 0)], 0),
        ("ih10_kh3sh2ph1", [(10, 5, 3, 2, 0, 1)] * 2, 0),
        ("id9od9kd3dd1", [(9, 9, 3, 1, 1, 2)] * 3, 2),
        ("iw8ow4kw3sw2", [(8, 4, 3, 2, 0, 0)], 1),
        ("iw8ow4kw1sw2", [(8, 4, 1, 2, 0, 0)], -1),  # half of -1 is 0 in C
        ("iw2kw3sw2", [(2, 1, 3, 2, 0, 0)], 1),
        ("iw7kw2ih5kh1", [(5, 5, 1, 1, 0, 0), (7, 6, 2, 1, 0, 0)], 0),
    ],
)
def test_derived_sizes(text, axes, right):
    assert window(text) == axes
    assert window(text)[-1].right == right


@pytest.mark.parametrize("text", ["", "iw4", "iw4kw9", "iw4kw1sw0", "id4kd1iw4kw1", "iw-4kw1", "iw4kw", "iw4qw1"])
def test_bad_windows(text):
    with pytest.raises(dnnl.ArgumentError):
        window(text)


@given(st.lists(st.builds(Axis, *[st.integers(1, 99)] * 4, *[st.integers(0, 9)] * 2), min_size=1, max_size=3))
def test_a_printed_window_is_parsed(axes):
    assert window(write_window(axes)) == axes


words = st.text("ab1:+*.'\"$;_ ", min_size=1, max_size=8)


@given(st.sampled_from(benchdnn.DRIVERS), st.dictionaries(st.sampled_from(["dt", "attr-scales", "new"]), words), words)
def test_a_printed_problem_is_parsed(driver, options, descriptor):
    problem = Problem(driver, options, descriptor)
    assert [found._replace(source="") for found in read_command(str(problem))] == [problem]


@given(st.lists(st.sampled_from(["--mb=1,2", "--reset", "--batch=", "\\", "#", "\n", " ", "A", "-"]) | st.text()))
def test_any_text_gives_problems_or_our_error(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "batch"
    path.write_text("".join(parts), "utf-8")
    for read, source in [(read_batch, path), (read_command, "".join(parts))]:
        with contextlib.suppress(dnnl.ArgumentError):
            assert all(problem.driver == "pool" for problem in read(source, "pool"))
