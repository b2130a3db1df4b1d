"""The references agree with PyTorch in float64, their gradients are true, and their bounds hold and are tight."""

import itertools

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._core.problems import Lrn
from dnnl_ffi.conformance.families.convolution.reference import Correlation
from dnnl_ffi.conformance.families.lrn.reference import local_response
from dnnl_ffi.conformance.families.movement import reference as movement
from dnnl_ffi.conformance.families.shared import formulas as elementwise
from dnnl_ffi.conformance.families.shared.bounded import Bounded, if_positive, sum_of_products
from dnnl_ffi.conformance.families.softmax.reference import softmax, softmax_gradient

ALPHA, BETA = 0.25, 0.75


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32).astype(float)


def assert_close(ours, theirs, tolerance=1e-11):
    np.testing.assert_allclose(getattr(ours, "value", ours), theirs, rtol=tolerance, atol=tolerance)


def assert_matches(torch, function, x, result, gradient=None):
    """PyTorch has the same values in float64. In float32 it is within the bounds, which are small."""
    dy = normal(*result.value.shape, seed=9)
    for dtype in (torch.float64, torch.float32):
        given = torch.tensor(x, dtype=dtype, requires_grad=True)
        theirs = function(given)
        pairs = [(result, theirs.detach())]
        if gradient:
            pairs.append((gradient(Bounded(dy)), torch.autograd.grad(theirs, given, torch.tensor(dy, dtype=dtype))[0]))
        for ours, tensor in pairs:
            if dtype == torch.float64:
                assert_close(ours, tensor.numpy())
            assert np.all(np.abs(tensor.numpy() - ours.value) <= ours.error + 1e-12)
            assert np.max(ours.error) < 1e-4 * np.abs(ours.value).max()


def test_small_integers_sum_exactly_and_other_numbers_do_not():
    integers = np.rint(4 * normal(3, 50))
    assert not np.any(Bounded(integers).sum((1,)).error)
    assert not np.any(sum_of_products(np.matmul, integers, integers.T, 50).error)
    for other in (integers / 3, integers * 2**22):
        assert np.all(Bounded(other).sum((1,)).error > 0)
        assert np.all(sum_of_products(np.matmul, other, other.T, 50).error > 0)


def test_a_jump_is_uncertain_only_within_rounding_of_it():
    x = Bounded(np.array([0.4, 0.5, 0.6]), 1e-7)
    assert x.apply(np.rint).error.tolist() == [0, 1, 0]
    assert if_positive(x - 0.5, 3, 1).error.tolist() == [0, 2, 0]
    assert if_positive(Bounded(x.value) - 0.5, 3, 1).error.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("rank", "groups", "stride", "dilation"), list(itertools.product((1, 2, 3), (1, 3), (1, 3), (0, 1)))
)
def test_correlation(torch, rank, groups, stride, dilation):
    x, w = normal(2, 2 * groups, *(7, 6, 5)[:rank]), normal(groups, 4, 2, *(3, 2, 1)[:rank])
    before, after = (6, 0, 1)[:rank], (0, 2, 1)[:rank]
    tx, tw = torch.tensor(x, requires_grad=True), torch.tensor(w, requires_grad=True)
    padded = torch.nn.functional.pad(
        tx, [side for pair in zip(before[::-1], after[::-1], strict=True) for side in pair]
    )
    y = getattr(torch, f"conv{rank}d")(padded, tw.flatten(0, 1), stride=stride, dilation=dilation + 1, groups=groups)
    dy = normal(*y.shape)
    y.backward(torch.tensor(dy))
    ours = Correlation(x.shape, w.shape, y.shape, [stride] * rank, [dilation] * rank, before)
    assert_close(ours.forward(x, w), y.detach().numpy())
    assert_close(ours.x_gradient(dy, w), tx.grad.numpy())
    assert_close(ours.w_gradient(x, dy), tw.grad.numpy())


@pytest.mark.parametrize("name", elementwise.ACTIVATIONS)
def test_eltwise(torch, name):
    f = torch.nn.functional
    special = {
        "bounded_relu": lambda x: x.clamp(0, ALPHA),
        "clip": lambda x: x.clamp(ALPHA, BETA),
        "clip_v2": lambda x: x.clamp(ALPHA, BETA),
        "elu": lambda x: f.elu(x, ALPHA),
        "gelu_erf": f.gelu,
        "gelu_tanh": lambda x: f.gelu(x, approximate="tanh"),
        "hardsigmoid": lambda x: f.hardsigmoid(6 * (ALPHA * x + BETA) - 3),
        "hardswish": lambda x: x * f.hardsigmoid(6 * (ALPHA * x + BETA) - 3),
        "linear": lambda x: ALPHA * x + BETA,
        "logistic": torch.sigmoid,
        "logsigmoid": f.logsigmoid,
        "mish": f.mish,
        "pow": lambda x: ALPHA * x**BETA,
        "relu": lambda x: f.leaky_relu(x, ALPHA),
        "soft_relu": lambda x: f.softplus(x, ALPHA),
        "swish": lambda x: f.silu(ALPHA * x) / ALPHA,
    }
    x = 2 * normal(200)
    x = np.abs(x) if name in ("log", "sqrt", "pow") else x
    function = special.get(name) or getattr(torch, name)
    assert_matches(torch, function, x, elementwise.eltwise(name, Bounded(x), ALPHA, BETA))


