"""Every kind of handle is destroyed, once, when the last object that needs it goes."""

import collections
import gc

import numpy as np

import dnnl_ffi as dnnl
from dnnl_ffi import ops, post_ops


def test_every_handle_is_destroyed_once(library, monkeypatch):
    made, alive, own = set(), collections.Counter(), library._abi.own

    def counting_own(kind, handle):
        made.add(kind)
        alive[kind] += 1
        return own(kind, handle)

    def count_destruction(kind):
        destroy = getattr(library.c, f"dnnl_{kind}_destroy")
        monkeypatch.setattr(library.c, f"dnnl_{kind}_destroy", lambda handle: (alive.subtract([kind]), destroy(handle)))

    kinds = {"memory", "post_ops", "primitive", "primitive_attr", "primitive_desc", "stream"}
    kinds.add("primitive_desc_iterator" if library.version < (3,) else "memory_desc")
    for kind in kinds:
        count_destruction(kind)
    monkeypatch.setattr(library._abi, "own", counting_own)

    x = np.ones((2, 2), np.float32)
    op = ops.Matmul(src=dnnl.Memory(x, library=library), weights=x)
    desc = dnnl.PrimitiveDesc(op, dnnl.Attributes(post_ops=[post_ops.Eltwise("square")]))
    run = dnnl.Primitive(desc.implementations()[-1]).bind(src=x, weights=x)
    del op, desc
    gc.collect()
    assert all(alive[kind] for kind in ("memory", "primitive", "stream"))
    assert run()["dst"].numpy().tolist() == [[4, 4], [4, 4]]

    del run
    assert made == kinds
    assert alive == dict.fromkeys(kinds, 0)  # with no collection: nothing waits in a cycle
