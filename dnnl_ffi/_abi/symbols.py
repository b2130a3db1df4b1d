"""A build's C functions and constants by name."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from dnnl_ffi._native.build import Build
from dnnl_ffi._native.loader import FLAGS
from dnnl_ffi._native.locate import HOW_TO_GET_A_NEWER_BUILD
from dnnl_ffi.errors import MissingSymbolError

_COVERAGE = "Only the functions and integer constants of oneDNN's public headers for CPUs are"


class Symbols:
    """cffi's library object, corrected for one version. The declarations are those of the newest 2.x or 3.x."""

    def __init__(self, ffi: Any, build: Build, facts: ModuleType, version: tuple[int, int, int]) -> None:
        self._ffi, self._build, self._facts, self._version = ffi, build, facts, version
        self._library = ffi.dlopen(build.shared_object.name, FLAGS)
        self._headers = max(known for known in facts.MOVED if known <= version[:2])  # the nearest that were read
        vars(self).update(facts.MOVED[self._headers])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if signature := self._signature_to_cast(name):
            if not (address := self._build.address(name)):
                raise self.lacks(name)
            value = self._ffi.cast(signature, address)
        else:
            try:
                value = getattr(self._library, name)
            except (AttributeError, self._ffi.error):
                raise self.lacks(name) from None
        # A function is there or it is not. A constant is only declared, so its version decides.
        if isinstance(value, int) and self._facts.SINCE.get(name, ()) > self._version[:2]:
            raise self.lacks(name)
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return dir(self._library)

    def _signature_to_cast(self, name: str) -> str | None:
        """The type of a function that cffi cannot find, or whose parameters have changed since this version."""
        signature: str | None = self._facts.RETYPED.get(name, {}).get(self._headers)
        if signature or self._build.addresses is None:
            return signature
        from dnnl_ffi._generated import functions

        return (functions.V2_SIGNATURES if self._version[0] == 2 else functions.V3_SIGNATURES).get(name)

    def lacks(self, name: str) -> MissingSymbolError:
        """Say whether it is this build that lacks the name, or the declarations."""
        from dnnl_ffi._generated import functions, v2, v2_facts, v3, v3_facts

        this = "{}.{}.{}".format(*self._version)
        in_v2 = name in v2_facts.PARAMETERS or _is_constant(v2.ffi, name)
        in_v3 = name in v3_facts.PARAMETERS or _is_constant(v3.ffi, name)
        is_declared = in_v2 if self._version[0] == 2 else in_v3
        if not is_declared and self._build.address(name):
            return MissingSymbolError(f"{name} is not declared by dnnl_ffi, though oneDNN {this} has it. {_COVERAGE}")
        if not (in_v2 or in_v3):
            return MissingSymbolError(f"{name} is not declared by dnnl_ffi: check its spelling. {_COVERAGE}")
        if not is_declared and in_v2:
            return MissingSymbolError(f"{name} needs oneDNN 2.x; this is {this}")
        since = self._facts.SINCE.get(name, ()) if is_declared else v3_facts.SINCE.get(name, (3, 0))
        if since > self._version[:2]:
            return needs_newer(name, since, self._version)
        lacking = f"this build of oneDNN {this} has no {name}"
        if name in functions.OPTIONS:
            return MissingSymbolError(f"{lacking}: use one that was compiled with {functions.OPTIONS[name]}")
        if self._build.addresses is not None:
            return MissingSymbolError(f"{lacking} in the file that embeds it: use a libdnnl")
        return MissingSymbolError(f"{lacking}: it was compiled without it")


def needs_newer(what: str, since: tuple[int, ...], version: tuple[int, ...]) -> MissingSymbolError:
    needs = "{} needs oneDNN {}.{} or later; this is {}.{}.{}".format(what, *since, *version)
    return MissingSymbolError(f"{needs}. {HOW_TO_GET_A_NEWER_BUILD}")


def _is_constant(ffi: Any, name: str) -> bool:
    try:
        ffi.integer_const(name)
    except (AttributeError, ffi.error):
        return False
    return True