@pytest.mark.parametrize("name", [name for name, activation in elementwise.ACTIVATIONS.items() if activation.slope])
def test_slopes_are_finite_differences(name):
    def forward(x):
        return elementwise.eltwise(name, Bounded(x), ALPHA, BETA).value

    x = 2 * normal(200)
    x = np.abs(x) + 0.1 if name in ("log", "sqrt", "pow") else x
    slope = (forward(x + 1e-6) - forward(x - 1e-6)) / 2e-6
    assert_close(elementwise.eltwise_slope(name, Bounded(x), ALPHA, BETA), slope, 1e-7)
    if elementwise.ACTIVATIONS[name].slope_from_dst:
        assert_close(
            elementwise.eltwise_slope(f"{name}_use_dst_for_bwd", Bounded(forward(x)), ALPHA, BETA), slope, 1e-7
        )


@pytest.mark.parametrize("name", elementwise.BINARY)
def test_binary(torch, name):
    x, y = np.meshgrid([-2.0, 1, 3], [-2.0, 1, 3])
    theirs = getattr(torch, name)(torch.tensor(x), torch.tensor(y))
    assert_close(elementwise.BINARY[name](Bounded(x), Bounded(y)), theirs.numpy())


@pytest.mark.parametrize("logarithm", [False, True])
def test_softmax(torch, logarithm):
    x = normal(3, 7, 2)
    y = softmax(Bounded(x), 1, logarithm)
    function = torch.log_softmax if logarithm else torch.softmax
    assert_matches(torch, lambda t: function(t, 1), x, y, lambda dy: softmax_gradient(y, dy, 1, logarithm))


@pytest.mark.parametrize("axes", [(1,), (2, 3)])
def test_lrn(torch, axes):
    def function(t):
        if axes == (1,):
            return torch.nn.functional.local_response_norm(t, 3, 0.5, 0.75, 2.0)
        return t * (2 + 0.5 * torch.nn.functional.avg_pool2d(t * t, 3, 1, 1)) ** -0.75

    def ours(role, prop_kind, **inputs):
        algorithm = "lrn_across_channels" if axes == (1,) else "lrn_within_channel"
        problem = Lrn(algorithm=algorithm, local_size=3, alpha=0.5, beta=0.75, k=2.0, prop_kind=prop_kind)
        expected = local_response(problem.replace(**{role: dnnl.MemoryDesc(x.shape)}), {"src": x, **inputs})[role]
        return Bounded(expected.values, expected.error)

    x = normal(2, 5, 4, 3)
    y = ours("dst", "forward_training")
    assert_matches(torch, function, x, y, lambda dy: ours("diff_src", "backward", diff_dst=dy.value))


@pytest.mark.parametrize("mode", ["nearest-exact", "trilinear"])
@pytest.mark.parametrize("size", [(8, 3, 5), (2, 13, 1)])
def test_resampling(torch, mode, size):
    def function(t):
        return torch.nn.functional.interpolate(t, size, mode=mode)

    x, linear = normal(1, 2, 4, 7, 5), mode == "trilinear"
    y = movement.resample(Bounded(x), (1, 2, *size), linear)
    assert_matches(torch, function, x, y, lambda dy: movement.resample_gradient(dy, x.shape, linear))


def test_shuffle(torch):
    x = normal(2, 6, 3)
    assert_close(movement.shuffled(x, 1, 3), torch.channel_shuffle(torch.tensor(x), 2).numpy())


def test_tanh_may_cancel_as_arm_kernels_do_but_not_for_tiny_arguments():
    x = np.geomspace(1e-6, 9, 2000).astype(np.float32)
    x = np.concatenate([x, -x])
    expected = elementwise.eltwise("tanh", Bounded(x.astype(np.float64)), 0, 0)
    allowed = np.abs(1 - 2 / (1 + np.exp(2 * x)) - expected.value) <= expected.error
    assert allowed[np.abs(x) >= 0.005].all()
    assert allowed[np.abs(x) < 0.001].mean() < 0.1
    assert expected.error.max() < 2e-6
