"""The syntax of benchdnn's command lines and batch files. It does not know what an option means."""

from __future__ import annotations

import itertools
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dnnl_ffi._common.checks import brief
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.lines import DAMAGED_GZIP, MAX_LINE_LENGTH, decoded, numbered_lines

DRIVERS = (
    *("binary", "bnorm", "concat", "conv", "deconv", "eltwise", "gnorm", "ip", "lnorm", "lrn", "matmul", "pool"),
    *("prelu", "reduction", "reorder", "resampling", "rnn", "shuffle", "softmax", "sum"),
)
MAX_PROBLEMS = 250_000
MAX_WORDS = 1_000_000
MAX_NESTING = 32
_MAX_OPTIONS = 64
_OTHER_DRIVERS = re.compile("--(brgemm|graph|sdpa|self|zeropad)")
# These control how benchdnn measures and prints. They do not change the problem.
_IGNORED_OPTIONS = re.compile(
    r"-v[0-9]+|--(allow-enum-tags-only|attr-same-pd-check|canonical|check-ref-impl|cold-cache|fast-ref(-gpu)?"
    r"|fix-times-per-prb|max-ms-per-prb|mem-check|mode|mode-modifier|perf-template|repeats-per-prb|summary|verbose)=.*"
)
_KEPT_BY_RESET = (
    *("buffer-prefix", "cpu-isa-hints", "engine", "execution-mode", "global-impl", "global-skip-impl"),
    *("memory-kind", "num-streams", "start", "stream-kind"),
)
_NOT_LISTS = ("impl", "skip-impl", "global-impl", "global-skip-impl", "match")


class Problem(NamedTuple):
    """One descriptor under one value of each option that is set."""

    driver: str
    options: dict[str, str]
    descriptor: str
    source: str = ""  # the file and the line, for messages

    def __str__(self) -> str:
        """The arguments that give this problem alone, quoted for a shell."""
        options = (f"--{name}={value}" for name, value in self.options.items())
        return shlex.join([f"--{self.driver}", *options, self.descriptor])


class _Word(NamedTuple):
    text: str
    source: str


def read_batch(path: str | os.PathLike[str], driver: str | None = None) -> Iterator[Problem]:
    """The problems of a batch file. Faults of syntax and size are raised at once, before any is returned."""
    return _expand([_Word(f"--batch={os.fspath(path)}", "--batch")], driver)


def read_command(line: str, driver: str | None = None) -> Iterator[Problem]:
    """The problems of a pasted command line, with or without the program's name, or of a `__REPRO:` line."""
    if len(line) > MAX_LINE_LENGTH:
        raise ArgumentError(f"the benchdnn line has over {MAX_LINE_LENGTH:,} characters: use a batch file")
    try:
        words = shlex.split(re.sub(r"\\\r?\n", "", line.rpartition("__REPRO:")[2]).strip("` \r\n"))
    except ValueError as error:
        raise ArgumentError(f"the benchdnn line cannot be split as a shell would: {str(error).lower()}") from None
    programs = (at for at, word in enumerate(words) if re.fullmatch(r"(?!-)((.*/)?benchdnn|.*benchdnn\.exe)", word))
    start = next(programs, 0 if words[:1] in (["run:"], ["create:"]) else -1) + 1  # `-v1` prints these two
    if any("MAX_CPU_ISA=" in word for word in words[:start]):
        raise ArgumentError("the benchdnn line sets the instruction set: leave that out, and pass --isa")
    return _expand([_Word(word, "the benchdnn line") for word in words[start:]], driver)


