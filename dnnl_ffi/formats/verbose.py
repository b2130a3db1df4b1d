"""The log that oneDNN prints under `ONEDNN_VERBOSE=1`, in every format from 1.0 on."""

from __future__ import annotations

import functools
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from dnnl_ffi._common.checks import brief
from dnnl_ffi._common.tables import html_table
from dnnl_ffi.errors import ArgumentError, ArgumentTypeError
from dnnl_ffi.formats.lines import DAMAGED_GZIP, MAX_LINE_LENGTH, decoded, numbered_lines

_ROWS_SHOWN = 20


class VerboseRecord(NamedTuple):
    """One executed primitive. The text fields are as oneDNN printed them.

    >>> line = "dnnl_verbose,exec,cpu,softmax,jit:avx2,forward_inference,data_f32::blocked:ab:f0,,axis:1,8x10,0.02"
    >>> record = dnnl.parse_verbose(line)[0]
    >>> record.line, record.auxiliary, record.time_ms
    (1, 'axis:1', 0.02)
    """

    line: int
    """Its line in the log, counted from 1."""
    engine: str
    """`cpu`, `gpu:0`, or for a reorder between the two `cpu2gpu`."""
    primitive: str
    """The kind, such as `convolution`, by its name in 3.x: `pooling_v2` reads as `pooling`."""
    implementation: str
    """The kernel that ran, such as `jit:avx2`."""
    prop_kind: str
    """Such as `forward_inference`; `undef` for a kind that has none."""
    tensors: str
    """The data type and layout of each tensor."""
    attributes: str
    """Post-ops, scales, zero points and modes."""
    auxiliary: str
    """The algorithm, flags and the like."""
    problem: str
    """The sizes, such as `mb1ic64_ih112oh56kh3sh2dh0ph1_iw112ow56kw3sw2dw0pw1` or `8x10`."""
    time_ms: float
    """How long it took, in milliseconds."""
    timestamp_ms: float | None
    """When it started, in milliseconds, if the log has timestamps."""


class UnreadableLine(NamedTuple):
    """A line that looks like oneDNN's, but gave no record.

    >>> dnnl.parse_verbose("onednn_verbose,exec,cpu,reorder,jit:u").unreadable
    (UnreadableLine(line=1, reason='it is cut off', text='onednn_verbose,exec,cpu,reorder,jit:u'),)
    """

    line: int
    """Its line in the log, counted from 1."""
    reason: str
    """Why it gave no record."""
    text: str
    """Its first 200 characters, from where oneDNN's part starts."""


class Remark(NamedTuple):
    """A line of oneDNN's that is not an execution: the header, a creation or a warning."""

    operation: str
    text: str
    variant: str = ""  # such as `dispatch`, of the operation `create`


class VerboseLog(list[VerboseRecord]):
    """What `parse_verbose` returns: a list of records, which also knows the lines that could not be read.

    >>> dnnl.parse_verbose("epoch 1\\nonednn_verbose,exec,cpu,reo")
    <VerboseLog of 0 executions in 0 ms; 1 unreadable, first on line 2: it is cut off>
    """

    unreadable: tuple[UnreadableLine, ...]
    """Each line that looks like oneDNN's and gave no record, with its number and the reason."""

    def __init__(self, records: Iterable[VerboseRecord] = (), unreadable: Iterable[UnreadableLine] = ()) -> None:
        super().__init__(records)
        self.unreadable = tuple(unreadable)

    def __repr__(self) -> str:
        time = round(sum(record.time_ms for record in self), 3)
        text = f"VerboseLog of {len(self):,} execution{'s' * (len(self) != 1)} in {time:g} ms"
        for first in self.unreadable[:1]:
            text += f"; {len(self.unreadable):,} unreadable, first on line {first.line}: {first.reason}"
        return f"<{text}>"

    def _repr_html_(self) -> str:
        rows = [(r.primitive, r.implementation, r.problem, r.tensors, f"{r.time_ms:.3g}") for r in self[:_ROWS_SHOWN]]
        title = repr(self)[1:-1] + f" (the first {_ROWS_SHOWN})" * (len(self) > _ROWS_SHOWN)
        return html_table(title, rows, ("primitive", "implementation", "problem", "tensors", "ms"))


