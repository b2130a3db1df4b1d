"""The results of a run, and their JSON form."""

from __future__ import annotations

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from dnnl_ffi._common import files
from dnnl_ffi._common.checks import brief
from dnnl_ffi._common.tables import html_table
from dnnl_ffi.conformance.records import Build, Result
from dnnl_ffi.conformance.report import merge, summary, text
from dnnl_ffi.conformance.report.gate import DEFAULT_GATE, Gate
from dnnl_ffi.conformance.report.validation import validate
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError

FORMAT = 1
_MAX_BYTES = 2**30


@dataclass(repr=False)
class Results:
    """What a conformance run found. `print` it for the whole report.

    >>> from dnnl_ffi import conformance
    >>> results = conformance.run(suite="smoke", primitives="vanilla_rnn")
    >>> "passed" in {result["status"] for result in results.results}
    True
    """

    results: list[Result]
    """One for each build, case and kernel, as in the JSON report. `pandas.DataFrame` takes it."""
    builds: list[Build]
    """What was tested. Results refer to a build by its `target`."""
    machine: dict[str, Any]
    """Where it was tested. If merged reports are from different CPUs, each build has a `machine` of its own."""
    complete: bool = True
    """False if the run was interrupted, or ended with an `error`."""
    shards: list[str] = field(default_factory=list)
    """The parts of a suite that it holds, such as `1/4`. It is empty for the whole suite."""
    error: str = ""
    """What ended the run early, such as a worker that could not be started."""
    mended: list[str] = field(default_factory=list)
    """The lines of the waivers whose kernels no longer fail."""

    @property
    def ok(self) -> bool:
        """Whether the run was complete, tested something, and had no failure but known and waived ones."""
        return not DEFAULT_GATE.objection(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON report, which `load` and `dnnl-ffi report` read.

        If that fails, it raises an `OSError` that names the file, and an earlier file is left whole.

        >>> import tempfile
        >>> from dnnl_ffi import conformance
        >>> with tempfile.NamedTemporaryFile() as file:
        ...     conformance.Results([], [], {}).save(file.name)
        ...     conformance.load(file.name).results
        []
        """
        files.write_text(as_path("path", path), self._json())

    def _json(self) -> str:
        head = {"format": FORMAT} | {name: value for name, value in vars(self).items() if name != "results"}
        head = {name: value for name, value in head.items() if value or name not in ("error", "mended")}
        lines = ",\n".join(json.dumps(result) for result in self.results)  # one line per result, for grep and diff
        return f'{json.dumps(head)[:-1]}, "results": [\n{lines}\n]}}\n'

    @property
    def _targets(self) -> list[str]:
        return list(
            dict.fromkeys([build["target"] for build in self.builds] + [each["target"] for each in self.results])
        )

    def _verdict(self, gate: Gate = DEFAULT_GATE) -> str:
        objection = gate.objection(self)
        cases = len({result["case"] for result in self.results})
        counts = summary.counted(Counter(map(summary.standing, self.results))) or "none"
        word = f"FAIL, {objection}" if objection else "PASS"
        notes = self._note_on_shards()
        notes += " (only dispatched kernels)" * any(build.get("dispatched_only") for build in self.builds)
        mended = f"; {len(self.mended):,} waiver(s) can be removed" if self.mended else ""
        return f"{word}. {cases:,} case{'s' * (cases != 1)}{notes}; results by kernel: {counts}{mended}"

    def _note_on_shards(self) -> str:
        """Which shards it holds, if some are missing: for the whole run, or for each build if they differ."""
        held = {f" of {build['target']}": build.get("shards", self.shards) for build in self.builds}
        if all(shards == self.shards for shards in held.values()):
            held = {"": self.shards}
        return "".join(
            f" (only shard {', '.join(shards)}{whose})"
            for whose, shards in held.items()
            if shards and len(shards) != int(shards[0].partition("/")[2])
        )

    def __repr__(self) -> str:
        return f"<Results of {', '.join(self._targets) or 'no build'}: {self._verdict()}>"

    def __str__(self) -> str:
        return text.report(self)

    def _repr_html_(self) -> str:
        rows = summary.table(self.results, self._targets)
        cells = [(name, *map(summary.cell, counts)) for name, counts in rows.items()]
        html = html_table(self._verdict(), cells, ("primitive", *self._targets))
        causes = [
            (group.standing, group.title, len(group.results), group.results[0]["case"])
            for group in summary.groups(self.results)
        ]
        return html + (html_table("Failures", causes, ("", "cause", "results", "smallest case")) if causes else "")


def load(*paths: str | os.PathLike[str]) -> Results:
    """Read JSON reports of up to 1 GiB each, and merge them. Of results for the same kernel, the most severe is kept.

    A build that was tested on different CPUs is kept apart for each, under a `target` that names the CPU.

    >>> import tempfile
    >>> from dnnl_ffi import conformance
    >>> with tempfile.NamedTemporaryFile() as file:
    ...     conformance.run(suite="smoke", primitives="vanilla_rnn").save(file.name)
    ...     conformance.load(file.name).ok
    True
    """
    if not paths:
        raise ArgumentError("paths is empty: name at least one report")
    return Results(**merge.merge([_read(as_path("path", path)) for path in paths]))


def as_path(name: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{name} must be a string or a Path, not {brief(path)}")
    return os.fsdecode(path)


def _read(path: str) -> Any:
    data = bytearray()
    with open(path, "rb") as file:
        while len(data) <= _MAX_BYTES and (chunk := file.read(2**20)):
            data += chunk
    try:
        if len(data) > _MAX_BYTES:
            raise ValueError("it is over 1 GiB")
        report = json.loads(data)
        version = report.get("format") if isinstance(report, dict) else None
        if type(version) is not int or version != FORMAT:
            raise ValueError(f"its format is {brief(version)}, and this release reads {FORMAT}")
        validate(report)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"cannot read {path}: {error}. Pass a file from `dnnl-ffi conform --json`") from None
    return report
