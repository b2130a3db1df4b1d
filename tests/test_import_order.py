"""Imports run one way, importing loads no native library, and references share nothing with what they judge."""

import ast
import compileall
import importlib.util
import shutil
import subprocess
import sys

import pytest

from dnnl_ffi._moved import MOVED
from tests.processes import ROOT

# Highest first. A module may import from its own layer and those below.
LAYERS = [
    "cli",
    "replay",
    "conformance",
    "_cases",
    "notebook plot torch",
    "functional formats graph",
    "ops",
    "_core post_ops defects",
    "_abi _native",
    "enums _generated _common",
    "errors _moved",
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
REFERENCES, FALLBACK = "dnnl_ffi.conformance.families", "acl_ffi.operators.pooling.fallback"
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("dnnl_ffi", "acl_ffi")
    for path in (ROOT / package).rglob("*.py")
}


def imports(module):
    """The project's modules that this one imports anywhere: at the top, in a function, or for type checkers."""
    path, found = FILES[module], set()
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{alias.name}" for alias in node.names if alias.name != "__version__"]
            found |= {name if name in FILES else source for name in names}
    return found & FILES.keys() - {module}


IMPORTS = {module: imports(module) for module in FILES}


def reached(module):
    """Every module that this one's imports lead to, with a chain that leads there."""
    chains, queue = {module: module}, [module]
    for importer in queue:
        for imported in sorted(IMPORTS[importer] - chains.keys()):
            chains[imported] = f"{chains[importer]} -> {imported}"
            queue.append(imported)
    return chains


def part(module):
    """`ops` for `dnnl_ffi.ops.pooling`; nothing for the package itself, or outside it."""
    return [*module.split("."), ""][1] if module.startswith("dnnl_ffi") else ""


def test_every_module_has_a_layer():
    assert {part(module) for module in FILES} - {"", "__main__"} == DEPTHS.keys()


def test_imports_run_downwards():
    upwards = [
        chain
        for module in FILES
        if part(module) in DEPTHS
        for imported, chain in reached(module).items()
        if DEPTHS.get(part(imported), len(LAYERS)) < DEPTHS[part(module)]
    ]
    assert sorted(upwards, key=len)[:5] == []


@pytest.mark.parametrize("path", MOVED)
def test_a_moved_module_keeps_its_released_path(path):
    assert importlib.import_module(path) is importlib.import_module(MOVED[path])


def test_released_modules_are_attributes_of_the_package():
    script = """
import sys, dnnl_ffi as dnnl
for name in sys.argv[1:]:
    assert getattr(dnnl, name) is sys.modules[f"dnnl_ffi.{name}"], name
assert dnnl.library.load is dnnl.load and not any(hasattr(dnnl, name) for name in ("absent", "a.b", "", "__main__"))
"""
    moved = [path.removeprefix("dnnl_ffi.") for path in MOVED if path.count(".") == 1]
    names = [*moved, "cli", "conformance", "defects", "errors", "formats", "functional", "replay"]
    subprocess.run([sys.executable, "-c", script, *names], cwd=ROOT, check=True)


@pytest.mark.parametrize("package", ["dnnl_ffi", "dnnl_ffi.conformance", "dnnl_ffi.ops"])
def test_type_checkers_see_the_names_that_are_imported_lazily(package):
    module = importlib.import_module(package)
    [branch] = (node for node in ast.parse(FILES[package].read_text()).body if isinstance(node, ast.If))
    homes = {alias.asname: node.module for node in branch.body for alias in node.names}
    assert sorted(homes) == module.__all__
    for name, home in homes.items():
        assert getattr(module, name) is getattr(importlib.import_module(home), name)


def test_compiled_files_alone_are_enough(tmp_path):
    for package in ("dnnl_ffi", "acl_ffi"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    assert compileall.compile_dir(tmp_path, quiet=1, legacy=True)
    for source in list(tmp_path.rglob("*.py")):
        source.unlink()
    script = """
import numpy as np, dnnl_ffi as dnnl, dnnl_ffi.cli
assert dnnl.__file__.endswith(".pyc") and dnnl.max_pool(np.ones((1, 1, 2), np.float32), 2).tolist() == [[[1]]]
raise SystemExit(dnnl.cli.main(["conform", "--benchdnn", "--pool ic8ih7kh3", "--html", "page"]))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_acl_ffi_stands_alone():
    ours = [module for module in FILES if module.startswith("acl_ffi")]
    assert [name for module in ours for name in IMPORTS[module] if name not in ours] == []


def test_conformance_does_not_lean_on_the_array_functions():
    judges = [module for module in FILES if part(module) == "conformance"]
    assert [chain for module in judges for name, chain in reached(module).items() if part(name) == "functional"] == []


def test_references_do_not_lean_on_the_acl_fallback():
    references = [module for module in FILES if module.startswith(REFERENCES)]
    assert "dnnl_ffi.conformance.families.acl_pooling.reference" in references
    assert [chains[FALLBACK] for chains in map(reached, references) if FALLBACK in chains] == []
    assert FALLBACK in reached("acl_ffi")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_importing_loads_no_native_library():
    script = """
import importlib, sys
import dnnl_ffi
import dnnl_ffi.conformance.runner.worker, dnnl_ffi.conformance.vendors.onednn.loading
assert "numpy" not in sys.modules
for name in sys.argv[1:]:
    importlib.import_module(name)
print(*sys.modules, open("/proc/self/maps").read())
dnnl_ffi.load()
assert "libdnnl" in open("/proc/self/maps").read()
"""
    modules = [module for module in FILES if not module.endswith("__main__") and module != "dnnl_ffi.torch"]
    loaded = subprocess.check_output([sys.executable, "-c", script, *modules], cwd=ROOT, text=True)
    assert [name for name in ("libdnnl", "libarm_compute") if name in loaded] == []
    assert {"jinja2", "matplotlib", "ml_dtypes", "pandas", "torch", "tqdm"} & set(loaded.split()) == set()
