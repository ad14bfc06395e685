"""Which Ascend chips a pod may have together. The rules are those of Huawei's Volcano plug-in (mind-cluster)."""

from functools import lru_cache

from .values import Rings

CHIPS = {Rings.TWO_OF_FOUR: 8, Rings.TWO_OF_EIGHT: 16, Rings.PAIRS: 16}
COUNTS = {
    Rings.TWO_OF_FOUR: frozenset({1, 2, 4, 8}),
    Rings.TWO_OF_EIGHT: frozenset({*range(1, 9), 10, 12, 14, 16}),
    Rings.PAIRS: frozenset({1, *range(2, 17, 2)}),
}
# By the chips asked for, the free chips that a ring of four had best have: an even rest is worth more than an odd one.
_PREFERRED = {1: (1, 3, 2, 4), 2: (2, 4, 3), 4: (4,)}

Choice = tuple[int, tuple[int, ...]]


@lru_cache(maxsize=16384)
def choose_chips(rings: Rings, free: int, count: int) -> Choice | None:
    """How far the choice is from the ideal, and the chips. `free` has a bit for each free chip."""
    if count not in COUNTS[rings]:
        return None
    chips = [chip for chip in range(CHIPS[rings]) if free >> chip & 1]
    if rings is Rings.PAIRS:
        lone = [chip for chip in chips if chip ^ 1 not in chips]
        paired = [chip for chip in chips if chip not in lone]
        if count == 1 and lone:
            return 0, (lone[0],)
        return (count % 2, tuple(paired[:count])) if len(paired) >= count else None
    size = CHIPS[rings] // 2
    first, second = [chip for chip in chips if chip < size], [chip for chip in chips if chip >= size]
    if count > size:
        facing = [chip for chip in first if chip + size in second][: count // 2]
        return (0, (*facing, *(chip + size for chip in facing))) if len(facing) == count // 2 else None
    order = _PREFERRED[count] if size == 4 else range(count, size + 1)
    choices = [(order.index(len(ring)), tuple(ring[:count])) for ring in (first, second) if len(ring) >= count]
    return min(choices, default=None)
