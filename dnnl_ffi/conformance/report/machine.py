"""What a report says of the machine, and which machines count as alike."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import platform
import struct
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dnnl_ffi import __version__

CPU_FIELDS = ("architecture", "cpu", "cpu_id", "features", "sve_bits")

# Only the features that decide which kernels run. The others vary with the operating system and the microcode.
_X86_FEATURES = ("sse4", "avx", "amx", "fma", "f16c")
_AT_HWCAP, _AT_HWCAP2, _HWCAP_CPUID, _PR_SVE_GET_VL = 16, 26, 1 << 11, 51
_ARM_FEATURE_BITS = {
    _AT_HWCAP: {"asimd": 1, "fphp": 9, "asimdhp": 10, "asimddp": 20, "sve": 22, "asimdfhm": 23},
    _AT_HWCAP2: {"sve2": 1, "svei8mm": 9, "svebf16": 12, "i8mm": 13, "bf16": 14, "sme": 23, "sme2": 37},
}
_READ_MIDR = struct.pack("<2I", 0xD5380000, 0xD65F03C0)  # mrs x0, midr_el1; ret


def machine() -> dict[str, Any]:
    cpu = _arm_cpu() if platform.machine() == "aarch64" else _x86_cpu()
    system = {"system": platform.system(), "architecture": platform.machine(), **cpu, "cpus": os.cpu_count()}
    return system | {"python": sys.version.split()[0], "numpy": np.__version__, "dnnl_ffi": __version__}


def cpu_name(facts: Mapping[str, Any]) -> str:
    return f"{facts.get('cpu', 'an unknown CPU')}" + (f", {facts['sve_bits']}-bit SVE" if "sve_bits" in facts else "")


def may_be_alike(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether the CPUs agree in every field that both reports have. Older reports have fewer fields."""
    return all(first[name] == second[name] for name in CPU_FIELDS if name in first and name in second)


def _cpuinfo() -> dict[str, str]:
    """Each field's distinct values. There are several if the cores are of several kinds."""
    found: dict[str, set[str]] = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(errors="replace").splitlines():
            name, _, value = line.partition(":")
            found.setdefault(name.strip(), set()).add(value.strip())
    return {name: " + ".join(sorted(values)) for name, values in found.items()}


def _x86_cpu() -> dict[str, Any]:
    info = _cpuinfo()
    return {
        "cpu": info.get("model name", platform.machine()),
        "cpu_id": ", ".join(f"{name} {info[name]}" for name in ("vendor_id", "cpu family", "model") if name in info),
        "features": sorted({flag for flag in info.get("flags", "").split() if flag.startswith(_X86_FEATURES)}),
    }


def _arm_cpu() -> dict[str, Any]:
    """Ask the process's own CPU, because under an emulator /proc/cpuinfo may describe the host."""
    libc = ctypes.CDLL(None)
    libc.getauxval.argtypes, libc.getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    features = sorted(
        name
        for word, bits in _ARM_FEATURE_BITS.items()
        for name, bit in bits.items()
        if libc.getauxval(word) >> bit & 1
    )
    info = _cpuinfo()
    implementer, part = info.get("CPU implementer", "unknown"), info.get("CPU part", "unknown")
    if part == "unknown" and libc.getauxval(_AT_HWCAP) & _HWCAP_CPUID:
        midr = _main_id_register()
        implementer, part = f"{midr >> 24 & 0xFF:#04x}", f"{midr >> 4 & 0xFFF:#05x}"
    sve = {"sve_bits": 8 * (libc.prctl(_PR_SVE_GET_VL, 0, 0, 0, 0) & 0xFFFF)} if "sve" in features else {}
    return {"cpu": f"Arm implementer {implementer}, part {part}", "features": features, **sve}


def _main_id_register() -> int:
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC) as code:
        code.write(_READ_MIDR)
        address = ctypes.addressof(ctypes.c_char.from_buffer(code))
        return int(ctypes.CFUNCTYPE(ctypes.c_uint64)(address)())
