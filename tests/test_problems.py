"""The typed records refuse a field that their family lacks, and the defects' records name operations that exist."""

import dataclasses
import re

import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import defects, ops

KINDS = [getattr(ops, name) for name in ops.__all__]


@pytest.mark.parametrize("field", ["kernal", "weights", "diff_src"], ids=["misspelt", "another's", "of the backward"])
def test_reading_a_field_that_a_problem_lacks_is_an_error(field):
    problem = ops.PoolingForward(algorithm="max", src=dnnl.MemoryDesc((1, 1, 4)), kernel=2, strides=2)._problem()
    assert (problem.kernel, problem.padding_r, problem.dst.dims) == ((2,), (0,), (1, 1, 2))
    with pytest.raises(AttributeError, match=field):
        getattr(problem, field)


def test_replace_keeps_the_record_and_refuses_an_undeclared_field():
    problem = ops.SoftmaxForward(src=dnnl.MemoryDesc((2, 3)), axis=1)._problem()
    other = problem.replace(axis=0)
    assert (type(other), other.axis, problem.axis) == (type(problem), 0, 1)
    with pytest.raises(AttributeError, match="Softmax problem has no field kernel"):
        problem.replace(kernel=(2,))


@pytest.mark.parametrize("kind", KINDS)
def test_a_record_declares_every_field_of_its_operations(kind):
    assert {field.name for field in dataclasses.fields(kind)} <= kind._record._field_names()


def test_every_defect_is_for_some_operation():
    """A misspelt name would turn a guard off in silence."""
    for defect in defects.DEFECTS:
        names = [kind._name() for kind in KINDS if issubclass(kind._record, defect._when.record)]
        assert any(re.fullmatch(defect._when.ops, name) for name in names), defect.id
