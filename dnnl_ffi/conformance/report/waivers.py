"""The file of failures that a team accepts. docs/gate.md describes its format."""

from __future__ import annotations

import decimal
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dnnl_ffi._common.checks import brief
from dnnl_ffi.conformance.records import Build, Fault, Result
from dnnl_ffi.conformance.report.summary import fails_run, has_failed
from dnnl_ffi.conformance.report.text import printable
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.lines import DAMAGED_GZIP, decoded

_FORMAT = "format 1"
_HEADER = f"""\
# The failures of `dnnl-ffi conform` that we accept, one on each line: case | kernel | faults
# A heading such as [isa=avx2 threads=2] limits the lines below it to those runs. A comment starts with #.
{_FORMAT}"""
_MAX_CHARACTERS = 2**26
_SCOPE_KEYS = ("version", "isa", "threads")
_NO_KERNEL = "creation"
_SOMETIMES = "sometimes "
_LIMIT = re.compile(r"(count|error) ?<= ?([0-9]*\.?[0-9]+(?:e[+-]?[0-9]+)?)")


class Symptom(NamedTuple):
    """A fault as a waiver names it. For wrong values, how many there are and how far off the worst one is."""

    name: str
    elements: float = math.inf
    error: float = math.inf

    def covers(self, other: Symptom) -> bool:
        return self.name.lower() == other.name.lower() and other.elements <= self.elements and other.error <= self.error

    def __str__(self) -> str:
        error = float(decimal.Context(2, decimal.ROUND_UP).create_decimal(repr(self.error)))
        limits = [f"count <= {self.elements:.0f}"] * (self.elements < math.inf)
        limits += [f"error <= {error:g}"] * (error < math.inf)
        return self.name + (f" ({', '.join(limits)})" if limits else "")


class Waiver(NamedTuple):
    number: int
    """Of its line, from 1."""
    scope: Mapping[str, str]
    case: str
    kernel: str
    symptoms: list[Symptom]
    sometimes: bool
    """The failure comes and goes, so a pass does not show that it is mended."""

    def applies_to(self, build: Build) -> bool:
        return all(str(build.get(key)) == value for key, value in self.scope.items())

    def covers(self, result: Result) -> bool:
        if result["defect"] and Symptom(result["defect"]) in self.symptoms:
            return True
        return all(any(ours.covers(theirs) for ours in self.symptoms) for theirs in _symptoms(result))


class Waivers:
    """The lines of a file, comments included, and the waivers in them. With no lines, it is a new file."""

    def __init__(self, lines: Sequence[str] = ()) -> None:
        self._lines = list(lines)
        self._by_kernel: dict[tuple[str, str], list[Waiver]] = defaultdict(list)
        self._last_scope: Mapping[str, str] = {}
        self._has_format = False
        for number, line in enumerate(lines, 1):
            try:
                self._add(number, " ".join(line.split()))
            except ValueError as error:
                raise ValueError(f"line {number} {error}") from None

    @classmethod
    def read(cls, path: str) -> Waivers:
        try:
            with open(path, "rb") as file:
                text = decoded(file).read(_MAX_CHARACTERS + 1)
            if len(text) > _MAX_CHARACTERS:
                raise ValueError(f"it has over {_MAX_CHARACTERS:,} characters")
            return cls(text.splitlines())
        except (ValueError, *DAMAGED_GZIP) as error:
            raise ArgumentError(f"cannot read the waivers in {path}: {error}") from None

    def _add(self, number: int, line: str) -> None:
        text = _without_comment(line)
        if not text:
            return
        if not self._has_format or text.lower().startswith("format "):
            if text.lower() != _FORMAT:
                raise ValueError(f"is {brief(text)}, but this release reads files that start with {_FORMAT!r}")
            self._has_format, self._last_scope = True, {}  # files may be joined end to end
        elif text.startswith("["):
            self._last_scope = _read_scope(text)
        else:
            waiver = _read_waiver(number, self._last_scope, line)
            self._by_kernel[waiver.case, waiver.kernel].append(waiver)

    def apply(self, results: Sequence[Result], builds: Sequence[Build]) -> list[str]:
        """Mark the failures that are `waived`, and return the lines of those that are mended."""
        for result in results:
            result.pop("waived", None)
            result.pop("waiver", None)
        for result, build in _failures(results, builds):
            if self._accepts(result, build):
                result["waived"] = True
            elif named := self._by_kernel.get(_key(result)):
                waiver = next((each for each in named if each.applies_to(build)), named[0])
                limit = "; ".join(map(str, waiver.symptoms)) if waiver.applies_to(build) else _heading(waiver.scope)
                result["waiver"] = f"line {waiver.number} accepts only {limit}"
        return [f"line {number}: {self._lines[number - 1].strip()}" for number in self._mended(results, builds)]

    def updated(self, results: Sequence[Result], builds: Sequence[Build], strict: bool) -> str:
        """The file without its mended lines, and with one for each failure that would fail the run."""
        mended = set(self._mended(results, builds))
        lines = [line for number, line in enumerate(self._lines, 1) if number not in mended]
        lines += [] if self._has_format else [_HEADER]
        # A version is named only to tell builds apart, because a waiver should outlast an upgrade.
        has_several = (
            max(Counter(vendor for vendor, _ in {_release(build) for build in builds}).values(), default=0) > 1
        )
        keys = [key for key in _SCOPE_KEYS if key != "version" or has_several]
        added = defaultdict(set)
        for result, build in _failures(results, builds):
            if fails_run(result | {"waived": False}, strict) and not self._accepts(result, build):
                added[_heading({key: build.get(key) for key in keys if key in build})].add(_line(result))
        last = _heading(self._last_scope)
        for heading in sorted(added, key=lambda heading: (heading != last, heading)):
            lines += ["", heading] * (heading != last) + sorted(added[heading])
        return "\n".join(lines) + "\n"

    def _accepts(self, result: Result, build: Build) -> bool:
        return any(each.applies_to(build) and each.covers(result) for each in self._by_kernel.get(_key(result), ()))

    def _mended(self, results: Sequence[Result], builds: Sequence[Build]) -> list[int]:
        """The numbers of the lines whose kernel was tested, and failed on no build that they apply to."""
        by_case = defaultdict(list)
        for result in results:
            by_case[result["target"], result["case"]].append(result)
        numbers = []
        for waiver in (each for alike in self._by_kernel.values() for each in alike if not each.sometimes):
            runs = [(by_case.get((each["target"], waiver.case)), each) for each in builds if waiver.applies_to(each)]
            verdicts = [_is_mended(waiver.kernel, found, build) for found, build in runs if found]
            numbers += [waiver.number] if verdicts and all(verdicts) else []
        return sorted(numbers)


