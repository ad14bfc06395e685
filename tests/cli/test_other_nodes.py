"""`--node`, from a laptop that has only a kubeconfig, to a real daemon with only the shipped permissions."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from smid.cluster.kubernetes import mailbox
from smid.cluster.kubernetes.api import Api, ApiRefusal
from smid.cluster.kubernetes.leases import micro_time, slug
from smid.model.control import Reply
from smid.model.errors import SmidError
from smid.support.hostlist import expand
from tests.lab.commands import Commands
from tests.lab.kubernetes import control_plane, unique
from tests.lab.prometheus import DEPLOY
from tests.lab.smid import PROGRAM
from tests.lab.wait import until

TEMPLATES = "/api/v1/namespaces/smid/podtemplates"
OPERATOR = "system:serviceaccount:people:operator"
PAUSE = '{"type": "Pause", "seconds": 600}'


@pytest.fixture(scope="module")
def cluster():
    with control_plane() as kube:
        kube.apply(DEPLOY / "rbac.yaml")
        kube.create_namespace("people")
        kube.tokens = {}
        for name in ("viewer", "operator", "tenant"):
            account = f"--serviceaccount=people:{name}"
            kube.kubectl("create", "serviceaccount", name, "-n", "people")
            kube.tokens[name] = kube.service_account_token("people", name)
            if name != "tenant":
                kube.kubectl("create", "rolebinding", name, "-n", "smid", f"--role=smid-{name}", account)
                kube.kubectl("create", "clusterrolebinding", name, "--clusterrole=smid-viewer", account)
        until(
            lambda: (
                "only a daemon"
                in kube.refusal(kube.tokens["viewer"], "POST", f"{TEMPLATES}?dryRun=All", letter("x-answer", "n"))
            ),
            60,
            "the policy",
        )
        yield kube


def letter(name, node, text="", user="", **metadata):
    metadata |= {"name": name, "labels": {"smid.io/to": slug(node)}}
    return {"metadata": metadata, "template": mailbox._template(node, text, user)}


@pytest.fixture
def node(smid, cluster):
    name = cluster.create_node()
    table = {"kubeconfig": cluster.kubeconfig_for(cluster.bound_token("smid", "smid", name))}
    smid.configure(mode="cordon", node_name=name, kubernetes=table, budget={"cordoned": 50})
    smid.tree.write("sys/class/dmi/id/chassis_serial", "CH-4711")
    return name


@pytest.fixture
def laptop(cluster, tmp_path):
    def run(who, *arguments, code=0):
        env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig_for(cluster.tokens[who]))}
        argv = [PROGRAM, *map(str, arguments)]
        done = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=200, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def start(smid, cluster, node):
    smid.start()
    leases = f"/apis/coordination.k8s.io/v1/namespaces/smid/leases?fieldSelector=metadata.name=node-{node}"
    until(lambda: "gpus" in json.dumps(cluster.get(leases)), 90, "a heartbeat with vitals")


def commands(smid):
    return [(event["smid"]["user"], event["smid"]["command"]) for event in smid.events("remote-command")]


def waiting(cluster, node):
    return cluster.get(f"{TEMPLATES}?labelSelector=smid.io/to={slug(node)}")["items"]


def test_a_viewer_reads_what_the_node_would_show_and_an_operator_commands_it(smid, cluster, node, laptop, recorder):
    smid.configure(reasons={"xid-13": {"severity": "degraded"}})
    Commands(recorder, smid.tree.path, "nvidia-smi", "systemctl")
    start(smid, cluster, node)
    smid.xid(3, 79, "GPU has fallen off the bus.")
    [incident] = [incident["id"] for incident in smid.until("faulty")["incidents"]]
    until(lambda: smid.events("node-cordoned"))
    there = ("--node", node)

    status = json.loads(laptop("viewer", *there, "--json", code=2))
    assert (status["source"], status["node"], status["incidents"][0]["id"]) == ("daemon", node, incident)
    assert laptop("viewer", "explain", "13", *there) == smid.do("explain", "13")
    story = laptop("viewer", "explain", incident, *there)
    assert ("serial CH-4711" in story, "fallen off the bus" in story) == (True, True)
    for what in ([incident], []):
        assert "CH-4711" in laptop("viewer", "report", *what, *there, "-o", "-")
    assert "there is no incident" in laptop("viewer", "explain", "0" * 10, *there, code=3)
    assert "smid-operator" in laptop("viewer", "pause", *there, code=3)
    assert "smid-viewer" in laptop("tenant", *there, code=3)
    assert "1. " in laptop("operator", "repair", "--dry-run", *there)
    assert commands(smid) == []

    assert "Paused for 2h" in laptop("operator", "pause", "--for", "2h", *there)
    assert smid.status()["repair"]["paused"]
    laptop("operator", "hold", "--reason", "RMA", *there)
    until(
        lambda: any(n["name"] == node and n["held"] for n in json.loads(laptop("viewer", "fleet", "--json"))["nodes"]),
        90,
    )
    laptop("operator", "resume", *there)
    laptop("operator", "maintenance", "on", *there)
    assert OPERATOR in laptop("viewer", "maintenance", *there)
    laptop("operator", "maintenance", "off", *there)
    assert "no open incident" in laptop("operator", "clear", "0" * 10, *there, code=3)
    laptop("operator", "clear", incident, *there)
    smid.until("healthy")
    assert "GPU 3: 1 fault in 30 days; xid-79" in laptop("viewer", *there)
    given = ["pause", "hold", "resume", "maintenance", "maintenance", "clear", "clear"]
    assert commands(smid) == [(OPERATOR, command) for command in given]
    assert waiting(cluster, node) == []


def test_a_test_runs_at_the_nodes_own_level_and_a_repair_through_its_guards(smid, cluster, node, laptop, recorder):
    smid.configure(mode="repair", test={"level": "standard"}, budget={"repairing": 50, "repairs_per_hour": 50})
    Commands(recorder, smid.tree.path, "nvidia-smi", "systemctl")
    start(smid, cluster, node)
    result = json.loads(laptop("operator", "test", "--json", "--node", node, code=3))  # the made-up host has no CUDA
    assert (result["level"], result["verdict"], len(smid.events("test-ended"))) == ("standard", "unknown", 1)
    until(lambda: smid.status()["repair"]["phase"] == "in-service", 60)
    assert "Started" in laptop("operator", "repair", "reset-gpu", "2", "--yes", "--node", node)
    until(lambda: smid.events("repair-verified"), 90)
    assert [command for _, command in commands(smid)] == ["test", "repair"]


def test_commands_that_come_together_each_run_once(smid, cluster, node):
    start(smid, cluster, node)
    api = Api(cluster.kubeconfig_for(cluster.tokens["operator"]))
    with ThreadPoolExecutor(5) as pool:
        replies = list(pool.map(lambda _: mailbox.send(api, "smid", node, PAUSE, True, 14), range(5)))
    assert all(b"Paused" in reply for reply in replies)
    smid.stop()
    start(smid, cluster, node)
    assert len(smid.events("paused")) == 5


def test_no_viewer_tenant_or_other_node_can_command_or_answer(smid, cluster, node, laptop):
    start(smid, cluster, node)
    neighbour = cluster.bound_token("smid", "smid", cluster.create_node())
    viewer, operator = cluster.tokens["viewer"], cluster.tokens["operator"]
    for token in (viewer, neighbour, cluster.tokens["tenant"]):
        with pytest.raises(ApiRefusal, match=r"(?i)forbidden"):
            mailbox.send(Api(cluster.kubeconfig_for(token)), "smid", node, PAUSE, True, 5)
        assert cluster.refusal(token, "POST", TEMPLATES, letter("x-answer", node))

    # What may be created is never a command: not with a made-up generation, nor with one that a deletion raises.
    reply = mailbox.send(Api(cluster.kubeconfig_for(viewer)), "smid", node, PAUSE, False, 14)
    assert b"needs the role smid-operator" in reply
    cluster.request("POST", TEMPLATES, letter(unique("a"), node, PAUSE, "alice", generation=2), token=viewer)
    held = letter(name := unique("b"), node, PAUSE, "alice", finalizers=["example.com/stay"])
    cluster.request("POST", TEMPLATES, held, token=viewer)
    assert cluster.request("DELETE", f"{TEMPLATES}/{name}", token=viewer)["metadata"]["generation"] == 2

    cluster.request("POST", TEMPLATES, letter(name := unique("c"), node), token=operator)
    signed = {"template": mailbox._template(node, PAUSE, "someone-else")}
    assert "its own sender" in cluster.refusal(operator, "PATCH", f"{TEMPLATES}/{name}", signed)
    assert "its own node" in cluster.refusal(neighbour, "DELETE", f"{TEMPLATES}/{name}")
    laptop("viewer", "--node", node)  # answered after all of those
    assert (commands(smid), smid.events("paused")) == ([], [])


def test_a_command_to_a_silent_node_lapses_and_its_last_word_is_shown(smid, cluster, node, laptop):
    start(smid, cluster, node)
    until(lambda: cluster.node(node)["metadata"]["labels"].get("smid.io/health") == "healthy")
    smid.process.send_signal(signal.SIGSTOP)
    try:
        old = {"spec": {"renewTime": micro_time(time.time() - 3 * 3600)}}
        cluster.request("PATCH", f"/apis/coordination.k8s.io/v1/namespaces/smid/leases/node-{node}", old)
        assert "so nothing was done; its last heartbeat is 3h old" in laptop(
            "operator", "pause", "--node", node, code=3
        )
        shown = " ".join(laptop("viewer", "--node", node, code=3).split())
        assert ("published 3h ago, when it was healthy" in shown, smid.gpus[7] in shown) == (True, True)
        assert "[elasticsearch]" in laptop("viewer", "report", "--node", node, code=3)
    finally:
        smid.process.send_signal(signal.SIGCONT)
    until(
        lambda: (
            json.loads(smid.run("status", "--node", node, "--json", "--kubeconfig", cluster.kubeconfig).stdout)[
                "source"
            ]
            == "daemon"
        ),
        90,
    )
    assert (commands(smid), waiting(cluster, node)) == ([], [])


def test_a_command_whose_sender_died_is_dropped_when_it_is_old(cluster, monkeypatch):
    node, heard = unique("node"), []
    box = mailbox.Mailbox(Api(cluster.kubeconfig), "smid", node, lambda *request: heard.append(request) or Reply())
    for life, expected in ((-5, []), (600, [(PAUSE, OPERATOR)])):
        monkeypatch.setattr(mailbox, "_LIFE", life)
        cluster.request("POST", TEMPLATES, letter(name := unique("a"), node))
        signed = {"template": mailbox._template(node, PAUSE, OPERATOR)}
        cluster.request("PATCH", f"{TEMPLATES}/{name}", signed, token=cluster.tokens["operator"])
        box.sync()
        box.sync()
        assert (heard, waiting(cluster, node)) == (expected, [])


def test_the_page_of_a_node_that_is_off_comes_from_the_search_engine(smid, cluster, node, laptop, search, tmp_path):
    stream = unique("logs-smid")
    smid.configure(elasticsearch={"url": search.url, "data_stream": stream})
    smid.nvml.set(3, serial="1650099999999")
    start(smid, cluster, node)
    smid.xid(3, 79, "GPU has fallen off the bus.")
    [incident] = [incident["id"] for incident in smid.until("faulty")["incidents"]]
    until(lambda: "node-cordoned" in json.dumps(search.documents(stream)), 60)
    local = smid.json("explain", incident)
    smid.stop()
    cluster.delete_node(node)
    (tmp_path / "laptop.toml").write_text(f'[elasticsearch]\nurl = "{search.url}"\ndata_stream = "{stream}"\n')
    there = ("--node", node, "--config", tmp_path / "laptop.toml")
    told = json.loads(laptop("viewer", "explain", incident, "--json", *there))
    same = ("id", "reason", "subject", "uuid", "serial", "severity", "action", "summary", "advice", "closed")
    assert {name: told[name] for name in same} == {name: local[name] for name in same}
    for what in ([incident], []):
        page = laptop("viewer", "report", *what, *there, "-o", "-")
        for words in (
            "From Elasticsearch",
            "CH-4711",
            "1650099999999",
            "H100",
            "NVRM: Xid",
            smid.json("snapshot")["snapshot"]["machine"]["kernel"],
        ):
            assert words in page
    assert "xid-79" in laptop("viewer", "events", "--cluster", "--node", f"{node},gpu[1-2]", *there[2:])


def test_a_list_reaches_each_node_and_one_failure_stops_no_other(smid, cluster, node, laptop):
    start(smid, cluster, node)
    said = laptop("operator", "pause", "--node", f"nowhere,{node}", "--node", "nowhere", code=3)
    assert ("no node named nowhere" in said, smid.status()["repair"]["paused"]) == (True, True)
    meant_for_another = smid.run("resume", "--kubeconfig", cluster.kubeconfig)
    assert (meant_for_another.returncode, smid.status()["repair"]["paused"]) == (3, True)


def test_host_lists():
    assert expand("gpu[08-10,3],r[1-2]n[1-2] login,gpu3") == [
        "gpu08",
        "gpu09",
        "gpu10",
        "gpu3",
        "r1n1",
        "r1n2",
        "r2n1",
        "r2n2",
        "login",
    ]
    for bad in ("", "gpu[1-", "gpu[2-1]", "gpu*", "a[1-999999999]", "a[1-999]b[1-999]", "../x"):
        with pytest.raises(SmidError):
            expand(bad)
