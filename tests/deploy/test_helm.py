"""What the chart makes, and what it lets each pod's command do."""

import os
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from unittest import mock

import pytest
import yaml

from smid import __version__
from smid.cluster.kubernetes.marks import PINS
from smid.support.settings_file import load_settings
from tests.deploy.chart import (
    CHART,
    GPU_NODE,
    LEASES,
    NAMESPACE,
    PODS,
    SETTINGS,
    TOP,
    helm,
    helm_command,
    installed,
    rendered,
)
from tests.lab import kubernetes, rest
from tests.lab.kubernetes import RULES, STRATEGIC
from tests.lab.packages import FIRST_RELEASE
from tests.lab.server import Server
from tests.lab.smid import PROGRAM
from tests.lab.wait import free_port, stays, until

VALUES = TOP / "deploy/helm/values"
QUOTA = "--set=priorityQuota=true"
MONITORS = "--api-versions=monitoring.coreos.com/v1/PodMonitor,monitoring.googleapis.com/v1/PodMonitoring"


def the(kind, objects):
    [found] = (it for it in objects if (it["kind"], it["metadata"]["name"]) == (kind, "smid"))
    return found


@pytest.fixture(scope="module")
def release():
    with installed() as made:
        yield made


@pytest.fixture(scope="module")
def confined(release):
    """A node with others' marks on it, and its daemon's token."""
    node = release.kube.create_node(labels=GPU_NODE | {"smid.io/pool": "public"})
    release.kube.patch_node(node, {"spec": {"taints": [{"key": "site", "effect": "NoSchedule"}]}})
    return node, release.start_pod("smid", node)[1]


@pytest.mark.lab
def test_the_chart_passes_lint_and_names_this_version():
    done = helm("lint", "--strict", CHART)
    assert done.returncode == 0, done.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.lab
def test_the_charts_permissions_and_policies_are_those_of_the_plain_manifests():
    def by_name(objects, kinds="Role|Account|Policy"):
        return {(it["kind"], it["metadata"]["name"]): it for it in objects if re.search(kinds, it["kind"])}

    files = [TOP / "deploy/rbac.yaml", TOP / "deploy/scheduler/scorer-rbac.yaml"]
    plain = [it for file in files for it in yaml.safe_load_all(file.read_text())]
    assert by_name(rendered("--no-hooks")) == by_name(plain)


@pytest.mark.lab
def test_by_default_it_observes_and_a_sites_settings_reach_the_daemon(tmp_path):
    objects = rendered("--set-literal", f"settings={SETTINGS}")
    (text,) = (it["data"]["smid.toml"] for it in objects if it["kind"] == "ConfigMap" and "mode" in str(it["data"]))
    (tmp_path / "smid.toml").write_text(text)
    settings = load_settings(tmp_path / "smid.toml")
    assert (settings.mode, settings.expect.gpus, settings.host.boot_grace) == ("observe", 8, 120)
    (pod,) = (it["spec"]["template"]["spec"] for it in objects if it["kind"] == "DaemonSet")
    mounts = {it["mountPath"] for it in pod["containers"][0]["volumeMounts"]}
    assert {str(settings.host.root), str(settings.state_dir), str(settings.socket.parent)} <= mounts


@pytest.mark.lab
@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("mode=repiar", "mode"),
        ("mod=repair", "mod"),
        ("settings=[host", "not valid TOML"),
        ('settings=mode = "repair"', "--set mode="),
        ("scorer.verifyClients=true", "needs scorer.tlsSecret"),
    ],
)
def test_a_mistaken_value_stops_the_install(value, said):
    done = helm("template", "smid", CHART, f"--set={value}")
    assert done.returncode and said in done.stderr


@pytest.mark.lab
def test_the_api_server_accepts_every_option(release):
    options = "secret=keys,scorer.tlsSecret=tls,scorer.verifyClients=true,daemon.podAnnotations.a=b,image.tag=x"
    objects = rendered("--no-hooks", f"--set={options}", f"--namespace={NAMESPACE}")
    said = release.kube.kubectl(
        "replace", "--dry-run=server", "--validate=strict", "-f", "-", stdin=yaml.safe_dump_all(objects)
    )
    assert said.count("server dry run") == len(objects)


