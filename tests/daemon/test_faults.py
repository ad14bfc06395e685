"""What a production host does to its daemon. It must keep detecting, lose nothing recorded, and say what is wrong."""

import fcntl
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.lab.disk import fill, needs_root, small_disk
from tests.lab.install import need_debian
from tests.lab.smid import resources
from tests.lab.tiers import length
from tests.lab.wait import stays, until

FELL_OFF = "pid=0, GPU has fallen off the bus."


def share(file):
    """A lock on all of it, which needs no more than the right to read."""
    with suppress(OSError):
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def test_kill_9_at_random_moments_loses_and_repeats_nothing(smid):
    chance, recorded = random.Random(8), set()
    smid.configure(mode="cordon")
    for gpu in range(8):
        smid.start(None)
        if gpu % 2:
            until(lambda: smid.status()["source"] == "daemon")
        time.sleep(chance.uniform(0, 0.6))
        smid.xid(gpu, 62)
        time.sleep(chance.uniform(0, 0.05))
        smid.stop(signal.SIGKILL)
        now = {event["event"]["id"] for event in smid.events()}
        assert recorded <= now
        recorded = now
    smid.start("faulty")
    until(lambda: len(smid.status()["incidents"]) == 8)
    assert sorted(event["smid"]["pci"] for event in smid.events("incident-opened")) == smid.gpus
    until(lambda: smid.status()["repair"]["out_of_service"])
    until(lambda: len(smid.nvml.holders()) == 1)


@needs_root
def test_on_a_full_disk_it_cordons_repairs_nothing_and_catches_up_later(smid):
    smid.configure(mode="repair", repair={"standalone": True})
    with small_disk(smid) as folder:
        smid.start()
        fill(folder)
        smid.xid(0, 62)
        status = until(lambda: "cannot be written" in (it := smid.status())["repair"]["summary"] and it)
        assert (status["verdict"], status["repair"]["out_of_service"]) == ("faulty", True)
        assert "full" in status["problems"]["store"]
        assert "Starting" not in smid.log.read_text()
        (folder / "ballast").unlink()
        until(lambda: smid.events("store-recovered"))
        assert [len(smid.events(action)) for action in ("incident-opened", "node-cordoned")] == [1, 1]


@needs_root
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_it_starts_on_a_read_only_disk_with_what_it_remembered(smid, ending):
    smid.configure(mode="cordon")
    with small_disk(smid) as folder:
        smid.start()
        smid.stop(ending)
        subprocess.run(["mount", "-o", "remount,ro", folder], check=True)
        smid.tree.remove(smid.gpus[2])
        smid.nvml.hide(2)
        assert smid.start("faulty")["incidents"][0]["reason"] == "gpu-missing"
        until(lambda: (it := smid.status())["repair"]["out_of_service"] and it["problems"].get("store"))
        subprocess.run(["mount", "-o", "remount,rw", folder], check=True)
        until(lambda: smid.events("incident-opened"))


def test_a_corrupt_database_is_set_aside_and_no_repair_starts_on_a_forgotten_count(smid):
    smid.configure(mode="repair", repair={"standalone": True})
    smid.start()
    smid.stop()
    database = smid.folder / "state/smid.db"
    damaged = b"not a database" * 1000
    database.write_bytes(damaged)
    assert "not a database" in smid.run("events").stderr
    smid.xid(0, 62)
    smid.start("faulty")
    assert [path.read_bytes() for path in database.parent.glob("smid.db.corrupt-*[0-9]")] == [damaged]
    assert smid.events("store-corrupt")[0]["event"]["kind"] == "alert"
    assert "record of earlier repairs was lost" in until(lambda: smid.events("repair-stopped"))[0]["message"]
    assert smid.events("repair-started") == []
    smid.do("resume")
    until(lambda: smid.events("repair-started"))


@pytest.mark.parametrize("running", [True, False])
def test_a_reader_who_keeps_the_store_locked_is_shaken_off_and_nothing_is_lost(smid, running):
    smid.configure(mode="repair", repair={"standalone": True})
    smid.start()
    recorded = until(lambda: smid.events("verdict") and smid.events())
    if not running:
        smid.stop()
    database = smid.folder / "state/smid.db"
    with database.with_name("smid.db-shm" if running else "smid.db").open("rb") as readable:
        until(lambda: share(readable))
        if not running:
            smid.start()
        smid.xid(0, 62)
        until(lambda: smid.status()["repair"]["out_of_service"])
        until(lambda: "Starting" in smid.log.read_text())
    assert smid.events()[: len(recorded)] == recorded
    assert [len(smid.events(action)) for action in ("store-locked", "incident-opened")] == [1, 1]
    assert {file.stat().st_mode & 0o777 for file in database.parent.glob("smid.db*")} == {0o600}


