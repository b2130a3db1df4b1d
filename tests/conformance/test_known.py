"""Each known defect has a case that shows it, and a model that takes no other wrong result for it."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from acl_ffi.operators.pooling import defects as acl_defects
from dnnl_ffi import conformance
from dnnl_ffi._cases import build as _build
from dnnl_ffi._core.arrays import dtype_of
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.acl_pooling import FAMILY as ACL_FAMILY
from dnnl_ffi.conformance.families.acl_pooling import witnesses as acl
from dnnl_ffi.conformance.families.family import DataGenerator
from dnnl_ffi.conformance.families.known import WITNESSES
from dnnl_ffi.conformance.families.shared.models import Failure
from dnnl_ffi.conformance.runner.compare import compare, prefill
from dnnl_ffi.conformance.runner.suites import suite_cases
from dnnl_ffi.conformance.vendors.acl import pooling as _check_acl
from dnnl_ffi.conformance.vendors.onednn.execution import fill
from dnnl_ffi.conformance.vendors.onednn.kernels import Kernel
from tests.conformance.conftest import labels
from tests.cpus import is_surveyed, kind_of_cpu

BUILDS = ("3.13", "3.2", "2.6.0", "2.4")
DEFECTS = {defect.id: defect for defect in dnnl.defects.DEFECTS}
CASES = {name: witness.case for name, witness in WITNESSES.items() if witness.suite == "smoke"}
MODELS = {name: witness.model for name, witness in WITNESSES.items() if witness.model}


def test_every_defect_has_an_effect_and_a_witness():
    assert WITNESSES.keys() == {*MODELS, *(name for name in DEFECTS if DEFECTS[name]._faults)} == DEFECTS.keys()
    assert {name for name, defect in DEFECTS.items() if defect.kind == "intended"} <= MODELS.keys()


def test_each_witness_of_acl_meets_the_condition_of_its_defect():
    assert acl.WITNESSES.keys() == {defect.id for defect in acl_defects.DEFECTS}
    for defect in acl_defects.DEFECTS:
        for case in acl.WITNESSES[defect.id].cases:
            problem = _check_acl._problem(case)
            window = _check_acl._windows(problem, case)[-1]
            situation = acl_defects.Case(problem, case.settings["route"], window, finite=case.fill != "special")
            assert defect.condition(problem, situation), defect.id


def has(library, name):
    return DEFECTS[name]._when.has_build(library.version)


@pytest.mark.parametrize("name", [name for name, witness in WITNESSES.items() if witness.isa or witness.threads])
def test_a_witness_that_needs_options_shows_its_defect_with_them(build, name):
    """The other witnesses are checked as part of the smoke suite, in test_builds.py."""
    witness, library = WITNESSES[name], next(each for each in map(build, BUILDS) if has(each, name))
    if not witness.cpus & kind_of_cpu(library):
        pytest.skip(f"it does not show with {library.isa}")
    results = conformance.run(library, cases=witness.case.id, isas=witness.isa, threads=witness.threads)
    assert results.ok, str(results)
    if not any(name in labels(result) for result in results.results):
        assert not is_surveyed(library)
        pytest.xfail(f"the witness came out right with {library.isa}")


def share_refused(got, model):
    refused = sum(fault["count"] for role in got for fault in compare(role, got[role], model[role]).faults)
    return refused / sum(values.size for values in got.values())


# Threads race over every sum of the first, which its model only bounds. The witness of the second is an error.
UNMODELLED = {"convolution-backward-strided-copy", "inner-product-backward-column-major"}


@pytest.mark.parametrize("name", sorted(MODELS.keys() - UNMODELLED))
def test_a_model_holds_most_elements_to_a_value(build, name):
    """Else a new fault under the same condition would take its label. No kernel runs: the outputs are noise."""
    defect, case = DEFECTS[name], CASES[name]
    library = next((each for each in map(build, BUILDS) if has(each, name)), build(BUILDS[0]))
    family, rng = FAMILIES[case.primitive], np.random.default_rng(0)
    with dnnl.defects.unguarded(), np.errstate(all="ignore"):
        try:
            forward = dnnl.PrimitiveDesc(_build.forward_op(case, library), _build.attributes(case, library))
        except dnnl.UnimplementedError:
            assert not WITNESSES[name].cpus & kind_of_cpu(library)
            pytest.skip(f"there is no kernel for its data types with {library.isa}")
        first = dnnl.PrimitiveDesc(_build.backward_op(case, forward)) if case.backward else forward
        kernels = [Kernel(case, desc, forward) for desc in first.implementations()]
        # The first will do for a build or a CPU whose kernels do not have the defect.
        kernel = next((each for each in kernels if defect in dnnl.defects.find(each.problem)), kernels[0])
        problem, outputs, inputs = kernel.problem, kernel.sized(kernel.outputs), fill(family, kernel)
        if "dst" in kernel.desc.inputs:  # which the forward would have written
            inputs["dst"] = rng.random(problem.dst.dims)
        got, before = (
            {role: rng.uniform(0, 127, desc.dims).astype(dtype_of(desc.data_type)) for role, desc in outputs.items()}
            for _ in range(2)
        )
        model = MODELS[name](Failure(case, problem, family.reference, inputs, before, got, [name]))
        assert share_refused(got, model) >= 0.5


@pytest.mark.parametrize("padded", [False, True])
def test_the_models_of_acl_hold_most_elements_to_a_value(padded):
    rng, shares = np.random.default_rng(0), {name: [] for name, witness in acl.WITNESSES.items() if witness.model}
    conditions = {defect.id: defect.condition for defect in acl_defects.DEFECTS}
    for case in [*suite_cases("smoke", ["pooling"], "ACL"), *ACL_FAMILY.corners("default")]:
        if "call" in case.settings:  # 3-D pooling
            continue
        problem = _check_acl._problem(case)
        windows = _check_acl._windows(problem, case)
        situation = acl_defects.Case(problem, case.settings["route"], windows[-1])
        for name in shares:
            if conditions[name](problem, situation) and not conditions["empty-window"](problem, situation):
                src = ACL_FAMILY.inputs(problem, DataGenerator(case.fill, {}, rng))["src"]
                with np.errstate(all="ignore"):
                    expected = ACL_FAMILY.reference(problem, {"src": src})
                    dtypes = {"dst": problem.data_type.dtype, "indices": np.dtype(np.uint32)}
                    got = {
                        role: rng.uniform(0, 127, each.values.shape).astype(dtypes[role])
                        for role, each in expected.items()
                    }
                    before = {role: prefill(each, dtypes[role]) for role, each in expected.items()}
                    failure = acl.Failure(problem, src, before, _check_acl._origins(problem, windows), padded)
                    shares[name].append(share_refused(got, acl.WITNESSES[name].model(failure, expected)))
    assert [name for name, each in shares.items() if not each or np.mean(each) < 0.75] == []
