"""Batch, layer and group normalization, forward and backward."""

from functools import partial

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.normalization import cases, reference
from dnnl_ffi.conformance.families.shared import networks, variations

FAMILIES = tuple(
    Family(
        name=f"{kind.lower()}_normalization",
        draw=partial(cases.draw_case, kind),
        counts=counts,
        corners=partial(cases.corners, kind),
        streams=[
            *networks.streams(
                partial(cases.draw_case, kind),
                networks.draw_tokens if kind == "Layer" else networks.draw_feature_map,
                24,
                lowest_rank=3 if kind == "Group" else 2,
            ),
            variations.gradients(partial(cases.draw_case, kind)),
        ],
        fill=cases.fill,
        reference=reference.normalization,
    )
    for kind, counts in [("Batch", (20, 450, 4000)), ("Layer", (15, 350, 3000)), ("Group", (12, 250, 2000))]
)
