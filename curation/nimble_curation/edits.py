"""How far apart the two texts of a pair may be."""

import re
from difflib import SequenceMatcher

from nimble_core.texts import UNSPACED

MOST_WORDS = 8

_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def changed_words(first: str, second: str) -> int:
    """Count the words that are replaced, added or dropped. Without spaces, as in Chinese, each character is one."""
    a, b = _WORD.findall(first), _WORD.findall(second)
    for _ in range(2):  # equal ends are dropped first, since matching is quadratic
        same = next((place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        a, b = a[same:][::-1], b[same:][::-1]
    steps = SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    return sum(max(a2 - a1, b2 - b1) for kind, a1, a2, b1, b2 in steps if kind != "equal")
