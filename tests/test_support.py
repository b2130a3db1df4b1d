"""`dnnl-ffi info --support`."""

import dnnl_ffi as dnnl
from dnnl_ffi.cli import main


def test_lists_the_kernel_of_every_operation(library, capsys):
    assert main(["info", "--support", "--library", str(library.path)]) == 0
    header, *lines = capsys.readouterr().out.split("\n\n")[1].splitlines()
    rows = [dict(zip(header.split(), line.split(), strict=True)) for line in lines]
    table = {(row["primitive"], row["direction"]): row for row in rows}
    assert len(table) == len(dnnl.ops.__all__)

    src = dnnl.MemoryDesc((32, 64), library=library)
    softmax = dnnl.PrimitiveDesc(dnnl.ops.SoftmaxForward(src=src, axis=1))
    assert table["softmax", "forward"]["f32"] == softmax.implementation
    assert table["convolution", "backward_weights"]["u8"] == "-"
    assert table["matmul", "forward"]["u8"] != "-"

    since = {"augru": (2, 6), "lbr_augru": (2, 6), "group_normalization": (3, 3)}
    for row in rows:
        assert (row["f32"] != "-") == (library.version >= since.get(row["primitive"], (2,))), row
