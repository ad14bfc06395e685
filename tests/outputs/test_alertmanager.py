import time

import pytest
from msgspec.structs import replace

from smid.model.clock import timestamp
from smid.model.errors import SmidError
from smid.model.event import Event
from smid.model.event_types import EventType
from smid.model.findings import Severity
from smid.model.position import Position
from smid.model.repair import Phase
from smid.model.status import RepairStatus
from smid.outputs.alerts.alertmanager import AlertmanagerOutput
from smid.store.outbox import Outbox
from tests.lab.proxy import Proxy
from tests.lab.wait import free_port, stays, until
from tests.outputs.samples import LOST_GPU, record, status_of
from tests.outputs.samples import store as store

HEALTHY = status_of()
FAULTY = status_of("faulty", incidents=[LOST_GPU], position=Position("su1", "s1", "rack.1"))


def output_of(store, url, clock=time.time):
    return AlertmanagerOutput("alertmanager", url, None, Outbox(store, "alertmanager"), clock)


def names(alertmanager):
    return sorted(alert["labels"]["alertname"] for alert in alertmanager.firing())


def test_an_incident_pages_once_with_its_position_and_once_when_it_closes(alertmanagers, receiver, store):
    output = output_of(store, alertmanagers().url)
    output.converge(FAULTY)
    [alert] = until(lambda: receiver.messages)[0]["alerts"]
    wanted = {"node": "n", "leaf": "su1", "nvlink_domain": "rack.1", "reason": "xid-79", "severity": "critical"}
    assert wanted.items() <= alert["labels"].items()
    assert alert["annotations"]["incident"] == LOST_GPU.id
    assert alert["annotations"]["runbook"] == "docs/runbook.md#smidincident"
    output.converge(HEALTHY)
    until(lambda: len(receiver.messages) > 1)
    assert [message["status"] for message in receiver.messages] == ["firing", "resolved"]


def test_an_escalation_replaces_the_warning(alertmanagers, store):
    output = output_of(store, (server := alertmanagers()).url)
    for severity, label in ((Severity.DEGRADED, "warning"), (Severity.FAULTY, "critical")):
        output.converge(replace(FAULTY, incidents=[replace(LOST_GPU, severity=severity)]))
        assert [alert["labels"]["severity"] for alert in server.firing()] == [label]


def test_firing_alerts_are_renewed_and_reach_a_restarted_server(alertmanagers, store):
    now, server = [time.time()], alertmanagers()
    output = output_of(store, server.url, lambda: now[0])
    output.converge(FAULTY)
    [first] = server.firing()
    server.server.stop()
    server.start()
    now[0] += 61
    output.converge(FAULTY)
    [second] = server.firing()
    assert second["endsAt"] > first["endsAt"]


def test_a_fault_that_a_reboot_cured_is_resolved_by_the_next_daemon_and_no_other_nodes(alertmanagers, store):
    server = alertmanagers()
    for node in ("n", "n2"):
        output_of(store, server.url).converge(replace(FAULTY, node=node))
    output_of(store, server.url).converge(HEALTHY)
    assert [alert["labels"]["node"] for alert in server.firing()] == ["n2"]


def test_a_closing_during_an_outage_is_resolved_afterwards(alertmanagers, store):
    server = alertmanagers()
    with Proxy(server.port) as proxy:
        output = output_of(store, f"http://127.0.0.1:{proxy.port}/")
        output.converge(FAULTY)
        proxy.cut()
        with pytest.raises(SmidError, match="refused"):
            output.converge(HEALTHY)
        assert names(server) == ["SmidIncident"]
        proxy.mend()
        output.converge(HEALTHY)
    assert names(server) == []


def test_an_alert_starts_when_it_first_fires_and_ends_though_the_hosts_clock_is_ahead(alertmanagers, store):
    began, server = time.time() - 600, alertmanagers()
    now = [began]
    output = output_of(store, server.url, lambda: now[0])
    for _ in range(2):
        output.converge(FAULTY)
        assert [alert["startsAt"] for alert in server.firing()] == [timestamp(began)]
        now[0] = time.time() + 20
    output.converge(HEALTHY)
    assert server.firing() == []


def test_a_flapping_fault_stays_one_alert(alertmanagers, store):
    server, gaps = alertmanagers(), 0
    output = output_of(store, server.url)
    for number in range(20):
        output.converge(replace(FAULTY, incidents=[replace(LOST_GPU, id=str(number))]))
        output.converge(HEALTHY)
        gaps += not server.firing()
    assert (gaps, names(server)) == (2, ["SmidIncident"])


def test_a_flapping_fault_is_resolved_once_it_has_calmed_down(alertmanagers, store):
    now, server = [time.time() - 3601], alertmanagers()
    output = output_of(store, server.url, lambda: now[0])
    for status in (FAULTY, HEALTHY) * 3:
        output.converge(status)
    for later, firing in ((3000, ["SmidIncident"]), (601, [])):
        now[0] += later
        output.converge(HEALTHY)
        assert names(server) == firing


