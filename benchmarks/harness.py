"""Time contenders side by side: warm, interleaved, on the same threads, with their results checked first."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

OURS = "dnnl-ffi"
READ = "read once"
_TURN_SECONDS = 0.015


@dataclass
class Case:
    """One problem. Each contender returns an array, a tensor or a tuple of them, and all must agree."""

    name: str
    contenders: dict[str, Callable[[], Any]]
    source: np.ndarray | None = None  # the input, if the time to read it once is a useful limit
    tolerance: float = 1e-4  # of the largest result
    seconds: dict[str, list[float]] = field(default_factory=dict)

    def median(self, contender: str) -> float:
        return statistics.median(self.seconds[contender])

    def spread(self, contender: str) -> float:
        """Half the range of the middle half of the turns, as a share of the median."""
        low, high = np.percentile(self.seconds[contender], [25, 75])
        return float((high - low) / 2 / self.median(contender))

    def speedup(self, ours: str, peers: Sequence[str]) -> float:
        return min(self.median(peer) for peer in peers if peer in self.seconds) / self.median(ours)


@dataclass
class Target:
    """`ours` is `ratio` times as fast as the fastest of `peers`, as a geometric mean. None only reports."""

    peers: Sequence[str]
    ratio: float | None = None
    ours: str = OURS
    floor: float | None = None  # for each single case


@dataclass
class Group:
    title: str
    cases: Iterable[Case]
    targets: Sequence[Target]


def measure(case: Case, rounds: int) -> None:
    _check(case)
    contenders = case.contenders | ({} if case.source is None else {READ: _reader(case.source)})
    case.seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            _wait_for_idle_threads()
            _turn(run)  # wakes its threads and fills the caches
            case.seconds[name].append(_turn(run))


def _check(case: Case) -> None:
    def arrays(result: Any) -> list[np.ndarray]:
        if isinstance(result, tuple | list):
            return [array for part in result for array in arrays(part)]
        return [np.asarray(result.double() if hasattr(result, "double") else result).astype(np.float64)]

    (first, ours), *others = [(name, arrays(run())) for name, run in case.contenders.items()]
    for name, theirs in others:
        for got, expected in zip(ours, theirs, strict=True):
            limit = case.tolerance * np.abs(expected).max()
            np.testing.assert_allclose(got, expected, 0, limit, err_msg=f"{case.name}: {first} against {name}")


def _turn(run: Callable[[], Any]) -> float:
    times, stop = [], time.perf_counter() + _TURN_SECONDS
    while (start := time.perf_counter()) < stop:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would take a core from the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def _reader(source: np.ndarray) -> Callable[[], Any]:
    """The fastest plain pass that we know: a threaded matrix-vector product over the bytes."""
    import dnnl_ffi as dnnl

    flat = source.ravel(order="K").view(np.uint8)
    rows = np.ones((max(flat.size // 4096, 1), 1024), np.float32)  # as many bytes, with no denormals among them
    ones = np.ones((1024, 1), np.float32)
    return dnnl.Primitive(dnnl.ops.Matmul(src=rows, weights=ones)).bind(src=rows, weights=ones)
