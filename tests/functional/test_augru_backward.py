"""augru_backward against finite differences, and against PyTorch's autograd in float64."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from dnnl_ffi.functional._plans.tuning import Tuning
from tests.forms import FORMS, THREAD_COUNTS, assert_threads_agree, normal
from tests.functional.test_recurrent import DIRECTIONS, Stack

KINDS = ["augru", "lbr_augru"]
each_cell = pytest.mark.parametrize("kind", KINDS)


class Problem(Stack):
    """The loss is the sum of grad·y and grad_h·h."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        _, sides, _, hidden = self.states[0].shape
        self.grad = normal(8, *self.x.shape[:2], hidden * (1 if self.direction == "bidirectional_sum" else sides))
        self.grad_h = normal(9, *self.states[0].shape)

    @property
    def inputs(self):
        return self.x, self.attention, self.layer, self.iter, self.bias, self.states[0]

    def gradients(self, library, form=lambda array: array):
        grad, x, attention, h0, grad_h = map(form, (self.grad, self.x, self.attention, *self.states, self.grad_h))
        options = {"direction": self.direction, "lengths": self.lengths, "library": library}
        return dnnl.augru_backward(grad, x, attention, self.weights, h0, grad_h=grad_h, **options)

    def autograd(self, torch):
        leaves = [torch.tensor(array.astype(np.float64), requires_grad=True) for array in self.inputs]
        x, attention, layer, recurrent, bias, h0 = leaves
        lengths = torch.tensor([len(x)] * x.shape[1] if self.lengths is None else self.lengths)
        loss, hidden = 0 * sum(leaf.sum() for leaf in leaves), h0.shape[3]
        for side in range(h0.shape[1]):
            states = list(h0[:, side])
            grad = self.grad[..., :hidden] if side == 0 else self.grad[..., self.grad.shape[2] - hidden :]
            for time in range(len(x))[:: -1 if side or self.direction == "right2left" else 1]:
                value, is_real = x[time], (time < lengths)[:, None]
                for level, h in enumerate(states):
                    w, u, b = (each[level, side] for each in (layer, recurrent, bias))
                    update, reset = (torch.sigmoid(value @ w[:, g] + h @ u[:, g] + b[g]) for g in (0, 1))
                    of_h = reset * (h @ u[:, 2] + b[3]) if len(b) == 4 else (reset * h) @ u[:, 2]
                    kept = (1 - attention[time]) * update
                    value = kept * h + (1 - kept) * torch.tanh(value @ w[:, 2] + of_h + b[2])
                    states[level] = torch.where(is_real, value, h)
                loss = loss + (value * is_real * torch.tensor(grad[time].astype(np.float64))).sum()
            loss = loss + (torch.stack(states) * torch.tensor(self.grad_h[:, side].astype(np.float64))).sum()
        return [gradient.numpy() for gradient in torch.autograd.grad(loss, leaves)]


def assert_close(results, expected, tolerance=1e-5):
    """Relative to each array's largest element, since its elements are sums."""
    for name, got, wanted in zip(dnnl.AugruGradients._fields, results, expected, strict=True):
        assert got.shape == wanted.shape, name
        limit = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got.astype(np.float64), wanted, 0, limit, err_msg=name)


@each_cell
@pytest.mark.parametrize(("depth", "direction"), [(1, "left2right"), (2, "bidirectional_concat")])
def test_finite_differences(library, kind, depth, direction):
    problem = Problem(kind, 3, 3, 2, 2, depth, direction, lengths=[3, 0, 2])
    results = problem.gradients(library)
    for name in ("x", "attention", "layer", "iter", "bias"):
        setattr(problem, name, getattr(problem, name).astype(np.float64))
    problem.states = [problem.states[0].astype(np.float64)]

    def slope(array, index):
        losses, value = [], array[index]
        for array[index] in (value + 1e-6, value - 1e-6, value):
            y, h = problem.expected()
            losses.append((y * problem.grad).sum() + (h * problem.grad_h).sum())
        return (losses[0] - losses[1]) / 2e-6

    expected = [np.reshape([slope(each, at) for at in np.ndindex(each.shape)], each.shape) for each in problem.inputs]
    assert_close(results, expected)


@settings(max_examples=30)
@given(st.data())
def test_any_stack_matches_autograd(library, torch, data):
    steps, rows, hidden = (data.draw(st.integers(1, most)) for most in (11, 9, 40))
    depth, direction = data.draw(st.integers(1, 3)), data.draw(st.sampled_from(DIRECTIONS))
    channels = hidden if depth > 1 else data.draw(st.integers(1, 40))
    lengths = data.draw(st.none() | st.lists(st.integers(0, steps), min_size=rows, max_size=rows))
    problem = Problem(data.draw(st.sampled_from(KINDS)), steps, rows, channels, hidden, depth, direction, lengths)
    with dnnl.num_threads(data.draw(THREAD_COUNTS), library=library), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tuning, "training_elements", data.draw(st.sampled_from([1 << 17, 1, 4 * rows * hidden])))
        assert_close(problem.gradients(library), problem.autograd(torch))


@each_cell
@pytest.mark.parametrize("sizes", [(100, 128, 36, 36), (5, 200, 70, 128), (300, 1, 8, 16), (1, 40000, 2, 3)])
def test_large_problems(library, torch, kind, sizes):
    problem = Problem(kind, *sizes)
    assert_close(problem.gradients(library), problem.autograd(torch))


@each_cell
@pytest.mark.parametrize("sizes", [(0, 2, 3, 4), (2, 0, 3, 4), (2, 2, 0, 4), (2, 2, 3, 0)])
def test_empty_problems(library, torch, kind, sizes):
    problem = Problem(kind, *sizes, direction="bidirectional_concat")
    assert_close(problem.gradients(library), problem.autograd(torch))


