"""Alerts to one Alertmanager. A state fires for as long as the status shows it, and an event for a while."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import msgspec
from msgspec.structs import asdict, replace

from ...model.clock import timestamp
from ...model.event_types import EventType, Urgency
from ...model.findings import Severity, Verdict
from ...model.repair import Phase
from ...model.status import Status
from ...model.text import headline, listed, printable
from ...store.outbox import Outbox
from ...support.client import BadStatus, call
from ...support.urls import shown, split_query, with_query
from ..base import Output
from .news import News, NewsFeed, Repeats
from .runbook import LASTING, AlertName

_RESEND = 60.0  # Alertmanager forgets its alerts when it restarts
_LIFE = 3600.0  # of an alert that is not sent again; longer than a reboot, which must not pass for a cure
_SKEW = 30.0  # the server ignores an earlier end that still lies ahead by its own clock
_NOTICE_LIFE = 900.0
_DRILL_LIFE = 300.0  # a drill is over at once, but an alert that ends within `group_wait` reaches nobody

Key = frozenset[tuple[str, str]]


class Alert(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    labels: dict[str, str]
    annotations: dict[str, str] = {}
    starts_at: str | None = None
    ends_at: str | None = None

    @property
    def key(self) -> Key:
        return frozenset(self.labels.items())


class AlertmanagerOutput(Output):
    period = _RESEND

    def __init__(
        self, name: str, url: str, ca_file: Path | None, outbox: Outbox, clock: Callable[[], float] = time.time
    ) -> None:
        self.name = name
        super().__init__(outbox)
        self._url = url
        self._ca_file = ca_file
        self._clock = clock
        self._feed = NewsFeed(outbox, clock())
        self._repeats = Repeats()
        self._present: set[Key] = set()
        self._firing: dict[Key, Alert] | None = None  # as the server has them
        self._sent = 0.0

    def converge(self, status: Status) -> None:
        now = self._clock()
        if self._firing is None:
            self._firing = self._left_firing(status.node)
        present = {alert.key: alert for alert in _lasting(status)}
        for key in present.keys() - self._present:
            self._repeats.add(key, now)
        self._present = set(present)
        # What keeps coming back stays one alert, until it has calmed down.
        firing = {key: alert for key, alert in self._firing.items() if self._repeats.often(key, now)} | present
        if firing != self._firing or not 0 <= now - self._sent < _RESEND:
            over = [_timed(alert, now - _SKEW, 0) for key, alert in self._firing.items() if key not in firing]
            self._post(over + [_timed(alert, now, _LIFE) for alert in firing.values()])
            self._firing, self._sent = firing, now
            self.period = _RESEND / 4 if firing else _RESEND
        while news := self._feed.read(status, now):
            self._post(list({alert.key: alert for item in news for alert in _passing(item, status, now)}.values()))
            self._feed.done()

    def _post(self, alerts: list[Alert]) -> None:
        if alerts:
            self._call("/api/v2/alerts", alerts)

    def _call(self, path: str, body: object = None) -> bytes:
        base, query = split_query(self._url)
        return call(shown(self._url), with_query(base + path, query), self._ca_file, body)

    def _left_firing(self, node: str) -> dict[Key, Alert]:
        """What an earlier smid left on the server, so that a fault that a reboot cured is resolved at once."""
        query = urlencode({"filter": ['source="smid"', f'node="{node}"']}, doseq=True)
        with suppress(BadStatus, msgspec.DecodeError):  # a gateway may allow only posts; they then end by themselves
            found = msgspec.json.decode(self._call(f"/api/v2/alerts?{query}"), type=list[Alert])
            return {alert.key: alert for alert in found if alert.labels.get("alertname") in LASTING}
        return {}


def _timed(alert: Alert, start: float, life: float) -> Alert:
    """Given no start, the server takes the end for it. Of starts that overlap, it keeps the first."""
    return replace(alert, starts_at=timestamp(start), ends_at=timestamp(start + life))


def _alert(name: AlertName, status: Status, grave: bool, labels: dict[str, str], **annotations: str | None) -> Alert:
    known = {"alertname": name, "source": "smid", "node": status.node, "severity": "critical" if grave else "warning"}
    return Alert(
        {label: printable(value) for label, value in (known | asdict(status.position) | labels).items() if value},
        {title: printable(text) for title, text in annotations.items() if text} | {"runbook": name.runbook},
    )


def _lasting(status: Status) -> Iterator[Alert]:
    """An incident's id is no label: its recurrence is the same alert, and one silence covers both."""
    for incident in status.incidents:
        yield _alert(
            AlertName.INCIDENT,
            status,
            incident.severity is Severity.FAULTY and not status.repair.held_by_hand,  # a person has it in hand
            {"check": incident.check, "reason": incident.reason, "subject": incident.subject},
            summary=headline(incident.subject, incident.summary),
            description=incident.advice,
            incident=incident.id,
            serial=incident.serial,
            workloads=listed(incident.workloads),
        )
    causes = listed(headline(incident.subject, incident.reason) for incident in status.incidents)
    repair, faulty = status.repair, status.verdict is Verdict.FAULTY
    if repair.held and not repair.held_by_hand:
        summary = f"The node waits for a person{causes and f' ({causes})'}."
        yield _alert(AlertName.NODE_HELD, status, False, {}, summary=summary, description=repair.summary)
    if repair.phase is Phase.READY:
        summary = "The node is good again, and waits for a person to uncordon it."
        yield _alert(AlertName.NODE_READY, status, False, {}, summary=summary, description=repair.summary)
    if repair.waiting_for_budget:
        summary = f"The cluster's budget is used up, and this node has to wait{causes and f' ({causes})'}."
        yield _alert(AlertName.WAITING_FOR_BUDGET, status, faulty, {}, summary=summary, description=repair.summary)
    if problem := status.problems.get("store"):
        summary = "smid cannot write its store, so it repairs nothing, and keeps events only in memory."
        yield _alert(AlertName.STORE_FAILING, status, False, {}, summary=summary, description=problem)


def _passing(news: News, status: Status, now: float) -> Iterator[Alert]:
    if news.drill and news.action == EventType.INCIDENT_OPENED:
        labels = {"drill": "true", "incident": news.incident}
        grave = news.fields.get("severity") == Severity.FAULTY
        yield _timed(_alert(AlertName.DRILL, status, grave, labels, summary=news.message), now, _DRILL_LIFE)
    elif news.urgency is Urgency.NOTICE:
        alert = _alert(
            AlertName.NOTICE, status, False, {"event": news.action}, summary=news.message, incident=news.incident
        )
        yield _timed(alert, now, _NOTICE_LIFE)
