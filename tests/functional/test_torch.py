"""dnnl_ffi.torch: autograd, the module, and the example that trains with it."""

import copy
import importlib
import io
import pickle
import weakref

import numpy as np
import pytest

import dnnl_ffi as dnnl
from tests.functional.test_augru_backward import Problem, assert_close, each_cell
from tests.functional.test_recurrent import DIRECTIONS


@pytest.fixture
def ours(torch):
    torch.manual_seed(0)
    return importlib.import_module("dnnl_ffi.torch")


@pytest.fixture
def inputs(torch, ours):
    return torch.randn(6, 3, 4, requires_grad=True), torch.rand(6, 3)


@each_cell
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("lengths", [None, [4, 0, 2]])
def test_results_and_gradients(library, torch, ours, kind, direction, lengths):
    problem = Problem(kind, depth=2, direction=direction, lengths=lengths)
    leaves = [torch.tensor(array, requires_grad=True) for array in problem.inputs]
    options = {"direction": direction, "linear_before_reset": "lbr" in kind, "library": library}
    results = ours.augru(*leaves, lengths=lengths and torch.tensor(lengths), **options)
    for got, wanted in zip(results, problem.expected(), strict=True):
        np.testing.assert_allclose(got.detach(), wanted, 1e-5, 1e-5)
    for _ in range(2):  # the first backward pass must leave what the second needs
        grads = torch.tensor(problem.grad), torch.tensor(problem.grad_h)
        gradients = torch.autograd.grad(results, leaves, grads, retain_graph=True)
        assert_close([gradient.numpy() for gradient in gradients], problem.autograd(torch))


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"linear_before_reset": True}])
def test_inference_agrees_with_training(torch, ours, inputs, mode, options):
    module = ours.AUGRU(4, 5, **options)
    with getattr(torch, mode)():
        results = module(*inputs, lengths=[6, 1, 0])
    torch.testing.assert_close(results, module(*inputs, lengths=[6, 1, 0]))
    assert not any(result.requires_grad for result in results)


def test_batch_first(torch, ours, inputs):
    module, other = ours.AUGRU(4, 5), ours.AUGRU(4, 5, batch_first=True)
    other.load_state_dict(module.state_dict())
    (y, h), (other_y, other_h) = module(*inputs), other(*(each.transpose(0, 1) for each in inputs))
    assert torch.equal(y, other_y.transpose(0, 1)) and torch.equal(h, other_h)
    assert torch.equal(*(torch.autograd.grad(each.sum(), inputs[0])[0] for each in (y, other_y)))
    assert repr(other) == "AUGRU(4, 5, batch_first=True)"


@pytest.mark.parametrize("is_training", [True, False])
def test_every_change_of_the_weights_is_seen(torch, ours, inputs, is_training):
    module = ours.AUGRU(4, 5)
    module(*inputs)[1].sum().backward()
    changes = [
        torch.optim.Adam(module.parameters(), 0.1).step,
        lambda: module.iter.data.mul_(2),
        lambda: module.layer.detach().numpy().fill(0.1),
        lambda: module.load_state_dict(ours.AUGRU(4, 5).state_dict()),
        module.reset_parameters,
    ]
    with torch.set_grad_enabled(is_training):
        for change in changes:
            before = module(*inputs)[0]
            change()
            expected, _ = dnnl.augru(inputs[0].detach(), inputs[1], dnnl.RnnWeights(**module.state_dict()))
            np.testing.assert_allclose(module(*inputs)[0].detach(), expected, atol=1e-5)
            assert not np.allclose(before.detach(), expected, atol=1e-3)


def test_the_module_is_copied_pickled_and_saved(torch, ours, inputs):
    module, file = ours.AUGRU(4, 5, linear_before_reset=True), io.BytesIO()
    y, _ = module(*inputs)
    torch.save(module, file)
    file.seek(0)
    assert list(module.state_dict()) == ["layer", "iter", "bias"]
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), torch.load(file, weights_only=False)):
        assert torch.equal(other(*inputs)[0], y)


def test_a_second_derivative_is_refused(torch, ours, inputs):
    y, _ = ours.AUGRU(4, 5)(*inputs)
    (gradient,) = torch.autograd.grad(y.sum(), inputs[0], create_graph=True)
    with pytest.raises(dnnl.UnimplementedError, match="no second derivative"):
        (y.sum() + gradient.square().sum()).backward()


def test_a_write_between_the_passes_is_noticed(torch, ours, inputs):
    for victim in range(2):
        x = inputs[0] * 1
        y, h = ours.AUGRU(4, 5)(x, inputs[1])
        (x, y)[victim].mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            h.sum().backward()


def test_the_backward_pass_frees_the_gates(torch, ours, inputs):
    y, _ = ours.AUGRU(4, 5)(*inputs)
    saved = weakref.ref(y.grad_fn.saved_tensors[-1])
    assert saved() is not None
    y.sum().backward()
    assert saved() is None


def test_saved_tensors_may_be_moved(torch, ours, inputs):
    """As checkpointing and offloading do. These come back with other strides."""
    module = ours.AUGRU(4, 5)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().mT.contiguous(), lambda t: t.mT):
        moved, _ = module(*inputs)
    assert torch.equal(*(torch.autograd.grad(y.sum(), module.iter)[0] for y in (moved, module(*inputs)[0])))


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_half_precision(torch, ours, inputs, name):
    dtype = getattr(torch, name)
    module, halves = ours.AUGRU(4, 5).to(dtype), [each.to(dtype) for each in inputs]
    exact = copy.deepcopy(module).float()
    y, exact_y = module(*halves)[0], exact(*(each.float() for each in halves))[0]
    (y.sum() + exact_y.sum()).backward()
    assert torch.equal(y, exact_y.to(dtype)) and torch.equal(module.iter.grad, exact.iter.grad.to(dtype))


def test_bad_arguments_are_named(torch, ours, inputs):
    (x, attention), module = inputs, ours.AUGRU(4, 5)
    for message, call in {
        r"x is torch.float64.*x.float\(\)": lambda: module(x.double(), attention),
        "attention must be a tensor": lambda: module(x, attention.numpy()),
        "attention has shape": lambda: module(x, attention.T),
        "x is a tensor whose memory cannot be shared": lambda: module(x.to("meta"), attention),
        "h0 has shape": lambda: module(x, attention, torch.zeros(3, 5)),
        "lengths must be": lambda: module(x, attention, lengths=[7, 1, 1]),
        "x has shape .* batch_first": lambda: ours.AUGRU(4, 5, batch_first=True)(x[0, 0], attention),
        "hidden_size": lambda: ours.AUGRU(4, 0),
    }.items():
        with pytest.raises(dnnl.Error, match=message):
            call()


def test_the_example_reaches_the_loops_loss(ours):
    from examples import dien

    losses, expected = (dien.train(kind, 150) for kind in (ours.AUGRU, dien.LoopAUGRU))
    np.testing.assert_allclose(losses[:20], expected[:20], rtol=1e-3)  # later, training magnifies the rounding
    assert np.mean(losses[-10:]) == pytest.approx(np.mean(expected[-10:]), rel=0.1)
    assert np.mean(losses[-10:]) < 0.45  # guessing the rate of clicks gives about 0.52


def test_the_benchmarks_contenders_agree(ours):
    from benchmarks import harness, training

    harness.measure(training.case(4, 3, 8), rounds=0)
