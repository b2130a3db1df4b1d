"""augru, gru and lstm against float64 loops that take one row at a time."""

import copy
import pickle
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi.functional._plans import cell as _cell
from tests import references
from tests.conftest import build_names
from tests.forms import FORMS, THREAD_COUNTS, assert_threads_agree, normal

KINDS = ["augru", "lbr_augru", "gru", "lbr_gru", "lstm"]
DIRECTIONS = ["left2right", "right2left", "bidirectional_concat", "bidirectional_sum"]

each_cell_of_each_build = pytest.mark.parametrize(
    ("library", "kind"),
    [(name, kind) for name in build_names() for kind in KINDS if "augru" not in kind or name not in ("2.4", "2.6.0")],
    indirect=["library"],
)


class Stack:
    """A random problem, with the two ways to solve it."""

    def __init__(self, kind, steps=5, rows=3, channels=4, hidden=4, depth=1, direction="left2right", lengths=None):
        self.kind, self.direction, self.lengths = kind, direction, lengths
        stack, gates = (depth, 1 + direction.startswith("bi")), 4 if kind == "lstm" else 3
        self.layer = normal(1, *stack, channels, gates, hidden) / np.float32(1 + channels**0.5)
        self.iter = normal(2, *stack, hidden, gates, hidden) / np.float32(1 + hidden**0.5)
        self.bias = normal(3, *stack, gates + ("lbr" in kind), hidden)
        self.weights = dnnl.RnnWeights(self.layer, self.iter, self.bias, linear_before_reset="lbr" in kind)
        self.x = normal(4, steps, rows, channels)
        self.attention = np.random.default_rng(5).random((steps, rows, 1), np.float32)
        self.states = [normal(seed, *stack, rows, hidden) for seed in range(6, 8 if kind == "lstm" else 7)]

    def run(self, library=None):
        options = {"direction": self.direction, "lengths": self.lengths, "library": library}
        if self.kind == "lstm":
            y, states = dnnl.lstm(self.x, self.weights, *self.states, **options)
            return [y, *states]
        if "augru" in self.kind:
            return list(dnnl.augru(self.x, self.attention, self.weights, *self.states, **options))
        return list(dnnl.gru(self.x, self.weights, *self.states, **options))

    def expected(self):
        (steps, rows, _), (depth, sides, _, _, hidden) = self.x.shape, self.layer.shape
        y, states = np.zeros((sides, steps, rows, hidden)), [state.astype(np.float64) for state in self.states]
        for side, row in np.ndindex(sides, rows):
            times = range(steps if self.lengths is None else self.lengths[row])
            for time in reversed(times) if side or self.direction == "right2left" else times:
                value = self.x[time, row].astype(np.float64)
                for level in range(depth):
                    mine = [state[level, side, row] for state in states]
                    with np.errstate(all="ignore"):
                        value = self._step(level, side, value, self.attention[time, row], *mine)
                y[side, time, row] = value
        return [y.sum(0) if self.direction == "bidirectional_sum" else np.concatenate(y, axis=2), *states]

    def _step(self, level, side, x, attention, h, c=None):
        layer, recurrent, bias = self.layer[level, side], self.iter[level, side], self.bias[level, side]
        if self.kind == "lstm":
            gates = [x @ layer[:, gate] + h @ recurrent[:, gate] + bias[gate] for gate in range(4)]
            keep_new, keep_old, _, show = 1 / (1 + np.exp(-np.array(gates)))
            c[:] = keep_old * c + keep_new * np.tanh(gates[2])
            h[:] = show * np.tanh(c)
        else:
            attention = attention * ("augru" in self.kind)
            h[:] = references.augru(x[None, None], attention[None, None], layer, recurrent, bias, h[None])[0, 0]
        return h

    def check(self, library):
        assert_close(self.run(library), self.expected())


def assert_close(results, expected, tolerance=1e-5):
    for got, wanted in zip(results, expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got.astype(np.float64), wanted, tolerance, tolerance)


@pytest.mark.parametrize("cell", ["augru", "lbr_augru"])
def test_builds_without_a_sound_augru_refuse(build, cell):
    with pytest.raises(dnnl.UnimplementedError, match=r"2\.6"):
        Stack(cell).run(build("2.4"))
    with pytest.raises(dnnl.DefectError, match="augru-old-formula"):
        Stack(cell).run(build("2.6.0"))


@each_cell_of_each_build
@settings(max_examples=20)
@given(threads=THREAD_COUNTS, data=st.data())
def test_stacks_match_the_loops(library, kind, data, use_threads, threads):
    use_threads(threads)
    steps, rows = data.draw(st.sampled_from([3, 1, 2, 7])), data.draw(st.sampled_from([2, 1, 5, 17]))
    depth, hidden = data.draw(st.integers(1, 3)), data.draw(st.sampled_from([5, 1, 8, 9, 20]))
    channels = hidden if depth > 1 else data.draw(st.sampled_from([3, 1, 24]))
    lengths = data.draw(st.none() | st.lists(st.integers(0, steps), min_size=rows, max_size=rows))
    Stack(kind, steps, rows, channels, hidden, depth, data.draw(st.sampled_from(DIRECTIONS)), lengths).check(library)


