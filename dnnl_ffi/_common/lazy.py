"""Work done on first use: a package's imports, and an object's properties.

Late imports keep start-up short, and let a library be opened before NumPy brings the system's libstdc++ in.
"""

from __future__ import annotations

import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that it has before Python 3.12, which a forked child can inherit held for ever."""

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


def lazy_getattr(package: str) -> Callable[[str], Any]:
    """A `__getattr__` that performs the imports under the package's `if TYPE_CHECKING:`, which editors read."""
    module: Any = sys.modules[package]
    imports = re.findall(r"^    from (\S+) import (\([^)]*\)|.*)", module.__loader__.get_source(package), re.MULTILINE)
    homes = {name: home for home, names in imports for name in re.findall(r"\w+", names)}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return importlib.import_module(f"{package}.{name}")
        setattr(module, name, getattr(importlib.import_module(homes[name]), name))
        return getattr(module, name)

    return find
