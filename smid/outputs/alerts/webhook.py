"""Alerts to a Slack-compatible webhook. Whatever has gathered since the last message goes into one."""

import copy
import html
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from ...model.errors import SmidError
from ...model.event_types import EventType
from ...model.status import Status
from ...model.text import counted, listed, printable
from ...store.outbox import Outbox
from ...support.client import call
from ...support.secrets import read_secret
from ..base import Output
from .news import News, NewsFeed, Repeats
from .runbook import STORE_FAILING, AlertName, alert_of

_BURST, _REFILL = 10, 60.0  # so many messages at once, and then one in so many seconds
_MOST_LINES = 15
_LONGEST_LINE = 580  # five times this, once escaped, and the runbook's path fit Slack's 3,000 for a section
# Other chats that take Slack's format make mentions and links of these, escaped or not.
_ACTIVE = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=www)(?=\.)", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "\u200b"
_LATE = 300  # seconds after which a line says when it happened
_TITLES: dict[str, str] = {
    EventType.INCIDENT_OPENED: "Opened",
    EventType.INCIDENT_ESCALATED: "Escalated",
    EventType.INCIDENT_CLOSED: "Closed",
}

Key = tuple[str, ...]


class Line(NamedTuple):
    text: str
    alert: AlertName | None  # whose section of the runbook says what to do; None for good news


def read_url(file: Path) -> str:
    url = read_secret(file)
    if not re.fullmatch(r"https?://[^/?#@\s]+([/?]\S*)?", url):
        raise SmidError(f"{file} must hold the webhook's URL, with no user name in it")
    return url


class WebhookOutput(Output):
    name = "webhook"
    period = _REFILL

    def __init__(
        self, url_file: Path, ca_file: Path | None, outbox: Outbox, clock: Callable[[], float] = time.time
    ) -> None:
        super().__init__(outbox)
        self._url_file = url_file
        self._ca_file = ca_file
        self._clock = clock
        self._feed = NewsFeed(outbox, clock())
        self._damper = Damper()
        self._allowance, self._counted = float(_BURST), clock()
        self._store_failing = False

    def converge(self, status: Status) -> None:
        url = read_url(self._url_file)  # each time, so that a mistake shows before the first fault does
        now = self._clock()
        self._allowance = min(_BURST, self._allowance + max(now - self._counted, 0) / _REFILL)
        self._counted = now
        while self._allowance >= 1:
            news, problem = self._feed.read(status, now), status.problems.get("store")
            if problem and not self._store_failing:  # which no event tells
                message = f"The node is {status.verdict}, and repairs wait for smid's store: {problem}"
                news.append(News(STORE_FAILING, message, now, {}))
            damper = copy.deepcopy(self._damper)  # a message that fails must not count as said
            if lines := damper.lines(news, now):
                call("the webhook", url, self._ca_file, _message(status, lines))
                self._allowance -= 1
            self._damper, self._store_failing = damper, bool(problem)
            self._feed.done()
            if not news:
                return


def _message(status: Status, lines: list[Line]) -> dict[str, Any]:
    position = {"leaf": status.position.leaf, "NVLink domain": status.position.nvlink_domain}
    where = ", ".join([status.node, *(f"{name} {value}" for name, value in position.items() if value)])
    drill = all(line.text.startswith("DRILL:") for line in lines)
    head = [f"{'DRILL: ' * drill}smid on {where}"]
    if len(lines) > _MOST_LINES:
        head.append(f"Left out: {counted(len(lines) - _MOST_LINES, 'earlier alert')}, which `smid events` shows.")
    texts = [_inert(line) for line in head]
    texts += [_inert(text) + (f" See {alert.runbook}" if alert else "") for text, alert in lines[-_MOST_LINES:]]
    return {
        "text": "\n".join(texts),
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}} for text in texts],
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _inert(line: str) -> str:
    """Job names and log lines are anyone's to write."""
    return html.escape(_ACTIVE.sub(_ZERO_WIDTH_SPACE, printable(line, _LONGEST_LINE))[:_LONGEST_LINE], quote=False)


class Damper:
    """Turns news into lines for a chat, and keeps a flapping fault from filling it."""

    def __init__(self) -> None:
        self._repeats = Repeats()
        self._muted: dict[Key, News | None] = {}  # with the closing that is held back, while the fault is away
        self._quiet: dict[str, Key] = {}  # the open incidents of muted faults

    def lines(self, news: list[News], now: float) -> list[Line]:
        lines = [Line(text, _alert(item)) for item in news if (text := self._line(item, now))]
        for key in [key for key in self._muted if not self._repeats.often(key, now)]:
            self._quiet = {id: other for id, other in self._quiet.items() if other != key}
            if closing := self._muted.pop(key):
                lines.append(Line(_worded(closing, now), None))
        return lines

    def _line(self, news: News, now: float) -> str:
        if news.drill:
            return (
                f"{news.message} ({'over' if news.action == EventType.INCIDENT_CLOSED else 'a test; nothing is wrong'})"
            )
        if news.action == EventType.INCIDENT_CLOSED:
            if key := self._quiet.pop(news.incident, None):
                self._muted[key] = news
                return ""
            return _worded(news, now)
        key = (news.action, *(str(news.fields.get(name)) for name in ("subject", "reason", "severity", "step")))
        self._repeats.add(key, news.time)
        if not self._repeats.often(key, news.time):
            self._quiet.pop(news.incident, None)  # whoever hears this should hear its end
            return _worded(news, now)
        told, self._muted[key] = key in self._muted, None
        if news.action == EventType.INCIDENT_OPENED:
            self._quiet[news.incident] = key
        return "" if told else f"Keeps coming back, so muted until it calms down. {_worded(news, now)}"


def _alert(news: News) -> AlertName | None:
    if news.action == EventType.INCIDENT_CLOSED:
        return None
    return AlertName.DRILL if news.drill else alert_of(news.action)


def _worded(news: News, now: float) -> str:
    title = _TITLES.get(news.action, "Needs a person")
    if news.action in (EventType.INCIDENT_OPENED, EventType.INCIDENT_ESCALATED):
        title += f", {news.fields.get('severity')}"
    facts = [f"incident {news.incident}"] if news.incident else []
    if news.action != EventType.INCIDENT_CLOSED and (workloads := news.fields.get("workloads")):
        facts.append(f"hit {listed(workloads, 3)}")
    if now - news.time > _LATE:
        facts.append(f"at {datetime.fromtimestamp(news.time, UTC):%Y-%m-%d %H:%M} UTC")
    return f"{title}: {news.message}" + (f" ({'; '.join(facts)})" if facts else "")
