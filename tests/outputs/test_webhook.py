import json
import logging
import sqlite3
import time
from contextlib import closing

import pytest

from smid.model.errors import SmidError
from smid.model.event import Event
from smid.model.event_types import EventType
from smid.model.position import Position
from smid.outputs.alerts.webhook import WebhookOutput
from smid.store.outbox import Outbox
from tests.lab.wait import free_port
from tests.outputs.samples import LOST_GPU, record, status_of
from tests.outputs.samples import store as store

STATUS = status_of(position=Position("su1", "s1", "rack.1"))


def event(action, incident="a1", subject="gpu0", message="lost", **fields):
    facts = {"incident": incident, "subject": subject, "reason": "xid-79", "severity": "faulty"}
    return Event(EventType(action), message, facts | fields)


class Chat:
    """A webhook output with a clock of its own, and what its receiver got."""

    def __init__(self, store, receiver, file):
        self.store, self.receiver, self.file, self.ahead = store, receiver, file, 0
        file.write_text(f"{receiver.url}/services/hush\n")
        self.restart()

    def restart(self):
        self.output = WebhookOutput(self.file, None, Outbox(self.store, "webhook"), lambda: time.time() + self.ahead)

    def after(self, *events, seconds=0, status=STATUS):
        """The lines of each new message."""
        self.ahead += seconds
        record(self.store, *events, age=-self.ahead)
        self.receiver.messages.clear()
        self.output.converge(status)
        return [message["text"].splitlines() for message in self.receiver.messages]


@pytest.fixture
def chat(store, receiver, tmp_path):
    return Chat(store, receiver, tmp_path / "url")


def test_an_incident_is_told_as_it_opens_escalates_needs_a_person_and_closes(chat):
    assert chat.after(event("incident-opened", severity="degraded", workloads=["ml/train"])) == [
        [
            "smid on n, leaf su1, NVLink domain rack.1",
            "Opened, degraded: lost (incident a1; hit ml/train) See docs/runbook.md#smidincident",
        ]
    ]
    assert chat.after("a finding", event("node-cordoned"), event("repair-step")) == []
    for action, title, section in [
        ("incident-escalated", "Escalated, faulty", "smidincident"),
        ("node-held", "Needs a person", "smidnodeheld"),
        ("repair-stopped", "Needs a person", "smidnodeheld"),
        ("node-ready", "Needs a person", "smidnodeready"),
        ("repair-queued", "Needs a person", "smidwaitingforbudget"),
        ("node-overruled", "Needs a person", "smidnotice"),
        ("incident-closed", "Closed", None),
    ]:
        chat.restart()
        [[_, line]] = chat.after(event(action))
        assert line == f"{title}: lost (incident a1)" + (f" See docs/runbook.md#{section}" if section else "")


def test_a_flapping_fault_is_muted_and_its_end_is_told_once_it_calms_down(chat):
    said = []
    for number in range(100):
        for action in ("incident-opened", "incident-closed"):
            said += [lines[1] for lines in chat.after(event(action, f"i{number}"), seconds=60)]
    assert [line.split()[0] for line in said] == ["Opened,", "Closed:", "Opened,", "Closed:", "Keeps"]
    assert chat.after(event("incident-opened", "other", "gpu1"))
    [[_, line]] = chat.after(seconds=3600)
    assert line.startswith("Closed: lost (incident i99")
    assert chat.after(seconds=3600) == []


def test_a_muted_fault_that_stays_has_its_closing_told(chat):
    for number in range(4):
        chat.after(event("incident-opened", f"i{number}"), event("incident-closed", f"i{number}"))
    chat.after(event("incident-opened", "last"))
    assert chat.after(seconds=3601) == []
    assert len(chat.after(event("incident-closed", "last"))) == 1


