#!/usr/bin/env python3
"""Build the API reference from the docstrings, with pdoc.

    python scripts/api_reference.py [FOLDER]      by default site/

Any warning fails the build, and so does a public name without a docstring.
"""

from __future__ import annotations

import enum
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("dnnl_ffi", "acl_ffi")
STYLE = "main, header { width: auto !important; max-width: 92rem }"  # room for examples of 120 columns


def public_modules() -> list[ModuleType]:
    """A module is public if it has `__all__`, and no part of its name starts with an underscore."""
    modules = []
    for package in PACKAGES:
        for path in sorted((ROOT / package).rglob("*.py")):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
            if name == "dnnl_ffi.torch" and not importlib.util.find_spec("torch"):
                continue  # PyTorch is optional
            if "._" not in name and hasattr(module := importlib.import_module(name), "__all__"):
                modules.append(module)
    return sorted(modules, key=lambda module: (not module.__name__.startswith(PACKAGES[0]), module.__name__))


def public_names() -> dict[str, Any]:
    """What each public module exports, by its full name."""
    return {
        f"{module.__name__}.{name}": getattr(module, name) for module in public_modules() for name in module.__all__
    }


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith(PACKAGES)


def undocumented(doc: Any) -> Iterator[str]:
    """Fields and enum members need no docstring of their own: their class's describes them."""
    if not doc.docstring:
        yield doc.fullname
    is_record = doc.kind == "class" and issubclass(doc.obj, (enum.Enum, tuple))
    fields = [*getattr(doc.obj, "__members__", ()), *getattr(doc.obj, "_fields", ())] if is_record else []
    for member in getattr(doc, "own_members", ()):
        if not member.name.startswith("_") and member.name not in fields:
            yield from undocumented(member)


def flatten(doc: Any) -> None:
    """Show what a class inherits from our private bases as its own, since they have no page to link to."""
    for member in doc.members.values():
        if isinstance(found := getattr(doc.obj, member.name, None), property) and not member.docstring:
            member.docstring = found.__doc__ or ""  # pdoc reads only the getter's
    in_constructor = getattr(doc.obj, "__dataclass_fields__", ())
    doc.own_members = [
        member
        for member in doc.members.values()
        if member.taken_from[0].startswith(PACKAGES) and (member.docstring or member.name not in in_constructor)
    ]


class Verbatim(str):
    __repr__ = str.__str__


def as_written(annotation: Any, *_: Any) -> Any:
    """Evaluated, `Tensor | None` would fill two lines."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    return Verbatim(annotation) if isinstance(annotation, str) else annotation


def build(folder: Path) -> None:
    import jinja2
    import pdoc.doc
    import pdoc.doc_types
    import pdoc.render

    public_names()  # pdoc looks in a module's dict, which holds a lazy name only once it has been used
    pdoc.doc.safe_eval_type = pdoc.doc_types.safe_eval_type = as_written
    pdoc.render.configure(show_source=False, footer_text="dnnl-ffi")
    pdoc.render.env.loader = jinja2.ChoiceLoader([jinja2.DictLoader({"custom.css": STYLE}), pdoc.render.env.loader])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        modules = {module.__name__: pdoc.doc.Module(module) for module in public_modules()}
        for module in modules.values():
            for member in module.own_members:
                if member.kind == "class":
                    flatten(member)
        pages = {
            f"{name.replace('.', '/')}.html": pdoc.render.html_module(doc, modules) for name, doc in modules.items()
        }
        pages |= {"index.html": pdoc.render.html_index(modules), "search.js": pdoc.render.search_index(modules)}
    faults = [str(warning.message) for warning in caught]
    faults += [f"{name} has no docstring" for module in modules.values() for name in undocumented(module)]
    if faults:
        sys.exit("\n".join(dict.fromkeys(faults)))
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    site = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "site"
    sys.path.insert(0, str(ROOT))  # document this checkout, whatever is installed
    build(site)
    print(site / "index.html")
