"""Starting, reloading and stopping; the log's cursor; NVML's bad days."""

import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

from smid.cluster.standalone import Standalone
from smid.daemon import loop
from smid.daemon.service import Daemon
from smid.daemon.wiring import Parts
from smid.demo.host import SimulatedHost
from smid.extensions.remediations import load_remediations
from smid.model.errors import SmidError
from smid.model.settings import HostSettings, MetricsSettings, Mode, Seconds, Settings
from tests.lab.nvml import Code
from tests.lab.wait import stays, until

FELL_OFF = "pid=0, GPU has fallen off the bus."


def check_status(status, name):
    return next(check for check in status["checks"] if check["name"] == name)


def test_a_cleared_xid_is_not_read_again_after_a_restart(smid):
    smid.start()
    smid.xid(0, 79, FELL_OFF)
    smid.do("clear", smid.until("faulty")["incidents"][0]["id"])
    smid.stop(signal.SIGKILL)
    assert smid.json("check")["verdict"] == "healthy"
    smid.start()
    assert len(smid.events("incident-opened")) == 1


def test_an_xid_from_before_the_start_counts(smid):
    smid.xid(5, 79, FELL_OFF)
    assert smid.start("faulty")["incidents"][0]["pci"] == smid.gpus[5]
    assert [event["smid"]["verdict"] for event in until(lambda: smid.events("verdict"))] == ["faulty"]


def test_lost_records_are_counted_and_the_next_xid_is_caught(smid):
    smid.tree.kmsg("an ordinary line")
    smid.start()
    with (smid.folder / "host/dev/kmsg").open("a") as log:
        log.write(f"4,56002,9000000,-;NVRM: Xid (PCI:{smid.gpus[1][:-2]}): 79, {FELL_OFF}\n")
    smid.until("faulty")
    assert smid.events("log-gap")[0]["smid"]["count"] >= 56000


def test_a_log_that_cannot_be_read_shows_in_health(smid):
    smid.start()
    log = smid.folder / "host/dev/kmsg"
    log.with_name("mask").symlink_to("/dev/null")
    log.with_name("mask").replace(log)
    assert "cannot be read" in check_status(smid.until("unknown"), "xid")["detail"]


def test_a_mistyped_root_is_not_a_healthy_host_without_a_log(smid):
    smid.configure(host={"root": "hots"})
    for status in (smid.json("check"), smid.start("unknown")):
        assert status["verdict"] == "unknown"
        assert "host.root is no folder" in check_status(status, "xid")["detail"]


def test_a_fault_outlives_kill_9(smid):
    smid.start()
    smid.xid(0, 48, "An uncorrectable double bit error")
    before = smid.until("faulty")["incidents"]
    smid.stop(signal.SIGKILL)
    smid.tree.write("dev/kmsg", "")  # the ring buffer has moved on
    assert smid.json("status")["verdict"] == "faulty"
    assert smid.start("faulty")["incidents"] == before


def test_an_xid_from_nvml_alone_counts_and_with_its_log_line_counts_once(smid):
    smid.start()
    smid.nvml.xid(4, 62)
    [incident] = smid.until("faulty")["incidents"]
    smid.xid(4, 62)
    signals = until(lambda: (it := smid.json("explain", incident["id"])["signals"]) and it[0].get("lines") and it)
    assert [signal["reason"]["name"] for signal in signals] == ["xid-62"]
    assert len(smid.events("incident-opened")) == 1


def test_the_log_may_be_a_pipe(smid):
    log = smid.folder / "host/dev/kmsg"
    log.unlink()
    os.mkfifo(log)
    smid.start()
    log.write_text(f"12,1,5,-;NVRM: Xid (PCI:{smid.gpus[1][:-2]}): 79, {FELL_OFF}\n")
    assert smid.until("faulty")["incidents"][0]["pci"] == smid.gpus[1]


def test_a_missing_library_is_unknown_and_clears_without_a_restart(smid):
    smid.configure(mode="cordon")
    smid.nvml.uninstall()
    status = smid.start("unknown")
    assert (status["incidents"], status["repair"]["out_of_service"]) == ([], False)
    smid.nvml.install()
    smid.until("healthy", 90)


def test_a_hung_driver_becomes_a_fault_while_the_other_probes_go_on(smid):
    smid.configure(host={"deadline": 1}, reasons={"driver-unresponsive": {"after": 3}})
    smid.start()
    workers = smid.nvml.holders()
    smid.nvml.hang("nvmlDeviceGetPowerUsage")
    assert smid.until("faulty")["incidents"][0]["reason"] == "driver-unresponsive"
    smid.tree.remove(smid.gpus[7])
    until(lambda: any("gpu-missing" in incident["reasons"] for incident in smid.status()["incidents"]))
    assert smid.nvml.holders() == workers