def parse_verbose(text: str | bytes | os.PathLike[str] | IO[Any]) -> VerboseLog:
    """Read an `ONEDNN_VERBOSE=1` log: one `VerboseRecord` for each executed primitive, in order.

    `text` is the log itself, its bytes, a `Path` or an open file. Bytes may be gzipped or UTF-16. Other output,
    prefixes, colours and Markdown are ignored. A line that looks like oneDNN's and cannot be read is in the
    result's `unreadable`.

    >>> log = dnnl.parse_verbose(
    ...     "[rank 0] onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,"
    ...     "src:f32::blocked:ab::f0 dst:f32::blocked:ba::f0,,,64x32,0.25"
    ... )
    >>> [(record.primitive, record.implementation, record.problem, record.time_ms) for record in log]
    [('reorder', 'jit:uni', '64x32', 0.25)]
    """
    if isinstance(text, os.PathLike):
        with open(text, "rb") as file:
            return _collect(decoded(file))
    content = text.read() if hasattr(text, "read") else text
    if isinstance(content, bytes | bytearray):
        return _collect(decoded(io.BufferedReader(io.BytesIO(content))))
    if not isinstance(content, str):
        raise ArgumentTypeError(f"text must be a string, bytes, a Path or an open file, not {brief(text)}")
    if "\n" not in content and os.path.isfile(content):
        raise ArgumentError(f"text is the name of a file, not a log: pass Path({content!r})")
    return _collect(io.StringIO(content))


def _collect(stream: IO[str]) -> VerboseLog:
    entries = [entry for entry in scan(stream) if not isinstance(entry, Remark)]
    records = (entry for entry in entries if isinstance(entry, VerboseRecord))
    return VerboseLog(records, (entry for entry in entries if isinstance(entry, UnreadableLine)))


