"""Imported weights compute what PyTorch and ONNX Runtime compute."""

import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnl_ffi as dnnl
from tests.forms import normal

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def assert_same(weights, x, states, lengths, expected, library):
    """`states` and `expected` may have any shape that holds the same values in the same order."""
    if len(states) == 2:
        y, last = dnnl.lstm(x, weights, *states, lengths=lengths, library=library)
    else:
        y, *last = dnnl.gru(x, weights, *states, lengths=lengths, library=library)
    for got, wanted in zip([y, *last], expected, strict=True):
        np.testing.assert_allclose(got, np.asarray(wanted).reshape(got.shape), rtol=0, atol=1e-5)


def assert_same_as_torch(torch, library, module, lengths):
    rows, stack = len(lengths), (module.num_layers, 1 + module.bidirectional)
    x = torch.randn(max(lengths) + 1, rows, module.input_size)
    widths = [module.proj_size or module.hidden_size, module.hidden_size][: 2 if module.mode == "LSTM" else 1]
    states = [torch.randn(*stack, rows, width) for width in widths]
    flat = tuple(state.flatten(0, 1) for state in states)
    with torch.no_grad():
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        y, last = module(packed, flat if len(flat) == 2 else flat[0])
        y, _ = torch.nn.utils.rnn.pad_packed_sequence(y, total_length=len(x))
    weights = pickle.loads(pickle.dumps(dnnl.RnnWeights.from_torch(module.state_dict())))
    assert_same(weights, x, states, torch.tensor(lengths), [y, *(last if len(flat) == 2 else [last])], library)


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_two_bidirectional_layers_with_unequal_lengths(torch, library, kind):
    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(40, 68, num_layers=2, bidirectional=True)
    assert_same_as_torch(torch, library, module, [7, 30, 1, 19, 30, 12])


@settings(max_examples=25)
@given(
    kind=st.sampled_from(["GRU", "LSTM", "projected"]),
    sizes=st.tuples(st.sampled_from([3, 1, 16]), st.sampled_from([6, 2, 16, 33]), st.integers(1, 3)),
    options=st.fixed_dictionaries({"bias": st.booleans(), "bidirectional": st.booleans()}),
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=4),
)
def test_modules_match(torch, library, kind, sizes, options, lengths):
    torch.manual_seed(0)
    options = options | ({"proj_size": sizes[1] // 2} if kind == "projected" else {})
    assert_same_as_torch(torch, library, (torch.nn.GRU if kind == "GRU" else torch.nn.LSTM)(*sizes, **options), lengths)


def test_a_cell_inside_a_model_as_plain_arrays(torch):
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"embed": torch.nn.Linear(2, 3), "cell": torch.nn.GRUCell(3, 5)}).requires_grad_(False)
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    with pytest.raises(dnnl.ArgumentError, match=r"pass prefix='cell\.'"):
        dnnl.RnnWeights.from_torch(state)
    x = torch.randn(1, 4, 3)
    assert_same(dnnl.RnnWeights.from_torch(state, prefix="cell."), x, [None], None, [model["cell"](x[0])] * 2, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_ih_l0": None}, "has no 'weight_ih_l0'"),
        ({"bias_hh_l0": None}, "has no 'bias_hh_l0'"),
        ({"weight_hh_l0": normal(0, 4, 4)}, "4 rows for 4 hidden units"),
        ({"weight_ih_l0": normal(0, 2, 12)}, r"weight_ih_l0 has shape \(2, 12\)"),
        ({"weight_ih_l0": np.ones((12, 2))}, r"weight_ih_l0.astype\(np.float32\)"),
        ({"weight_ih_l1": normal(0, 12, 2)}, r"weight_ih_l1 .* here \(12, 4\)"),
        ({"weight_ih_l2": normal(0, 12, 4)}, "'weight_ih_l2', which fits no layer"),
        ({"weight_hr_l0": normal(0, 4, 4)}, "needs an LSTM"),
        ({7: normal(0, 1)}, "a key of state_dict"),
    ],
)
def test_bad_state_dicts_are_refused(change, message):
    shapes = {"weight_ih_l0": (12, 2), "weight_hh_l0": (12, 4), "bias_ih_l0": (12,), "bias_hh_l0": (12,)}
    state = {name: normal(0, *shape) for name, shape in shapes.items()} | change
    with pytest.raises(dnnl.Error, match=message):
        dnnl.RnnWeights.from_torch({name: array for name, array in state.items() if array is not None})


