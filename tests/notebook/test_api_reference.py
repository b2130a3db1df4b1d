import subprocess
import sys
import types

import pdoc.doc

from scripts import api_reference


def test_the_reference_builds_and_has_every_name(tmp_path):
    subprocess.run([sys.executable, api_reference.__file__, tmp_path], check=True)
    for module in api_reference.public_modules():
        page = (tmp_path / f"{module.__name__.replace('.', '/')}.html").read_text(encoding="utf-8")
        names = [name for name in module.__all__ if not isinstance(getattr(module, name), types.ModuleType)]
        assert [name for name in names if f'id="{name}"' not in page] == []
    assert 'id="PrimitiveDesc.kernel"' in (tmp_path / "dnnl_ffi.html").read_text(encoding="utf-8")  # a private base's


def test_a_missing_docstring_is_found():
    module = types.ModuleType("sample", "Documented.")
    module.__all__ = ["A", "h"]
    exec("class A:\n    'Documented.'\n    def f(self): pass\n    def _g(self): pass\ndef h(): pass", vars(module))
    assert list(api_reference.undocumented(pdoc.doc.Module(module))) == ["sample.A.f", "sample.h"]
