"""Products with SciPy's sparse arrays. oneDNN follows their indices blindly, so bad ones must never reach it."""

import numpy as np
import pytest

import dnnl_ffi as dnnl
from dnnl_ffi import ops

sparse = pytest.importorskip("scipy.sparse")

RNG = np.random.default_rng(0)
DENSE = np.float32([[0, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, 3]])
WEIGHTS = np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.fixture(scope="module")
def current(build):
    return build("3.13")


def matmul(library, src, weights=WEIGHTS, **more):
    return dnnl.Primitive(ops.Matmul(src=dnnl.MemoryDesc.from_array(src, library=library), weights=weights, **more))


@pytest.mark.parametrize("kind", ["csr_array", "coo_array", "csr_matrix"])
@pytest.mark.parametrize("role", ["src", "weights"])
@pytest.mark.parametrize(("m", "k", "n", "share"), [(9, 30, 77, 0.2), (1, 1, 1, 1), (5, 4, 1, 0.5), (3, 4, 5, 0)])
def test_every_kernel_gives_the_dense_product(library, kind, role, m, k, n, share):
    if library.version < (3, 9) and (library.version[:2], kind[:3]) != ((3, 2), "csr"):
        pytest.skip("sparse memory was optional before 3.9, and the wheel of 3.2 has only CSR")
    dense = {"src": RNG.integers(1, 9, (m, k)), "weights": RNG.integers(1, 9, (k, n))}
    dense[role] *= RNG.random(dense[role].shape) < share
    given = {name: each.astype(np.float32) for name, each in dense.items()}
    given[role] = getattr(sparse, kind)(given[role])
    for kernel in matmul(library, **given).desc.implementations():
        dst = np.full((m, n), np.nan, np.float32)
        dnnl.Primitive(kernel).execute(**given, dst=dst)
        np.testing.assert_array_equal(dst, dense["src"] @ dense["weights"])


def test_indices_may_be_wide_repeated_and_out_of_order(current):
    values, rows, columns = np.float32([1, 2, 4, 8]), np.int64([2, 0, 2, 0]), np.int64([3, 1, 3, 0])
    for matrix in sparse.coo_array((values, (rows, columns))), sparse.csr_array((values, columns, [0, 3, 3, 4])):
        product = matmul(current, matrix)(src=matrix, weights=WEIGHTS)["dst"]
        np.testing.assert_array_equal(product, matrix.toarray() @ WEIGHTS)


def test_later_changes_do_not_reach_the_library(current):
    matrix = sparse.csr_array(DENSE)
    product, memory = matmul(current, matrix), dnnl.Memory(matrix, library=current)
    held, bound = product.hold(src=matrix), product.bind(src=matrix, weights=WEIGHTS)
    matrix.indices[:] = 2**30
    for result in held(weights=WEIGHTS)["dst"], bound()["dst"].numpy(), product(src=memory, weights=WEIGHTS)["dst"]:
        np.testing.assert_array_equal(result, DENSE @ WEIGHTS)
    assert not memory.writable and not memory.bytes.flags.writeable


@pytest.mark.parametrize(
    ("layout", "field", "value"),
    [
        *[("csr", "indices", each) for each in ([1, 0, 4], [1, -1, 3], [1, 0], [1, 0, 2**32], [1.0, 0, 3])],
        *[("csr", "indptr", each) for each in ([0, 1, 1, 4], [0, 2, 1, 3], [1, 1, 1, 3], [0, 1, 3], [0, -1, 1, 3])],
        ("csr", "data", np.ones((3, 2), np.float32)),
        *[("coo", "row", each) for each in ([0, 2, 3], [-1, 2, 2], [0, 2])],
        *[("coo", "col", each) for each in ([1, 0, 4], [[1, 0, 3]])],
    ],
    ids=str,
)
def test_a_malformed_matrix_is_refused(current, layout, field, value):
    matrix = sparse.csr_array(DENSE).asformat(layout)
    product = matmul(current, matrix)
    setattr(matrix, field, np.array(value))
    with pytest.raises(dnnl.ArgumentError, match=rf"src\.{field} must"):
        product(src=matrix, weights=WEIGHTS)
    with pytest.raises(dnnl.ArgumentError, match=rf"source\.{field} must"):
        dnnl.Memory(matrix, library=current)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, m: matmul(m.desc.library, x)(src=x[:, [1, 1, 0, 3]], weights=WEIGHTS), "nnz=4.*needs.*nnz=3"),
        (lambda x, m: matmul(m.desc.library, x)(src=x.tocoo(), weights=WEIGHTS), "'coo'.*needs.*'csr'"),
        (lambda x, m: matmul(m.desc.library, x)(src=DENSE, weights=WEIGHTS), "needs.*'csr'"),
        (lambda x, m: matmul(m.desc.library, DENSE)(src=x, weights=WEIGHTS), "toarray"),
        (lambda x, m: matmul(m.desc.library, DENSE)(src=m, weights=WEIGHTS), "is sparse"),
        (lambda x, m: matmul(m.desc.library, x.tocsc()), "tocsr"),
        (lambda x, m: matmul(m.desc.library, x.astype(np.float64)), "f32|float32"),
        (lambda x, m: matmul(m.desc.library, x, bias=WEIGHTS[:1]), "works with a dense layout for src"),
        (lambda x, m: matmul(m.desc.library, x, dnnl.MemoryDesc((4, None), library=m.desc.library)), "every size"),
        (lambda x, m: dnnl.Primitive(ops.EltwiseForward(algorithm="relu", src=m)), "is sparse"),
        (lambda x, m: dnnl.time_implementations(ops.Matmul(src=m, weights=WEIGHTS)), "inputs must have src"),
        (lambda x, m: dnnl.Memory(m.desc, m.bytes.copy()), "indices need checking"),
        (lambda x, m: dnnl.MemoryDesc((3, 4), "f32", "csr", library=m.desc.library), "nnz"),
        (lambda x, m: dnnl.MemoryDesc((3, 4, 5), "f32", "coo", nnz=1, library=m.desc.library), "two dims"),
        (lambda x, m: m.desc.reshape((12,)), "it is sparse"),
        (lambda x, m: m.numpy(), "NumPy cannot show"),
    ],
)
def test_bad_arguments_are_named(current, call, message):
    matrix = sparse.csr_array(DENSE)
    with pytest.raises(dnnl.Error, match=message):
        call(matrix, dnnl.Memory(matrix, library=current))


@pytest.mark.parametrize(("name", "layout"), [("2.6.0", "csr"), ("3.2", "coo")])
def test_an_older_build_says_how_to_get_a_newer_one(build, name, layout):
    with pytest.raises(dnnl.UnimplementedError, match="dnnl-ffi fetch"):
        matmul(build(name), sparse.csr_array(DENSE).asformat(layout))