def test_a_crash_inside_nvml_is_unknown_and_the_daemon_lives(smid):
    smid.start()
    smid.nvml.crash("nvmlDeviceGetPowerUsage")
    assert smid.until("unknown")["incidents"] == []
    smid.nvml.mend()
    smid.until("healthy", 90)


def test_a_library_of_another_version_is_degraded_and_cordons_nothing(smid):
    smid.configure(mode="cordon")
    smid.start()
    smid.tree.write("sys/module/nvidia/version", "570.86.15")
    smid.nvml.fail("nvmlInit", Code.LIB_RM_VERSION_MISMATCH)
    smid.nvml.install("580.99.01")
    [incident] = smid.until("degraded")["incidents"]
    assert "570.86.15" in incident["summary"]
    assert "580.99.01" in incident["summary"]
    stays(lambda: not smid.status()["repair"]["out_of_service"], 1)


def test_maintenance_closes_nvml_suspends_checks_and_expires_with_an_alert(smid):
    smid.start()
    smid.do("maintenance", "on", "--for", "10m", "--reason", "driver upgrade")
    assert not smid.nvml.holders()
    smid.tree.set_modules()
    smid.xid(0, 119, "Timeout waiting for RPC from GSP")
    until(lambda: smid.events("finding"))
    opened = smid.nvml.calls().count("opened")
    assert smid.json("check")["maintenance"].startswith("driver upgrade by ")
    assert smid.nvml.calls().count("opened") == opened
    smid.tree.set_modules("nvidia", "nvidia_uvm")
    smid.do("maintenance", "on", "--for", "1s")
    smid.until("healthy")
    assert [event["event"]["kind"] for event in smid.events("maintenance-expired")] == ["alert"]
    assert smid.events("incident-opened") == []


def test_the_gpu_operators_upgrade_is_maintenance(smid, kube):
    node = smid.join(kube)
    smid.start()
    kube.patch_node(node, {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "pod-restart-required"}}})
    until(lambda: smid.status()["maintenance"] and not smid.nvml.holders())
    kube.patch_node(node, {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "upgrade-done"}}})
    smid.until("healthy")


def test_sighup_takes_good_settings_and_keeps_the_old_over_bad_ones(smid):
    smid.start()
    smid.xid(0, 79, FELL_OFF)
    smid.until("faulty")
    good = smid.config.read_text()
    smid.config.write_text('mdoe = "cordon"\n' + good)
    smid.process.send_signal(signal.SIGHUP)
    until(lambda: "unknown key mdoe" in smid.log.read_text())
    smid.configure(mode="cordon")
    assert smid.status()["mode"] == "observe"
    smid.process.send_signal(signal.SIGHUP)
    until(lambda: smid.status()["repair"]["out_of_service"])
    assert len(smid.events("incident-opened")) == 1
    assert len(smid.nvml.holders()) <= 1


def test_a_second_daemon_on_the_same_state_refuses_to_start(smid):
    smid.start()
    second = smid.run("run")
    assert (second.returncode, second.stderr.count("\n")) == (3, 1)
    assert "another smid daemon" in second.stderr
    assert smid.status()["source"] == "daemon"


def test_it_tells_systemd_that_it_is_ready_alive_and_stopping(smid):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0smid-test-{os.getpid()}")
        systemd.settimeout(60)
        smid.env |= {"NOTIFY_SOCKET": f"@smid-test-{os.getpid()}", "WATCHDOG_USEC": "600000"}
        smid.start(None)
        heard = (systemd.recv(1000).decode().split("\n")[0] for _ in range(1000))
        assert "READY=1" in heard
        assert [next(heard), next(heard)] == ["WATCHDOG=1"] * 2
        smid.process.terminate()
        assert "STOPPING=1" in heard
    assert smid.stop() == 0
    assert smid.nvml.calls()[-1] == "closed"
    assert not (smid.folder / "smid.sock").exists()


