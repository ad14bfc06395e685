"""`smid doctor`, as an operator runs it."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from smid.cli.doctor_cluster import NEEDS
from tests.lab.commands import Commands
from tests.lab.cuda import FakeCuda
from tests.lab.kubernetes import control_plane
from tests.lab.wait import free_port, until

RBAC = Path(__file__).parents[2] / "deploy/rbac.yaml"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
# With which it can reach the checkout and the test's folder, wherever they are.
REACHING = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


class Findings:
    def __init__(self, done):
        print(done.stdout, done.stderr)
        self.code, self.text, self.items = done.returncode, done.stdout + done.stderr, json.loads(done.stdout)["items"]

    def __getitem__(self, name):
        """The items of that name, as one line."""
        return " | ".join(f"{it['status']}: {it['detail']} {it['mend']}" for it in self.items if it["name"] == name)

    @property
    def trouble(self):
        return {it["name"] for it in self.items if it["status"] not in ("ok", "note")}


def doctor(smid):
    return Findings(smid.run("doctor", "--json"))


@pytest.fixture
def fit(smid, recorder):
    """A host on which every repair could run."""
    smid.cuda = FakeCuda(smid.nvml)
    smid.env |= smid.cuda.env
    smid.commands = Commands(recorder, smid.tree.path, "systemctl", "nvidia-smi", "modprobe", "nvidia-bug-report.sh")
    smid.configure(mode="repair", repair={"standalone": True, "allow_reboot": True})
    return smid


def test_a_fit_host_passes_on_one_screen_and_is_left_as_it_was(fit):
    fit.start()
    found = doctor(fit)
    assert (found.code, [it["name"] for it in found.items if it["status"] != "ok"]) == (0, ["scheduler"])
    assert {"daemon", "NVML", "CUDA", "kernel log", "reset-gpu", "reboot"} <= {it["name"] for it in found.items}
    print(screen := fit.do("doctor"))
    assert len(screen.splitlines()) <= 24
    assert fit.events("repair-started") == [] and fit.cuda.count("opened") == 0
    assert all(call.startswith("modprobe --show-depends") for call in fit.commands.calls)


def test_without_a_daemon_it_looks_for_itself_and_makes_no_store(fit):
    found = doctor(fit)
    assert (found.code, found.trouble) == (2, {"daemon"})
    assert "systemctl enable --now smid" in found["daemon"] and "reads 8 GPUs" in found["NVML"]
    assert not (fit.folder / "state").exists()


def test_a_stuck_daemon_and_a_driver_that_hangs_do_not_hold_it_up(fit):
    fit.start()
    fit.process.send_signal(signal.SIGSTOP)
    fit.nvml.hang("nvmlInit")
    found = doctor(fit)
    fit.stop(signal.SIGKILL)
    assert "does not answer" in found["daemon"] and "The driver is stuck" in found["NVML"]


def test_each_missing_part_of_the_host_is_named_once_with_its_mend(fit):
    fit.nvml.uninstall()
    fit.cuda.uninstall()
    (fit.tree.path / "dev/kmsg").unlink()
    (fit.folder / "state").write_text("")
    fit.configure(repair={"test": ["/opt/none"]})
    found = doctor(fit)
    assert found.trouble >= {"daemon", "NVML", "CUDA", "kernel log", "store", "repair.test"}
    assert found.text.count("libnvidia-ml.so.1 was not found") == 1
    assert all(it["mend"] for it in found.items if it["name"] in found.trouble)


def test_it_names_all_that_would_block_a_repair(fit):
    (fit.tree.path / "usr/bin/nvidia-smi").unlink()
    fit.configure(repair={"standalone": False, "allow_reboot": False})
    fit.start()
    fit.do("pause")
    found = doctor(fit)
    assert (found.code, found.trouble) == (1, {"scheduler", "repairs", "reset-gpu"})
    assert "paused" in found["repairs"] and "repair.standalone" in found["repairs"]
    assert "nvidia-smi is not installed" in found["reset-gpu"] and "repair.allow_reboot" in found["reboot"]
    fit.configure(mode="observe")
    found = doctor(fit)
    assert found.trouble == {"daemon"} and "systemctl reload smid" in found["daemon"]


def test_a_holder_of_one_gpu_is_told_for_that_gpu(fit):
    fit.tree.add_gpu_process("nv-hostengine", "nvidia3")
    said = doctor(fit)["reset-gpu"]
    assert f"warning: {fit.gpus[3]}: the device is held by nv-hostengine" in said and "ok: " in said


@as_root
def test_a_user_gets_the_daemons_view_and_is_told_what_needs_root(fit):
    fit.start()
    argv = [*NOBODY, *REACHING, fit.program, "doctor", "--json", "--config", fit.config.name]
    fit.folder.chmod(0o755)
    env = fit.env | {"PYTHONDONTWRITEBYTECODE": "1"}
    found = Findings(
        subprocess.run(argv, cwd=fit.folder, env=env, capture_output=True, text=True, timeout=120, check=False)
    )
    assert (found.code, found.trouble) == (3, {"remedies"})
    assert "as root" in found["remedies"] and found["kernel log"].startswith("ok") and fit.commands.calls == []


@pytest.mark.parametrize("daemon", [False, True])
def test_dead_outputs_are_named_without_their_secrets(fit, daemon):
    dead = f"http://127.0.0.1:{free_port()}"
    (fit.folder / "hook").write_text(f"{dead}/services/hunter2")
    (fit.folder / "key").write_text("hunter2")
    (fit.tree.path / "features").write_text("")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        fit.configure(
            elasticsearch={"url": f"{dead}/hunter2", "api_key_file": "key"},
            alerts={"alertmanager": [f"{dead}/?token=hunter2"], "webhook_url_file": "hook"},
            nfd={"path": "/features/smid"},
            metrics={"listen": f"127.0.0.1:{taken.getsockname()[1]}"},
        )
        if daemon:
            fit.start()
            until(lambda: len(fit.status()["problems"]) == 4, 120)
        found = doctor(fit)
    names = {f"output {name}" for name in ("elasticsearch", "alertmanager", "webhook", "nfd", "metrics")}
    assert found.trouble - {"daemon"} == names and "hunter2" not in found.text


def test_living_outputs_pass_and_are_sent_nothing(fit, search, alertmanagers, receiver):
    alertmanager = alertmanagers()
    (fit.folder / "hook").write_text(f"{receiver.url}/services/hunter2")
    fit.configure(
        elasticsearch={"url": search.url},
        alerts={"alertmanager": [alertmanager.url], "webhook_url_file": "hook"},
        nfd={},
        metrics={"listen": f"127.0.0.1:{free_port()}"},
    )
    found = doctor(fit)
    assert found.trouble == {"daemon"} and sum(it["name"].startswith("output") for it in found.items) == 5
    assert (alertmanager.firing(), receiver.messages) == ([], [])


@as_root
def test_under_slurm_it_asks_whether_scontrol_may_update_and_sees_an_administrators_drain(fit, slurm):
    fit.env |= slurm.env
    fit.configure(node_name="gpu1", slurm={})
    slurm.run("scontrol", "update", "NodeName=gpu1", "State=DRAIN", "Reason=new fans")
    found = doctor(fit)
    assert found["permissions"].startswith("ok") and "someone else" in found["repairs"]
    assert "Comment" not in slurm.run("scontrol", "show", "nodes")
    slurm.config.parent.chmod(0o755)
    (scontrol := fit.folder / "scontrol").write_text(f'#!/bin/sh\nexec {" ".join(NOBODY)} scontrol "$@"\n')
    scontrol.chmod(0o755)
    fit.configure(slurm={"scontrol": scontrol})
    assert doctor(fit)["permissions"].startswith("failing: may not update nodes")
    fit.configure(node_name="gpu9")
    assert "node_name" in doctor(fit)["Slurm"]


def test_the_permissions_that_it_asks_about_are_those_that_smid_is_given():
    objects = list(yaml.safe_load_all(RBAC.read_text()))
    bound = {it["roleRef"]["name"] for it in objects if it["kind"].endswith("RoleBinding")}
    given = {
        (verb, f"{resource}.{group}".removesuffix("."))
        for role in objects
        if role["kind"].endswith("Role") and role["metadata"]["name"] in bound
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    assert {(verb, need.resource) for need in NEEDS for verb in need.verbs.split()} == given


@pytest.mark.lab
def test_under_kubernetes_it_asks_for_each_permission_of_the_mode_and_for_the_admission_policy(fit):
    with control_plane() as kube:
        kube.apply(RBAC)
        name, other = kube.create_node(), kube.create_node()

        def join(node, token_of):
            kubeconfig = kube.kubeconfig_for(token := kube.bound_token("smid", "smid", token_of))
            fit.configure(node_name=node, kubernetes={"kubeconfig": kubeconfig})
            return token

        token = join(name, name)
        found = until(lambda: (it := doctor(fit))["permissions"].startswith("ok") and it, 120)
        assert found.trouble == {"daemon"} and token not in found.text
        assert not any(key.startswith("smid") for key in kube.node(name)["metadata"]["labels"])
        assert kube.get("/apis/coordination.k8s.io/v1/namespaces/smid/leases")["items"] == []
        fit.start()
        found = until(lambda: (it := doctor(fit)).code == 0 and it, 120)
        assert found["output kubernetes"].startswith("ok")
        fit.stop()
        join(name, other)
        until(lambda: "smid may change only its own node" in doctor(fit)["permissions"], 120)
        join("absent", name)
        assert "no Node absent" in doctor(fit)["Kubernetes"]

        join(name, name)
        role = kube.get(path := "/apis/rbac.authorization.k8s.io/v1/clusterroles/smid")
        role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["pods/eviction"]]
        kube.request("PUT", path, role)
        kube.request("POST", "/api/v1/namespaces/smid/configmaps", {"metadata": {"name": "smid-pause"}})
        found = until(lambda: (it := doctor(fit))["permissions"].startswith("failing") and it, 120)
        assert "may not create pods/eviction (to drain)" in found["permissions"] and "smid-pause" in found["repairs"]
        fit.configure(mode="cordon")
        assert doctor(fit).trouble == {"daemon"}
