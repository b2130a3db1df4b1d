"""What is public stays public. After adding to it on purpose, run `python -m tests.test_public_api`."""

import argparse
import contextlib
import enum
import importlib.util
import inspect
import pydoc
import re
import zlib
from pathlib import Path
from unittest import mock

import jedi
import pytest

import acl_ffi.__main__
import dnnl_ffi.cli
from scripts.api_reference import ROOT, is_ours, public_modules, public_names

LISTING = Path(__file__).with_name("public_api.txt")
PROTOCOLS = {"__array__", "__bool__", "__call__", "__dlpack__", "__enter__", "__getitem__", "__iter__", "__len__"}


def signature(function):
    """Names, kinds and defaults. Annotations print differently from one Python and NumPy to the next."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in parameters if not p.name.startswith("_")]))


def members(kind):
    ours = [base for base in kind.__mro__ if is_ours(base)]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS)


def describe(name, value):
    if inspect.ismodule(value):
        yield f"module {name}"
    elif not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
    elif issubclass(value, enum.Enum):
        names = sorted(value.__members__)
        summary = f"{len(names)} names with CRC {zlib.crc32(' '.join(names).encode()):08x}"
        yield f"enum {name}: {summary if len(names) > 200 else ' '.join(names)}"
    elif issubclass(value, BaseException):
        yield f"exception {name}: {' '.join(base.__name__ for base in value.__bases__)}"
    else:
        constructed = any({"__init__", "__new__"} & set(vars(base)) for base in value.__mro__ if is_ours(base))
        yield f"class {name}{signature(value) if constructed else ''}"
        for member in members(value):
            found = getattr(value, member, None)
            is_method = inspect.isfunction(found) or inspect.ismethod(found)
            yield f"    {member}{signature(found) if is_method else ''}"


def subcommands(main, *arguments):
    """The parsers that `main` builds for these arguments, by command."""
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse,
        contextlib.suppress(SystemExit),
    ):
        main(arguments)
    parser = parse.call_args.args[0]
    return parser, next(action.choices for action in parser._actions if isinstance(action.choices, dict))


def describe_command(parser):
    yield f"command {parser.prog}"
    for action in parser._actions:
        if action.dest != "help" and action.help != argparse.SUPPRESS:
            values = {None: " VALUE", 0: "", "?": " [VALUE]", "*": " [VALUE...]"}.get(action.nargs, " VALUE...")
            choices = f" {{{','.join(map(str, action.choices))}}}" if action.choices else ""
            yield f"    {' '.join(action.option_strings) or action.metavar or action.dest}{choices or values}"


def listing():
    lines = [line for name, value in sorted(public_names().items()) for line in describe(name, value)]
    top, commands = subcommands(dnnl_ffi.cli.main)
    acl_top, acl_commands = subcommands(acl_ffi.__main__.main)
    ours = [subcommands(dnnl_ffi.cli.main, name)[1][name] for name in commands]
    lines += [line for parser in (top, *ours, acl_top, *acl_commands.values()) for line in describe_command(parser)]
    return "".join(f"{line}\n" for line in lines)


def test_the_public_api_is_the_listed_one():
    listed = LISTING.read_text(encoding="utf-8")
    if not importlib.util.find_spec("torch"):  # it is optional
        listed = re.sub(r"(?m)^(class )?dnnl_ffi\.torch\..*\n( .*\n)*", "", listed)
    assert listing().splitlines() == listed.splitlines(), __doc__


def test_help_shows_an_example_for_every_name():
    def has_example(value):
        own = vars(value).get("__doc__") if inspect.isclass(value) else value.__doc__
        return ">>> " in (own or "") and ">>> " in pydoc.render_doc(value)

    named = public_names()
    assert [name for name, value in named.items() if is_documentable(value) and not has_example(value)] == []


def is_documentable(value):
    return callable(value) or inspect.ismodule(value)


@pytest.mark.parametrize("module", public_modules(), ids=lambda module: module.__name__)
def test_editors_complete_every_name_and_member(module, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path_factory.getbasetemp() / "jedi"))

    def complete(expression):
        code = f"import {module.__name__}\n{expression}."
        script = jedi.Script(code, project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment())
        return {completion.name for completion in script.complete()}

    assert set(module.__all__) <= set(dir(module))  # what a notebook completes
    assert set(module.__all__) - complete(module.__name__) == set()  # what an editor does, without running anything
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value) and not issubclass(value, enum.Enum):
            assert set(members(value)) - complete(f"{module.__name__}.{name}()") == set(), name


if __name__ == "__main__":
    LISTING.write_text(listing(), encoding="utf-8")