# It becomes nobody only once it has imported smid and opened the folder, which nobody could not reach.
AS_NOBODY = """
import os, socket, sys
from pathlib import Path
from smid.cli.client import ask
from smid.model import control, errors, settings, status
os.chdir(sys.argv[1]); os.setuid(65534)
given = settings.Settings(socket=Path("smid.sock"))
print(ask(given, control.GetStatus(), status.Status).verdict)
for request in (control.Clear("x"), control.Pause(5), control.Hold(""), control.Resume(), control.Drill(),
                control.SetMaintenance(5), control.AcceptBaseline(), control.Repair("reboot", dry_run=False)):
    try:
        print(ask(given, request, str))
    except errors.SmidError as error:
        print(error)
idle = [socket.socket(socket.AF_UNIX) for _ in range(100)]
for connection in idle:
    connection.connect("smid.sock")
print("holding", flush=True)
sys.stdin.read()
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_an_unprivileged_user_reads_the_status_and_can_neither_change_nor_stall_anything(smid):
    smid.folder.chmod(0o755)
    smid.start()
    argv = [sys.executable, "-c", AS_NOBODY, smid.folder]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as guest:
        said = [guest.stdout.readline().strip() for _ in range(10)]
        assert said == ["healthy", *["only root may change anything; try again with sudo"] * 8, "holding"]
        assert "Paused" in smid.do("pause")


def test_nonsense_on_the_socket_harms_nothing(smid, monkeypatch):
    smid.start()
    monkeypatch.chdir(smid.folder)
    for line in (b"", b"\xff\xfe", b"{}", b'{"type":"Reboot"}', b"[" * 4000, b"x" * 10_000):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect("smid.sock")
            connection.sendall(line + b"\n")
            assert b"does not understand" in connection.recv(1000)
    assert smid.status()["source"] == "daemon"


def test_ordinary_lines_that_were_read_do_not_count_as_lost_after_a_restart(smid):
    smid.xid(0, 13)
    smid.start()
    for _ in range(50):
        smid.tree.kmsg("an ordinary line")
    read = smid.status()["time"]
    until(lambda: smid.status()["time"] > read + 1)
    smid.stop()
    smid.tree.write("dev/kmsg", "")  # the ring buffer has moved on
    smid.xid(0, 62)
    smid.start("faulty")
    assert smid.events("log-gap") == []


def test_a_reload_waits_for_the_sites_test(smid):
    started, go_on = smid.folder / "started", smid.folder / "go-on"
    script = f"echo once >> {started}; until test -e {go_on}; do sleep 0.05; done"
    smid.configure(mode="cordon", repair={"test": ["sh", "-c", script]})
    smid.nvml.set(1, remap_failed=1)
    smid.start("faulty")
    until(lambda: smid.status()["repair"]["out_of_service"])
    smid.nvml.set(1, remap_failed=0)
    until(started.exists)
    smid.process.send_signal(signal.SIGHUP)
    stays(lambda: not smid.events("settings-reloaded"), 1)
    go_on.touch()
    until(lambda: smid.events("settings-reloaded"))
    until(lambda: not smid.status()["repair"]["out_of_service"])
    assert started.read_text() == "once\n"


@pytest.mark.slow
def test_a_daemon_whose_readings_stop_ends_rather_than_keep_an_old_verdict(tmp_path, monkeypatch):
    class Failing(SimulatedHost):
        readings = 0

        def snapshot(self, quick=False):
            self.readings += 1
            if self.readings > 3:
                raise RuntimeError("can't start new thread")
            return super().snapshot(quick)

    monkeypatch.setattr(loop, "_BLIND_AFTER", 0)
    monkeypatch.setenv("WATCHDOG_USEC", "300000")
    host, pace = Failing(), HostSettings(interval=Seconds(0.05), deadline=Seconds(0.3))
    settings = Settings(state_dir=tmp_path, socket=tmp_path / "sock", host=pace, metrics=MetricsSettings(listen=""))
    service = Daemon(lambda: settings, lambda *_: Parts(host, Standalone(host.root, False), {}))
    switching = sys.getswitchinterval()
    with pytest.raises(SmidError, match="can no longer be read"):
        service.run()
    sys.setswitchinterval(switching)
    assert service.loop.status.verdict == "healthy"
    assert not settings.socket.exists()


@pytest.mark.parametrize("head_start", [0.05, 600])
def test_a_cordon_goes_before_the_outputs_but_a_stuck_one_does_not_keep_the_fault_from_them(
    tmp_path, monkeypatch, head_start
):
    begun, may_end = threading.Event(), threading.Event()

    class Slow(Standalone):
        def cordon(self, why, isolation):
            begun.set()
            may_end.wait()
            super().cordon(why, isolation)

    monkeypatch.setattr(loop, "_HEAD_START", head_start)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    host, quiet = SimulatedHost(), MetricsSettings(listen="")
    settings = Settings(state_dir=tmp_path, socket=tmp_path / "sock", mode=Mode.CORDON, metrics=quiet)
    service = Daemon(lambda: settings, lambda *_: Parts(host, Slow(host.root), load_remediations(settings)))
    (running := threading.Thread(target=service.run)).start()
    try:
        until(lambda: service.loop and service.loop.status.verdict == "healthy")
        host.xid(0, 79, FELL_OFF)
        until(begun.is_set)
        if head_start > 1:
            stays(lambda: service.loop.status.verdict == "healthy", 0.5)
            may_end.set()
        until(lambda: service.loop.status.verdict == "faulty")
    finally:
        may_end.set()
        service.stop()
        running.join()
