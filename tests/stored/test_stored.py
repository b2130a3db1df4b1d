"""What users stored with a release opens, whole, in every later one. Add a sample for each new format; change none."""

import json
import pickle
from pathlib import Path

import numpy as np

import dnnl_ffi as dnnl
from dnnl_ffi import conformance
from dnnl_ffi.cli import main
from dnnl_ffi.conformance.runner.suites import find_case

REPORT = Path(__file__).with_name("conformance-1.json")


def test_a_report_of_format_1_loses_nothing(tmp_path, capsys):
    conformance.load(REPORT).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(REPORT.read_text())
    assert main(["report", str(REPORT), "--baseline", str(REPORT), "--html", str(tmp_path / "page.html")]) == 0
    assert "PASS. 3 cases; results by kernel: 4 known, 5 passed" in capsys.readouterr().out


def test_its_cases_can_be_rerun():
    ids = sorted({result["case"] for result in conformance.load(REPORT).results})
    assert [find_case(name).id for name in ids] == ids


def test_weights_pickled_in_format_1_still_run():
    # Not a whole pickle, since NumPy's arrays in one do not open in an older NumPy.
    kind = pickle.loads(b"cdnnl_ffi.functional.rnn_weights\nRnnWeights\n.")
    zeros, weights = np.zeros((1, 3, 1), np.float32), kind.__new__(kind)
    cell = {"weights_layer": zeros, "weights_iter": zeros, "bias": zeros[0]}
    weights.__setstate__({"format": 1, "layers": [[cell]], "mixes": False, "backwards": True})
    y, _ = dnnl.gru(np.zeros((2, 1, 1), np.float32), weights, np.ones((1, 1, 1, 1), np.float32))
    assert y.ravel().tolist() == [0.25, 0.5]


def test_the_failures_of_a_report_of_format_1_are_rerun_by_their_ids(capsys):
    assert main(["conform", "--from-report", str(REPORT), "--list"]) == 0
    assert capsys.readouterr().out.split() == [
        "augru-backward-f32-tnc-1x1x1-a8d091d2",
        "pooling-max-f32-nwc-1x2x1-3216406c",
    ]
