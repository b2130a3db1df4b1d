"""Why the faster kernels declined a problem, from the lines of `ONEDNN_VERBOSE=dispatch`."""

from __future__ import annotations

from pathlib import PurePath
from typing import TypeAlias

from dnnl_ffi.formats.verbose import Remark, VerboseRecord

Key: TypeAlias = tuple[str, str, str]  # the kind of primitive, its propagation kind and its sizes

_MAX_REASONS = 50


class Dispatch:
    """Follows the library's walks over kernels. A walk ends where a primitive is created or executed.

    A kernel that can name itself prints the fields of an execution before its reason. The helpers that it calls print
    only a family, such as `brgemm_matmul`, so their problem has to be told from the lines around them.
    """

    def __init__(self) -> None:
        self._walks: dict[Key, dict[str, None]] = {}  # the latest for each problem
        self._open: Key | None = None
        self._unplaced: dict[tuple[str, str], None] = {}  # reasons that name no problem, each with its family

    def add_remark(self, remark: Remark) -> None:
        fields = remark.text.split(",")
        if remark.operation != "create" or len(fields) < 3:
            return
        if fields[0] == "cpu" and len(fields) > 8:
            self._end((fields[1], fields[3], fields[7]))
        elif remark.variant == "dispatch":
            place = PurePath(fields[-1]).name
            if fields[1] == "cpu" and len(fields) > 10:
                self._enter(key := (fields[2], fields[4], fields[8]))
                _keep(self._walks[key], f"{fields[3].rstrip(':')}: {', '.join(fields[9:-1])} ({place})")
            elif len(self._unplaced) < _MAX_REASONS:
                self._unplaced[fields[0], f"{place.partition('.')[0]}: {', '.join(fields[1:-1])} ({place})"] = None

    def add_record(self, record: VerboseRecord) -> None:
        if self._open or self._unplaced:
            self._end(_key(record))

    def reasons(self, record: VerboseRecord) -> list[str]:
        return list(self._walks.get(_key(record), ()))

    def _enter(self, key: Key) -> None:
        """A reason between the lines of two problems could be for either, and is dropped."""
        if key != self._open:
            self._walks[key] = {}
        for family, reason in self._unplaced if self._open in (None, key) else ():
            if key[0] in family:
                _keep(self._walks[key], reason)
        self._open, self._unplaced = key, {}

    def _end(self, key: Key) -> None:
        if self._unplaced and self._open in (None, key) and any(key[0] in family for family, _ in self._unplaced):
            self._enter(key)
        self._open, self._unplaced = None, {}


def _key(record: VerboseRecord) -> Key:
    return record.primitive, record.prop_kind, record.problem


def _keep(reasons: dict[str, None], reason: str) -> None:
    if len(reasons) < _MAX_REASONS:
        reasons[reason[:300]] = None
