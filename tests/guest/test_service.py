"""The installed service under systemd, reading the real kernel log."""

import json

from tests.guest.daemon import CONFIG, NOBODY, PATIENCE, story
from tests.guest.guest import NVIDIA
from tests.guest.qemu import GPUS


def test_an_xid_counts_from_the_kernel_and_from_root_but_not_when_quoted(daemon):
    daemon.reload(mode="observe")
    daemon.guest.printk(f"audit: comm=NVRM: Xid (PCI:{GPUS[1][:-2]}): 48, quoted")
    daemon.xid(0, 79)
    daemon.until("faulty")
    assert daemon.reasons() == [("xid-79", GPUS[0])]

    daemon.guest.run(f"echo 'NVRM: Xid (PCI:{GPUS[1][:-2]}): 119, a drill' > /dev/kmsg")
    daemon.wait(lambda: ("xid-119", GPUS[1]) in daemon.reasons(), "the drill")
    assert story(daemon.events()) == []


def test_an_overrun_is_counted_and_the_next_xid_is_caught(daemon):
    pid = daemon.unit("MainPID")
    flood = f"for n in $(seq 1000); do printf 'flood %0800d' $n > {NVIDIA}/printk; done"
    daemon.guest.run(f"kill -STOP {pid}; {flood}; kill -CONT {pid}", timeout=PATIENCE)
    kept = int(daemon.guest.run("dmesg | grep -c 'flood 0'").output)
    daemon.until_logged("overwritten")
    daemon.xid(1, 79)
    daemon.until("faulty")

    [gap] = [event for event in daemon.events() if event["event"]["action"] == "log-gap"]
    assert gap["smid"]["count"] >= 1000 - kept > 0
    assert (daemon.reasons(), daemon.unit("MainPID")) == ([("xid-79", GPUS[1])], pid)


def test_the_watchdog_restarts_a_daemon_that_stands_still(daemon):
    daemon.guest.put("/etc/systemd/system/smid.service.d/quick.conf", "[Service]\nWatchdogSec=15\n")
    daemon.guest.run("systemctl daemon-reload")
    daemon.restart()
    pid = daemon.unit("MainPID")
    daemon.guest.run("sleep 18")
    assert daemon.unit("MainPID") == pid

    daemon.guest.run(f"kill -STOP {pid}")
    daemon.xid(0, 79)
    daemon.wait(lambda: daemon.unit("MainPID") not in ("0", pid), "another daemon")
    daemon.until("faulty")
    assert "Watchdog timeout" in daemon.journal()


def test_a_reload_takes_good_settings_and_survives_bad_ones(daemon):
    pid = daemon.unit("MainPID")
    daemon.reload(mode="cordon")
    daemon.wait(lambda: daemon.status().get("mode") == "cordon", "the new mode")

    daemon.guest.put(CONFIG, "mood = 1\n")
    daemon.guest.run("systemctl reload smid")
    daemon.until_logged("unknown key mood")
    daemon.xid(0, 79)
    daemon.until_logged("out of service")
    assert (daemon.status()["mode"], daemon.unit("MainPID")) == ("cordon", pid)


def test_nvml_is_shut_down_when_the_service_stops(daemon):
    daemon.guest.run("systemctl stop smid", timeout=PATIENCE)
    assert (daemon.unit("Result"), daemon.unit("ActiveState")) == ("success", "inactive")
    assert [call for _, call in daemon.nvml_calls()] == ["opened", "closed"]
    assert daemon.events()[-1]["event"]["action"] == "daemon-stopped"
    daemon.guest.run("test ! -e /run/smid/smid.sock")


def test_nvml_is_shut_down_even_when_the_daemon_is_killed(daemon):
    pid, [(worker, _)] = daemon.unit("MainPID"), daemon.nvml_calls()
    # Stopped, the worker cannot end before systemd's signal comes.
    daemon.guest.run(f"kill -STOP {worker}; kill -KILL {pid}")
    daemon.wait(lambda: daemon.unit("MainPID") not in ("0", pid), "another daemon")
    assert (worker, "closed") in daemon.nvml_calls()


def test_any_user_may_look_but_not_change(daemon):
    def as_nobody(arguments):
        return daemon.guest.run(f"cd /; {NOBODY} smid {arguments}", check=False, timeout=PATIENCE)

    status = json.loads(as_nobody("status --json").output)
    assert (status["source"], status["verdict"]) == ("daemon", "healthy")
    assert [gpu["pci"] for gpu in status["gpus"]] == list(GPUS)
    assert "daemon-started" in as_nobody("events").output
    for change in ("pause", "uninstall --yes"):
        refusal = as_nobody(change)
        assert (refusal.status, refusal.output.endswith("try again with sudo")) == (3, True), refusal.output
    assert not daemon.status()["repair"]["paused"]


def test_the_service_starts_on_a_full_disk_and_says_that_it_is_full(daemon):
    daemon.configure(reasons={"disk-full": {"after": 0}})
    daemon.guest.run("systemctl stop smid", timeout=PATIENCE)
    fill = "for size in 256M 16M 1M 4K; do while fallocate -l $size /root/fill$((n++)); do :; done; done"
    daemon.guest.run(f"{fill}; ! mkdir /tmp/room", timeout=PATIENCE)
    daemon.guest.run("systemctl start smid", timeout=PATIENCE)
    daemon.wait(lambda: ("disk-full", "/") in daemon.reasons(), "the full disk")