@pytest.fixture(scope="module")
def run_onnx():
    """A function from an operator, its inputs and its attributes to its outputs and the attributes as ONNX has them."""
    need = __import__ if os.environ.get("CI") == "true" else pytest.importorskip
    helper, runtime = need("onnx").helper, need("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1

    def run(operator, inputs, attributes):
        feeds = {name: array for name, array in inputs.items() if array is not None}
        outputs = ["Y", "Y_h", "Y_c"][: 3 if operator == "LSTM" else 2]
        node = helper.make_node(operator, [name if name in feeds else "" for name in inputs], outputs, **attributes)
        types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feeds.items()}
        sources = [helper.make_tensor_value_info(name, types[name], None) for name in feeds]
        graph = helper.make_graph([node], "cell", sources, [*map(helper.make_empty_tensor_value_info, outputs)])
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
        results = runtime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
        return results, {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}

    return run


@settings(max_examples=30)
@given(
    variant=st.sampled_from(["GRU", "linear before reset", "LSTM", "peepholes"]),
    direction=st.sampled_from(["forward", "reverse", "bidirectional"]),
    hidden=st.sampled_from([5, 1, 16]),
    biased=st.booleans(),
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=4),
)
def test_onnx_nodes_match(run_onnx, library, variant, direction, hidden, biased, lengths):
    is_lstm, sides, rows = variant in ("LSTM", "peepholes"), 1 + (direction == "bidirectional"), len(lengths)
    units = (3 + is_lstm) * hidden
    x, W, R = normal(0, 5, rows, 3), normal(1, sides, units, 3) / 2, normal(2, sides, units, hidden) / 4
    B = normal(3, sides, 2 * units) if biased else None
    P = normal(4, sides, 3 * hidden) if variant == "peepholes" else None
    states = [normal(seed, sides, rows, hidden) for seed in range(5, 6 + is_lstm)]
    inputs = {"X": x, "W": W, "R": R, "B": B, "sequence_lens": np.array(lengths, np.int32), "initial_h": states[0]}
    attributes = {"hidden_size": hidden, "direction": direction}
    if is_lstm:
        inputs |= {"initial_c": states[1], "P": P}
        attributes |= {"activations": ["Sigmoid", "Tanh", "Tanh"] * sides, "input_forget": 0}
    else:
        attributes |= {"linear_before_reset": int(variant != "GRU"), "layout": 0}
    (y, *last), attributes = run_onnx("LSTM" if is_lstm else "GRU", inputs, attributes)
    weights = pickle.loads(pickle.dumps(dnnl.RnnWeights.from_onnx(W, R, B, P, **attributes)))
    assert_same(weights, x, [state[None] for state in states], lengths, [y.swapaxes(1, 2), *last], library)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"activations": ["Relu", "Tanh"]}, dnnl.UnimplementedError, "activations are"),
        ({"activation_alpha": [0.5]}, dnnl.UnimplementedError, "activation_alpha"),
        ({"clip": 1.0}, dnnl.UnimplementedError, "clip"),
        ({"input_forget": 1}, dnnl.UnimplementedError, "input_forget"),
        ({"layout": 1}, dnnl.UnimplementedError, "swapaxes"),
        ({"direction": "bidirectional"}, dnnl.ArgumentError, "hold 1 direction"),
        ({"direction": "right2left"}, dnnl.ArgumentError, "try forward, reverse"),
        ({"hidden_size": 5}, dnnl.ArgumentError, "R has 4 hidden units"),
        ({"B": normal(0, 1, 12)}, dnnl.ArgumentError, r"B has shape .* here \(1, 24\)"),
        ({"P": normal(0, 1, 12)}, dnnl.ArgumentError, "peepholes"),
        ({"R": normal(0, 1, 4, 4)}, dnnl.ArgumentError, "a GRU's 3 gates"),
        ({"R": normal(0, 3, 12, 4)}, dnnl.ArgumentError, "1 or 2 directions"),
    ],
)
def test_what_onednn_cannot_honour_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        dnnl.RnnWeights.from_onnx(**{"W": normal(0, 1, 12, 2), "R": normal(0, 1, 12, 4)} | change)