@each_cell_of_each_build
@pytest.mark.parametrize("sizes", [(77, 2, 3, 5), (11, 130, 7, 132), (1, 16, 1, 1)], ids=str)
def test_long_wide_and_narrow_problems(library, kind, sizes):
    """The first two go in pieces, the second on threads. The last shows a defect of one linear-before-reset AUGRU."""
    stack = Stack(kind, *sizes)
    with dnnl.num_threads(2, library=library):
        results = stack.run(library)
    assert_close(results, stack.expected())


@each_cell_of_each_build
@pytest.mark.parametrize("empty", ["steps", "rows", "channels", "hidden"])
def test_empty_sizes(library, kind, empty):
    for direction in DIRECTIONS:
        Stack(kind, direction=direction, **{empty: 0}).check(library)


@each_cell_of_each_build
def test_rows_that_are_all_empty_keep_their_state(library, kind):
    Stack(kind, direction="bidirectional_sum", depth=2, lengths=[0, 0, 0]).check(library)


@each_cell_of_each_build
def test_streaming_equals_one_call(library, kind):
    whole = Stack(kind, steps=6, depth=2)
    part, outputs = copy.copy(whole), []
    for piece in (slice(0, 1), slice(1, 1), slice(1, 2), slice(2, 6)):
        part.x, part.attention = whole.x[piece], whole.attention[piece]
        y, *part.states = part.run(library)
        outputs.append(y)
    assert_close([np.concatenate(outputs), *part.states], whole.expected())


@each_cell_of_each_build
@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_padding_is_ignored_whatever_it_holds(library, kind, junk):
    stack = Stack(kind, depth=2, direction="bidirectional_concat", lengths=[2, 5, 0])
    for row, length in enumerate(stack.lengths):
        stack.x[length:, row] = stack.attention[length:, row] = junk
    assert all(np.isfinite(result).all() for result in stack.run(library))
    stack.check(library)


@each_cell_of_each_build
@pytest.mark.parametrize("hidden", [4, 9])
def test_huge_inputs_saturate_and_nan_stays_in_its_row(library, kind, hidden):
    stack = Stack(kind, rows=7, hidden=hidden)
    stack.x[1, :6, 0] = np.nan, np.inf, -np.inf, 1e37, -1e37, 1e4
    y = stack.run(library)[0]
    assert np.isnan(y[1:, 0]).all() and np.isfinite(y[:, 1:]).all()
    stack.check(library)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cell", ["augru", "lstm"])
def test_arrays_in_any_form(cell, form):
    clean = Stack(cell, direction="bidirectional_concat", lengths=np.array([5, 2, 4], np.uint16))
    odd, disguise = Stack(cell, direction=clean.direction), FORMS[form]
    odd.x, odd.attention, odd.lengths, *odd.states = map(disguise, [odd.x, odd.attention, clean.lengths, *odd.states])
    odd.weights = dnnl.RnnWeights(*map(disguise, [odd.layer, odd.iter, odd.bias]))
    for _ in range(2):  # the second run would differ if the first had changed an input
        assert_close(odd.run(), clean.run(), tolerance=0)
    assert all(result.dtype == np.float32 and result.flags.c_contiguous for result in odd.run())


def test_defaults_are_zeros_and_attention_may_be_flat_or_broadcast():
    stack = Stack("augru", direction="bidirectional_concat")
    stack.bias[:] = stack.states[0][:] = 0
    stack.attention[:] = 0.25
    attention = np.broadcast_to(np.float32(0.25), stack.x.shape[:2])
    assert_close(dnnl.augru(stack.x, attention, dnnl.RnnWeights(stack.layer, stack.iter)), stack.expected())


@each_cell_of_each_build
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_are_rounded_once(library, kind, dtype):
    stack = Stack(kind, depth=2)
    stack.x, stack.attention, *stack.states = (a.astype(dtype) for a in (stack.x, stack.attention, *stack.states))
    results = stack.run(library)
    stack.x, stack.attention, *stack.states = (a.astype("f4") for a in (stack.x, stack.attention, *stack.states))
    for got, exact in zip(results, stack.run(library), strict=True):
        assert got.dtype == dtype and got.tobytes() == exact.astype(dtype).tobytes()


@each_cell_of_each_build
def test_threads_share_fresh_weights(library, kind):
    stack = Stack(kind, steps=9, rows=16, channels=12, hidden=12, depth=2)

    def run(seed):
        mine = copy.copy(stack)
        mine.x, mine.lengths = normal(seed, *stack.x.shape), [9 - seed] * 16
        return mine.run(library)[0]

    assert_threads_agree(run, [0, 1, 2, 3])


def test_weights_own_their_values_and_survive_pickling(library):
    stack = Stack("lstm", hidden=6, direction="bidirectional_sum")
    expected = stack.expected()
    stack.layer[:] = stack.iter[:] = stack.bias[:] = 0
    assert_close(stack.run(library), expected)
    stack.weights = pickle.loads(pickle.dumps(stack.weights))
    assert_close(stack.run(library), expected)


