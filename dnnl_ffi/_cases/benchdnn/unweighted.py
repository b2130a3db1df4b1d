"""The drivers of the primitives that sum no products, with the defaults of benchdnn 3.13."""

from __future__ import annotations

from dnnl_ffi._cases import shapes
from dnnl_ffi._cases.attribute_syntax import write_attributes
from dnnl_ffi._cases.benchdnn import sizes
from dnnl_ffi._cases.benchdnn.draft import Draft
from dnnl_ffi._cases.benchdnn.parts import (
    EACH_SOURCE,
    IN_PLACE,
    Part,
    algorithms,
    direction,
    invalid,
    only,
    setting,
    strides,
    tags,
    types,
)
from dnnl_ffi._cases.case import Case
from dnnl_ffi._cases.layouts import tag_of
from dnnl_ffi._cases.masks import axes_of, mask_of
from dnnl_ffi._cases.values import (
    NORMALIZATION_FLAGS,
    UnsupportedError,
    data_type,
    eltwise,
    eltwise_name,
    integer,
    number,
    write_number,
)
from dnnl_ffi._common.checks import brief
from dnnl_ffi._generated.enums import Algorithm
from dnnl_ffi.errors import ArgumentError
from dnnl_ffi.formats.descriptors import (
    WINDOW,
    Dims,
    read_spatial,
    read_window,
    write_dims,
    write_spatial,
    write_window,
)

_EPSILON = 1 / 16


def _all_algorithms(family: str, default: str) -> Part:
    names = [name.removeprefix(f"{family}_") for name in Algorithm.__members__ if name.startswith(f"{family}_")]
    return algorithms(**{name: name for name in [default, *names]})


def _read_pooling(draft: Draft) -> None:
    given = sizes.named_sizes(draft, "ic", WINDOW)
    axes = read_window(given)
    draft.add(**shapes.pooling_dims(given, axes))
    draft.settings["kernel"] = [axis.kernel for axis in axes]
    draft.settings |= shapes.window_settings(axes, (axis.right for axis in axes))


def _write_pooling(case: Case) -> dict[str, str]:
    window = write_window(sizes.window_of(case, case.settings["kernel"]))
    return {"descriptor": f"{sizes.write_image(case.tensors['src'].dims[:2])}_{window}"}


def _averages_only_padding(draft: Draft) -> bool:
    windows = zip(*(draft.settings[name] for name in ("kernel", "padding_l", "padding_r")), strict=True)
    return draft.settings["algorithm"] == "avg_exclude_padding" and any(max(pads) >= size for size, *pads in windows)


def _read_resampling(draft: Draft) -> None:
    given = sizes.named_sizes(draft, "ic", "id ih iw od oh ow")
    src, dst = (read_spatial(given, side) for side in "io")
    if not src or len(src) != len(dst):
        raise ArgumentError(f"{brief(draft.descriptor)} must give src and dst the same spatial axes, as ih4oh8 does")
    draft.add(src=(given["mb"], given["ic"], *src), dst=(given["mb"], given["ic"], *dst))


def _write_resampling(case: Case) -> dict[str, str]:
    src, dst = case.tensors["src"].dims, case.tensors["dst"].dims
    return {"descriptor": sizes.write_image(src) + write_spatial(dst[2:], "o")}


def _add_binary_dst(draft: Draft, first: Dims, second: Dims) -> None:
    if draft.settings["algorithm"] == "select":
        draft.add(src2=first)
        draft.change("src2", data_type="s8")
    draft.add(dst=shapes.broadcast(first, second))


def _read_concat(draft: Draft) -> None:
    dims = sizes.all_dims(draft)
    draft.add(**{f"src{index}": each for index, each in enumerate(dims)})
    draft.add(dst=shapes.joined_dims(dims, draft.settings["axis"]))


def _write_concat(case: Case) -> dict[str, str]:
    return {
        "descriptor": write_dims(*(tensor.dims for role, tensor in case.tensors.items() if role != "dst")),
        "attr-scales": write_attributes(case.attributes).get("attr-scales", "").replace("src", "msrc"),
    }


