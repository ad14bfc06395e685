"""The installed daemon against the real API server and search engine."""

import shutil
import signal
import socket
import subprocess
import threading
import urllib.request
import uuid

import certifi
import pytest

from tests.cluster.kubernetes.agent import Tap
from tests.lab.proxy import Proxy
from tests.lab.wait import free_port, stays, until

FELL_OFF = "pid=0, GPU has fallen off the bus."


def cordoned(kube, node):
    return bool(kube.node(node)["spec"].get("unschedulable"))


def label(kube, node):
    return kube.node(node)["metadata"].get("labels", {}).get("smid.io/health")


def ship(smid, url):
    stream = f"logs-smid-{uuid.uuid4().hex[:8]}"
    smid.configure(elasticsearch={"url": url, "data_stream": stream})
    return stream


def indexed(search, stream):
    return {hit["_id"]: hit["_source"] for hit in search.documents(stream)}


def test_a_fault_becomes_a_cordon_and_an_indexed_event_and_a_new_boot_makes_it_ready(smid, kube, search):
    node, stream = smid.join(kube), ship(smid, search.url)
    smid.start()
    until(lambda: label(kube, node) == "healthy")

    for _ in range(1000):
        smid.xid(2, 43, "pid=4711, name=train, Ch 00000008")
    until(lambda: smid.events("finding"))
    stays(lambda: not cordoned(kube, node), 1.5)
    assert smid.status()["incidents"] == []

    smid.xid(3, 79, FELL_OFF)
    smid.nvml.lose(3)
    until(lambda: cordoned(kube, node) and label(kube, node) == "faulty")
    status = until(lambda: (it := smid.status()) and "gpu-lost" in it["incidents"][0]["reasons"] and it)
    [incident] = status["incidents"]
    assert (incident["pci"], incident["action"]) == (smid.gpus[3], "reboot")
    assert [gpu["pci"] for gpu in status["gpus"] if gpu["verdict"] != "healthy"] == [smid.gpus[3]]
    shown = smid.run("status")
    assert shown.returncode == 2
    assert incident["id"] in shown.stdout

    [opened] = smid.events("incident-opened")
    assert until(lambda: indexed(search, stream).get(opened["event"]["id"]), 60) == opened
    conditions = {it["type"]: it["status"] for it in kube.node(node)["status"]["conditions"]}
    assert (conditions["SmidGpuHealthy"], conditions["Ready"]) == ("False", "True")

    assert smid.stop() == 0
    smid.nvml.mend()
    assert [it["id"] for it in smid.start("faulty")["incidents"]] == [incident["id"]]
    stays(lambda: cordoned(kube, node), 2)

    smid.stop()
    smid.tree.reboot()
    smid.start()
    until(lambda: smid.events("node-ready") and label(kube, node) == "healthy")
    assert cordoned(kube, node) and "smid.io/faulty" not in str(kube.node(node)["spec"])
    kube.kubectl("uncordon", node)
    until(lambda: "smid.io/cordon" not in kube.node(node)["metadata"].get("annotations", {}))
    assert len(smid.events("incident-opened")) == 1
    assert until(lambda: smid.events("node-released"))[0]["smid"]["incident"] == incident["id"]


def test_a_new_boot_without_the_gpu_keeps_the_cordon(smid, kube):
    node = smid.join(kube)
    smid.start()
    smid.xid(3, 79, FELL_OFF)
    until(lambda: cordoned(kube, node))
    smid.stop()
    smid.tree.reboot()
    smid.tree.remove(smid.gpus[3])
    smid.nvml.hide(3)
    [incident] = smid.start("faulty")["incidents"]
    assert incident["pci"] == smid.gpus[3]
    stays(lambda: cordoned(kube, node), 2)


def test_observe_mode_labels_and_records_what_it_would_do(smid, kube):
    node = smid.join(kube, mode="observe")
    smid.start()
    smid.xid(0, 48, "An uncorrectable double bit error")
    until(lambda: label(kube, node) == "faulty")
    [withheld] = until(lambda: smid.events("repair-withheld"))
    assert withheld["smid"]["steps"][0] == "cordon"
    assert not cordoned(kube, node)


def test_an_administrators_cordon_outlasts_a_fault(smid, kube):
    node = smid.join(kube)
    kube.kubectl("cordon", node)
    smid.start()
    smid.xid(0, 48, "An uncorrectable double bit error")
    smid.do("clear", smid.until("faulty")["incidents"][0]["id"])
    smid.until("healthy")
    stays(lambda: cordoned(kube, node), 3)


