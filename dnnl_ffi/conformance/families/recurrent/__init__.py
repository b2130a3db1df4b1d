"""The six recurrent cells, forward and backward."""

from functools import partial

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.recurrent import cases, reference
from dnnl_ffi.conformance.families.shared import networks, variations

FAMILIES = tuple(
    Family(
        name=name,
        draw=partial(cases.draw_case, cell),
        counts=counts,
        corners=partial(cases.corners, cell),
        streams=[
            networks.stream("networks", partial(cases.draw_layer, cell), 12),
            networks.stream("shapes", partial(cases.draw_shape, cell), 36),
            variations.math_modes(partial(cases.draw_case, cell)),
        ],
        fill=cases.fill,
        reference=reference.Network(),
    )
    for name, cell, counts in [
        ("augru", "Augru", (20, 350, 2500)),
        ("lbr_augru", "LbrAugru", (20, 350, 2500)),
        ("vanilla_rnn", "VanillaRnn", (12, 200, 1500)),
        ("vanilla_lstm", "Lstm", (20, 350, 2500)),
        ("vanilla_gru", "Gru", (16, 250, 2000)),
        ("lbr_gru", "LbrGru", (12, 200, 1500)),
    ]
)
