"""Matching the names in two sets of files as a person would: `1_A` with `1_B`, `0001x2` with `0001`."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product, takewhile
from typing import NamedTuple

from ..errors import require
from ..wording import first_few

_WORD = re.compile(r"[0-9]+|[^\W0-9_]+")
_TAGGED = re.compile(r"(?P<stem>.*[0-9])(?P<tag>[_ .-][^0-9/]+)")
Words = tuple[str, ...]


class _Name(NamedTuple):
    folder: str
    words: Words  # Runs of letters or of digits, without case or leading zeros.

    @classmethod
    def parse(cls, name: str) -> "_Name":
        folder, _, stem = name.casefold().rpartition("/")
        return cls(folder, tuple(word.lstrip("0") or "0" for word in _WORD.findall(stem)))

    def trimmed(self, front: int, back: int) -> "_Name":
        return _Name(self.folder, self.words[front : len(self.words) - back])


def _shared_start(sequences: Sequence[Words]) -> Words:
    return tuple(words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*sequences, strict=False)))


def _trims(names: Sequence[_Name]) -> list[tuple[int, int]]:
    """How many words may go from the front and the back: only tags that all the names share, and never a number."""
    front = _shared_start([name.words for name in names])
    back = _shared_start([name.words[::-1] for name in names])
    fronts = range(len(list(takewhile(str.isalpha, front))) + 1)
    backs = [0, *(count for count, word in enumerate(back, 1) if word.isalpha())]  # x2 and _leftImg8bit are tags.
    shortest = min(len(name.words) for name in names)
    return [trim for trim in product(fronts, backs) if sum(trim) < shortest]


def _loosely(names: Sequence[str], partners: Sequence[str]) -> dict[str, str]:
    """The most names that can be matched one to one, dropping as few words as that takes."""
    ours = [_Name.parse(name) for name in names]
    theirs = [_Name.parse(name) for name in partners]
    if len(set(ours)) < len(ours) or len(set(theirs)) < len(theirs):
        return {}
    lone = len(ours) == len(theirs) == 1  # Then every word is shared, and only a number can be trusted.
    best: dict[str, str] = {}
    for own, other in sorted(product(_trims(ours), _trims(theirs)), key=lambda trims: sum(map(sum, trims))):
        index = {name.trimmed(*other): partner for name, partner in zip(theirs, partners, strict=True)}
        keys = {name: parsed.trimmed(*own) for name, parsed in zip(names, ours, strict=True)}
        if lone and any(own + other) and not any(map(str.isdigit, keys[names[0]].words)):
            continue
        best = max(best, {name: index[key] for name, key in keys.items() if key in index}, key=len)
        if len(best) == len(names):
            break
    return best


def find_partners(names: Sequence[str], partners: Sequence[str]) -> dict[str, str]:
    """The partner of each name that has one. Equal names match; failing that, names without their sets' own tags."""
    known = set(partners)
    exact = {name: name for name in names if name in known}
    if len(exact) == len(names) or not partners:
        return exact
    return max(exact, _loosely(names, partners), key=len)


def match(names: Sequence[str], partners: Sequence[str], what: str, *, both_ways: bool = True) -> list[str]:
    """Each name's partner. A name with none is an error, and so is a partner left over if `both_ways`."""
    found = find_partners(names, partners)
    missing = [name for name in names if name not in found]
    advice = "; to take only some files, give a pattern such as 'folder/*_B.png'" * (len(names) != len(partners))
    require(not missing, f"no {what} matches {first_few(missing)} (it has {first_few(partners, 2)}){advice}")
    spare = sorted(set(partners) - set(found.values())) if both_ways else []
    require(not spare, f"no source matches the {what} {first_few(spare)}{advice}")
    return [found[name] for name in names]


def kinds_among(names: Sequence[str]) -> list[str]:
    """The tags, such as `_fake_B` and `_real_B`, if the names are several kinds of picture of the same things."""
    tags: dict[str, set[str]] = defaultdict(set)
    for name in names:
        tagged = _TAGGED.fullmatch(name)
        tags[tagged["stem"] if tagged else name].add(tagged["tag"] if tagged else "")
    commonest, things = Counter(frozenset(each) for each in tags.values()).most_common(1)[0]
    return sorted(commonest) if len(commonest) > 1 and things > max(1, len(tags) / 2) else []
