"""Let a package import its public names on first use.

That keeps start-up short, and lets a library be opened before NumPy brings the system's libstdc++ in.
"""

from __future__ import annotations

import importlib
import re
import sys
from collections.abc import Callable
from typing import Any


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
