"""Recordings of real hosts, through the installed daemon to the real API server and search engine."""

import pytest

from smid.daemon.once import judge_capture
from smid.host.npu import parse_info
from smid.model.capture import Capture
from smid.model.snapshot import Snapshot
from tests.daemon.recorded_hosts import a10_guest, a100_guest, h100_host
from tests.daemon.test_end_to_end import cordoned, indexed, label, ship
from tests.health.bench import catalog
from tests.lab.wait import stays, until

STUCK_GPU = "0000:9b:00.0"


@pytest.fixture
def servers(request):
    """Nothing else shows that real input goes the whole way, so a missing server fails even outside CI."""
    try:
        return request.getfixturevalue("kube"), request.getfixturevalue("search")
    except pytest.skip.Exception as missing:
        pytest.fail(str(missing), pytrace=False)


def replay(smid, log, prefix_end):
    """Each message as the kernel would write it now."""
    for line in log.read_text().splitlines():
        smid.tree.kmsg(line.partition(prefix_end)[2])


def reasons(smid, action):
    return {event["smid"]["reason"] for event in smid.events(action)}


def test_the_recorded_xid_119_episode_ends_in_a_cordon_and_an_indexed_event(smid, data, servers):
    kube, search = servers
    h100_host(smid, data)
    node, stream = smid.join(kube), ship(smid, search.url)
    smid.start()
    until(lambda: label(kube, node) == "healthy")
    assert not cordoned(kube, node)

    episode = data / "kernel-logs/gpud/dmesg-with-xid-119.log"
    replay(smid, episode, "] ")
    until(lambda: cordoned(kube, node) and label(kube, node) == "faulty")
    status = until(lambda: (it := smid.status())["incidents"][0]["reasons"][1:] and it)
    [incident] = status["incidents"]
    assert (incident["pci"], incident["reason"], incident["action"]) == (STUCK_GPU, "xid-119", "reset-gpu")
    assert set(incident["reasons"]) == {"xid-119", "nvrm-reset-required"}
    assert [(gpu["index"], gpu["pci"]) for gpu in status["gpus"] if gpu["verdict"] != "healthy"] == [(4, STUCK_GPU)]

    [opened] = smid.events("incident-opened")
    [cordon] = until(lambda: smid.events("node-cordoned"))
    found = until(lambda: cordon["event"]["id"] in (it := indexed(search, stream)) and it, 60)
    assert found[opened["event"]["id"]] == opened
    assert (opened["host"]["name"], opened["smid"]["pci"], opened["smid"]["reason"]) == (node, STUCK_GPU, "xid-119")
    assert opened["smid"]["incident"] == cordon["smid"]["incident"] == incident["id"]


@pytest.mark.parametrize(
    ("host", "gpus", "judged"),
    [
        (h100_host, 8, {"gpu", "nvlink", "pcie", "nic", "numa", "services", "xid"}),
        (a100_guest, 8, {"gpu", "nvlink", "services", "xid"}),
        (a10_guest, 1, {"gpu", "xid"}),
    ],
)
def test_a_recorded_healthy_host_with_a_recorded_healthy_log_stays_healthy(smid, data, host, gpus, judged):
    host(smid, data)
    smid.start()
    replay(smid, data / "kernel-logs/gpud/kmsg.1.log", ";")
    smid.xid(0, 43)  # a mere event, which shows that all before it has been read
    until(lambda: "xid-43" in reasons(smid, "finding"))
    stays(lambda: smid.status()["verdict"] == "healthy", 1)
    status = smid.status()
    assert [gpu["verdict"] for gpu in status["gpus"]] == ["healthy"] * gpus
    assert judged <= {check["name"] for check in status["checks"] if check["status"] == "healthy"}
    assert reasons(smid, "finding") <= {"xid-43", "counter-saturated"}
    assert reasons(smid, "incident-opened") == set()
    smid.stop()

    smid.do("snapshot", "--scrub", file := smid.folder / "scrubbed.json")
    saved = smid.json("check", "--from", file)
    assert saved["verdict"] == "healthy"
    assert judged - {"xid"} <= {check["name"] for check in saved["checks"] if check["status"] == "healthy"}


def test_of_the_recorded_npus_only_those_that_warn_are_blamed(data):
    verdicts = set()
    for file in data.glob("npu-smi/gpustack-history/*[0-9].txt"):
        npus = parse_info(file.read_text())
        status = judge_capture(catalog(), Capture(snapshot=Snapshot(npus=npus)))
        assert {it.subject for it in status.incidents} == {npu.id for npu in npus if npu.health != "OK"}, file
        verdicts.add(status.verdict)
    assert verdicts == {"healthy", "degraded"}
