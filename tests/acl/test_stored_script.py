"""A reproducer script that release 0.1.0 wrote still reaches its verdict. It uses private names, which must stay."""

from tests.processes import ROOT


def test_it_still_shows_the_wrong_elements_of_a_split_image(library, python):
    script = ROOT / "tests/stored/scripts-0.1.0/acl.txt"
    error = python(script).stderr
    assert f"line {len(script.read_text().splitlines())}, in <module>" in error
    assert error.splitlines()[-1].startswith("AssertionError"), error
