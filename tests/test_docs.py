"""Run every example of the manual and of the docstrings, and follow the manual's links."""

import doctest
import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import acl_ffi as acl
import dnnl_ffi as dnnl
from tests.processes import ROOT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("dnnl_ffi", "acl_ffi")
    for path in sorted((ROOT / package).rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]
FENCE = re.compile(r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
# The pages' commands must reach this interpreter, whatever is on PATH.
SHELL_PRELUDE = 'python() { "$PYTHON" "$@"; }; dnnl-ffi() { python -m dnnl_ffi "$@"; }; '


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty current folder, from which the checkout's scripts are found as they are from its root."""
    for folder in ("benchmarks", "examples", "scripts"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


def run_doctest(test):
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failed = runner.run(test, out=report.append, clear_globs=False).failed
    assert not failed, "".join(report)


def run_page(path):
    text = path.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        language, code = block["language"], textwrap.dedent(block["code"])
        line = text.count("\n", 0, block.start("code"))
        if language == "python":
            exec(compile("\n" * line + code, str(path), "exec", dont_inherit=True), namespace)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(code, {}, path.name, str(path), line)
            test.globs = namespace
            run_doctest(test)
        elif language == "sh":
            for command in re.findall(r"^(?:dnnl-ffi|python) .*", code.replace("\\\n", " "), re.MULTILINE):
                run_command(command)


def run_command(command):
    needs_torch = "--library torch" in command
    if needs_torch and os.environ.get("CI") != "true" and not importlib.util.find_spec("torch"):
        return  # PyTorch is optional
    done = subprocess.run(["bash", "-c", SHELL_PRELUDE + command], capture_output=True, text=True)
    # Whether PyTorch's build is right on this CPU is what the example asks, so "no" is an answer too.
    answers_no = needs_torch and done.returncode == 1 and "\nFAIL, " in done.stdout
    assert done.returncode == 0 or answers_no, f"{command}\n{done.stdout}{done.stderr}"


def prose(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    """The fragments that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(path):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path))):
        file, _, fragment = link.partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (fragment and target.suffix == ".md" and fragment not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES)
def test_page_examples(page, scratch, request):
    if page == "docs/training.md":
        request.getfixturevalue("torch")
    run_page(ROOT / page)


@pytest.mark.parametrize("page", PAGES)
def test_page_links(page):
    assert broken_links(ROOT / page) == []


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(module, scratch, request):
    if module == "dnnl_ffi.torch":
        request.getfixturevalue("torch")
    for test in doctest.DocTestFinder().find(
        importlib.import_module(module), extraglobs={"dnnl": dnnl, "acl": acl, "np": np}
    ):
        run_doctest(test)


@pytest.mark.parametrize(
    ("language", "code"), [("python", "assert x == 2"), ("pycon", ">>> x\n2"), ("sh", "dnnl-ffi \\\n  no-such-command")]
)
def test_a_wrong_example_is_caught(language, code, scratch):
    page = Path("page.md")
    page.write_text(f"```python\nx = 1\n```\n\n```{language}\n{code}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page)


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top`\n[a](#the-top) [b](page.md#bottom) [c](gone.md) [d](https://example.org)\n")
    assert broken_links(page) == ["page.md#bottom", "gone.md"]
