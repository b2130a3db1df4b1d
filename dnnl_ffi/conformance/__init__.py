"""Test any oneDNN or ACL binary against independent float64 references, as `dnnl-ffi conform` does.

>>> from dnnl_ffi import conformance
>>> conformance.run(suite="smoke", primitives="vanilla_rnn").ok
True
"""

from typing import TYPE_CHECKING

from dnnl_ffi._common.lazy import lazy_getattr

if TYPE_CHECKING:
    from dnnl_ffi.conformance.report.results import Results, load
    from dnnl_ffi.conformance.runner.pytest_parameters import pytest_parameters
    from dnnl_ffi.conformance.runner.run import run
else:
    __getattr__ = lazy_getattr(__name__)

__all__ = ["Results", "load", "pytest_parameters", "run"]


def __dir__() -> list[str]:
    return __all__
