"""The families of primitives that conformance tests. Each folder holds one family, or a few that are closely related.

    __init__.py    the `Family` records, which tie the other files together
    cases.py       random cases, corner cases, and the data that they run on
    layers.py      large cases, where they need more than the sizes in `shared/networks.py`
    reference.py   the right result in float64, with its tolerance
    witnesses.py   for each known defect, a case that shows it, and perhaps a model of the wrong result

`shared/` has what several families use. `known.py` collects the witnesses, and matches failures to their models.
"""

from dataclasses import replace
from typing import Any

from dnnl_ffi.conformance.families import (
    convolution,
    elementwise,
    linear,
    lrn,
    movement,
    normalization,
    pooling,
    recurrent,
    reduction,
    softmax,
)
from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.shared import variations

_FOLDERS = (pooling, reduction, recurrent, convolution, linear, elementwise, softmax, normalization, lrn, movement)

# oneDNN's families by name. Each has its own type of problem. ACL's are in the `acl_` folders.
FAMILIES: dict[str, Family[Any]] = {
    family.name: replace(family, streams=[*family.streams, *variations.streams(family)])
    for folder in _FOLDERS
    for family in folder.FAMILIES
}