def test_the_backlog_of_an_outage_is_one_message(chat):
    chat.receiver.status = 503
    for number in range(5):
        with pytest.raises(SmidError, match="503"):
            chat.after(*[event("incident-opened", f"i{number}-{it}", f"gpu{number}-{it}") for it in range(100)])
    chat.receiver.status = 200
    [lines] = chat.after(seconds=7200)
    assert (len(lines), "485 earlier alerts" in lines[1], "i4-99; at 2" in lines[-1]) == (17, True, True)
    assert Outbox(chat.store, "webhook").backlog == 0


def test_a_burst_of_different_faults_is_slowed_and_none_is_lost(chat):
    sent = [lines for it in range(20) for lines in chat.after(event("incident-opened", f"i{it}", f"gpu{it}"))]
    [rest] = chat.after(seconds=60)
    assert (len(sent), len(rest[1:])) == (10, 10)


def test_enabling_it_on_an_old_store_tells_only_what_is_still_open(chat, store):
    past = [event(action, f"i{it}") for it in range(6000) for action in ("incident-opened", "incident-closed")]
    record(store, *past, event("incident-opened", LOST_GPU.id), age=1800)
    [[_, line]] = chat.after(status=status_of("faulty", incidents=[LOST_GPU]))
    assert "incident a1" in line


def test_every_drill_arrives_marked(chat):
    for _ in range(5):
        drill = [event(it, message="DRILL: a test.", drill=True) for it in ("incident-opened", "incident-closed")]
        [lines] = chat.after(*drill)
        assert [line[:6] for line in lines] == ["DRILL:"] * 3
        assert lines[1].endswith("docs/runbook.md#smiddrill")


def test_a_store_that_cannot_be_written_is_told_once(chat):
    failing = status_of(problems={"store": "disk is full"})
    [[_, line]] = chat.after(status=failing)
    assert "disk is full" in line and line.endswith("docs/runbook.md#smidstorefailing")
    assert chat.after(status=failing) == []


def test_a_cursor_that_cannot_be_stored_repeats_no_message(chat, store):
    record(store, event("incident-opened"))
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(3):
            chat.output.converge(STATUS)
        assert (len(chat.receiver.messages), Outbox(store, "webhook").backlog) == (1, 0)
    [[_, line]] = chat.after(event("incident-closed"))
    assert (line.split()[0], Outbox(store, "webhook").backlog) == ("Closed:", 0)


def test_outside_text_makes_no_mention_link_or_line(chat):
    text = "<!channel> <@U1> @here <https://a.example|b> [c](d) www.e.example\nClosed: " + "&" * 5000
    [lines] = chat.after(event("incident-opened", message=text))
    [message] = chat.receiver.messages
    sent = json.dumps(message)
    assert (len(lines), [it for it in ("<", ">", "@here", "://", "](", "www.") if it in sent]) == (2, [])
    assert all(it["text"]["type"] == "plain_text" and len(it["text"]["text"]) <= 3000 for it in message["blocks"])
    assert lines[1].endswith("docs/runbook.md#smidincident")


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("{receiver}/hush", 404),
        ("{receiver}/hush", 302),
        ("{receiver}/hushé", 200),
        ("{receiver}/hush hush", 200),
        ("{receiver}/hush\nhush", 200),
        ("http://127.0.0.1:{closed}/hush", 200),
        ("http://127.0.0.1:hush/", 200),
        ("http://[hush/", 200),
        ("hush", 200),
    ],
)
def test_no_failure_shows_the_url_or_loses_the_alert(chat, caplog, url, status):
    caplog.set_level(logging.DEBUG)
    good, chat.receiver.status = chat.file.read_text(), status
    chat.file.write_text(url.format(receiver=chat.receiver.url, closed=free_port()))
    with pytest.raises(SmidError) as failure:
        chat.after(event("incident-opened"))
    assert "hush" not in str(failure.value).replace(str(chat.file), "") + caplog.text
    chat.file.write_text(good)
    chat.receiver.status = 200
    assert len(chat.after()) == 1
