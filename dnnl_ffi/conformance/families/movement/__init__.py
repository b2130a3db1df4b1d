"""The primitives that move data: reorder, concat, shuffle and resampling."""

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.movement import cases, reference

FAMILIES = (
    Family(
        name="reorder", draw=cases.draw_reorder, counts=(30, 900, 8000), fill=cases.fill, reference=reference.reorder
    ),
    Family(name="concat", draw=cases.draw_concat, counts=(10, 200, 1500), fill=cases.fill, reference=reference.concat),
    Family(
        name="shuffle", draw=cases.draw_shuffle, counts=(8, 150, 1000), fill=cases.fill, reference=reference.shuffle
    ),
    Family(
        name="resampling",
        draw=cases.draw_resampling,
        counts=(12, 300, 2500),
        corners=cases.resampling_corners,
        fill=cases.fill,
        reference=reference.resampling,
    ),
)