def _is_mended(kernel: str, of_case: Sequence[Result], build: Build) -> bool:
    """Whether the kernel passes, or the build no longer offers it for the case."""
    statuses = {result["status"] for result in of_case if _key(result)[1] in (kernel, _NO_KERNEL)}
    return statuses <= {"passed", "unimplemented"} and bool(statuses or not build.get("dispatched_only"))


def _release(build: Build) -> tuple[object, object]:
    return build.get("vendor"), build.get("version")


def _failures(results: Sequence[Result], builds: Sequence[Build]) -> Iterator[tuple[Result, Build]]:
    by_target = {build["target"]: build for build in builds}
    return ((result, by_target.get(result["target"], {})) for result in filter(has_failed, results))


def _key(result: Result) -> tuple[str, str]:
    return _field(result["case"]), _field(result["implementation"] or "") or _NO_KERNEL


def _field(text: object) -> str:
    """A report's text, without what would end a field or start a comment. `name #2` is a kernel's name."""
    return " ".join(re.sub(r"[][|;()*]|#(?![0-9])", " ", printable(str(text))).split())


def _name(fault: str) -> str:
    return _field(fault.replace("#", " ")) or "failed"


def _symptoms(result: Result) -> list[Symptom]:
    if result.get("reproduces") == "after others":
        return [Symptom("breaks a later kernel")]
    return [*map(_symptom, result.get("faults") or [Fault(fault=result["status"])])]


def _symptom(fault: Fault) -> Symptom:
    where = f" in {fault['tensor']}" if "tensor" in fault else ""
    if "index" not in fault:
        return Symptom(_name(fault["fault"] + where))
    got, expected = fault["got"], fault["expected"]
    error = math.inf if isinstance(got, str) or isinstance(expected, str) else abs(got - expected)
    return Symptom(_name(f"wrong values{where}"), fault["count"], error)


def _line(result: Result) -> str:
    """Limits are written only for a failure that came out the same twice, since they would not hold for another."""
    sometimes = result.get("reproduces", "alone") != "alone"
    symptoms = [Symptom(each.name) if sometimes or result.get("varies") else each for each in _symptoms(result)]
    faults = _name(result["defect"]) if result["defect"] else "; ".join(map(str, symptoms))
    return " | ".join([*_key(result), _SOMETIMES * sometimes + faults])


def _heading(scope: Mapping[str, object]) -> str:
    return f"[{' '.join(f'{key}={_field(scope[key])}' for key in _SCOPE_KEYS if key in scope)}]"


def _without_comment(text: str) -> str:
    return text.partition("#")[0].strip()


def _read_scope(text: str) -> dict[str, str]:
    pairs = [word.partition("=")[::2] for word in re.sub(" ?= ?", "=", text[1:-1].lower()).replace(",", " ").split()]
    if not text.endswith("]") or not all(key in _SCOPE_KEYS and value for key, value in pairs):
        raise ValueError(f"is {brief(text)}, but a heading has some of [version=3.2.0 isa=avx2 threads=2]")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"is {brief(text)}, but a heading gives each name one value: write two headings")
    return dict(pairs)


def _read_waiver(number: int, scope: Mapping[str, str], line: str) -> Waiver:
    case, kernel, faults = [*(field.strip() for field in line.split("|", 2)), "", ""][:3]
    faults = _without_comment(faults)
    if not (case and kernel and faults) or " " in case or "|" in faults:
        raise ValueError(f"is {brief(line)}, but a waiver is `case | kernel | faults`, as --write-waivers writes it")
    if "*" in case + kernel + faults:
        raise ValueError("has a *, but a waiver names one case, one kernel and their faults: use --write-waivers")
    sometimes = faults.lower().startswith(_SOMETIMES)
    symptoms = [_read_symptom(text) for text in faults[len(_SOMETIMES) * sometimes :].split(";") if text.strip()]
    return Waiver(number, scope, case, kernel, symptoms, sometimes)


def _read_symptom(text: str) -> Symptom:
    name, _, rest = text.strip().partition("(")
    matches = [_LIMIT.fullmatch(part.strip().lower()) for part in rest.removesuffix(")").split(",") if rest]
    limits = {match[1]: float(match[2]) for match in matches if match}
    if len(limits) < len(matches) or (rest and not rest.endswith(")")):
        raise ValueError(f"has {brief(text.strip())}, but limits are written as in (count <= 12, error <= 0.25)")
    return Symptom(name.strip(), limits.get("count", math.inf), limits.get("error", math.inf))
