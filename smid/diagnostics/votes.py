"""Judges what the blocks of an arithmetic kernel wrote. All did the same sums."""

from collections import Counter
from collections.abc import Iterable

from .device import THREADS
from .messages import Trouble, TroubleError
from .problems import warp_sums

_DIGESTS = 4 * THREADS
BLOCK_BYTES = _DIGESTS + 4
_NAMED = 8


class Votes:
    def __init__(self, data: bytes) -> None:
        blocks = len(data) // BLOCK_BYTES
        self._digests = [data[block * _DIGESTS : (block + 1) * _DIGESTS] for block in range(blocks)]
        self.sms = [sm - 1 for sm in memoryview(data[blocks * _DIGESTS :]).cast("I")]
        if silent := self.sms.count(-1):
            raise TroubleError(Trouble.IDLE, f"{silent} of {blocks} blocks of a launch did nothing")

    def remove_planted(self, thread: int) -> None:
        """Drop the block that was told to be wrong, once it is seen to be."""
        digests = self._digests.pop(thread // THREADS)
        self.sms.pop(thread // THREADS)
        if digests in self._digests:
            raise TroubleError(Trouble.IDLE, "a planted error did not show")

    def compare(self, sums: list[int]) -> None:
        wrong = {digests for digests in set(self._digests) if warp_sums(memoryview(digests).cast("I")) != sums}
        if wrong:
            raise _blame(sm for sm, digests in zip(self.sms, self._digests, strict=True) if digests in wrong)

    def agreed(self) -> bytes:
        """The digests, if all are alike. Otherwise each SM has one vote for each answer that it gave."""
        if self._digests.count(self._digests[0]) == len(self._digests):
            return self._digests[0]
        answers = set(zip(self.sms, self._digests, strict=True))
        (best, most), (_, fewer) = Counter(digests for _, digests in answers).most_common(2)
        if most == fewer:
            raise TroubleError(Trouble.WRONG, f"the results of {_name(self.sms)} disagree")
        raise _blame(sm for sm, digests in answers if digests != best)


def _blame(sms: Iterable[int]) -> TroubleError:
    return TroubleError(Trouble.WRONG, f"wrong results from {_name(sms)}")


def _name(sms: Iterable[int]) -> str:
    names = [f"SM {sm}" for sm in sorted(set(sms))]
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
