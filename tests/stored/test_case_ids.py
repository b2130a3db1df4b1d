"""Every released case id is still in its suites. An id ends in a digest of its case, so its case is unchanged too.

For each family and suite, case-ids-0.1.0.json has the number of `cases`, one `digest` of the ids that are `drawn` at
random, and a short digest of each of the `others` that no smaller suite has. Never change that file: cases may be
added without doing so.
"""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path

import pytest

from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.acl_pooling import FAMILY as ACL_FAMILY
from dnnl_ffi.conformance.families.family import Stream
from dnnl_ffi.conformance.runner import suites

RELEASED = json.loads(Path(__file__).with_name("case-ids-0.1.0.json").read_text())


def digest(text, length):
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def require_released_ids(name, monkeypatch):
    monkeypatch.setattr(suites, "_drawn", functools.cache(suites._drawn))  # so that each case is drawn only once
    acl = name == "acl"
    family, others = ACL_FAMILY if acl else FAMILIES[name], set()
    for suite, released in RELEASED[name].items():
        ids = {case.id for case in suites.suite_cases(suite, ["pooling" if acl else name], "ACL" if acl else "oneDNN")}
        drawn = [suites._drawn(family.draw, f"{family.name} {number}").id for number in range(released["drawn"])]
        assert digest(" ".join(drawn), 16) == released["digest"], "a released draw changed: add a Stream instead"
        assert ids.issuperset(drawn), f"the {suite} suite draws fewer cases"
        others |= set(released["others"].split())
        assert others <= {digest(each, 8) for each in ids}, f"a corner case or a witness is gone from {suite}"
        assert len(ids) >= released["cases"]


@pytest.mark.parametrize("name", RELEASED)
def test_released_ids_are_still_there(name, monkeypatch):
    if name in FAMILIES:  # streams take long to draw, and only add cases, as a test below shows
        monkeypatch.setitem(FAMILIES, name, dataclasses.replace(FAMILIES[name], streams=[]))
    require_released_ids(name, monkeypatch)


def test_what_an_id_leaves_out_means_the_same():
    case = Case.from_json({"op": "Sum", "tensors": {"src0": [[1]]}})
    assert (case.fill, case.backward, case.tensors["src0"][:4]) == ("plain", None, ([1], "f32", None, ()))
    assert case.to_json().keys() == {"op", "tensors"}


def test_a_new_stream_adds_cases_and_moves_none(monkeypatch):
    before = {case.id for case in suites.suite_cases("smoke", ["lrn"])}
    streams = [Stream("more", FAMILIES["lrn"].draw, (5, 5, 5))]
    monkeypatch.setitem(
        FAMILIES, "lrn", dataclasses.replace(FAMILIES["lrn"], streams=[*FAMILIES["lrn"].streams, *streams])
    )
    assert len({case.id for case in suites.suite_cases("smoke", ["lrn"])} - before) == 5
    require_released_ids("lrn", monkeypatch)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("sum", {"draw": lambda draw: Case("Sum", {"src0": Tensor((draw.integer(1, 9),))})}),
        ("sum", {"counts": (10, 150, 999)}),
        ("pooling", {"corners": lambda suite: ()}),
    ],
)
def test_a_lost_id_is_noticed(name, change, monkeypatch):
    monkeypatch.setitem(FAMILIES, name, dataclasses.replace(FAMILIES[name], **change))
    with pytest.raises(AssertionError):
        require_released_ids(name, monkeypatch)
