"""What a check is made of. Plug-ins import this module, and `Seen`."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..model.findings import Finding, Reason, Recovery
from ..model.settings import Table
from ..model.snapshot import Snapshot
from .seen import Seen

Numbers = Callable[[str], Iterable[Hashable]]  # picks some out of a kernel message


class CheckSettings(Table, frozen=True):
    """The table `[checks.NAME]`. A check with settings of its own subclasses this."""

    enabled: bool = True


@dataclass(frozen=True)
class Rule:
    """A function of what was seen, with the reasons that it alone may give."""

    judge: Callable[[Seen], Iterable[Finding]]
    reasons: tuple[Reason, ...]


def rule(*reasons: Reason) -> Callable[[Callable[[Seen], Iterable[Finding]]], Rule]:
    return lambda judge: Rule(judge, reasons)


class Context(NamedTuple):
    """What is known around a kernel message."""

    driver: str | None = None  # the NVIDIA driver's version
    heading: str = ""  # the message that began the report in which this one stands


@dataclass(frozen=True)
class LogRule:
    """A function of one kernel message."""

    kind: str  # as `smid scan` reports it
    keywords: tuple[str, ...]  # every message that it can match has one of these in its first line
    judge: Callable[[str, Context], Iterable[Finding | Recovery]]
    reasons: tuple[Reason, ...]
    # Of a message and the driver's version: what decides all of its one finding but the detail, for a driver whose
    # storms vary in their words too. None if it has no finding or several, if another rule reads it, or if a name may
    # start it.
    stem: Callable[[str, str | None], Hashable] | None = None
    heading: re.Pattern[str] | None = None  # matches the first message of a report of several
    weigh: Callable[[Finding, Snapshot], Finding] | None = None  # what the host's readings make of a finding
    # In a storm, messages that differ only in their numbers are counted as one. This picks out the numbers that decide
    # more than a detail. PCI addresses always do, and those of a heading never.
    numbers: Numbers | None = None


@dataclass(frozen=True)
class Check:
    name: str
    area: str  # checks of one area share a Kubernetes condition: gpu, network or host
    rules: tuple[Rule, ...] = ()
    log_rules: tuple[LogRule, ...] = ()
    settings: type[CheckSettings] = CheckSettings
    reason_named: Callable[[str], Reason | None] | None = None  # for reasons that no list can hold: unknown codes
    suspendable: bool = True  # work on the drivers upsets it, so it rests during maintenance and repairs
    advisory: bool = False  # not smid's own code: its `unknown` leaves the node's verdict alone
    probe: Callable[[Path], Any] | None = None  # a plug-in's reader, given the host's root; see `Seen.probed`

    @property
    def reasons(self) -> tuple[Reason, ...]:
        parts: tuple[Rule | LogRule, ...] = (*self.rules, *self.log_rules)
        return tuple(reason for part in parts for reason in part.reasons)
