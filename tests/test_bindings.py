"""The generated declarations are those of each build's own headers."""

import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import build_ffi
import dnnl_ffi as dnnl
from dnnl_ffi._abi.symbols import Symbols
from dnnl_ffi._generated import v3_facts
from tests.processes import compile_c, python, run


@pytest.fixture
def include(library):
    for prefix in library.path.parents[1:3]:
        if (prefix / "include/oneapi/dnnl/dnnl.h").exists():
            return prefix / "include"
    pytest.skip(f"{library.path} has no headers beside it")


def evaluate(expressions, include, folder):
    prints = "".join(f'printf("%lld\\n", (long long)({expression}));' for expression in expressions)
    source = f"#include <stdio.h>\n{build_ffi.includes(include, ())}int main(void) {{ {prints} }}"
    values = run(compile_c(source, folder / "program", f"-I{include}")).split()
    return dict(zip(expressions, map(int, values), strict=True))


def declarations(include):
    text = "".join((include / "oneapi/dnnl" / name).read_text() for name in ("dnnl_types.h", "dnnl.h"))
    for pattern in ("dnnl_common*.h", "dnnl_graph_types.h"):
        text += "".join(header.read_text() for header in include.glob(f"oneapi/dnnl/{pattern}"))
    return re.sub(r"//.*|/\*(?s:.*?)\*/|#if(def)? DNNL_EXPERIMENTAL(?s:.*?)#endif", "", text)


def test_structs_are_laid_out_as_the_compiler_does(library, include, tmp_path):
    ffi, ours = library.ffi, {}
    for name in re.findall(r"^\} (dnnl_\w+_t);", declarations(include), re.MULTILINE):
        ours[f"sizeof({name})"] = ffi.sizeof(name)
        if ffi.typeof(name).kind == "struct":
            ours |= {f"offsetof({name}, {field})": ffi.offsetof(name, field) for field, _ in ffi.typeof(name).fields}
    assert {"sizeof(dnnl_exec_arg_t)", "offsetof(dnnl_version_t, cpu_runtime)"} <= set(ours)
    if library.version < (3,):
        assert {"offsetof(dnnl_pooling_v2_desc_t, dilation)", "offsetof(dnnl_reduction_desc_t, eps)"} <= set(ours)
    assert ours == evaluate(ours, include, tmp_path)


def test_constants_are_the_compilers(library, include, tmp_path):
    text = declarations(include)
    enums = "".join(re.findall(r"typedef enum \{([^}]*)\}", text))
    names = re.findall(r"(?:^|,)\s*(dnnl_\w+)", enums, re.MULTILINE) + re.findall(r"#define (DNNL_ARG_\w+) ", text)
    assert len(names) > 600
    assert {name: getattr(library.c, name) for name in names} == evaluate(dict.fromkeys(names), include, tmp_path)


def undeclared(library, include):
    """The functions that the build holds and a header for CPUs names, but that cannot be reached."""
    headers = [path for path in include.glob("oneapi/dnnl/*.h") if not re.search(r"_(ocl|sycl|ze)[._]", path.name)]
    public = set(re.findall(r"DNNL_API\s+\*?(dnnl_\w+)\(", "".join(path.read_text() for path in headers)))
    held = {name for name in public if library._build.address(name)}
    assert len(held) > 150
    return {name for name in held if not hasattr(library.c, name)}


def test_every_public_function_that_a_build_holds_is_declared(library, include):
    assert undeclared(library, include) == set()


def test_a_public_function_that_is_not_declared_would_be_noticed(library, include, tmp_path):
    shutil.copytree(include / "oneapi", tmp_path / "oneapi")
    (tmp_path / "oneapi/dnnl/dnnl_new.h").write_text("dnnl_status_t DNNL_API dnnl_gemm_bf16bf16f32(void);")
    assert undeclared(library, tmp_path) == {"dnnl_gemm_bf16bf16f32"}


def test_the_functions_of_the_debug_header_answer(library):
    assert library.ffi.string(library.c.dnnl_dt2str(library.c.dnnl_bf16)) == b"bf16"