@pytest.mark.lab
def test_it_renders_with_the_values_that_an_upgrade_reuses(tmp_path):
    """With --reuse-values, Helm takes the first release's values in place of this chart's."""
    chart = shutil.copytree(CHART, tmp_path / "smid")
    old = subprocess.check_output(["git", "show", f"{FIRST_RELEASE}:deploy/helm/smid/values.yaml"], cwd=TOP)
    (chart / "values.yaml").write_bytes(old)
    done = helm("template", "smid", chart, MONITORS)
    assert done.returncode == 0, done.stderr
    assert the("DaemonSet", filter(None, yaml.safe_load_all(done.stdout)))["spec"]["template"]["spec"]["affinity"] == {}


NODES = {
    "plain": {"node.kubernetes.io/instance-type": "m7i.large"},
    "left-by-smid": {"smid.io/gpu.count": "0", "nvidia.com/gpu.present": "false"},
    "operator": {"nvidia.com/gpu.present": "true"},
    "no-operands": {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.deploy.operands": "false"},
    "last-gpu-lost": {"nvidia.com/gpu.present": "false", "smid.io/gpu.count": "1"},
    "nfd": {"feature.node.kubernetes.io/pci-0302_10de.present": "true"},
    "gke": {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"},
    "karpenter": {"karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia"},
    "node-group": {"node.kubernetes.io/instance-type": "p5.48xlarge"},
    "pool": {"pool": "gpu"},
}
LABELLED = {"operator", "no-operands", "last-gpu-lost", "nfd", "gke", "karpenter"}


@pytest.fixture(scope="module")
def gke():
    """A cluster that guards the system's priority classes as GKE does, and has each of NODES."""
    scope = {"scopeName": "PriorityClass", "operator": "In"}
    scope["values"] = ["system-node-critical", "system-cluster-critical"]
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    quota = version | {"kind": "ResourceQuotaConfiguration"}
    quota["limitedResources"] = [{"resource": "pods", "matchScopes": [scope]}]
    admission = version | {"kind": "AdmissionConfiguration"}
    admission["plugins"] = [{"name": "ResourceQuota", "configuration": quota}]

    def guarded(argv, log):
        if log.stem == "kube-apiserver":
            log.with_name("admission.yaml").write_text(yaml.safe_dump(admission))
            argv = [*argv, "--admission-control-config-file=admission.yaml"]
        return Server(argv, log)

    with ExitStack() as stack:
        with mock.patch.object(kubernetes, "Server", guarded):
            kube = stack.enter_context(kubernetes.control_plane("daemonset", "resourcequota"))
        for name, labels in NODES.items():
            kube.create_node(name, {"kubernetes.io/os": "linux", **labels})
        yield kube


def apply_daemon(kube, *argv):
    """In a namespace of its own, which is returned."""
    namespace = kube.create_namespace()
    objects = rendered("--no-hooks", f"--namespace={namespace}", *argv)
    kube.apply(it for it in objects if it["kind"] in ("ServiceAccount", "ResourceQuota", "DaemonSet"))
    return namespace


@pytest.mark.lab
def test_without_the_quota_such_a_cluster_admits_no_daemon(gke):
    namespace = apply_daemon(gke)
    until(lambda: "insufficient quota" in str(gke.get(f"/api/v1/namespaces/{namespace}/events")), 120)
    assert not gke.pods(namespace)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("argv", "chosen"),
    [
        ([f"--values={VALUES}/gke.yaml"], LABELLED),
        (["--kube-version=v1.33.5-gke.1080000"], LABELLED),
        ([QUOTA, f"--values={VALUES}/eks.yaml"], LABELLED | {"node-group"}),
        ([QUOTA, f"--values={VALUES}/gpu-operator.yaml"], {"operator", "last-gpu-lost"}),
        ([QUOTA, "--set=daemon.nodeSelector.pool=gpu"], {"pool"}),
        ([QUOTA, "--set=daemon.acceleratorLabels=null"], set(NODES)),
    ],
)
def test_daemons_go_to_the_nodes_with_an_accelerator_or_to_those_that_the_site_chooses(gke, argv, chosen):
    namespace = apply_daemon(gke, *argv)
    status = f"/apis/apps/v1/namespaces/{namespace}/daemonsets/smid"
    wanted = until(lambda: gke.get(status)["status"]["desiredNumberScheduled"], 120, "the controller")
    until(lambda: len(gke.pods(namespace)) == wanted, 120, "the pods")
    terms = [re.search(r"'metadata.name'.*?\['(.*?)'", str(pod["spec"])) for pod in gke.pods(namespace).values()]
    assert {term[1] for term in terms} == chosen


@pytest.mark.lab
@pytest.mark.parametrize(
    ("value", "listen", "port"),
    [
        ("mode=observe", "0.0.0.0:9835", 9835),
        ('settings=metrics.listen = "[::]:9000"', "[::]:9000", 9000),
        ('settings=metrics.listen = "127.0.0.1:9000"', "127.0.0.1:9000", None),
        ('settings=metrics.listen = ""', "", None),
        ("metrics.scrape=false", "127.0.0.1:9835", None),
    ],
)
def test_prometheus_is_told_of_the_metrics_where_it_can_reach_them(value, listen, port, tmp_path):
    objects = rendered("--no-hooks", MONITORS, f"--set={value}")
    (tmp_path / "smid.toml").write_text(the("ConfigMap", objects)["data"]["smid.toml"])
    metrics = load_settings(tmp_path / "smid.toml").metrics
    assert (metrics.listen, metrics.holders) == (listen, listen != "0.0.0.0:9835")
    pod = the("DaemonSet", objects)["spec"]["template"]
    ports = {it["name"]: it["containerPort"] for it in pod["spec"]["containers"][0].get("ports", ())}
    notes = {key: text for key, text in pod["metadata"]["annotations"].items() if key.startswith("prometheus.io/")}
    assert notes == ({"prometheus.io/scrape": "true", "prometheus.io/port": str(port)} if port else {})
    monitors = [it["spec"] for it in objects if it["kind"].startswith("PodMonitor")]
    assert len(monitors) == (2 if port else 0)
    for monitor in monitors:
        [endpoint] = monitor.get("endpoints") or monitor["podMetricsEndpoints"]
        assert (monitor["selector"]["matchLabels"], ports[endpoint["port"]]) == (pod["metadata"]["labels"], port)


def test_the_daemon_and_the_scorer_work_with_what_the_chart_grants(release, smid, tmp_path):
    kube = release.kube
    node = release.start_daemon(smid)
    until(lambda: kube.node(node)["metadata"]["labels"].get("smid.io/health") == "healthy")
    until(lambda: not kube.node(node)["spec"].get("taints"), what="the start-up taint to go")
    until(lambda: f"node-{node}" in release.leases())
    smid.xid(3, 79, "GPU has fallen off the bus.")
    until(lambda: kube.node(node)["spec"].get("unschedulable"), what="the cordon")
    until(lambda: "SmidGpuHealthy" in str(kube.node(node)["status"]))
    until(lambda: "NodeCordoned" in str(kube.get("/api/v1/namespaces/default/events")))
    assert smid.status()["problems"] == {}
    assert not re.search("answered 4(03|22)", smid.log.read_text())

    good, port = kube.create_node(), free_port()
    spare = [kube.create_node(labels={"smid.io/health": "healthy"}) for _ in range(3)]
    pod, token = release.start_pod("smid-scorer", good)
    arguments = [it.replace("0.0.0.0:9836", f"127.0.0.1:{port}") for it in pod["spec"]["containers"][0]["args"]]
    with Server([PROGRAM, *arguments, f"--kubeconfig={kube.kubeconfig_for(token)}"], tmp_path / "scorer.log") as scorer:
        scorer.wait_ready(lambda: rest.call(port, "GET", "/readyz"))
        wanted = {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}
        asked = {"Pod": {"metadata": {"name": "a", "namespace": "b", "uid": "c"}, "spec": wanted}}
        answer = rest.call(port, "POST", "/filter", asked | {"NodeNames": [node, *spare]})
    passed = {key.lower(): value for key, value in answer.items()}["nodenames"]
    assert passed and node not in passed
    assert "403" in release.refusal(token, "PATCH", f"/api/v1/nodes/{good}", {})


@pytest.mark.lab
@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"smid.io/health": "faulty", "nvidia.com/gpu.deploy.dcgm": "paused-for-smid"}}},
        {"metadata": {"annotations": {"smid.io/cordon": "why", "hami.io/device-cordon": "GPU-1"}}},
        {"metadata": {"annotations": dict.fromkeys(PINS, "true")}},
        {"spec": {"unschedulable": True}},
        {"spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in ("site", "smid.io/faulty")]}},
    ],
)
def test_a_daemon_may_write_its_own_marks_but_on_no_other_node(release, confined, patch):
    node, token = confined
    assert not release.refusal(token, "PATCH", f"/api/v1/nodes/{node}?dryRun=All", patch)
    other = release.kube.create_node()
    assert "only its own node" in release.refusal(token, "PATCH", f"/api/v1/nodes/{other}", patch)
    assert "only its own node" in release.refusal(token, "PATCH", f"/api/v1/nodes/{other}/status", patch)


