"""The deb, `smid install` and `smid uninstall`."""

import json
import re
import zipfile

from smid import __version__
from tests.guest.daemon import CONFIG, NOBODY, PATIENCE, UNPACKING, Daemon
from tests.guest.product import DEB, OLD_VENV
from tests.lab.plugin import build_plugin

UNIT = "/etc/systemd/system/smid.service"
TRACES = "find /etc /var /run /tmp -iname '*smid*' -not -path '/run/systemd/*' -not -path '/var/lib/dpkg/*'"
AFTER_UPGRADE = "/var/lib/dpkg/info/smid.postinst configure 0.2.0-1"  # as dpkg runs it, without a minute of unpacking


def test_the_deb_starts_a_confined_service_that_observes_and_a_purge_leaves_nothing(installed_guest):
    guest = installed_guest
    guest.restore("packaged")
    daemon = Daemon(guest)
    daemon.until("healthy")
    status = json.loads(guest.run(f"cd /; {NOBODY} smid status --json", timeout=PATIENCE).output)
    assert (status["source"], status["verdict"], status["mode"]) == ("daemon", "healthy", "observe")
    assert daemon.unit("UnitFileState") == "enabled"
    assert "\nExecStart=/opt/smid/bin/smid run\n" in guest.run(f"cat {UNIT}").output
    modes = guest.run(f"stat -c %a {UNIT} /etc/smid {CONFIG} /var/lib/smid").output
    assert modes.split() == ["644", "755", "644", "755"]
    assert guest.run(f"systemd-analyze verify {UNIT}", timeout=PATIENCE).output == ""
    report = guest.run("systemd-analyze security smid", timeout=PATIENCE).output
    assert float(re.search(r"exposure level for smid.service: ([\d.]+)", report)[1]) <= 5.5, report

    guest.put(CONFIG, "mood = 1\n")  # which must not keep the package on the host
    assert "marks may still be on the node" in guest.run("dpkg --remove smid", timeout=UNPACKING).output
    assert daemon.unit("LoadState") == "not-found"
    guest.run(f"test -s {CONFIG} -a -s /var/lib/smid/smid.db -a ! -e /opt/smid")
    guest.run("dpkg --purge smid", timeout=PATIENCE)
    assert guest.run(f"{TRACES}; find /usr -iname '*smid*'", timeout=PATIENCE).output == ""
    guest.run("systemctl stop nvidia-persistenced && rmmod nvidia_uvm nvidia_modeset nvidia")


def test_the_deb_takes_over_from_a_running_first_release_and_loses_nothing(guest, guest_nvml, tmp_path):
    daemon, plugin = Daemon(guest), build_plugin(tmp_path)
    guest.run(f"mv {OLD_VENV} /opt/smid && ln -s /opt/smid/bin/smid /usr/local/bin/smid")
    with zipfile.ZipFile(plugin) as wheel:
        for name in wheel.namelist():
            guest.put(f"/opt/smid/lib/python3.11/site-packages/{name}", wheel.read(name))
    settings = 'mode = "cordon"\n[host]\ndeadline = 60\n[checks.hugepages]\nenabled = false\n'
    guest.put("/etc/site/smid.toml", settings)
    daemon.smid("install --config /etc/site/smid.toml")
    daemon.xid(0, 79)
    daemon.until("faulty")
    [incident], before, pid = daemon.status()["incidents"], daemon.events(), daemon.unit("MainPID")
    assert before[0]["agent"]["version"] == "0.1.0"

    refusal = guest.run(f"dpkg --install {DEB}", check=False, timeout=UNPACKING)
    assert (refusal.status, "lacks (smid-hugepages)" in refusal.output) == (1, True), refusal.output
    assert daemon.unit("MainPID") == pid
    guest.put(f"/root/{plugin.name}", plugin.read_bytes())
    guest.run(f"/opt/smid/bin/pip install --no-index {plugin.name} && dpkg --configure smid", timeout=UNPACKING)

    status, after = daemon.status(), daemon.events()
    assert (status["mode"], status["verdict"]) == ("cordon", "faulty")
    assert [it["id"] for it in status["incidents"]] == [incident["id"]]
    assert (after[: len(before)], after[-1]["agent"]["version"]) == (before, __version__)
    assert guest.run("cat /etc/site/smid.toml").output == settings.strip()
    assert guest.run("/usr/local/bin/smid --version", timeout=PATIENCE).output == f"smid {__version__}"
    assert "Traceback" not in daemon.journal()


def test_an_upgrade_leaves_a_service_off_that_someone_has_switched_off(daemon):
    daemon.guest.run("systemctl disable --now smid", timeout=PATIENCE)
    assert "is not running now" in daemon.guest.run(AFTER_UPGRADE, timeout=PATIENCE).output
    assert (daemon.unit("ActiveState"), daemon.unit("UnitFileState")) == ("inactive", "disabled")


def test_a_purge_spares_the_data_of_a_service_that_is_still_there(daemon):
    daemon.guest.run("/var/lib/dpkg/info/smid.postrm purge", timeout=PATIENCE)
    daemon.guest.run(f"test -s {CONFIG} -a -s /var/lib/smid/smid.db")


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

    refusal = guest.run("echo n | smid uninstall", check=False, timeout=PATIENCE)
    assert (refusal.status, daemon.unit("ActiveState")) == (3, "active")
    guest.run("echo y | smid uninstall", timeout=PATIENCE)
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
