"""Format tags that the C API has only for another order of the axes. oneDNN's log and benchdnn use such tags."""

from __future__ import annotations

import re
from collections.abc import Iterable
from string import ascii_lowercase


def permuted_tag(tag: str, names: Iterable[str]) -> tuple[str, list[int]] | None:
    """One of the `names` that becomes the blocked `tag` if axis `i` becomes `permutation[i]`, and that permutation.

    For `Ba4b` they are `Ab4a` and [1, 0].
    """
    found = re.fullmatch("([a-lA-L]{1,12})((?:[0-9]+[a-l])+)", tag)
    if not found or sorted(ours := found[1].lower()) != list(ascii_lowercase[: len(ours)]):
        return None
    for name in names:
        if len(name) == len(tag) and sorted(theirs := name[: len(ours)].lower()) == sorted(ours):
            renaming = str.maketrans(theirs + theirs.upper(), ours + ours.upper())
            if name.translate(renaming) == tag:
                return name, [ascii_lowercase.index(letter.translate(renaming)) for letter in sorted(theirs)]
    return None
