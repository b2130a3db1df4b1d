"""Test any oneDNN or ACL binary against independent float64 references, as `dnnl-ffi conform` does.

>>> from dnnl_ffi import conformance
>>> conformance.run(suite="smoke", primitives="vanilla_rnn").ok
True
"""

from typing import TYPE_CHECKING

from dnnl_ffi._common.lazy import lazy_exports

if TYPE_CHECKING:
    from dnnl_ffi.conformance.report.results import Results as Results
    from dnnl_ffi.conformance.report.results import load as load
    from dnnl_ffi.conformance.runner.pytest_parameters import pytest_parameters as pytest_parameters
    from dnnl_ffi.conformance.runner.run import run as run
else:
    __all__, __dir__, __getattr__ = lazy_exports(
        __name__,
        {
            "dnnl_ffi.conformance.report.results": "Results load",
            "dnnl_ffi.conformance.runner.pytest_parameters": "pytest_parameters",
            "dnnl_ffi.conformance.runner.run": "run",
        },
    )