@each_cell
def test_tiny_values_keep_their_precision(library, torch, kind):
    """Embeddings often start near 1e-4, with biases of zero."""
    problem = Problem(kind)
    for array in (problem.x, problem.states[0], problem.bias):
        array *= 1e-4
    problem.weights = dnnl.RnnWeights(problem.layer, problem.iter, problem.bias, linear_before_reset="lbr" in kind)
    assert_close(problem.gradients(library), problem.autograd(torch))


@each_cell
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_nothing_past_a_length_is_read(library, kind, direction, junk):
    problem = Problem(kind, 6, 4, depth=2, direction=direction, lengths=[5, 0, 1, 3])
    expected, ended = problem.gradients(library), np.arange(6)[:, None] >= problem.lengths
    problem.x[ended] = problem.attention[ended] = problem.grad[ended] = problem.states[0][:, :, 1] = junk
    results = problem.gradients(library)
    assert_close(results, expected, 0)
    assert not results.x[ended].any() and not results.attention[ended].any()


@each_cell
def test_nan_in_a_real_step_reaches_its_row_and_the_weights(library, torch, kind):
    problem = Problem(kind)
    problem.x[2, 1, 0] = np.nan
    results, expected = problem.gradients(library), problem.autograd(torch)
    assert np.isnan(results.x[:, 1]).all() and np.isnan(results.layer).all()
    assert_close(
        [each[..., ::2, :] for each in results[:2]] + [*results[2:]],
        [e[..., ::2, :] for e in expected[:2]] + expected[2:],
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lengths", [None, [5, 2, 0]])
def test_any_form_of_array_is_read_and_left_alone(library, form, lengths):
    problem = Problem("augru", direction="bidirectional_concat", lengths=lengths)
    assert_close(problem.gradients(library, FORMS[form]), problem.gradients(library), 0)
    fresh = Problem("augru", direction="bidirectional_concat")
    for name in ("x", "attention", "states", "grad", "grad_h"):
        np.testing.assert_array_equal(getattr(problem, name), getattr(fresh, name))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_rounded_once(library, dtype):
    problem = Problem("augru", lengths=[5, 2, 4])
    results = problem.gradients(library, lambda array: array.astype(dtype))
    exact = problem.gradients(library, lambda array: array.astype(dtype).astype(np.float32))
    assert [result.dtype for result in results] == [dtype, dtype, np.float32, np.float32, np.float32, dtype]
    for result, wanted in zip(results, exact, strict=True):
        np.testing.assert_array_equal(result, wanted.astype(result.dtype))


def test_none_means_zeros(library):
    problem = Problem("augru")
    x, attention, zeros = problem.x, problem.attention[..., 0], 0 * problem.grad_h

    def run(grad, h0, grad_h):
        return dnnl.augru_backward(grad, x, attention, problem.weights, h0, grad_h=grad_h, library=library)

    assert_close(run(None, None, problem.grad_h), run(0 * problem.grad, zeros, problem.grad_h), 0)
    assert_close(run(problem.grad, None, None), run(problem.grad, zeros, zeros), 0)
    assert run(None, None, None).attention.shape == attention.shape


def test_weights_from_pytorch(library, torch):
    module, x, grad = torch.nn.GRU(4, 4, 2), torch.randn(5, 3, 4, requires_grad=True), torch.randn(5, 3, 4)
    module(x)[0].backward(grad)
    arguments = grad, x.detach(), torch.zeros(5, 3)
    results = dnnl.augru_backward(*arguments, dnnl.RnnWeights.from_torch(module.state_dict()), library=library)
    np.testing.assert_allclose(results.x, x.grad, atol=1e-5)
    for other in (torch.nn.GRU(4, 3, 2), torch.nn.GRU(4, 4, 2, bidirectional=True)):
        with pytest.raises(dnnl.UnimplementedError, match="an RnnWeights of its own"):
            dnnl.augru_backward(*arguments, dnnl.RnnWeights.from_torch(other.state_dict()), library=library)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("grad", normal(0, 5, 3, 8)),
        ("grad", np.zeros((5, 3, 4))),
        ("grad_h", normal(0, 3, 4)),
        ("x", normal(0, 5, 3, 2)),
        ("attention", normal(0, 3, 5)),
        ("h0", normal(0, 1, 1, 2, 4)),
        ("weights", Stack("lstm").weights),
        ("weights", None),
        ("direction", "bidirectional_sum"),
        ("lengths", [1, 2, 6]),
        ("library", 3),
    ],
)
def test_bad_arguments_are_named(library, name, value):
    problem = Problem("augru")
    arguments = {key: getattr(problem, key) for key in ("grad", "x", "attention", "weights")} | {"library": library}
    with pytest.raises(dnnl.Error, match=rf"^{name}\b"):
        dnnl.augru_backward(**arguments | {name: value})


def test_explain_shows_the_products_and_numpys_part(library):
    problem = Problem("augru", steps=7)
    plan = dnnl.explain(
        dnnl.augru_backward, problem.grad, problem.x, problem.attention, problem.weights, library=library
    )
    assert {step.primitive for step in plan.steps if step.implementation != "numpy"} == {"matmul"}
    assert [step.calls for step in plan.steps if step.detail.startswith("h from gates")] == [7]
    assert "elementwise" in [step.primitive for step in plan.steps]


def test_threads_share_the_plans(library):
    problem = Problem("augru", 20, 16, 24, 24)

    def run(x):
        return dnnl.augru_backward(problem.grad, x, problem.attention, problem.weights, library=library).iter

    assert_threads_agree(run, [normal(seed, *problem.x.shape) for seed in range(3)])
