"""The primitives that move data: reorder, concat, shuffle and resampling."""

from dnnl_ffi.conformance.families.family import Family, Stream
from dnnl_ffi.conformance.families.movement import cases, reference
from dnnl_ffi.conformance.families.shared import attributes, networks, variations

FAMILIES = (
    Family(
        name="reorder",
        draw=cases.draw_reorder,
        counts=(30, 900, 8000),
        streams=[
            attributes.stream(cases.draw_reorder, (0, 30, 300), attributes.per_call),
            Stream("groups", cases.draw_grouped_reorder, (0, 30, 300)),
            *networks.streams(cases.reorder_of, cases.draw_large_dims, 80),
        ],
        fill=cases.fill,
        reference=reference.reorder,
    ),
    Family(
        name="concat",
        draw=cases.draw_concat,
        counts=(10, 200, 1500),
        streams=networks.streams(cases.draw_concat, networks.draw_activations, 20),
        fill=cases.fill,
        reference=reference.concat,
    ),
    Family(
        name="shuffle",
        draw=cases.draw_shuffle,
        counts=(8, 150, 1000),
        streams=networks.streams(cases.draw_shuffle, networks.draw_feature_map, 12),
        fill=cases.fill,
        reference=reference.shuffle,
    ),
    Family(
        name="resampling",
        draw=cases.draw_resampling,
        counts=(12, 300, 2500),
        corners=cases.resampling_corners,
        streams=[
            *networks.streams(cases.draw_resampling, networks.draw_feature_map, 16, 3),
            variations.gradients(cases.draw_resampling),
        ],
        fill=cases.fill,
        reference=reference.resampling,
    ),
)