_MARKER = re.compile(r"""(?:onednn|dnnl|mkldnn)(?:_graph)?_verbose(?=[,;|]|\s*$|["'\s,]+(?:exec|primitive|v1)\b)""")
_HEAD = re.compile(
    r"[a-z]+?(?:_(graph))?_verbose,(?:v([0-9]+),)?(?:([0-9]{1,20}(?:\.[0-9]+)?),)?"
    r"(?:([a-z]{1,20}),)?(exec|create|info|error|warn|debuginfo)((?:_nested)?(?::[\w:]{1,40})?),"
)
# The time may be followed by a closing quote, bracket or tag, if the line was pasted into other text.
_TIME = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?(?:e[-+][0-9][0-9])?)(?:$|[\s\"'”’\\|<*_)\]])")
_MARKUP = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|</?(?:b|strong|em|code)>")
_FIELDS = {  # in the order of the line, by the names in the header's template
    "engine": re.compile(r"[cg]pu(?:2[cg]pu)?(?::[0-9]+)?"),
    "primitive": re.compile(r"[a-z][a-z0-9_]*"),
    "implementation": re.compile(r"[ -~]*"),
    "prop_kind": re.compile(r"undef|(?:forward|backward)[a-z_]*"),
    "memory_descriptors": re.compile(r"(?:[a-z][\w*.+-]*:[\w:*.+-]*(?: +|$))*", re.ASCII),
    "attributes": re.compile(r"[\w:;'*.+ -]*", re.ASCII),
    "auxiliary": re.compile(r"[\w:*.+ -]*", re.ASCII),
    "problem_desc": re.compile(r"(?!.*\.\.)[a-z]{0,3}[0-9*][\w:*.+ -]*", re.ASCII),
}
_TEMPLATE = (*_FIELDS, "exec_time")
_CUT_OFF = "it is cut off"


class _UnreadableError(Exception):
    """Its message has nothing from the line, so that reasons can be counted in bounded memory."""


def scan(stream: IO[str]) -> Iterator[VerboseRecord | UnreadableLine | Remark]:
    """Yield what each of oneDNN's lines in a stream says, without keeping the lines."""
    number, template = 0, _TEMPLATE
    try:
        for number, line in numbered_lines(stream):
            if line is None:
                yield UnreadableLine(number, f"it has over {MAX_LINE_LENGTH:,} characters", "")
                continue
            line = _without_markup(line)
            # Counting first avoids searching the rest of the line for another marker, which is the slowest step.
            starts = [match.start() for match in itertools.islice(_MARKER.finditer(line), line.count("_verbose"))]
            if not starts and ":blocked:" in line and "," in line:
                yield UnreadableLine(number, "its start is missing", line.strip()[:200])
            # A line has several markers if threads wrote at once, or if pasting lost the line ends.
            for start, end in zip(starts, [*starts[1:], None], strict=False):
                try:
                    entry = _read(number, line[start:end], template)
                except _UnreadableError as error:
                    yield UnreadableLine(number, str(error), line[start:end].strip()[:200])
                    continue
                if isinstance(entry, Remark):
                    template = _template_in(entry.text) or template
                yield entry
    except DAMAGED_GZIP:
        yield UnreadableLine(number + 1, "the gzip data is cut off or damaged from here on", "")


def _without_markup(line: str) -> str:
    # NULs are what is left of UTF-16 that has no BOM, or was appended to a UTF-8 file.
    line = line.replace("\0", "")
    if "\x1b" in line or "<" in line:
        line = _MARKUP.sub("", line)
    if "*" in line or "`" in line or "\\" in line:  # Markdown. Looking for one character is far quicker than for two.
        line = line.replace("**", "").replace("`", "").replace("\\_", "_")
    return line.replace(", ", ",")


def _template_in(text: str) -> tuple[str, ...] | None:
    """The fields of an execution, if this is the header's line that names them all."""
    names = tuple(re.findall("[a-z_]+", text.partition("operation,")[2])) if "template:" in text else ()
    return names[: max(map(names.index, _TEMPLATE)) + 1] if set(_TEMPLATE) <= set(names) else None


def _read(number: int, text: str, template: tuple[str, ...]) -> VerboseRecord | Remark:
    head = _HEAD.match(text)
    if head is None:
        raise _UnreadableError("it does not start as a line of oneDNN's does, with commas and an operation")
    old_graph, version, timestamp, component, operation, variant = head.groups()
    if operation != "exec" or variant:  # such as exec:check
        return Remark(
            "detail" if operation == "exec" else operation, text[head.end() :].strip(), variant.partition(":")[2]
        )
    if version not in (None, "1"):
        raise _UnreadableError("its format is newer than v1")
    if old_graph or component not in (None, "primitive"):
        raise _UnreadableError("it is a graph partition or a microkernel, not a primitive")
    values = text[head.end() :].split(",", len(template))
    if template != _TEMPLATE and len(values) >= len(template):
        values = [values[template.index(name)] for name in _TEMPLATE]
    time = _TIME.match(values[8]) if len(values) > 8 else None
    if time is None:
        values = _with_missing_field(values, text)
        time = _TIME.match(values[8])
    # A time nearly always has a fraction, so a whole number at the end of the text has probably lost digits.
    if time is None or (values[8].isdigit() and len(values) == 9 and number > 1):
        raise _UnreadableError(_CUT_OFF)
    if len(values) > 9 and values[8] == time[1] and values[9][:1].isdigit():
        raise _UnreadableError("its time has a decimal comma, or it has a field too many")
    return VerboseRecord(number, *_fields(*values[:8]), float(time[1]), float(timestamp) if timestamp else None)


def _with_missing_field(values: list[str], text: str) -> list[str]:
    """oneDNN 1.0 prints no attributes, and the gemm functions of some later versions no auxiliary field."""
    old = text.startswith("mkldnn")
    if old and values[0] not in ("cpu", "gpu"):
        raise _UnreadableError("it names no engine, as in MKL-DNN 0.x, whose lines do not describe their tensors")
    if len(values) >= 8 and (old or values[1] == "gemm_api"):
        at = 5 if old else 6
        return [*values[:at], "", *values[at:]]
    raise _UnreadableError(_CUT_OFF if len(values) < 9 else "it has no time where one should be")


@functools.lru_cache(maxsize=4096)  # a log repeats itself, and its records then share their strings
def _fields(*values: str) -> tuple[str, str, str, str, str, str, str, str]:
    for (name, form), value in zip(_FIELDS.items(), values, strict=True):
        if not form.fullmatch(value.strip()):
            raise _UnreadableError(f"its {name} field is damaged")
    engine, primitive, kernel, prop_kind, tensors, attributes, auxiliary, problem = map(str.strip, values)
    return engine, primitive.removesuffix("_v2"), kernel, prop_kind, tensors, attributes, auxiliary, problem