def test_the_database_of_a_newer_smid_is_left_alone_while_smid_watches(smid):
    smid.start()
    smid.stop()
    database = smid.folder / "state/smid.db"
    with closing(sqlite3.connect(database)) as newer:
        newer.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    assert "newer smid" in smid.run("events").stderr
    smid.configure(mode="cordon")
    smid.xid(0, 79, FELL_OFF)
    smid.start("faulty")
    assert "newer smid" in until(lambda: smid.status()["problems"].get("store"))
    until(lambda: smid.status()["repair"]["out_of_service"])
    smid.stop()
    assert database.read_bytes() == before


@pytest.mark.parametrize("step", ["+400d", "-400d"])
def test_a_step_of_the_clock_ends_no_pause_drops_no_event_and_stalls_nothing(smid, step):
    faketime = Path(need_debian("faketime", ["faketime"]))
    library = next(faketime.parents[1].glob("lib/*/faketime/libfaketimeMT.so.1"))
    offset = smid.folder / "offset"
    offset.write_text("+0\n")
    plain = dict(smid.env)
    smid.env |= {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
    smid.configure(mode="cordon")
    smid.start(None)
    smid.env = plain
    smid.until("healthy")
    smid.do("pause", "--for", "1h")
    recorded = smid.events()
    offset.write_text(step + "\n")
    until(lambda: abs(smid.status()["time"] - time.time()) > 300 * 86400)
    smid.nvml.set(1, remap_failed=1)
    smid.until("faulty")
    stays(lambda: (it := smid.status()["repair"])["paused"] and not it["out_of_service"], 1)
    assert smid.events()[: len(recorded)] == recorded


def test_a_sysfs_read_that_blocks_is_unknown_and_piles_up_no_threads(smid):
    smid.tree.add_nic("mlx5_0", "0000:19:00.0")
    smid.configure(host={"deadline": 1})
    smid.start()
    state = smid.folder / "host/sys/class/infiniband/mlx5_0/ports/1/state"
    os.mkfifo(state.with_name("stuck"))
    state.with_name("stuck").replace(state)
    status = smid.until("unknown")
    assert "hung" in next(check["detail"] for check in status["checks"] if check["name"] == "nic")
    assert status["incidents"] == []
    threads = resources(smid.process.pid)[1]
    smid.nvml.set(1, remap_failed=1)
    smid.until("faulty")
    time.sleep(5)
    assert resources(smid.process.pid)[1] <= threads + 15  # one round of readers
    assert smid.json("check", "--deadline", "8s")["verdict"] == "faulty"


@pytest.mark.parametrize("name", ["etc/machine-id", "proc/pressure/cpu", "proc/modules"])
def test_a_read_that_blocks_holds_up_no_other(smid, name):
    smid.configure(host={"deadline": 1})
    smid.start()
    file = smid.folder / "host" / name
    file.parent.mkdir(exist_ok=True)
    os.mkfifo(file.with_name("stuck"))
    file.with_name("stuck").replace(file)
    blocked = time.time()
    until(lambda: smid.status()["time"] > blocked + 3)
    smid.nvml.set(1, remap_failed=1)
    assert [incident["reason"] for incident in smid.until("faulty")["incidents"]] == ["remap-failed"]
    assert smid.events("host-booted") == []


@pytest.mark.soak
def test_a_flood_of_xid_lines_leaves_memory_and_the_store_flat(smid):
    lines = length(usual=300_000, soak=1_000_000)
    smid.start()
    memory = resources(smid.process.pid)[0]
    line = "4,{0},{0},-;NVRM: Xid (PCI:" + smid.gpus[0][:-2] + "): 13, pid={0}, name=train, Graphics Exception\n"
    with (smid.folder / "host/dev/kmsg").open("a") as log:
        log.writelines(map(line.format, range(1, lines + 1)))
        log.write(f"4,{lines + 1},{lines + 1},-;NVRM: Xid (PCI:{smid.gpus[1][:-2]}): 79, {FELL_OFF}\n")
    until(lambda: time.sleep(1) or smid.gpus[1] in smid.log.read_text(), 280)
    assert [incident["reason"] for incident in smid.until("faulty")["incidents"]] == ["xid-79"]
    assert resources(smid.process.pid)[0] <= memory + 10
    smid.stop()
    findings = smid.events("finding")
    assert sum(event["smid"]["count"] for event in findings) == lines
    assert len(findings) < 10
    shutil.rmtree(smid.folder / "host")


def test_invalid_bytes_and_escapes_in_a_process_name_stay_text(smid):
    smid.start()
    smid.xid(0, 62, r"pid=1, name=\x1b[2J\xff\x07[red]\xc2\x9b, x")
    id = smid.until("faulty")["incidents"][0]["id"]
    shown = [
        smid.run(*argv).stdout
        for argv in (["status"], ["events"], ["explain", id], ["scan", smid.folder / "host/dev/kmsg"])
    ]
    for text in (*shown, smid.log.read_text()):
        assert r"\x1b[2J" in text
        assert "[red]" in text
        assert text.replace("\n", "").isprintable()
