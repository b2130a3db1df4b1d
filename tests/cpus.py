"""What tests may demand of a vendor's build on this CPU.

No test caps oneDNN's instruction set in order to pass. Instead, the less of a build's kernels for this CPU the suites
have covered, the more room a test leaves for defects that are not listed.
"""

import warnings

from dnnl_ffi.conformance.families.shared.witness import Cpu
from dnnl_ffi.conformance.report.summary import is_unknown_failure

EMULATED_ISAS = ("avx512_core_vnni", "avx512_core_bf16")
EMULATED_BUILDS = ((3, 2), (3, 13))


def kind_of_cpu(library):
    """The nearest to this CPU of those on which witnesses have been run, or the empty flag if none is near."""
    if library.isa.startswith(("avx512", "avx10")):
        return Cpu.AVX512
    if library.isa.startswith("avx2"):
        return Cpu.AVX2
    return Cpu.__members__.get(library.isa.upper(), Cpu(0))


def is_surveyed(library):
    """Whether the default suite ran on this build on a real CPU of this kind, and all that it found is listed."""
    return library.isa == "avx2"


def max_unlisted_share(library):
    """The share of a suite's cases that may fail without a listed defect. More would point to a fault of ours."""
    if is_surveyed(library):
        return 0
    if library.isa in EMULATED_ISAS and library.version[:2] in EMULATED_BUILDS:
        return 0.003  # a real CPU's caches, which differ from the emulator's, change how kernels divide their work
    return 0.02


def assert_failures_are_listed(results, library):
    unlisted = {each["case"] for each in results.results if is_unknown_failure(each)}
    cases = {each["case"] for each in results.results}
    assert results.ok or (results.complete and unlisted), str(results)
    assert len(unlisted) <= max_unlisted_share(library) * len(cases), str(results)
    if unlisted:
        warnings.warn(f"oneDNN {library.version} on {library.isa} has unlisted defects: {unlisted}", stacklevel=2)