def _read_sum(draft: Draft) -> None:
    (dims,), count = sizes.all_dims(draft, 1), draft.options.unread.get("sdt", ":").count(":") + 1
    draft.add(**{f"src{index}": dims for index in range(count)}, dst=dims)
    scales = draft.options.read("scales", "1", lambda text: [number(word) for word in text.split(":")])
    if len(scales) not in (1, count):
        raise UnsupportedError(f"--scales takes one number or {count}")
    draft.settings["scales"] = scales * (count // len(scales))


def _write_sum(case: Case) -> dict[str, str]:
    scales = ":".join(map(write_number, case.settings["scales"] or ()))
    return {"descriptor": write_dims(case.tensors["src0"].dims), "scales": scales}


def _read_eltwise(draft: Draft) -> None:
    alpha, beta = draft.settings["alpha"], draft.settings["beta"]
    draft.settings |= draft.options.read("alg", "relu", lambda name: eltwise(name.lower(), alpha, beta))


def _is_undefined_eltwise(draft: Draft) -> bool:
    name, alpha = draft.settings["algorithm"], draft.settings["alpha"]
    return bool(
        (name.startswith("clip") and draft.settings["beta"] < alpha)
        or (name.endswith("elu_use_dst_for_bwd") and alpha < 0)
        or (name == "round" and (draft.backward or draft.tensors["src"].data_type != "f32"))
    )


def _flags(letters: str) -> Part:
    def flags(text: str) -> list[str]:
        if not set(text) <= set(letters):
            raise UnsupportedError(f"it takes some of the letters {letters}")
        return [NORMALIZATION_FLAGS[letter] for letter in letters if letter in text]

    def write(case: Case) -> dict[str, str]:
        return {"flags": "".join(key for key, name in NORMALIZATION_FLAGS.items() if name in case.settings["flags"])}

    return Part(lambda draft: draft.settings.update(flags=draft.options.read("flags", "", flags)), write)


def _read_layer_normalization(draft: Draft) -> None:
    draft.add(stat=tuple(draft.tensors["src"].dims[:-1]))
    draft.settings["epsilon"] = _EPSILON  # the driver has no option for it
    if (stored_as := draft.options.read("ss_dt", "f32", data_type)) != "f32":
        draft.settings["scale_shift_data_type"] = stored_as


def _read_run_time_dims(draft: Draft) -> None:
    mask = draft.options.read("runtime-dim-mask", "0", integer)
    for role, tensor in draft.tensors.items() if mask else ():
        if (tag := tag_of(tensor)) is None:
            raise UnsupportedError("run-time dims need tags, not strides")
        draft.change(role, layout=tag, run_time=axes_of(mask, len(tensor.dims)))


def _has_misplaced_zero_point(draft: Draft) -> bool:
    shifted = [role for role in draft.tensors if f"{role}:" in draft.options.unread.get("attr-zero-points", "")]
    return any(draft.tensors[role].data_type[0] not in "su" for role in shifted) or (
        "dst" in shifted and _has_sum(draft)
    )


def _has_sum(draft: Draft) -> bool:
    return "sum" in draft.options.unread.get("attr-post-ops", "").lower()


_TYPES = [types("sdt", "src"), types("ddt", "dst")]
_ALIKE = [types("dt", "src dst"), tags("tag", "src", "abx")]  # dst has src's type, and the library picks its layout
_CHECK_ALGORITHM = only("check-alg", "alg_auto", "alg_0", "alg_1", "alg_2")  # how benchdnn fills its own data

DRIVERS = {
    "binary": [
        _all_algorithms("binary", "add"),
        sizes.two_shapes("src0", "src1", _add_binary_dst),
        types("sdt", "src0:src1"),
        types("ddt", "dst"),
        tags("stag", "src0 src2:src1", "abx:any"),
        tags("dtag", "dst"),
        strides("src0:src1:dst"),
        IN_PLACE,
        invalid(
            "a sum post-op goes with neither a broadcast src0 nor --inplace",
            lambda draft: (
                _has_sum(draft) and (draft.in_place or draft.tensors["src0"].dims != draft.tensors["dst"].dims)
            ),
        ),
    ],
    "bnorm": [
        sizes.image(eps=_EPSILON),
        _flags("GCHRA"),
        direction("BWD_DW"),
        *_ALIKE,
        strides("src:dst"),
        IN_PLACE,
        _CHECK_ALGORITHM,
        only("debug-check-ws", "false", "true"),
    ],
    "concat": [
        setting("axis", "axis", 1),
        Part(_read_concat, _write_concat),
        types("sdt", "src*"),
        types("ddt", "dst"),
        tags("stag", EACH_SOURCE, "abx"),
        tags("dtag", "dst", "undef"),
    ],
    "eltwise": [
        sizes.ONE_SHAPE,
        direction(),
        *_ALIKE,
        setting("alpha", "alpha", 0.0),
        setting("beta", "beta", 0.0),
        Part(_read_eltwise, lambda case: {"alg": eltwise_name(case.settings["algorithm"])}),
        IN_PLACE,
        invalid("the function is not defined for this alpha, beta, type or direction", _is_undefined_eltwise),
        invalid(
            "a backward pass runs in place only if it reads dst",
            lambda draft: draft.backward and draft.in_place and "use_dst" not in draft.settings["algorithm"],
        ),
    ],
    "gnorm": [
        sizes.image(g=0, eps=_EPSILON),
        _flags("GCH"),
        direction("BWD_DW"),
        types("dt", "src:dst"),
        tags("tag", "src:dst", "abx:any"),
        IN_PLACE,
    ],
    "lnorm": [
        sizes.ONE_SHAPE,
        Part(_read_layer_normalization, lambda case: {"ss_dt": case.settings["scale_shift_data_type"] or ""}),
        _flags("GCHM"),
        direction("BWD_DW"),
        types("dt", "src:dst"),
        tags("tag", "src:dst", "abx", rest="any"),
        tags("stat_tag", "stat"),
        IN_PLACE,
    ],
    "lrn": [
        sizes.image(ls=5, alpha=1 / 8192, beta=0.75, k=1.0),
        direction(),
        *_ALIKE,
        algorithms(ACROSS="across_channels", WITHIN="within_channel"),
    ],
    "pool": [
        Part(_read_pooling, _write_pooling),
        direction(),
        types("dt", "src:dst"),
        tags("tag", "src", "abx"),
        algorithms(max="max", avg_np="avg_exclude_padding", avg_p="avg_include_padding"),
        invalid("a window of avg_np lies wholly in the padding", _averages_only_padding),
    ],
    "prelu": [
        sizes.two_shapes("src", "weights", lambda draft, src, _: draft.add(dst=src)),
        direction("BWD_DW"),
        types("sdt", "src dst:weights"),
        tags("stag", "src:weights", "abx:any"),
    ],
    "reduction": [
        sizes.two_shapes("src", "dst"),
        *_TYPES,
        tags("stag", "src", "abx"),
        tags("dtag", "dst"),
        _all_algorithms("reduction", "sum"),
        setting("p", "p", 1.0),
        setting("eps", "eps", 0.0),
        invalid(
            "a norm needs floats, and p of at least 1",
            lambda draft: (
                "norm" in draft.settings["algorithm"]
                and (draft.tensors["src"].data_type[0] in "su" or draft.settings["p"] < 1)
            ),
        ),
    ],
    "reorder": [
        sizes.ONE_SHAPE,
        *_TYPES,
        tags("stag", "src", "abx"),
        tags("dtag", "dst", "abx"),
        strides("src:dst"),
        Part(_read_run_time_dims, lambda case: {"runtime-dim-mask": str(mask_of(case.tensors["src"].run_time) or "")}),
        only("cross-engine", "none"),
        invalid("a zero point needs integers, and dst's goes with no sum post-op", _has_misplaced_zero_point),
    ],
    "resampling": [
        Part(_read_resampling, _write_resampling),
        direction(),
        *_TYPES,
        tags("tag", "src", "abx"),
        algorithms(nearest="nearest", linear="linear"),
    ],
    "shuffle": [sizes.ONE_SHAPE, direction(), *_ALIKE, setting("group", "group_size", 1), setting("axis", "axis", 1)],
    "softmax": [
        sizes.ONE_SHAPE,
        direction(),
        *_TYPES,
        tags("stag", "src", "abx"),
        tags("dtag", "dst"),
        algorithms(SOFTMAX="accurate", LOGSOFTMAX="log"),
        setting("axis", "axis", 1),
        IN_PLACE,
    ],
    "sum": [
        Part(_read_sum, _write_sum),
        types("sdt", EACH_SOURCE),
        types("ddt", "dst"),
        tags("stag", EACH_SOURCE, "abx"),
        tags("dtag", "dst", "undef"),
        IN_PLACE,
    ],
}
