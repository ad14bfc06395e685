"""Turns news into lines for a chat, and keeps a flapping fault from filling it."""

from datetime import UTC, datetime

from ...model.event_types import EventType
from ...model.text import listed
from .news import News, Repeats

_LATE = 300  # seconds after which a line says when it happened
_TITLES: dict[str, str] = {
    EventType.INCIDENT_OPENED: "Opened",
    EventType.INCIDENT_ESCALATED: "Escalated",
    EventType.INCIDENT_CLOSED: "Closed",
}

Key = tuple[str, ...]


class Damper:
    def __init__(self) -> None:
        self._repeats = Repeats()
        self._muted: dict[Key, News | None] = {}  # with the closing that is held back, while the fault is away
        self._quiet: dict[str, Key] = {}  # the open incidents of muted faults

    def lines(self, news: list[News], now: float) -> list[str]:
        lines = [line for item in news if (line := self._line(item, now))]
        for key in [key for key in self._muted if not self._repeats.often(key, now)]:
            self._quiet = {id: other for id, other in self._quiet.items() if other != key}
            if closing := self._muted.pop(key):
                lines.append(_worded(closing, now))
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
