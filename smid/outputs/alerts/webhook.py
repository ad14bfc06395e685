"""Alerts to a Slack-compatible webhook. Whatever has gathered since the last message goes into one."""

import copy
import html
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...model.errors import SmidError
from ...model.status import Status
from ...model.text import counted, printable
from ...store.outbox import Outbox
from ...support.client import call
from ...support.secrets import read_secret
from ..base import Output
from .damper import Damper
from .news import Feed, News

_BURST, _REFILL = 10, 60.0  # so many messages at once, and then one in so many seconds
_MOST_LINES = 15
_LONGEST_LINE = 580  # five times this, once escaped, fits Slack's 3,000 for a section
# Other chats that take Slack's format make mentions and links of these, escaped or not.
_ACTIVE = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=www)(?=\.)", re.IGNORECASE)
_ZERO_WIDTH_SPACE = "\u200b"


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
        self._feed = Feed(outbox, clock())
        self._damper = Damper()
        self._allowance, self._counted = float(_BURST), clock()
        self._store_failing = False

    def converge(self, status: Status) -> None:
        url = read_secret(self._url_file)  # each time, so that a mistake shows before the first fault does
        if not re.fullmatch(r"https?://[^/?#@\s]+([/?]\S*)?", url):
            raise SmidError(f"{self._url_file} must hold the webhook's URL, with no user name in it")
        now = self._clock()
        self._allowance = min(_BURST, self._allowance + max(now - self._counted, 0) / _REFILL)
        self._counted = now
        while self._allowance >= 1:
            news, problem = self._feed.read(status, now), status.problems.get("store")
            if problem and not self._store_failing:  # which no stored event can tell
                message = f"The node is {status.verdict}, and repairs and messages wait for smid's store: {problem}"
                news.append(News("store-failing", message, now, {}))
            damper = copy.deepcopy(self._damper)  # a message that fails must not count as said
            if lines := damper.lines(news, now):
                call("the webhook", url, self._ca_file, _message(status, lines))
                self._allowance -= 1
            self._damper, self._store_failing = damper, bool(problem)
            self._feed.done()
            if not news:
                return


def _message(status: Status, lines: list[str]) -> dict[str, Any]:
    position = {"leaf": status.position.leaf, "NVLink domain": status.position.nvlink_domain}
    where = ", ".join([status.node, *(f"{name} {value}" for name, value in position.items() if value)])
    drill = all(line.startswith("DRILL:") for line in lines)
    head = [f"{'DRILL: ' * drill}smid on {where}"]
    if len(lines) > _MOST_LINES:
        head.append(f"Left out: {counted(len(lines) - _MOST_LINES, 'earlier alert')}, which `smid events` shows.")
    texts = [_inert(line) for line in head + lines[-_MOST_LINES:]]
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