def test_an_outage_of_the_search_engine_and_kill_9_lose_no_event(smid, search):
    with Proxy(search.port) as proxy:
        stream = ship(smid, f"http://127.0.0.1:{proxy.port}")
        proxy.cut()
        smid.start()
        for gpu in range(4):
            smid.xid(gpu, 62)
        until(lambda: len(smid.events("incident-opened")) == 4)
        until(lambda: "elasticsearch" in smid.status()["problems"])
        smid.stop(signal.SIGKILL)
        proxy.mend()
        smid.start("faulty")
        until(lambda: indexed(search, stream).keys() == {it["event"]["id"] for it in smid.events()}, 60)


def test_a_fault_during_an_outage_of_the_api_server_cordons_afterwards(smid, kube):
    proxy, kubeconfig = kube.behind_proxy()
    node = smid.join(kube, kubeconfig=kubeconfig)
    smid.start()
    proxy.cut()
    status = until(lambda: "scheduler" in (it := smid.status())["problems"] and it)
    assert status["verdict"] == "healthy"
    smid.xid(1, 79, FELL_OFF)
    assert "out of reach" in smid.until("faulty")["repair"]["summary"]
    proxy.mend()
    until(lambda: cordoned(kube, node), 60)


def test_a_faulty_node_that_is_deleted_and_created_again_is_cordoned_again(smid, kube):
    node = smid.join(kube)
    smid.start()
    smid.xid(1, 79, FELL_OFF)
    until(lambda: cordoned(kube, node))
    kube.delete_node(node)
    until(lambda: "scheduler" in smid.status()["problems"])
    kube.create_node(node)
    until(lambda: cordoned(kube, node) and label(kube, node) == "faulty", 90)
    assert smid.events("node-overruled") == []


def test_refused_credentials_are_reported_and_a_rotated_token_is_picked_up(smid, kube):
    kubeconfig = smid.folder / "kubeconfig"
    kubeconfig.write_text(kube.kubeconfig_for("expired").read_text())
    node = smid.join(kube, kubeconfig=kubeconfig)
    smid.start()
    smid.xid(1, 79, FELL_OFF)
    assert "401" in until(lambda: smid.until("faulty")["problems"].get("scheduler"))
    kubeconfig.write_text(kube.kubeconfig.read_text())
    until(lambda: cordoned(kube, node), 60)


def test_a_rotated_certificate_authority_is_picked_up(smid, kube):
    kubeconfig, authority = smid.folder / "kubeconfig", smid.folder / "ca.pem"
    kubeconfig.write_text(kube.kubeconfig.read_text().replace(str(kube.ca), str(authority)))
    shutil.copy(certifi.where(), authority)  # none of these signed the server's certificate
    node = smid.join(kube, kubeconfig=kubeconfig)
    smid.start()
    smid.xid(1, 79, FELL_OFF)
    assert "certificate" in until(lambda: smid.until("faulty")["problems"].get("scheduler"))
    shutil.copy(kube.ca, authority)
    until(lambda: cordoned(kube, node), 60)


def test_the_metrics_of_a_faulty_node_are_clean(smid, promtool):
    port = free_port()
    smid.configure(metrics={"listen": f"127.0.0.1:{port}"})
    smid.xid(1, 79, FELL_OFF)
    smid.start("faulty")

    def scrape():
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=10).read().decode()
        except OSError:
            return ""

    text = until(lambda: "smid_gpu_temperature_celsius{" in (it := scrape()) and it)
    assert 'smid_node_verdict{verdict="faulty"} 1.0' in text
    checked = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


@pytest.fixture
def tap(kube):
    with Tap(kube) as made:
        threading.Thread(target=made.serve_forever, daemon=True).start()
        yield made
        made.shutdown()


@pytest.mark.parametrize("trouble", ["throttling", "slow"])
def test_an_api_server_in_trouble_delays_only_the_cordon(smid, kube, tap, trouble):
    over = threading.Event()
    node = smid.join(kube, kubeconfig=tap.kubeconfig)
    smid.start()
    until(lambda: label(kube, node) == "healthy")
    tap.meddle = lambda method, path: (
        None if over.is_set() else 429 if trouble == "throttling" else over.wait(60) and None
    )
    smid.xid(1, 79, FELL_OFF)
    smid.until("faulty")
    assert "Waiting to cordon the node" in until(lambda: smid.events("repair-waiting"), 60)[0]["message"]
    smid.xid(2, 62)
    until(lambda: len(smid.status()["incidents"]) == 2)
    assert not cordoned(kube, node)
    over.set()
    until(lambda: cordoned(kube, node) and label(kube, node) == "faulty", 90)


def test_a_search_engine_that_never_answers_delays_nothing_else(smid, kube):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        node = smid.join(kube)
        ship(smid, f"http://127.0.0.1:{silent.getsockname()[1]}")
        smid.start()
        smid.xid(1, 79, FELL_OFF)
        until(lambda: cordoned(kube, node) and label(kube, node) == "faulty")
        until(lambda: "elasticsearch" in smid.status()["problems"], 90)
        assert smid.stop() == 0
