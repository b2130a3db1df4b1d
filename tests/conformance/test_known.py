"""Each known defect has a case that shows it, and a model that takes no other wrong result for it."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from acl_ffi import _defects as acl_defects
from dnnl_ffi import conformance
from dnnl_ffi._cases import build as _build
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.acl_pooling import cases as acl_cases
from dnnl_ffi.conformance.families.acl_pooling import reference as acl_pooling
from dnnl_ffi.conformance.families.acl_pooling import witnesses as acl
from dnnl_ffi.conformance.families.known import MODELS, SIGNALS, WITNESSES
from dnnl_ffi.conformance.families.shared import arm_witnesses as aarch64
from dnnl_ffi.conformance.runner.compare import compare, prefill
from dnnl_ffi.conformance.runner.suites import suite_cases
from dnnl_ffi.conformance.vendors import acl as _check_acl
from dnnl_ffi.conformance.vendors.onednn import _Trial
from tests.conformance.conftest import labels

BUILDS = ("3.13", "3.2", "2.6.0", "2.4")
DEFECTS = {defect.id: defect for defect in dnnl.defects.DEFECTS}


def test_every_defect_has_an_effect_and_a_witness():
    huge = {"pooling-offset-overflow"}  # its case is in the full suite
    assert set(WITNESSES) | huge == {*MODELS, *SIGNALS} == DEFECTS.keys()
    assert {name for kind in FAMILIES.values() for name in kind.documented} <= MODELS.keys()


def has(library, name):
    return DEFECTS[name]._since <= library.version < DEFECTS[name]._before


def test_each_witness_shows_its_defect_on_some_build(build):
    """The defects were found with AVX2 and SSE4.1, so better instruction sets are turned off."""
    libraries, unseen = [build(name) for name in BUILDS], dict(WITNESSES)
    if not libraries[0].isa.startswith(("avx2", "avx512", "avx10")):
        pytest.skip("the defects are those of kernels for x86 with AVX2")
    if not libraries[0].isa.startswith("avx2"):
        # Their fault is an AVX-512 instruction, which this CPU runs.
        del unseen["convolution-depthwise-scaled-sum"], unseen["prelu-weights-register"], unseen["rnn-fpmath-isa"]
    del unseen["group-normalization-backward"]  # of the builds to be had, only Debian's 3.7 for aarch64 has it
    unseen = {name: case for name, case in unseen.items() if name not in aarch64.WITNESSES}  # see test_sve.py
    for library in libraries:
        for isa in ("avx2", "sse41"):
            names = [name for name in unseen if has(library, name) and ("sse41" in name) == (isa == "sse41")]
            if names:
                results = conformance.run(library, cases=[unseen[name].id for name in names], isas=[isa])
                assert results.ok, str(results)
                shown = {(result["case"], name) for result in results.results for name in labels(result)}
                unseen = {name: case for name, case in unseen.items() if (case.id, name) not in shown}
    assert list(unseen) == []


def share_refused(got, model):
    refused = sum(fault["count"] for role in got for fault in compare(role, got[role], model[role]).faults)
    return refused / sum(values.size for values in got.values())


# Threads race over every sum of the first, which its model only bounds. The witness of the second is an error.
UNMODELLED = {"convolution-backward-strided-copy", "inner-product-backward-column-major"}


@pytest.mark.parametrize("name", sorted(MODELS.keys() - UNMODELLED))
def test_a_model_holds_most_elements_to_a_value(build, name):
    """Else a new fault under the same condition would take its label. No kernel runs: the outputs are noise."""
    defect, case = DEFECTS[name], WITNESSES[name]
    library = next((each for each in map(build, BUILDS) if has(each, name)), build(BUILDS[0]))
    trial, rng = _Trial(case, library, {}), np.random.default_rng(0)
    with dnnl.defects.unguarded(), np.errstate(all="ignore"):
        forward = dnnl.PrimitiveDesc(_build.forward_op(case, library), trial.attributes)
        first = dnnl.PrimitiveDesc(_build.backward_op(case, forward)) if case.backward else forward
        kernels = [each for each in first.implementations() if defect._applies(trial._problem(each))]
        kernels.append(first)  # for a build or a CPU whose kernels do not have the defect
        problem = trial._problem(kernels[0])
        outputs = {role: trial._sized(role, desc) for role, desc in kernels[0].outputs.items() if role != "workspace"}
        inputs = trial._fill(problem, forward, kernels[0])
        if "dst" in kernels[0].inputs:  # which the forward would have written
            inputs["dst"] = rng.random(problem.dst.dims)
        got, before = (
            {role: rng.uniform(0, 127, desc.dims).astype(dtype_of(desc.data_type)) for role, desc in outputs.items()}
            for _ in range(2)
        )
        model = MODELS[name](trial.kind.reference, problem.but(got=got, before=before, defects=[name]), inputs)
        assert share_refused(got, model) >= 0.5


@pytest.mark.parametrize("padded", [False, True])
def test_the_models_of_acl_hold_most_elements_to_a_value(padded):
    rng, shares = np.random.default_rng(0), {name: [] for name in acl.MODELS}
    conditions = {defect.id: defect.condition for defect in acl_defects.DEFECTS}
    for case in [*suite_cases("smoke", acl=True), *acl_cases.CASES.corners("default")]:
        problem = _check_acl._problem(case)
        windows = _check_acl._windows(problem, case)
        situation = acl_defects.Case(problem, case.settings["route"], windows[-1])
        for name in shares:
            if conditions[name](problem, situation) and not conditions["empty-window"](problem, situation):
                src = acl_pooling.fill(problem, case.fill, rng)
                with np.errstate(all="ignore"):
                    expected = acl_pooling.reference(problem, src)
                    dtypes = {"dst": problem.data_type.dtype, "indices": np.dtype(np.uint32)}
                    got = {
                        role: rng.uniform(0, 127, each.values.shape).astype(dtypes[role])
                        for role, each in expected.items()
                    }
                    before = {role: prefill(each, dtypes[role]) for role, each in expected.items()}
                    failure = acl.Failure(problem, src, before, _check_acl._origins(problem, windows), padded)
                    shares[name].append(share_refused(got, acl.MODELS[name](failure, expected)))
    assert [name for name, each in shares.items() if not each or np.mean(each) < 0.75] == []