def test_a_ukernel_multiplies(build):
    library = build("torch")  # the one build at hand that was compiled with them
    ffi, c = library.ffi, library.c
    a, b = np.arange(64, dtype=np.float32).reshape(4, 16), np.arange(256, dtype=np.float32).reshape(16, 16)
    product, kernel, size = np.zeros((4, 16), np.float32), ffi.new("dnnl_brgemm_t *"), ffi.new("size_t *")
    assert c.dnnl_brgemm_create(kernel, 4, 16, 16, 1, 16, 16, 16, c.dnnl_f32, c.dnnl_f32, c.dnnl_f32) == 0
    assert c.dnnl_brgemm_finalize(kernel[0]) == c.dnnl_brgemm_generate(kernel[0]) == 0
    assert c.dnnl_brgemm_get_scratchpad_size(kernel[0], size) == 0
    buffers = ffi.from_buffer(a), ffi.from_buffer(b), [0, 0], ffi.from_buffer(product), ffi.new("char[]", size[0])
    assert c.dnnl_brgemm_execute(kernel[0], *buffers) == c.dnnl_brgemm_destroy(kernel[0]) == 0
    np.testing.assert_array_equal(product, a @ b)


def test_a_function_whose_parameters_changed_has_those_of_its_version(build):
    library = build("torch")

    def parameters(version, name):
        as_if = Symbols(library.ffi, library._build, v3_facts, version)
        return len(library.ffi.typeof(getattr(as_if, name)).args)

    assert [parameters((3, minor, 0), "dnnl_brgemm_get_B_pack_type") for minor in (6, 7, 8)] == [2, 2, 3]
    assert [parameters((3, minor, 0), "dnnl_brgemm_create") for minor in (5, 6)] == [16, 11]
    assert all(library.ffi.typeof(kind) for kinds in v3_facts.RETYPED.values() for kind in kinds.values())


def test_loading_a_libdnnl_reads_no_table_that_it_does_not_need(build):
    code = "import sys, dnnl_ffi as dnnl; dnnl.load(sys.argv[1]); print(*sys.modules)"
    assert not {"dnnl_ffi._generated.functions", "dnnl_ffi.graph"} & set(python(code, build("3.13").path).split())


def test_the_report_names_what_is_not_declared(library, include):
    api = SimpleNamespace(signatures=library._abi.facts.PARAMETERS, constants=dict.fromkeys(dir(library.c)))
    report = build_ffi.coverage(include, api)
    assert re.search(r"dnnl\.h: (\d+) of \1 functions", report)
    assert "DNNL_RUNTIME_F32_VAL" in report and "dnnl_sgemm" not in report


@pytest.mark.parametrize(
    ("name", "symbol", "message"),
    [
        ("2.4", "dnnl_augru_forward_desc_init", "needs oneDNN 2.6 or later; this is 2.4"),
        ("2.4", "dnnl_vanilla_augru", "needs oneDNN 2.6 or later"),
        ("2.6.3", "dnnl_memory_desc_clone", "needs oneDNN 3.0 or later; this is 2.6.3"),
        ("2.6.3", "dnnl_query_kernel", "needs oneDNN 3.0 or later"),
        ("3.2", "dnnl_f8_e5m2", r"needs oneDNN 3.\d or later; this is 3.2"),
        ("3.2", "dnnl_pooling_v2_forward_desc_init", "needs oneDNN 2.x; this is 3.2"),
        ("2.6.3", "dnnl_graph_graph_create", "needs oneDNN 3.1 or later"),
        ("3.2", "dnnl_graph_op_gen_index", "needs oneDNN 3.7 or later"),
        ("3.13", "dnnl_brgemm_create", "this build .* has no dnnl_brgemm_create: .* ONEDNN_EXPERIMENTAL_UKERNEL"),
        ("3.13", "dnnl_threadpool_interop_sgemm", "this build .* has no dnnl_threadpool_interop_sgemm"),
        ("3.13", "dnnl_impl_zero_pad", "is not declared by dnnl_ffi, though oneDNN 3.13.* has it"),
        ("3.13", "dnnl_nonsense", "is not declared by dnnl_ffi: check its spelling"),
    ],
)
def test_a_missing_symbol_says_why(build, name, symbol, message):
    assert not hasattr(build(name).c, symbol)
    with pytest.raises(dnnl.UnimplementedError, match=message):
        getattr(build(name).c, symbol)


def test_check_fails_on_a_stale_module_and_writes_nothing(tmp_path, monkeypatch, capsys):
    def main(*arguments):
        monkeypatch.setattr(sys, "argv", ["build_ffi.py", "--only=acl", *arguments])
        return build_ffi.main()

    header, module = tmp_path / "acl_ffi/_runtime/shim.h", tmp_path / "acl_ffi/_generated/shim.py"
    for file in (header, module):
        file.parent.mkdir(parents=True)
    header.write_text("int first(void);")
    monkeypatch.setattr(build_ffi, "ROOT", tmp_path)
    assert (main("--check"), main(), main("--check")) == (1, 0, 0)
    header.write_text("int second(void);")
    capsys.readouterr()
    assert main("--check") == 1
    assert "shim.py is stale" in capsys.readouterr().out
    assert "first" in module.read_text()
