import re
import sys

from tests.processes import run


def test_the_example_agrees_with_its_references():
    printed = run(sys.executable, "examples/photo.py")
    pooling, mean, norm, augru = map(float, re.findall(r"error +(\S+)", printed))
    assert pooling == 0
    assert mean < 1e-5 * 0.3  # each is 1e-5 of the result, or of 1 for the states
    assert norm < 1e-5 * 200
    assert augru < 1e-5
    assert "pooling on" in printed
    assert "pooling on ref" not in printed
