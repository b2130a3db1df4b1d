"""The generated declarations are those of each build's own headers."""

import re
import sys

import pytest

import build_ffi
import dnnl_ffi as dnnl
from tests.processes import compile_c, run


@pytest.fixture
def include(library):
    for prefix in library.path.parents[1:3]:
        if (prefix / "include/oneapi/dnnl/dnnl.h").exists():
            return prefix / "include"
    pytest.skip(f"{library.path} has no headers beside it")


def evaluate(expressions, include, folder):
    prints = "".join(f'printf("%lld\\n", (long long)({expression}));' for expression in expressions)
    source = f'#include <stdio.h>\n#include "oneapi/dnnl/dnnl.h"\nint main(void) {{ {prints} }}'
    values = run(compile_c(source, folder / "program", f"-I{include}")).split()
    return dict(zip(expressions, map(int, values), strict=True))


def declarations(include):
    text = "".join((include / "oneapi/dnnl" / name).read_text() for name in ("dnnl_types.h", "dnnl.h"))
    text += "".join(header.read_text() for header in include.glob("oneapi/dnnl/dnnl_common*.h"))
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


def test_every_function_of_the_headers_can_be_called(library, include):
    names = re.findall(r"DNNL_API\s+\*?(dnnl_\w+)\(", declarations(include))
    assert len(names) > 100
    # 2.6's patches took these two over from 3.0. The declarations come from 2.6.0, the newest 2.x on a wheel.
    patched_in = {"dnnl_post_ops_append_dw", "dnnl_post_ops_get_params_dw"} if library.version[:2] == (2, 6) else set()
    assert {name for name in names if not hasattr(library.c, name)} <= patched_in


@pytest.mark.parametrize(
    ("name", "symbol", "message"),
    [
        ("2.4", "dnnl_augru_forward_desc_init", "needs oneDNN 2.6 or later; this is 2.4"),
        ("2.4", "dnnl_vanilla_augru", "needs oneDNN 2.6 or later"),
        ("2.6.3", "dnnl_memory_desc_clone", "needs oneDNN 3.0 or later; this is 2.6.3"),
        ("2.6.3", "dnnl_query_kernel", "needs oneDNN 3.0 or later"),
        ("3.2", "dnnl_f8_e5m2", r"needs oneDNN 3.\d or later; this is 3.2"),
        ("3.2", "dnnl_pooling_v2_forward_desc_init", "needs oneDNN 2.x; this is 3.2"),
        ("3.13", "dnnl_nonsense", "has no dnnl_nonsense"),
    ],
)
def test_a_missing_symbol_names_the_version_that_has_it(build, name, symbol, message):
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