SITE = {"key": "site", "effect": "NoSchedule"}


@pytest.mark.lab
@pytest.mark.parametrize(
    ("part", "patch", "said"),
    [
        ("", {"metadata": {"labels": {"team": "a"}}}, "own labels"),
        ("", {"metadata": {"labels": {"kubernetes.io/os": None}}}, "own labels"),
        ("", {"metadata": {"labels": {"smid.io/pool": "exclusive"}}}, "own labels"),
        ("", {"metadata": {"labels": {"smid.io/leaf": "su1"}}}, "own labels"),
        ("", {"metadata": {"labels": {"smid.io/exclusive": "listed"}}}, "own labels"),
        ("", {"metadata": {"annotations": {"smid.io/daemon-sets": "a/b-"}}}, "own annotations"),
        ("/status", {"metadata": {"labels": {"team": "a"}}}, "own labels"),
        ("", {"metadata": {"annotations": {"note": "a"}}}, "own annotations"),
        ("", {"spec": {"taints": []}}, "own taints"),
        ("", {"spec": {"taints": [SITE, {"key": "smid.io/faulty", "effect": "NoExecute"}]}}, "own taints"),
        ("", {"spec": {"providerID": "a"}}, "no other field"),
        ("", {"metadata": {"finalizers": ["smid.io/stay"]}}, "no other field"),
        ("/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "own conditions"),
        ("/status", {"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}}, "own conditions"),
        ("/status", {"status": {"capacity": {"nvidia.com/gpu": "0"}}}, "no other field"),
    ],
)
def test_a_daemon_may_not_change_what_others_own_on_its_node(release, confined, part, patch, said):
    node, token = confined
    assert said in release.refusal(token, "PATCH", f"/api/v1/nodes/{node}{part}", patch, STRATEGIC)


@pytest.mark.lab
def test_a_daemon_may_use_only_its_own_leases(release, confined):
    node, token = confined

    def lease(name, holder):
        return {"metadata": {"name": name}, "spec": {"holderIdentity": holder}}

    for name in ("cordon-71", "hourly-71", "node-other"):
        release.kube.request("POST", LEASES, lease(name, "other"))
        assert "own Leases" in release.refusal(token, "DELETE", f"{LEASES}/{name}")
        refusal = release.refusal(token, "PATCH", f"{LEASES}/{name}", lease(name, node))
        assert ("own Leases" in refusal) == (name != "hourly-71")
    assert "own Leases" in release.refusal(token, "POST", LEASES, lease("cordon-72", "other"))
    assert "own Leases" in release.refusal(token, "POST", LEASES, lease("node-third", node))
    assert not release.refusal(token, "POST", LEASES, lease("repair-72", node))
    assert not release.refusal(token, "DELETE", f"{LEASES}/repair-72")
    for name in ("cordon-71", "hourly-71", "node-other"):
        release.kube.request("DELETE", f"{LEASES}/{name}")


@pytest.mark.lab
@pytest.mark.parametrize(
    ("kind", "reason", "host", "allowed"),
    [
        ("Pod", "EvictedForRepair", None, True),
        ("Pod", "EvictedForRepair", "other", False),
        ("Pod", "Killing", None, False),
        ("Node", "NodeCordoned", None, False),
        ("Secret", "EvictedForRepair", None, False),
    ],
)
def test_of_other_objects_a_daemon_may_record_only_its_evictions(release, confined, kind, reason, host, allowed):
    node, token = confined
    about = {"kind": kind, "name": "other", "namespace": "kube-public"}
    event = {"metadata": {"name": "a"}, "involvedObject": about, "reason": reason, "source": {"host": host or node}}
    refusal = release.refusal(token, "POST", "/api/v1/namespaces/kube-public/events?dryRun=All", event)
    assert not refusal if allowed else "its own node" in refusal


@pytest.mark.lab
@pytest.mark.parametrize(
    ("selector", "taint", "said"),
    [
        ({}, {}, ""),
        ({"pool": "other"}, {}, "its own node"),
        ({"pool": None}, {}, "its own node"),
        ({"device": None}, {}, "single GPUs"),
        ({"driver": "nic.example.com"}, {}, "single GPUs"),
        ({}, {"effect": "NoExecute"}, "own taint"),
        ({}, {"key": "site"}, "own taint"),
    ],
)
def test_a_daemon_may_make_and_delete_only_its_own_device_rules(release, confined, selector, taint, said):
    node, token = confined
    spec = {
        "deviceSelector": {"driver": "gpu.nvidia.com", "pool": node, "device": "gpu-0"} | selector,
        "taint": {"key": "smid.io/faulty", "effect": "NoSchedule"} | taint,
    }
    rule = {"metadata": {"generateName": "rule-"}, "spec": spec}
    name = release.kube.request("POST", RULES, rule)["metadata"]["name"]
    for request in (("POST", f"{RULES}?dryRun=All", rule), ("DELETE", f"{RULES}/{name}")):
        refusal = release.refusal(token, *request)
        assert said in refusal and bool(said) == bool(refusal)


@pytest.mark.lab
def test_a_daemon_starts_on_a_node_that_smid_has_taken_out(release):
    node = release.kube.create_node()
    marks = {"unschedulable": True, "taints": [{"key": "smid.io/faulty", "effect": "NoSchedule"}]}
    release.kube.patch_node(node, {"metadata": {"labels": GPU_NODE}, "spec": marks})
    assert release.start_pod("smid", node)


@pytest.mark.lab
def test_a_token_bound_to_a_node_confines_a_daemon_that_is_no_pod(release):
    node, other = release.kube.create_node(), release.kube.create_node()
    bound = ["--bound-object-kind=Node", f"--bound-object-name={node}", "--duration=8760h"]
    token = release.kube.kubectl("create", "token", "smid", f"--namespace={NAMESPACE}", *bound).strip()
    cordon = {"spec": {"unschedulable": True}}
    assert not release.refusal(token, "PATCH", f"/api/v1/nodes/{node}", cordon)
    assert "only its own node" in release.refusal(token, "PATCH", f"/api/v1/nodes/{other}", cordon)


def test_removing_the_chart_leaves_only_a_faulty_nodes_cordon_even_while_a_daemon_lives(smid, tmp_path):
    with installed() as release:
        kube = release.kube
        node = release.start_daemon(smid, **{"smid.io/leaf": "su1", "smid.io/pool": "public"})
        smid.xid(3, 79, "GPU has fallen off the bus.")
        until(lambda: kube.node(node)["spec"].get("unschedulable") and len(release.leases()) == 2)
        until(lambda: "SmidGpuHealthy" in str(kube.node(node)["status"]))
        selector = {"driver": "gpu.nvidia.com", "pool": node, "device": "gpu-0"}
        spec = {"deviceSelector": selector, "taint": {"key": "smid.io/faulty", "effect": "NoSchedule"}}
        kube.request("POST", RULES, {"metadata": {"name": "left", "labels": {"smid.io/node": node}}, "spec": spec})

        with subprocess.Popen(helm_command("uninstall", "smid", "--timeout=120s", *release.where)) as removal:
            pod, token = release.start_pod("smid-cleanup", node)
            tolerated = {toleration.get("key") for toleration in pod["spec"]["tolerations"]}
            assert "smid.io/faulty" in tolerated
            config = tmp_path / "cleanup" / "smid.toml"
            config.parent.mkdir()
            own = f'state_dir = "none"\nsocket = "none"\n{release.settings("smid-cleanup")}'
            config.write_text(f'{own}kubeconfig = "{kube.kubeconfig_for(token)}"\n')
            argv = [PROGRAM, *pod["spec"]["containers"][0]["args"]]
            subprocess.run(argv, env={**os.environ, "SMID_CONFIG": str(config)}, check=True, timeout=100)
            kube.request("PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
            with suppress(subprocess.TimeoutExpired):
                removal.wait(130)
            assert removal.returncode == 0

        def marks():
            found = kube.node(node)
            del found["metadata"]["managedFields"]
            return [*re.findall(r"smid[^']*", str(found), re.IGNORECASE), *release.leases(), *kube.device_rules(node)]

        assert kube.node(node)["spec"]["unschedulable"]
        stays(lambda: marks() == ["smid.io/pool"], 2)
        kinds = "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,configmaps,jobs,services"
        assert "smid" not in kube.kubectl("get", f"{kinds},validatingadmissionpolicies", "-A", "-o", "name")