def _expand(words: list[_Word], driver: str | None) -> Iterator[Problem]:
    options: dict[str, list[str]] = {}
    pending, count = [], 0
    for text, source in _Batches().flatten(words, ()):
        name, equals, values = text[2:].partition("=")
        if not text.startswith("-"):
            if driver is None:
                raise ArgumentError(f"{source}: no driver is named: pass --driver with one of {', '.join(DRIVERS)}")
            count += math.prod(map(len, options.values()))
            if count > MAX_PROBLEMS:
                raise ArgumentError(f"{source}: the lists expand to over {MAX_PROBLEMS:,} problems: split the batch")
            pending.append((driver, options, text, source))
        elif text == "--reset":
            options = {name: options[name] for name in _KEPT_BY_RESET if name in options}
        elif text == f"--{name}" and name in DRIVERS:
            if driver not in (None, name):
                raise ArgumentError(f"{source}: it is for the driver {name}, not {driver}")
            driver = name
        elif _OTHER_DRIVERS.fullmatch(text):
            raise ArgumentError(f"{source}: the driver {name} is not supported, only {', '.join(DRIVERS)}")
        elif not (text.startswith("--") and name and equals) and not _IGNORED_OPTIONS.fullmatch(text):
            raise ArgumentError(f"{source}: cannot read {brief(text)}: an option is --name=value")
        elif not _IGNORED_OPTIONS.fullmatch(text):
            options = options | {name: [values] if name in _NOT_LISTS else values.split(",")}
            if not values:  # back to the default
                del options[name]
            if len(options) > _MAX_OPTIONS:
                raise ArgumentError(f"{source}: over {_MAX_OPTIONS} options are set at once: use --reset")
    if not pending:
        raise ArgumentError("there is no problem to run: options must be followed by a descriptor, such as ic8ih7kh3")
    return (
        Problem(driver, {name: value for name, value in zip(lists, choice, strict=True) if value}, descriptor, source)
        for driver, lists, descriptor, source in pending
        for choice in itertools.product(*lists.values())
    )


class _Batches:
    """Puts the words of each `--batch` file in its place. Options stay set on entering and on leaving a file."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, Path | None], tuple[Path, list[_Word]]] = {}
        self._folders: dict[Path, None] = {}
        self._count = 0

    def flatten(self, words: Iterable[_Word], parents: tuple[Path, ...]) -> Iterator[_Word]:
        for word in words:
            self._count += 1
            if self._count > MAX_WORDS:
                raise ArgumentError(f"{word.source}: the files expand to over {MAX_WORDS:,} words: split the batch")
            if not word.text.startswith("--batch="):
                yield word
                continue
            path, inner = self._open(word, parents[-1] if parents else None)
            if path in parents:
                raise ArgumentError(f"{word.source}: {path.name} includes itself: remove that --batch")
            if len(parents) >= MAX_NESTING:
                raise ArgumentError(f"{word.source}: batch files nest over {MAX_NESTING} deep: flatten them")
            yield from self.flatten(inner, (*parents, path))

    def _open(self, word: _Word, parent: Path | None) -> tuple[Path, list[_Word]]:
        name = word.text.removeprefix("--batch=")
        if (name, parent) not in self._files:
            # As in benchdnn: the working folder, then the folder of each file so far.
            places = [Path(), *([parent.parent] if parent else []), *self._folders]
            found = (place / name for place in places if os.path.exists(place / name))
            path = next((path for path in found if not path.is_dir()), None)
            if path is None:
                raise ArgumentError(f"{word.source}: there is no batch file {name[:300]!r}")
            self._folders[path.parent] = None
            self._files[name, parent] = path.resolve(), _words_of(path)
        return self._files[name, parent]


def _words_of(path: Path) -> list[_Word]:
    words: list[tuple[list[str], str]] = []
    continued, count = False, 0
    with open(path, "rb") as file:
        try:
            for number, line in numbered_lines(decoded(file)):
                source = f"{path.name}, line {number}"
                if line is None or "\0" in line:
                    raise ArgumentError(
                        f"{source}: it is binary, or over {MAX_LINE_LENGTH:,} characters: give a batch file"
                    )
                for text in re.sub(r"(?<!\S)#[^\r]*", "", line).split():
                    if not (words and (continued or text == "\\")):  # a backslash may stand apart
                        words.append(([], source))
                    words[-1][0].append(text.removesuffix("\\"))
                    continued, count = text.endswith("\\"), count + 1
                if max(count, number) > MAX_WORDS:
                    raise ArgumentError(f"{source}: the file has over {MAX_WORDS:,} words or lines: split it")
        except DAMAGED_GZIP:
            raise ArgumentError(f"{path.name}: its gzip data is cut off or damaged") from None
    return [_Word("".join(parts), source) for parts, source in words if any(parts)]
