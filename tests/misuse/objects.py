"""A case for every public entry of the object level, under the names of those that it covers."""

import functools

import numpy as np

import dnnl_ffi as dnnl
from tests.misuse import operations

CASES = {f"ops.{name}": functools.partial(operations.run, name=name) for name in dnnl.ops.__all__}


def covers(names):
    """Register a case once for each of the entries that it calls."""

    def register(case):
        CASES.update(dict.fromkeys(names.split(), case))
        return case

    return register


def _any_op(dice):
    return dice.choice(dnnl.ops.__all__)


@covers("load Library Engine Stream Stream.wait get_num_threads set_num_threads num_threads")
def runtime(dice):
    dice.oddness["junk"] = 0.2
    library = dice.call(dice.choice((dnnl.load, dnnl.load, dnnl.Library)), dice.library.path)
    dice.call(dnnl.Stream, dice.call(dnnl.Engine, library)).wait()
    with dnnl.num_threads(dice.call(dnnl.get_num_threads, library=library), library=library):
        dice.call(dnnl.set_num_threads, 1, library=library)
        with dice.call(dnnl.num_threads, 1, library=library):
            pass


@covers("MemoryDesc MemoryDesc.from_array MemoryDesc.reshape MemoryDesc.permute_axes MemoryDesc.submemory")
def memory_desc(dice):
    dice.oddness["layout"], dice.oddness["junk"] = 0.7, 0.2
    dims, library = dice.dims(dice.randint(1, 6)), dice.library
    how = dice.randrange(4)
    if how == 0:
        layout = dice.choice((dice.member(dnnl.enums.FormatTag), [dice.size() for _ in dims], None))
        sizes = [None if dice.chance(0.1) else size for size in dims]
        desc = dice.call(dnnl.MemoryDesc, sizes, dice.member(dnnl.enums.DataType), layout, library=library)
    else:
        desc = dice.call(dnnl.MemoryDesc.from_array, dice.array(dims), library=library) if how == 1 else dice.desc(dims)
    for _ in range(2):
        dims = [size or 0 for size in desc.dims]
        method, *arguments = dice.choice(
            [
                (desc.reshape, dice.choice(([int(np.prod(dims))], [1, *dims], dims[::-1]))),
                (desc.permute_axes, dice.sample(range(len(dims)), len(dims))),
                (desc.submemory, [dice.randint(0, size) for size in dims], [dice.choice((0, 0, 1, 8)) for _ in dims]),
            ]
        )
        desc = dice.call(method, *arguments)
        assert desc in {desc}
    return desc


@covers("Memory Memory.numpy Memory.write")
def memory(dice):
    dice.oddness["junk"] = 0.2
    desc = memory_desc(dice) if dice.chance(0.3) else dice.desc(dice.dims(dice.randint(1, 5)))
    if desc._padded_elements >= 1 << 30:  # the test could not make an array for it
        return
    arguments = dice.choice(((desc,), (desc, dice.noise(desc)), (dice.array(desc.dims, desc.data_type),)))
    memory = dice.call(dnnl.Memory, *arguments, library=dice.library)
    if memory.desc.size < 1 << 26 and np.prod(memory.desc.dims, dtype=float) < 1 << 24:
        assert memory.handle and memory.bytes.size == memory.desc.size
        assert memory.numpy().shape == memory.desc.dims
        dice.call(memory.write, dice.array(desc.dims, desc.data_type))


@covers("Attributes Dropout PerAxis PerCall")
@covers("post_ops.Binary post_ops.Depthwise post_ops.Eltwise post_ops.Prelu post_ops.Sum")
def attributes(dice):
    dice.oddness["junk"] = 0.3
    role = dice.choice(("dst", "weights_layer"))
    hash(operations.attributes(dice, {role: dice.desc(dice.dims(5))}))
    dice.call(dnnl.Attributes, **{dice.choice(("scales", "zero_points")): {"src": dice.junk()}})


@covers("PrimitiveDesc PrimitiveDesc.create PrimitiveDesc.declined PrimitiveDesc.desc PrimitiveDesc.query_md")
def primitive_desc(dice):
    op = operations.operation(dice, _any_op(dice))
    dice.oddness["junk"] = 0.3
    if desc := dice.call(dnnl.PrimitiveDesc.create, op, None, engine=dnnl.Engine(dice.library), allow_empty=True):
        roles = "src", "src1", "src999", "diff_src3", "bias", "mean", "scratchpad", "attr_scales", "post_op_0", "undef"
        dice.call(desc.desc, dice.choice(roles))
        dice.call(desc.declined)
        what = dice.choice(("src", "diff_src", "weights", "diff_weights", "dst", "diff_dst", "workspace", "exec_arg"))
        dice.call(desc.query_md, what, dice.choice((0, 1, 2, 3, 17, 1024, 1026, 16386, 32770, 2**20 + 2)))


@covers("PrimitiveDesc.from_handle PrimitiveDesc.implementations")
@covers("Primitive Primitive.bind Primitive.execute Primitive.hold Execution")
def primitive(dice):
    dice.oddness["junk"] = 0.2
    operations.run(dice, _any_op(dice))
