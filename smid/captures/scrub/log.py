"""A kernel log with only the words that its rules need. The rules are asked, so no list of words can fall behind."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial

from msgspec.structs import replace

from ...model.findings import Finding, Recovery
from ...model.log import LogRecord

# Given a message, the driver's version and its report's heading: what each rule found, and whether it is a heading.
Judge = Callable[[str, str | None, str], tuple[Sequence[tuple[object, object, Finding | Recovery]], bool]]
_Meaning = tuple[list[Finding | Recovery], bool]

_WORD = re.compile(r"[^ \n!-/:-@\[-`{-~]+")  # all but spaces and ASCII's punctuation


def scrub_log(log: Iterable[LogRecord], judge: Judge, driver: str | None) -> list[LogRecord]:
    """Blank the words that no rule needs, and leave out the messages that mean nothing to any."""

    @lru_cache(maxsize=4096)  # the lines of a storm start alike
    def meaning(message: str, heading: str) -> _Meaning:
        results, is_heading = judge(message, driver, heading)
        return [
            replace(result, detail="") if isinstance(result, Finding) else result for _, _, result in results
        ], is_heading

    def alone_and_under(heading: str, message: str) -> object:
        """What it means with and without the heading, since a heading reaches only so far."""
        return meaning(message, ""), meaning(message, heading)

    def heading_over(messages: set[str], heading: str) -> object:
        return meaning(heading, ""), [meaning(message, heading) for message in messages]

    reports: list[tuple[str, list[LogRecord]]] = [("", [])]  # a heading, and the messages up to and with the next
    for record in log:
        heading, records = reports[-1]
        if alone_and_under(heading, record.message) != (([], False),) * 2:
            records.append(record)
        if meaning(record.message, heading)[1]:
            reports.append((record.message, []))

    # From the end, since what a heading must keep depends on what is left of the messages under it.
    scrubbed: list[LogRecord] = []
    below: set[str] = set()
    for heading, records in reversed(reports):
        under: set[str] = set()
        for record in reversed(records):
            effects = [partial(alone_and_under, heading), *([partial(heading_over, below)] if below else [])]
            scrubbed.append(replace(record, message=_least(record.message, effects)))
            under.add(scrubbed[-1].message)
            below = set()
        below = under
    return scrubbed[::-1]


def _least(message: str, effects: Sequence[Callable[[str], object]]) -> str:
    """The shortest start of the message that has the same effects, with `x` or `0` for each word that can be spared."""
    wanted = [effect(message) for effect in effects]

    def first_alike(candidates: Iterable[str], otherwise: str) -> str:
        alike = (
            candidate
            for candidate in candidates
            if all(effect(candidate) == was for effect, was in zip(effects, wanted, strict=True))
        )
        return next(alike, otherwise)

    message = first_alike((message[: word.end()] for word in _WORD.finditer(message)), message)
    for word in reversed(list(_WORD.finditer(message))):
        blanks = "0" if word[0].isdigit() else "x0"
        # A rule may need only a word's start, as of `0x…` or `eth…`, or its length, as of a MAC address's.
        cuts = [(at, size) for at in range(word.start(), word.end()) for size in (1, word.end() - at)]
        blanked = (message[:at] + blank * size + message[word.end() :] for at, size in cuts for blank in blanks)
        message = first_alike(blanked, message)
    return message
