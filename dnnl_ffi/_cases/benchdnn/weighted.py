"""The drivers of convolution, deconvolution, inner product and matmul, with the defaults of benchdnn 3.13."""

from __future__ import annotations

from dnnl_ffi._cases import shapes
from dnnl_ffi._cases.benchdnn import sizes
from dnnl_ffi._cases.benchdnn.draft import INVALID, Draft
from dnnl_ffi._cases.benchdnn.parts import Part, algorithms, forward_direction, only, prop_kind, strides, tags, types
from dnnl_ffi._cases.case import Case, Tensor
from dnnl_ffi._cases.layouts import from_benchdnn_tag
from dnnl_ffi._cases.masks import mask_of, mask_of_dims, masked
from dnnl_ffi._cases.operations import backward_of
from dnnl_ffi._cases.values import UnsupportedError, data_type, integer
from dnnl_ffi.formats.descriptors import WINDOW, read_spatial, read_window, write_window


def _read_convolution(draft: Draft) -> None:
    given, transposed = sizes.named_sizes(draft, "ic oc", f"g {WINDOW}"), draft.operation._driver == "deconv"
    axes = read_window(given, transposed)
    dims = shapes.convolution_dims(given, axes)
    draft.add(src=dims["src"], weights=dims["weights"], dst=dims["dst"])
    draft.settings |= shapes.window_settings(axes, ((axis.transposed if transposed else axis).right for axis in axes))


def _write_convolution(case: Case) -> dict[str, str]:
    src, weights = case.tensors["src"].dims, case.tensors["weights"].dims
    grouped = len(weights) > len(src)
    channels = f"g{weights[0]}mb{src[0]}_ic{src[1]}oc{weights[0] * weights[1]}"
    channels = channels if grouped else f"mb{src[0]}_ic{src[1]}oc{weights[0]}"
    return {"descriptor": f"{channels}_{write_window(sizes.window_of(case, weights[2 + grouped :]))}"}


def _read_inner_product(draft: Draft) -> None:
    given = sizes.named_sizes(draft, "ic oc", "id ih iw")
    inner = given["ic"], *read_spatial(given, "i")
    draft.add(src=(given["mb"], *inner), weights=(given["oc"], *inner), dst=(given["mb"], given["oc"]))


def _write_inner_product(case: Case) -> dict[str, str]:
    return {"descriptor": f"{sizes.write_image(case.tensors['src'].dims)}oc{case.tensors['weights'].dims[0]}"}


def _bias_type(draft: Draft) -> str | None:
    option = "bia_dt" if "bia_dt" in draft.options.unread else "bia-dt"
    return draft.options.read(option, "undef", lambda name: None if name == "undef" else data_type(name))


def _read_direction(draft: Draft) -> None:
    """It also says whether there is a bias."""
    bias, name = _bias_type(draft), draft.options.choice("dir", "fwd_b", "fwd_d", "fwd_i", "bwd_d", "bwd_w", "bwd_wb")
    if name in ("fwd_b", "bwd_wb"):
        bias = "f64" if draft.tensors["weights"].data_type == "f64" else "f32"
    if bias:
        draft.tensors["bias"] = Tensor(draft.tensors["dst"].dims[1:2], bias, "any")
    draft.settings["prop_kind"] = prop_kind(name)
    if name.startswith("bwd"):
        draft.backward = backward_of(draft.operation, "backward_data" if name == "bwd_d" else "backward_weights")
        draft.tensors, draft.backward_tensors = shapes.weighted_passes(draft.tensors, of_weights=name != "bwd_d")


def _write_direction(case: Case) -> dict[str, str]:
    name = "BWD_D" if str(case.backward).endswith("Data") else "BWD_W" if case.backward else forward_direction(case)
    bias = case.tensors.get("bias")
    if bias and bias.data_type == "f32" and name in ("FWD_D", "BWD_W"):  # older benchdnn has no --bia-dt
        return {"dir": {"FWD_D": "FWD_B", "BWD_W": "BWD_WB"}[name]}
    return {"dir": name, "bia-dt": bias.data_type if bias and name != "BWD_D" else ""}


def _read_matmul_bias_and_masks(draft: Draft) -> None:
    options, dst = draft.options, draft.tensors["dst"].dims
    bias, bias_mask, rank = _bias_type(draft), options.read("bia_mask", "2", integer), len(dst)
    masks = options.read("runtime_dims_masks", "0", lambda text: [integer(mask) for mask in f"{text}:0".split(":")])
    if (masks[0] >> rank - 1 ^ masks[1] >> rank - 2) & 1 or (masks[0] ^ masks[1]) % (1 << rank - 2):
        raise UnsupportedError(f"{INVALID}: the run-time masks disagree on K or on the batch")
    if bias:
        layout = from_benchdnn_tag("abx" if any(masks) else "any", dst)
        draft.tensors["bias"] = Tensor(masked(dst, bias_mask), bias, layout)
    draft.tensors = shapes.sized_at_run_time(draft.tensors, masks, bias_mask)


def _write_matmul_bias_and_masks(case: Case) -> dict[str, str]:
    src, weights = case.tensors["src"], case.tensors["weights"]
    options: dict[str, str] = {}
    if bias := case.tensors.get("bias"):
        options |= {"bia-dt": bias.data_type, "bia_mask": str(mask_of_dims(bias.dims) | mask_of(bias.run_time))}
    if src.run_time or weights.run_time:
        options["runtime_dims_masks"] = f"{mask_of(src.run_time)}:{mask_of(weights.run_time)}"
    return options


_TENSORS = [types("dt", "src:weights:dst"), tags("stag", "src"), tags("wtag", "weights"), tags("dtag", "dst")]
_STRIDES = strides("src:weights:dst")
_CONVOLUTION = Part(_read_convolution, _write_convolution)
_DIRECTION = Part(_read_direction, _write_direction)

DRIVERS = {
    "conv": [_CONVOLUTION, *_TENSORS, _STRIDES, _DIRECTION, algorithms(direct="direct", wino="winograd", auto="auto")],
    "deconv": [_CONVOLUTION, *_TENSORS, _DIRECTION, algorithms(direct="direct", wino="winograd")],
    "ip": [Part(_read_inner_product, _write_inner_product), *_TENSORS, _DIRECTION],
    "matmul": [
        only("grouped", ""),  # it changes what the descriptor means
        sizes.two_shapes("src", "weights", lambda draft, *dims: draft.add(dst=shapes.product_dims(*dims))),
        *_TENSORS,
        _STRIDES,
        Part(_read_matmul_bias_and_masks, _write_matmul_bias_and_masks),
    ],
}
