"""The six recurrent cells, forward and backward."""

from functools import partial

from dnnl_ffi.conformance.families.family import Family
from dnnl_ffi.conformance.families.recurrent import cases, reference

FAMILIES = tuple(
    Family(
        name=name,
        draw=partial(cases.draw_case, cell),
        counts=counts,
        corners=partial(cases.corners, cell),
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
