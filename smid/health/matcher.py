"""Puts one log's messages, in order, to the rules that read them."""

import re
from collections.abc import Hashable
from functools import lru_cache

from ..model.findings import Finding, Recovery
from ..model.log import LogRecord, Source
from .check import Check, Context, LogRule, Numbers
from .user_text import could_be_a_name, drivers_words, form_of, may_start_with_a_file

# How far a report reaches from its heading. A slow console stretches a stack trace over seconds.
_REPORT_LINES, _REPORT_SECONDS = 200, 5
# The 13 characters of a PCI address. It is found by its colons, which is three times as quick.
_ADDRESS = re.compile(r":\w\w:\w\w.?.?(?<=(.{13}))", re.ASCII | re.DOTALL)

Result = tuple[Check, LogRule, Finding | Recovery]


class Matcher:
    def __init__(self, checks: list[Check]) -> None:
        self._rules = [(check, rule) for check in checks for rule in check.log_rules]
        self._site_rules = [(check, rule) for check, rule in self._rules if check.advisory]
        self._stems = [rule.stem for _, rule in self._rules if rule.stem]
        self._keywords = [(form_of(word)[1], check, rule) for check, rule in self._rules for word in rule.keywords]
        self._pickers = lru_cache(maxsize=256)(self._find_pickers)  # running them all costs a storm a fifth more
        self._site_pickers = [rule.numbers for _, rule in self._site_rules if rule.numbers]
        self.heading: LogRecord | None = None
        # Rules are pure, and a saved log repeats a few lines: a scan of those takes a third less.
        self.judge = lru_cache(maxsize=256)(self._judge)

    def match(self, record: LogRecord, driver: str | None) -> list[Result]:
        results, is_heading = self.judge(record.message, driver, self._heading_of(record))
        if is_heading and record.source is Source.KERNEL:
            self.heading = record
        return results

    def stem(self, record: LogRecord, driver: str | None) -> Hashable:
        """Records of one stem give the same results, but for their details. It costs far less than judging."""
        message = record.message
        for stem_of in self._stems:
            if (own := stem_of(message, driver)) and not may_start_with_a_file(message):
                stem, pickers = [own], self._site_pickers
                break
        else:
            form, heading = form_of(message), self._heading_of(record)
            stem, pickers = [form, heading and form_of(heading), record.source], self._pickers(form[1])
        for numbers in pickers:
            stem += numbers(message)
        return tuple(stem)

    def _find_pickers(self, text: bytes) -> list[Numbers]:
        """What picks out the numbers that matter, from a message whose form has this text."""
        readers = [(check, rule) for keyword, check, rule in self._keywords if keyword in text]
        pickers = list(dict.fromkeys(rule.numbers for _, rule in readers if rule.numbers))
        return pickers if all(check.advisory for check, _ in readers) else [*pickers, _ADDRESS.findall]

    def _heading_of(self, record: LogRecord) -> str:
        return self.heading.message if self.heading and _follows(record, self.heading) else ""

    def _judge(self, message: str, driver: str | None, heading: str) -> tuple[list[Result], bool]:
        """What the rules make of a message under a heading, and whether it is one itself."""
        context = Context(driver, heading)
        results: list[Result] = []
        is_heading = False
        words = drivers_words(message)
        for check, rule in self._site_rules if words is None else self._rules:
            text = message if words is None or check.advisory else words  # a site's rule masks for itself
            for keyword in rule.keywords:  # `any` would cost more than most rules do
                if keyword in text:
                    if check.advisory or not could_be_a_name(text):
                        results += [(check, rule, result) for result in rule.judge(text, context)]
                    is_heading |= bool(rule.heading and rule.heading.match(text))
                    break
        return results, is_heading


def _follows(record: LogRecord, heading: LogRecord) -> bool:
    lines = (record.sequence or 0) - (heading.sequence or 0)
    seconds = 0 if record.seconds is None or heading.seconds is None else record.seconds - heading.seconds
    return 0 <= lines <= _REPORT_LINES and abs(seconds) <= _REPORT_SECONDS
