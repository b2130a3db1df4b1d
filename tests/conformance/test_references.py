"""The references and the comparison, against PyTorch, finite differences and worked examples."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi._cases import build
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi.conformance.families import FAMILIES
from dnnl_ffi.conformance.families.family import Allowance, Expected
from dnnl_ffi.conformance.families.recurrent.cases import cell_case
from dnnl_ffi.conformance.runner.compare import compare, prefill, stored

PARTS = ("bias", "src_iter", "dst_iter")


def problem_of(case):
    return build.forward_op(case, dnnl.load())._problem()


def values(case, inputs, **changes):
    expected = FAMILIES[case.primitive].reference(problem_of(case).replace(**changes), inputs)
    return {role: each.values for role, each in expected.items()}


def random_inputs(case):
    rng, tensors = np.random.default_rng(0), problem_of(case).tensors()
    return {role: rng.uniform(-1, 1, desc.dims) for role, desc in tensors.items() if not role.startswith("dst")}


@pytest.mark.parametrize(
    "case",
    [
        cell_case("Augru", (3, 2, 4, 3)),
        cell_case("LbrAugru", (3, 2, 4, 3)),
        cell_case("Gru", (3, 2, 3, 3), layers=2, direction="bidirectional_sum"),
        cell_case("LbrGru", (3, 2, 4, 3), direction="right2left"),
        cell_case("VanillaRnn", (3, 2, 4, 3), activation="relu", alpha=0.25),
        cell_case("Lstm", (3, 2, 2, 3), (*PARTS, "peephole"), layers=2, projected=2, direction="bidirectional_concat"),
    ],
    ids=lambda case: case.primitive,
)
def test_recurrent_gradients_are_the_forwards_derivative(case):
    inputs, rng = random_inputs(case), np.random.default_rng(1)
    seeds = {f"diff_{role}": rng.uniform(-1, 1, each.shape) for role, each in values(case, inputs).items()}
    gradients = values(case, inputs | seeds, prop_kind="backward")

    def loss(moved):
        return sum((each * seeds[f"diff_{role}"]).sum() for role, each in values(case, inputs | moved).items())

    for role, x in inputs.items():
        step = 1e-6 * rng.uniform(-1, 1, x.shape)
        slope = (loss({role: x + step}) - loss({role: x - step})) / 2
        assert slope == pytest.approx((gradients[f"diff_{role}"] * step).sum(), rel=1e-6)


def test_augru_gradients_worked_by_hand():
    case = cell_case("Augru", (1, 1, 1, 1), ("bias", "src_iter"))
    inputs = {role: np.zeros_like(each) for role, each in random_inputs(case).items()}
    inputs |= {"src_iter": inputs["src_iter"] + 1, "attention": inputs["attention"] + 0.5}
    got = values(case, inputs | {"diff_dst_layer": np.ones((1, 1, 1))}, prop_kind="backward")
    assert (got["diff_src_iter"].item(), got["diff_attention"].item(), got["diff_bias"].flat[2]) == (0.25, -0.5, 0.75)


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding", "avg_exclude_padding"])
def test_pooling_and_its_gradient_are_pytorchs(torch, algorithm):
    settings = {"algorithm": algorithm, "kernel": (3, 2), "strides": (2, 1), "padding_l": (1, 1)}
    case, rng = Case("PoolingForward", {"src": Tensor((2, 3, 7, 6))}, settings), np.random.default_rng(0)
    x = torch.tensor(rng.integers(0, 4, (2, 3, 7, 6)).astype(float), requires_grad=True)  # with ties
    if algorithm == "max":
        y = torch.nn.functional.max_pool2d(x, (3, 2), (2, 1), 1)
    else:
        y = torch.nn.functional.avg_pool2d(x, (3, 2), (2, 1), 1, count_include_pad="include" in algorithm)
    inputs = {"src": x.detach().numpy(), "diff_dst": rng.normal(size=y.shape)}
    y.backward(torch.tensor(inputs["diff_dst"]))
    np.testing.assert_allclose(values(case, inputs)["dst"], y.detach().numpy(), atol=1e-12)
    gradient = values(case, inputs, prop_kind="backward", diff_src=problem_of(case).src)["diff_src"]
    np.testing.assert_allclose(gradient, x.grad.numpy(), atol=1e-12)


@pytest.mark.parametrize(
    ("algorithm", "right"),
    {
        "max": 3,
        "min": -4,
        "sum": -1,
        "mul": -12,
        "mean": -0.5,
        "norm_lp_max": 39**0.5,
        "norm_lp_sum": 8,
        "norm_lp_power_p_max": 39,
        "norm_lp_power_p_sum": 64,
    }.items(),
)
def test_reductions_worked_by_hand(algorithm, right):
    case = Case("Reduction", {"src": Tensor((2,)), "dst": Tensor((1,))}, {"algorithm": algorithm, "eps": 39.0})
    assert values(case, {"src": np.array([3.0, -4.0])})["dst"].item() == pytest.approx(right)


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "error", "passes"),
    [
        ("float32", 1 + 2**-23, 1.0, 0, False),
        ("float32", 1 + 2**-23, 1.0, 2**-23, True),
        ("float32", 0.1, 0.1, 0, True),
        ("float32", np.nan, 1.0, np.inf, False),
        ("float32", np.nan, np.nan, 0, True),
        ("float32", 3e38, np.inf, np.inf, False),
        ("uint8", 255, 300.0, 0, True),
        ("uint8", 3, 2.5, 0, False),
        ("uint8", 3, 2.5, 1e-6, True),
    ],
)
def test_an_element_passes_only_within_its_tolerance(dtype, got, expected, error, passes):
    assert bool(compare("dst", np.array([got], dtype), Expected(np.array([expected]), error)).faults) != passes


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["float32", "float16", "uint8", "int8", "int32"])], ids=str)
def test_an_unwritten_element_fails_even_where_any_value_is_allowed(dtype):
    right = np.array([0, 1, -100, 127, 255, 1e9, *([np.nan, np.inf] if dtype.kind == "f" else [])])
    expected = Expected(right, allowances=[Allowance("open", right == 1)])
    with np.errstate(all="ignore"):
        before = prefill(expected, dtype)
        (fault,) = compare("dst", stored(before, dtype).astype(dtype), expected, before).faults
    assert (fault["count"], fault["fault"].startswith("unwritten")) == (right.size, True)


def test_an_allowance_is_a_difference_and_covers_only_its_values():
    expected = Expected(np.array([1.0, 2.0]), allowances=[Allowance("documented", np.array([True, False]), 5.0)])
    assert compare("dst", np.float32([5, 2]), expected) == ([], ["documented"])
    assert compare("dst", np.float32([6, 2]), expected).faults[0]["index"] == [0]
    assert compare("dst", np.float32([1, 5]), expected).faults[0]["index"] == [1]
