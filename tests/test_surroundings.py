"""Results are right, and settings stay, whatever the process around us does. Each test has a process of its own."""

import pytest

from tests.processes import python

# Array functions and objects whose kernels divide their work among threads. The first-call check is off, so that it
# cannot make up for a wrong kernel.
EVERYTHING = """
import dnnl_ffi as dnnl
dnnl.load()
import numpy as np
from dnnl_ffi import ops

def check_everything():
    rng = np.random.default_rng(0)
    a, images = (rng.integers(-4, 5, shape).astype("f4") for shape in [(300, 300), (2, 16, 48, 48)])
    fine = 1 + a / 4096  # bf16 cannot hold these
    assert dnnl.reduce(np.ones((1000, 1000), "f4"), "sum") == 1e6
    np.testing.assert_array_equal(dnnl.matmul(a, a), a @ a)
    np.testing.assert_array_equal(dnnl.matmul(fine, np.eye(300, dtype="f4")), fine)
    maxima = images.reshape(2, 16, 24, 2, 24, 2).max((3, 5))
    np.testing.assert_array_equal(dnnl.max_pool(images, 2), maxima)
    weight = a[:32, :16, None, None].copy()
    np.testing.assert_array_equal(dnnl.conv(images, weight), np.einsum("nchw,oc->nohw", images, weight[..., 0, 0]))
    x, weights = rng.standard_normal((3, 40, 128), "f4"), rng.standard_normal((2, 1, 1, 128, 3, 128), "f4") / 12
    y, _ = dnnl.gru(x, dnnl.RnnWeights(*weights))
    with dnnl.num_threads(1):
        np.testing.assert_allclose(y, dnnl.gru(x, dnnl.RnnWeights(*weights))[0], atol=1e-5)

    pool = dnnl.Primitive(ops.PoolingForward(algorithm="max", src=images, kernel=2, strides=2))
    np.testing.assert_array_equal(pool(src=images)["dst"], maxima)
    product = dnnl.Primitive(ops.Matmul(src=fine, weights=a))
    np.testing.assert_array_equal(product(src=fine, weights=np.eye(300, dtype="f4"))["dst"], fine)
    np.testing.assert_array_equal(product.bind(src=a, weights=a)()["dst"].numpy(), a @ a)
"""


def run_with(library, code, *arguments, **variables):
    variables = {"OMP_NUM_THREADS": 2, "OMP_WAIT_POLICY": "passive", "DNNL_FFI_CHECK": 0} | variables
    return python(code, *arguments, DNNL_FFI_LIBRARY=library.path, **variables)


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"OMP_THREAD_LIMIT": 1}, 1),
        ({"OMP_THREAD_LIMIT": 3, "OMP_NUM_THREADS": 8}, 3),
        ({"OMP_MAX_ACTIVE_LEVELS": 0}, 1),
        ({"OMP_DYNAMIC": "true", "OMP_NUM_THREADS": 64}, 64),
        ({"ONEDNN_DEFAULT_FPMATH_MODE": "BF16"}, 2),
    ],
    ids=str,
)
def test_results_are_right_whatever_the_environment_sets(library, variables, threads):
    code = EVERYTHING + "check_everything(); print(dnnl.get_num_threads())"
    assert int(run_with(library, code, **variables)) == threads


def test_results_are_right_on_1_to_128_threads(library):
    run_with(library, EVERYTHING + "for n in (1, 3, 7, 128): dnnl.set_num_threads(n); check_everything()")


def test_primitives_are_strict_unless_they_ask_for_a_narrower_type(library):
    code = """
        import dnnl_ffi as dnnl
        library = dnnl.load()
        for attributes in (None, dnnl.Attributes(fpmath_mode="bf16")):
            square = dnnl.MemoryDesc((64, 64))
            desc = dnnl.PrimitiveDesc(dnnl.ops.Matmul(src=square, weights=square), attributes)
            attr, mode = library.ffi.new("const_dnnl_primitive_attr_t *"), library.ffi.new("dnnl_fpmath_mode_t *")
            library.c.dnnl_primitive_desc_get_attr(desc.handle, attr)
            library.c.dnnl_primitive_attr_get_fpmath_mode(attr[0], mode)
            print(library.ffi.typeof("dnnl_fpmath_mode_t").elements[mode[0]].removeprefix("dnnl_fpmath_mode_"))
    """
    assert run_with(library, code, ONEDNN_DEFAULT_FPMATH_MODE="ANY").split() == ["strict", "bf16"]


def test_a_second_openmp_that_is_global_is_the_one_that_we_steer(build, tmp_path):
    """The copy has another name, as those in wheels do. The build's calls go to it, though it links the original."""
    library = build("3.2")
    original = python("import ctypes; ctypes.CDLL('libgomp.so.1'); print(open('/proc/self/maps').read())")
    with open(next(word for word in original.split() if "libgomp" in word), "rb") as file:
        (tmp_path / "copy.so").write_bytes(file.read().replace(b"libgomp.so.1\0", b"libgomq.so.1\0"))
    code = f"""
import ctypes, os, signal, sys
second = ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL)
{EVERYTHING}
dnnl.set_num_threads(3)
assert second.omp_get_max_threads() == 3
check_everything()
if os.fork() == 0:
    signal.alarm(120)
    check_everything()
    os._exit(0)
assert os.wait()[1] == 0
"""
    run_with(library, code, tmp_path / "copy.so")


