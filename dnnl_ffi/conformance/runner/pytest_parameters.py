"""The cases as pytest parameters."""

from __future__ import annotations

import atexit
import functools
from collections.abc import Sequence
from typing import Any

from dnnl_ffi._cases.case import Case
from dnnl_ffi.conformance.report import text
from dnnl_ffi.conformance.report.summary import fails_run, has_failed, severity
from dnnl_ffi.conformance.runner import run
from dnnl_ffi.conformance.runner.judge import Judge
from dnnl_ffi.conformance.runner.suites import suite_cases
from dnnl_ffi.conformance.vendors import Target
from dnnl_ffi.errors import ArgumentError


def pytest_parameters(
    library: Any = None,
    *,
    acl: bool = False,
    suite: str = "default",
    primitives: str | Sequence[str] = (),
    strict: bool = False,
    timeout: float = run.TIMEOUT,
) -> list[Any]:
    """A parameter for each case, named by its id. Its value is a function that the test calls.

    The function runs the case in a worker. A known defect is an expected failure, or with `strict` a failure, and a
    case that the build does not implement is skipped. Collecting opens no library, so it is the same on any machine.
    A case that fails only after an earlier one fails its test, with a message that names the earlier one as the cause.

    >>> import pytest
    >>> from dnnl_ffi import conformance
    >>> @pytest.mark.parametrize("check", conformance.pytest_parameters(suite="smoke", primitives="pooling"))
    ... def test_conformance(check):
    ...     check()
    """
    import pytest

    target, *others = run.targets(library, acl)
    if others:
        raise ArgumentError("library must be one build, or acl=True alone: call this once for each")
    cases = suite_cases(suite, [primitives] if isinstance(primitives, str) else primitives, target.vendor)
    return [pytest.param(functools.partial(_check, target, timeout, strict, case), id=case.id) for case in cases]


@functools.cache
def _judge(target: Target, timeout: float) -> Judge:
    pool = run.open_pool(target, timeout).__enter__()
    atexit.register(pool.close)
    return Judge(pool)


def _check(target: Target, timeout: float, strict: bool, case: Case) -> None:
    import pytest

    judge = _judge(target, timeout)
    try:
        [(_, results)] = judge.run([case])
    except BaseException:  # such as a plug-in's time limit, which would leave the answer to the next test
        judge.pool.close()
        raise
    result = run.entry(target, judge.pool.build | {"target": ""}, case, min(results, key=severity))
    if fails_run(result, strict):
        pytest.fail("\n".join(f"{label}: {line}" for label, line in text.details(result)), pytrace=False)
    if has_failed(result):
        pytest.xfail(text.label(str(result["defect"])))
    if result["status"] != "passed":
        pytest.skip(f"{result['status']}: {result['reason']}")
