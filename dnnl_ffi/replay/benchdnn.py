"""The conformance cases of a benchdnn batch file or command line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from dnnl_ffi._cases.benchdnn.recurrent import DEFAULT_CELL
from dnnl_ffi._cases.benchdnn_reader import to_case
from dnnl_ffi._cases.case import Case
from dnnl_ffi._cases.operations import BY_DRIVER, CELLS
from dnnl_ffi._cases.values import UnsupportedError
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.benchdnn import DRIVERS as DRIVERS
from dnnl_ffi.formats.benchdnn import Problem, read_batch, read_command
from dnnl_ffi.replay.memory_limit import require_memory_to_check


class Skipped(NamedTuple):
    text: str
    primitive: str
    reason: str


def from_batch(path: str | os.PathLike[str], driver: str | None = None) -> tuple[list[Case], list[Skipped]]:
    return _cases(read_batch(path, driver))


def from_command(line: str, driver: str | None = None) -> tuple[list[Case], list[Skipped]]:
    return _cases(read_command(line, driver))


def _cases(problems: Iterable[Problem]) -> tuple[list[Case], list[Skipped]]:
    """Equal problems are given once."""
    cases: dict[str, Case] = {}
    skipped: dict[Skipped, None] = {}
    for problem in problems:
        try:
            if _matches(problem):
                case = to_case(problem._replace(options={k: v for k, v in problem.options.items() if k != "match"}))
                require_memory_to_check(case)
                cases.setdefault(case.id, case)
        except UnsupportedError as error:
            skipped[Skipped(str(problem), _primitive(problem), str(error))] = None
        except ArgumentError as error:
            raise ArgumentError(f"{problem.source}: bad {problem.driver} problem: {error}") from None
    return list(cases.values()), list(skipped)


def _matches(problem: Problem) -> bool:
    """`--match` is a regular expression over benchdnn's own spelling of a problem, of which only the name is sure."""
    word = re.fullmatch(r"(?:\.\*)?([\w:-]*)(?:\.\*)?", problem.options.get("match", ""))
    if word is None:
        raise UnsupportedError("--match is supported only as .*WORD.*")
    return word[1] in problem.descriptor


def _primitive(problem: Problem) -> str:
    if problem.driver != "rnn":
        return BY_DRIVER[problem.driver]._log_name()
    cell = problem.options.get("alg", DEFAULT_CELL).lower()
    return Case(CELLS[cell].__name__, {}).primitive if cell in CELLS else "rnn"
