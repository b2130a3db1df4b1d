"""The default suite has large cases, threads, views and sequences, and finds with them what small cases cannot.

No test here demands that these cases pass: on a CPU that was not surveyed, they may show defects that are not listed.
"""

import functools
import math

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._cases import build as builders
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import LONG_MANTISSAS, DataGenerator, Draw
from dnnl_ffi.conformance.runner.pool import Pool
from dnnl_ffi.conformance.runner.run import run_work
from dnnl_ffi.conformance.vendors import Target
from dnnl_ffi.conformance.vendors.onednn import vendor as onednn
from dnnl_ffi.defects._conditions import odd_unit_axes
from tests.cpus import is_surveyed

DEFECTS = {defect.id: defect for defect in dnnl.defects.DEFECTS}


@functools.cache
def drawn(family, name, limit=1000):
    """The first cases that the default suite has from one stream."""
    [stream] = (each for each in FAMILIES[family].streams if each.name == name)
    return [stream.draw(Draw(f"{family} {name} {number}")) for number in range(min(stream.counts[1], limit))]


def strided_descs(cases):
    tensors = [tensor for case in cases for tensor in case.tensors.values()]
    return [dnnl.MemoryDesc(each.dims, layout=each.layout) for each in tensors if isinstance(each.layout, list)]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_large_cases_threads_views_and_sequences(family):
    large = drawn(family, "networks", 20)
    assert max(math.prod(tensor.dims) for case in large for tensor in case.tensors.values()) >= 10**5
    threads = {case.threads for case in [*large, *drawn(family, "shapes", 30), *drawn(family, "threads", 20)]}
    assert threads >= {1, 3} and threads & {16, 32}
    assert any(map(odd_unit_axes, strided_descs(drawn(family, "unit axes", 20))))
    assert not all(desc._is_dense for desc in strided_descs(drawn(family, "slices", 20)))
    assert any(len(case.after) > 1 for case in drawn(family, "cache", 20))


def test_a_known_overrun_that_misses_the_fences_still_ends_its_worker(build):
    src = Tensor((2, 2, 1, 2), "f32", (4, 2, 2**12, 1))  # the reference kernel steps from row to row by 16 KiB
    case = Case("SoftmaxForward", {"src": src}, {"algorithm": "log", "axis": 3})
    with Pool(Target(str(build("3.2").path), threads=2), onednn.check, timeout=120) as pool:
        [outcome] = pool.run([{"case": case.to_json(), "only": ["ref:any"]}])
    assert outcome.ending != "done"


def test_softmax_runs_along_a_vocabulary():
    assert max(case.tensors["src"].dims[case.settings["axis"]] for case in drawn("softmax", "networks")) > 10**5


def test_sums_of_gradients_are_exact_in_f32_but_not_in_bf16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    data = DataGenerator(LONG_MANTISSAS, {"diff_dst": dnnl.MemoryDesc((2, 500))}, np.random.default_rng(0))
    gradients = FAMILIES["lrn"].inputs(None, data)["diff_dst"]
    assert np.array_equal(gradients.astype(bfloat16), gradients)
    assert not np.array_equal(gradients.sum(0).astype(bfloat16), gradients.sum(0))
    assert {case.fill for case in drawn("pooling", "gradients")} == {LONG_MANTISSAS}


@pytest.mark.parametrize("name", ["matmul-batch-long-sum", "matmul-batch-transposed-sum"])
def test_drawn_matmuls_meet_the_conditions_of_defects_that_need_threads_and_a_long_sum(build, name):
    """These defects show only with AVX-512, so no kernel runs."""

    def meets_condition(case):
        problem = builders.forward_op(case, build("3.2"))._problem()
        problem = problem.replace(attributes=builders.attributes(case, build("3.2")), threads=case.threads or 2)
        return DEFECTS[name]._when.condition(problem.replace(chosen=problem.tensors()))

    plain = [case for case in drawn("matmul", "networks") if len(case.tensors["src"].dims) == 3]
    assert any(case.tensors["src"].data_type == "f32" and meets_condition(case) for case in plain)


def defects_found(library, cases):
    if not is_surveyed(library):
        pytest.skip(f"with {library.isa}, other kernels run")
    return {result["defect"] for result in run_work({Target(str(library.path), threads=2): cases}, 120).results}


def test_the_layers_of_networks_show_a_defect_of_large_deconvolutions(build):
    cases = [case for case in FAMILIES["deconvolution"].corners("default") if case.tensors["src"].dims[1] >= 512]
    assert "deconvolution-split-window" in defects_found(build("3.2"), cases)


@pytest.mark.parametrize("through_cache", [False, True])
def test_views_show_a_defect_of_single_images(build, through_cache):
    cases = [case for case in drawn("binary", "residuals") if bool(case.after) == through_cache]
    assert "binary-single-image-stride" in defects_found(build("3.2"), cases)