def test_a_hold_quiets_the_critical_alert_and_a_ready_node_calls_for_its_uncordon(alertmanagers, store):
    output = output_of(store, (server := alertmanagers()).url)
    output.converge(FAULTY)
    output.converge(replace(FAULTY, repair=RepairStatus(held=True, held_by_hand=True)))
    assert [alert["labels"]["severity"] for alert in server.firing()] == ["warning"]
    output.converge(status_of(repair=RepairStatus(phase=Phase.READY)))
    assert names(server) == ["SmidNodeReady"]


def test_what_needs_a_person_fires_and_the_past_does_not(alertmanagers, store):
    record(store, Event(EventType.MAINTENANCE_EXPIRED, "long ago"), age=3600)
    output = output_of(store, (server := alertmanagers()).url)
    record(store, *[Event(EventType.STORE_CORRUPT, "corrupt")] * 50, Event(EventType.NODE_CORDONED, "routine"))
    output.converge(status_of(repair=RepairStatus(held=True, waiting_for_budget=True), problems={"store": "full"}))
    assert names(server) == ["SmidNodeHeld", "SmidNotice", "SmidStoreFailing", "SmidWaitingForBudget"]
    runbooks = sorted(alert["annotations"]["runbook"] for alert in server.firing())
    assert runbooks == [f"docs/runbook.md#{name.lower()}" for name in names(server)]
    output.converge(status_of(repair=RepairStatus(held=True, held_by_hand=True)))
    assert [alert["labels"].get("event") for alert in server.firing()] == ["store-corrupt"]


@pytest.mark.parametrize(
    ("check", "position", "waiting", "group"),
    [
        ("nic", lambda it: Position("su1", "s1", f"rack.{it % 2}"), False, {"leaf": "su1"}),
        ("nvlink", lambda it: Position(f"su{it % 4}", "s1", "rack.1"), False, {"nvlink_domain": "rack.1"}),
        ("xid", lambda it: Position(f"su{it}"), True, {"alertname": "SmidWaitingForBudget"}),
    ],
    ids=["dead leaf", "dead NVLink switch", "exhausted budget"],
)
def test_32_nodes_with_one_cause_make_one_page(alertmanagers, receiver, store, check, position, waiting, group):
    server, repair = alertmanagers(group_wait=6), RepairStatus(waiting_for_budget=waiting)
    for it in range(32):
        incidents = [replace(LOST_GPU, check=check, id=str(it))]
        status = replace(FAULTY, node=f"gpu-{it}", incidents=incidents, position=position(it), repair=repair)
        output_of(store, server.url).converge(status)
    until(lambda: receiver.messages)
    stays(lambda: len(receiver.messages) == 1, 3)
    [page] = receiver.messages
    assert (page["groupLabels"], len({alert["labels"]["node"] for alert in page["alerts"]})) == (group, 32)


def test_faults_on_two_leaves_make_two_pages(alertmanagers, receiver, store):
    server = alertmanagers()
    for leaf in ("su1", "su2"):
        output_of(store, server.url).converge(replace(FAULTY, node=f"on-{leaf}", position=Position(leaf)))
    until(lambda: len(receiver.messages) == 2)
    assert {page["groupLabels"]["leaf"] for page in receiver.messages} == {"su1", "su2"}


def test_a_daemons_drill_and_fault_reach_every_live_server_and_the_webhook(smid, alertmanagers, receiver):
    servers, dead = [alertmanagers(), alertmanagers()], f"http://127.0.0.1:{free_port()}"
    (smid.folder / "hook").write_text(f"{receiver.url}/T0/hush\n")
    smid.configure(alerts={"alertmanager": [dead, *(it.url for it in servers)], "webhook_url_file": "hook"})
    smid.start()

    def pages():
        return [it["commonAnnotations"]["summary"] for it in receiver.messages if "alerts" in it]

    def chat():
        return "\n".join(it["text"] for it in receiver.messages if "text" in it)

    smid.do("drill")
    until(lambda: len(pages()) == 2 and "over" in chat())
    assert all(line.startswith("DRILL:") for line in pages() + chat().splitlines())

    smid.xid(0, 79)
    [incident] = smid.until("faulty")["incidents"]
    until(lambda: all(names(it) == ["SmidDrill", "SmidIncident"] for it in servers) and "Opened, faulty" in chat())
    assert list(smid.status()["problems"]) == ["alertmanager"]
    smid.do("clear", incident["id"])
    until(lambda: all(names(it) == ["SmidDrill"] for it in servers) and "Closed" in chat())
    assert "hush" not in smid.log.read_text() + smid.do("config") + smid.do("events", "--json")
