"""Work that is put off until first use: a package's imports, and an object's properties.

Late imports keep start-up short.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Before Python 3.12 the standard one takes a lock, which stays locked for ever in a child forked meanwhile."""

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


def lazy_exports(
    package: str, exports: Mapping[str, str]
) -> tuple[list[str], Callable[[], list[str]], Callable[[str], Any]]:
    """The `__all__`, `__dir__` and `__getattr__` of a package that imports each public name on first use.

    `exports` maps a module to the names that it provides, separated by spaces. Editors and type checkers cannot read
    that, so the package repeats it as imports under `if TYPE_CHECKING:`, and a test checks that the two agree.
    Any other attribute is looked for as a submodule.
    """
    homes = {name: home for home, names in exports.items() for name in names.split()}
    public = sorted(homes)

    def find(name: str) -> Any:
        if homes.get(name, package) != package:
            setattr(sys.modules[package], name, value := getattr(importlib.import_module(homes[name]), name))
            return value
        if name.isidentifier() and not name.startswith("__"):
            try:
                return importlib.import_module(f"{package}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{package}.{name}":
                    raise
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return public, lambda: public, find
