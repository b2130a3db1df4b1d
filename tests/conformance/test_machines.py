"""Reports tell CPUs apart, and merging keeps them apart."""

import json

import pytest

from dnnl_ffi import conformance
from dnnl_ffi.conformance.report.machine import machine
from tests.processes import ROOT

N1 = {"architecture": "aarch64", "cpu": "Arm implementer 0x41, part 0xd0c", "features": ["asimd"], "cpus": 4}
V1 = N1 | {"cpu": "Arm implementer 0x41, part 0xd40", "features": ["asimd", "sve"], "sve_bits": 256}


@pytest.fixture
def report(tmp_path):
    """Writes a report of one case."""

    def write(cpu, case="a", status="passed", shards=(), isa="aarch64"):
        result = {"target": "oneDNN 3", "primitive": "sum", "case": case, "implementation": "ref", "status": status}
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        builds = [{"target": "oneDNN 3", "isa": isa}]
        conformance.Results([result | {"defect": None}], builds, cpu, shards=list(shards)).save(path)
        return path

    return write


def test_this_cpu_is_described():
    assert {"sse4_1", "asimd"} & set(machine()["features"]) and machine()["cpu"] != machine()["architecture"]


@pytest.mark.parametrize(
    ("cpu", "isa"),
    [(N1, "aarch64"), (V1 | {"sve_bits": 128}, "aarch64"), (V1 | {"features": ["bf16"]}, "aarch64"), (V1, "capped")],
)
def test_different_cpus_stay_different_columns(report, tmp_path, cpu, isa):
    first, second = report(V1), report(cpu, status="failed", isa=isa)
    merged = conformance.load(first, second)
    assert [each["status"] for each in merged.results] == ["passed", "failed"]
    assert [each["target"] for each in merged.results] == [build["target"] for build in merged.builds]
    assert [build["machine"] for build in merged.builds] == [V1, cpu]
    merged.save(tmp_path / "merged")
    assert vars(conformance.load(tmp_path / "merged", second, first)) == vars(merged)


def test_shards_merge_only_with_those_of_like_machines(report):
    first = report(V1, shards=["1/2"])
    whole = conformance.load(first, report(V1 | {"cpus": 64, "python": "3.14"}, "b", shards=["2/2"]))
    assert [build["target"] for build in whole.builds] == ["oneDNN 3"] and "only shard" not in str(whole)
    halves = str(conformance.load(first, report(N1, "b", shards=["2/2"])))
    assert f"only shard 2/2 of oneDNN 3 on {N1['cpu']}" in halves and "only shard 1/2 of" in halves


def test_a_baseline_is_compared_on_the_same_cpu_if_it_has_it(report, command, tmp_path):
    conformance.load(report(V1), report(N1, status="failed")).save(tmp_path / "both")
    text = command("report", report(N1), "--baseline", tmp_path / "both")[1]
    assert text.count("Changes,") == 1 and "failed (unknown) -> passed" in text
    text = command("report", report(N1), "--baseline", report(V1, status="failed"))[1]
    assert f"256-bit SVE -> oneDNN 3 on {N1['cpu']}:" in text and "failed (unknown) -> passed" in text


def test_a_baseline_that_says_less_of_its_cpu_still_compares(command, tmp_path):
    old = ROOT / "tests/stored/conformance-1.json"
    later = json.loads(old.read_text())
    later["machine"]["features"] = ["avx2"]
    (tmp_path / "later").write_text(json.dumps(later))
    assert "oneDNN 3.2.0 -> oneDNN 3.2.0:\n  none" in command("report", tmp_path / "later", "--baseline", old)[1]