def test_a_newer_pickle_is_refused():
    weights = Stack("gru").weights
    with pytest.raises(dnnl.ArgumentError, match="upgrade"):
        weights.__setstate__(weights.__getstate__() | {"format": 2})


def test_weights_are_packed_once_and_few_kernels_serve_all_lengths(library, monkeypatch):
    stack = Stack("lstm", steps=40, rows=20, channels=16, hidden=16)
    stack.run(library)
    plans, plan_for = set(), _cell._plan
    monkeypatch.setattr(_cell, "_plan", lambda *settings: plans.add(settings) or plan_for(*settings))
    for seed in range(10):
        lengths = np.random.default_rng(seed).integers(0, 41, 20)
        plan = dnnl.explain(dnnl.lstm, stack.x, stack.weights, lengths=lengths, library=library)
        assert {step.primitive for step in plan.steps if step.implementation != "numpy"} == {"lstm"}
    assert 0 < len(plans) <= 6


def test_explain_shows_what_numpy_did():
    stack = Stack("augru", hidden=8)
    explain = partial(dnnl.explain, dnnl.augru, stack.x, stack.attention, stack.weights)
    explain()
    assert [step.primitive for step in explain().steps] == ["augru"]
    assert "numpy" in [step.implementation for step in explain(direction="right2left").steps]


ones = partial(np.ones, dtype=np.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": ones((5, 4))}, ValueError, r"x has shape \(5, 4\), but must be \(T, N, C\)"),
        ({"x": ones((5, 3, 2))}, ValueError, r"here \(any, any, 4\)"),
        ({"x": np.ones((5, 3, 4))}, TypeError, r"x.astype\(np.float32\)"),
        ({"x": np.ma.ones((5, 3, 4), "f4")}, TypeError, "masked"),
        ({"attention": None}, TypeError, "attention must be an array"),
        ({"attention": ones((3, 5))}, ValueError, r"attention has shape \(3, 5\)"),
        ({"weights": ones(3)}, TypeError, "weights must be a RnnWeights"),
        ({"weights": Stack("lstm").weights}, ValueError, "which augru cannot run"),
        ({"h0": ones((1, 3, 4))}, ValueError, r"h0 .* \(L, D, N, H\), here \(1, 1, 3, 4\)"),
        ({"direction": "forward"}, ValueError, "try left2right"),
        ({"direction": "bidirectional_sum"}, ValueError, "needs weights with D = 2"),
        ({"lengths": [1, 2]}, ValueError, "each of x's 3 rows"),
        ({"lengths": range(10**12)}, ValueError, "each of x's 3 rows"),
        ({"lengths": [1, 2, 6]}, ValueError, "from 0 to 5"),
        ({"lengths": np.array([1, -2, 3])}, ValueError, "from 0 to x's 5 steps"),
        ({"lengths": ones(3)}, TypeError, "must be integers"),
        ({"library": "3.2"}, TypeError, "library must be a Library"),
    ],
)
def test_bad_calls_are_refused(change, error, message):
    stack = Stack("augru")
    with pytest.raises(error, match=message) as caught:
        dnnl.augru(**{"x": stack.x, "attention": stack.attention, "weights": stack.weights} | change)
    assert isinstance(caught.value, dnnl.Error)


@pytest.mark.parametrize("lengths", [None, [1, 2, 3]])
def test_a_result_that_cannot_fit_is_refused_at_once(lengths):
    x = np.broadcast_to(np.float32(0), (10**12, 3, 4))
    with pytest.raises(dnnl.OutOfMemoryError):
        dnnl.gru(x, Stack("gru").weights, direction="right2left", lengths=lengths)


@pytest.mark.parametrize(
    ("shapes", "linear_before_reset", "message"),
    [
        ([(4, 3, 4), (4, 3, 4)], False, r"layer has shape \(4, 3, 4\)"),
        ([(1, 3, 4, 3, 4)] * 2, False, "1 or 2 directions"),
        ([(0, 1, 4, 3, 4)] * 2, False, "1 to 1000 layers"),
        ([(1, 1, 4, 1, 4)] * 2, False, "3 gates for a GRU"),
        ([(1, 1, 4, 4, 4)] * 2, True, "linear_before_reset is for a GRU"),
        ([(2, 1, 5, 3, 4), (2, 1, 4, 3, 4)], False, "needs C = H"),
        ([(1, 1, 5, 3, 4)] * 2, False, r"iter .* here \(1, 1, 4, 3, 4\)"),
        ([(1, 1, 4, 3, 4)] * 2 + [(1, 1, 3, 4)], True, r"bias .* here \(1, 1, 4, 4\)"),
    ],
)
def test_bad_weights_are_refused(shapes, linear_before_reset, message):
    with pytest.raises(dnnl.ArgumentError, match=message):
        dnnl.RnnWeights(*map(ones, shapes), linear_before_reset=linear_before_reset)
