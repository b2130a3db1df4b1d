"""The example and the benchmark, on the fallback. .ci/run also runs the example on each real ACL."""

import os

import pytest

import acl_ffi as acl

pytestmark = pytest.mark.skipif(acl.backend().name == "acl", reason="they need packages that the Arm systems lack")


def test_mobilenet_agrees_with_onednn_and_knows_the_photograph(tmp_path, capsys):
    from examples import acl_mobilenet

    inputs = str(tmp_path / "inputs.npz")
    try:
        acl_mobilenet.main(["--save", inputs])
    except SystemExit as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"the weights cannot be downloaded: {error}")
    acl_mobilenet.main(["--load", inputs])
    printed = capsys.readouterr().out
    assert "the NumPy fallback, not ACL" in printed
    assert "military uniform" in printed
    for content in b"", b"PK\3\4", b"text":
        (tmp_path / "inputs.npz").write_bytes(content)
        with pytest.raises(SystemExit, match="a file that --save wrote"):
            acl_mobilenet.main(["--load", inputs])


def test_the_benchmark_never_times_the_fallback_and_its_contenders_agree(capsys):
    pytest.importorskip("torch", reason="the peers are optional: pip install '.[peers]'")
    from benchmarks import acl as benchmark
    from benchmarks.harness import measure

    assert benchmark.groups() == []
    assert "ACL is not timed" in capsys.readouterr().out
    for group in benchmark.every_group():
        measure(next(group.cases), rounds=0)  # which only compares the results
