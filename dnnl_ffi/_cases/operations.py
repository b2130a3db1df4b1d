"""The classes of `dnnl_ffi.ops`, found by the names that cases, logs and benchdnn give them."""

from __future__ import annotations

from dnnl_ffi import ops
from dnnl_ffi._core.operation import Backward, Operation
from dnnl_ffi.ops.recurrent import _Cell

BY_CLASS_NAME: dict[str, type[Operation]] = {name: getattr(ops, name) for name in dir(ops) if name[0].isupper()}
FORWARD = [each for each in BY_CLASS_NAME.values() if not issubclass(each, Backward)]
BY_DRIVER = {each._driver: each for each in FORWARD}  # the cells share a driver, whose `--alg` tells them apart
# By oneDNN's name for a cell, which says `vanilla` unless the cell is linear before reset.
CELLS = {
    name if (name := each._family()).startswith(("vanilla_", "lbr_")) else f"vanilla_{name}": each
    for each in FORWARD
    if issubclass(each, _Cell)
}


def backward_of(forward: type[Operation], prop_kind: str = "backward") -> str | None:
    """The name of the backward class. Where there are two, `prop_kind` has to say which."""
    names = f"{forward._family()}_{prop_kind}", f"{forward._family()}_backward"
    return next((name for name, each in BY_CLASS_NAME.items() if each._name() in names), None)
