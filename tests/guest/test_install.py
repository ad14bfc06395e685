"""`smid install` and `smid uninstall`, from the wheel."""

import json
import re

from tests.guest.daemon import CONFIG, PATIENCE, Daemon

UNIT = "/etc/systemd/system/smid.service"
TRACES = "find /etc /var /run /tmp -iname '*smid*' -not -path '/run/systemd/*'"


def test_one_command_starts_a_confined_service_and_one_leaves_nothing(guest, guest_nvml):
    daemon = Daemon(guest)
    guest.run("umask 077; smid install", timeout=PATIENCE)
    status = json.loads(daemon.smid("status --json"))
    assert (status["source"], status["verdict"], status["mode"]) == ("daemon", "healthy", "observe")
    assert daemon.unit("UnitFileState") == "enabled"
    assert "\nExecStart=/opt/smid/bin/smid run\n" in guest.run(f"cat {UNIT}").output
    modes = guest.run(f"stat -c %a {UNIT} /etc/smid {CONFIG} /var/lib/smid").output
    assert modes.split() == ["644", "755", "644", "755"]
    assert guest.run(f"systemd-analyze verify {UNIT}", timeout=PATIENCE).output == ""
    report = guest.run("systemd-analyze security smid", timeout=PATIENCE).output
    assert float(re.search(r"exposure level for smid.service: ([\d.]+)", report)[1]) <= 5.5, report

    refusal = guest.run("echo n | smid uninstall", check=False, timeout=PATIENCE)
    assert (refusal.status, daemon.unit("ActiveState")) == (3, "active")
    guest.run("echo y | smid uninstall", timeout=PATIENCE)
    assert guest.run(TRACES).output == ""
    assert daemon.unit("LoadState") == "not-found"
    guest.run("systemctl stop nvidia-persistenced && rmmod nvidia_uvm nvidia_modeset nvidia")


def test_settings_and_history_outlive_a_removal_that_keeps_them(daemon):
    guest = daemon.guest
    daemon.configure(mode="cordon", state_dir="/srv/shared")
    guest.put("/srv/shared/theirs", "")
    assert f"Kept {CONFIG}" in daemon.smid("install")
    daemon.xid(0, 79)
    daemon.until("faulty")
    [incident] = daemon.status()["incidents"]

    daemon.smid("uninstall --yes --keep-data")
    assert daemon.unit("LoadState") == "not-found"
    daemon.smid("install")
    assert [it["id"] for it in daemon.status()["incidents"]] == [incident["id"]]

    daemon.smid("uninstall --yes")
    assert guest.run(f"{TRACES}; ls /srv/shared").output == "theirs"


def test_bad_settings_stop_an_install_before_it_touches_the_daemon(daemon):
    pid = daemon.unit("MainPID")
    daemon.configure(reasons={"no-such-reason": {}})
    refusal = daemon.guest.run("smid install", check=False, timeout=PATIENCE)
    assert (refusal.status, "no-such-reason" in refusal.output, daemon.unit("MainPID")) == (3, True, pid)


def test_uninstall_takes_every_mark_off_the_node_or_removes_nothing(daemon, kube, node):
    def marks():
        leases = kube.get("/apis/coordination.k8s.io/v1/namespaces/smid/leases")["items"]
        found = kube.node(node)
        return [
            *(it["metadata"]["name"] for it in leases if it["spec"].get("holderIdentity") == node),
            *(key for part in ("labels", "annotations") for key in found["metadata"].get(part, {}) if "smid" in key),
            *(it["type"] for it in found["status"]["conditions"] if it["type"] != "Ready"),
            *found["spec"].keys() & {"unschedulable"},
        ]

    guest = daemon.guest
    daemon.join(kube, node, mode="cordon")
    daemon.xid(0, 79)
    daemon.wait(lambda: {"unschedulable", "smid.io/health"} < set(marks()), "the cordon")

    guest.run('cd /etc/smid; cp kubeconfig good; sed -i \'s/"token": "/&expired/\' kubeconfig')
    refusal = guest.run("smid uninstall --yes", check=False, timeout=2 * PATIENCE)
    assert (refusal.status, "nothing was removed" in refusal.output) == (3, True), refusal.output
    assert (daemon.unit("ActiveState"), "unschedulable" in marks()) == ("active", True)

    guest.run("cd /etc/smid; mv good kubeconfig")
    daemon.smid("uninstall --yes")
    assert (marks(), guest.run(TRACES).output) == (["unschedulable"], "")  # the GPU is still lost