@pytest.mark.parametrize("timer", ["REAL", "PROF"])
def test_signal_handlers_corrupt_nothing_during_long_products(library, timer):
    """Timeouts use the first timer. Profilers use the second, whose signals also reach the worker threads."""
    code = f"""
        import dnnl_ffi as dnnl
        dnnl.load()
        import signal
        import numpy as np

        rng, received = np.random.default_rng(0), []
        x = rng.standard_normal((8, 64, 512), "f4")
        weights = dnnl.RnnWeights(*rng.standard_normal((2, 1, 1, 512, 3, 512), "f4") / 23)
        product = dnnl.Primitive(dnnl.ops.Matmul(src=x[0], weights=x[1].T))
        work = lambda: (dnnl.gru(x, weights)[0], product(src=x[0], weights=x[1].T)["dst"])
        expected, blocked = work(), signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]) | {{signal.SIGUSR1}}
        for number in (signal.SIGALRM, signal.SIGPROF):
            signal.signal(number, lambda *_: received.append(1))
        signal.setitimer(signal.ITIMER_{timer}, 1e-3, 1e-3)
        while len(received) < 40:
            np.testing.assert_equal(work(), expected)
        signal.setitimer(signal.ITIMER_{timer}, 0)
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == blocked
    """
    run_with(library, code)


def test_ctrl_c_changes_no_setting(build):
    code = """
        import dnnl_ffi as dnnl
        library = dnnl.load()
        import ctypes, itertools, random, signal, time
        import numpy as np
        from dnnl_ffi.defects import guarded

        def settings():
            capacity = library.ffi.new("int *")
            library.c.dnnl_get_primitive_cache_capacity(capacity)
            dynamic = ctypes.CDLL(str(library.path)).omp_get_dynamic()
            return dnnl.get_num_threads(), dynamic, capacity[0], guarded(), signal.pthread_sigmask(signal.SIG_BLOCK, [])

        x, a = np.arange(512, dtype="f4").reshape(1, 8, 8, 8), np.ones((2, 300), "f4")
        widths = itertools.count(2)
        desc = dnnl.PrimitiveDesc(dnnl.ops.Matmul(src=a, weights=a.T))
        jobs = [
            lambda: dnnl.max_pool(x, 2),
            lambda: dnnl.matmul(a, a.T),
            lambda: dnnl.explain(dnnl.max_pool, np.ones((1, 1, next(widths)), "f4"), 2),
            desc.implementations,
        ]
        expected, before = [job() for job in jobs[:2]], settings()
        random.seed(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for job in jobs * 400:
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                while True:
                    job()
                    if not signal.getitimer(signal.ITIMER_REAL)[0]:  # Python drops one that is raised in a finalizer
                        break
                time.sleep(0.05)
            except KeyboardInterrupt:
                pass
            assert settings() == before
        np.testing.assert_equal([job() for job in jobs[:2]], expected)
    """
    run_with(build("default"), code, OMP_DYNAMIC="true")


def test_a_failed_compile_costs_only_that_request(library):
    if not library.isa.startswith(("sse", "avx")):
        pytest.skip("only the x86 assembler keeps a thread's first error")
    if library.version < (3,):
        pytest.skip("oneDNN 2.x crashes when it runs out of address space, which is how this test fails a compile")
    code = """
        import resource
        import dnnl_ffi as dnnl
        dnnl.load()
        import numpy as np, pytest

        x = np.arange(-40, 40, dtype="f4")
        descs = [dnnl.PrimitiveDesc(dnnl.ops.EltwiseForward(algorithm=name, src=x)) for name in ("abs", "exp", "relu")]
        dnnl.Primitive(descs[0])
        limits = resource.getrlimit(resource.RLIMIT_AS)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        with pytest.raises(dnnl.Error, match="cannot compile"):
            resource.setrlimit(resource.RLIMIT_AS, (in_use + 65536, limits[1]))  # leaves no room for the kernel's code
            dnnl.Primitive(descs[1])
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert "jit" in descs[2].implementation
        np.testing.assert_array_equal(dnnl.Primitive(descs[2])(src=x)["dst"], np.maximum(x, 0))
    """
    run_with(library, code)


def test_a_large_resampling_writes_to_any_address(library):
    """Beyond the size of the cache, the x86 kernel uses stores that need an aligned dst."""
    code = """
        import dnnl_ffi as dnnl
        dnnl.load()
        import numpy as np

        x = np.arange(256 * 1024, dtype="f4").reshape(1, 256, 32, 32)
        expected = x.repeat(8, 2).repeat(8, 3)
        buffer = np.ones(expected.size + 1, "f4")
        out = buffer[1:].reshape(expected.shape)
        op = dnnl.ops.ResamplingForward(algorithm="nearest", src=x, dst=out)
        dnnl.Primitive(op).execute(src=x, dst=out)
        assert np.array_equal(out, expected)
        if dnnl.load().version >= (3, 3):  # before, a listed defect spoils the Sum of the reference kernel
            dnnl.Primitive(op, dnnl.Attributes(post_ops=[dnnl.post_ops.Sum()])).execute(src=x, dst=out)
            assert np.array_equal(out, 2 * expected)
        assert np.array_equal(dnnl.interpolate(x, 256, out=out), expected) and buffer[0] == 1
    """
    run_with(library, code, OMP_NUM_THREADS=1)
