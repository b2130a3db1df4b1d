"""A build's C functions and constants by name."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from dnnl_ffi._native.build import Build
from dnnl_ffi._native.loader import FLAGS
from dnnl_ffi._native.locate import HOW_TO_GET_A_NEWER_BUILD
from dnnl_ffi.errors import MissingSymbolError


class Symbols:
    """cffi's library object, corrected for one version. The declarations are those of the newest 2.x or 3.x."""

    def __init__(self, ffi: Any, build: Build, facts: ModuleType, version: tuple[int, int, int]) -> None:
        self._ffi, self._since, self._signatures, self._version = ffi, facts.SINCE, facts.SIGNATURES, version
        self._library, self._addresses = ffi.dlopen(build.shared_object.name, FLAGS), build.addresses
        nearest = max(known for known in facts.MOVED if known <= version[:2])
        vars(self).update(facts.MOVED[nearest])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        since = self._since.get(name, ())
        try:
            if self._addresses is not None and name in self._signatures:
                value = self._ffi.cast(self._signatures[name], self._addresses[name])
            else:
                value = getattr(self._library, name)
        except (AttributeError, KeyError, self._ffi.error):
            raise self.lacks(name) from None
        # A missing function has failed above. A constant comes from the declarations, so the version must decide.
        if isinstance(value, int) and since > self._version[:2]:
            raise self.lacks(name)
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return dir(self._library)

    def lacks(self, name: str) -> MissingSymbolError:
        from dnnl_ffi._generated import v2_facts, v3, v3_facts

        this = "{}.{}.{}".format(*self._version)
        since = self._since.get(name) or v3_facts.SINCE.get(name)
        if since is None and self._version[0] == 2 and (name in v3_facts.PARAMETERS or _is_constant(v3.ffi, name)):
            since = (3, 0)
        if since is not None and since > self._version[:2]:
            return needs_newer(name, since, self._version)
        if self._version[0] == 3 and name in v2_facts.PARAMETERS and name not in v3_facts.PARAMETERS:
            return MissingSymbolError(f"{name} needs oneDNN 2.x; this is {this}")
        if self._addresses is not None and name in self._signatures:
            return MissingSymbolError(f"oneDNN {this} has no {name} in the file that embeds it: use a libdnnl")
        return MissingSymbolError(f"oneDNN {this} has no {name}")


def needs_newer(what: str, since: tuple[int, ...], version: tuple[int, ...]) -> MissingSymbolError:
    needs = "{} needs oneDNN {}.{} or later; this is {}.{}.{}".format(what, *since, *version)
    return MissingSymbolError(f"{needs}. {HOW_TO_GET_A_NEWER_BUILD}")


def _is_constant(ffi: Any, name: str) -> bool:
    try:
        ffi.integer_const(name)
    except (AttributeError, ffi.error):
        return False
    return True
