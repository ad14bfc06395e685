"""A script that takes NVIDIA's options and writes as theirs does, run by a real shell inside a made-up host's root."""

import gzip
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from smid.remediations import bug_report
from smid.remediations.reboot import REMEDIATION as REBOOT
from smid.remediations.reload_nvidia import REMEDIATION as RELOAD
from smid.remediations.reset_gpu import REMEDIATION as RESET
from smid.repair.remediation import Cancelled, Failed, Skipped, Wait
from tests.lab.commands import Commands
from tests.lab.nvml import is_running
from tests.lab.wait import until

SCRIPT = """#!/bin/sh
echo "nvidia-bug-report.sh $1 $2" >> /commands.log
[ "$1 $2" = "--safe-mode --output-file" ] || exit 1
if command -v gzip; then pack="gzip -c" log=$3.gz; else pack=cat log=$3; fi
echo private > "$TMPDIR/debugdump"
echo Start | $pack >> "$log"
{middle}
echo End | $pack >> "$log"
"""
# `timeout` gives its child a process group of its own.
STRAY = "timeout 900 sh -c 'echo $$ > /stray; exec sleep 900' &\nuntil [ -s /stray ]; do sleep 0.1; done"


def copy_programs(top, *names):
    for name in names:
        program = shutil.which(name, path="/usr/bin:/usr/sbin:/bin")
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        for source, place in [(program, f"/bin/{name}"), *((each, each) for each in libraries)]:
            (top / place[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, top / place[1:])


def install(top, middle="", programs=("gzip",)):
    copy_programs(top, "sh", "cat", "sleep", "timeout", *programs)
    for folder in ("tmp", "dev", "usr/bin"):
        (top / folder).mkdir(parents=True, exist_ok=True)
    (top / "dev/null").touch()
    (script := top / "usr/bin/nvidia-bug-report.sh").write_text(SCRIPT.format(middle=middle))
    script.chmod(0o755)


@pytest.fixture
def reports(host, tmp_path_factory):
    """Outside the host's root, as a pod's state_dir may be."""
    host.scheduler["state_dir"] = tmp_path_factory.mktemp("state")
    return host.scheduler["state_dir"] / "bug-reports"


def stray(host):
    file = host.root / "stray"
    return int(until(lambda: file.exists() and file.read_text(), 120))


@pytest.mark.parametrize("remedy", [RESET, RELOAD, REBOOT], ids=lambda remedy: remedy.name)
def test_it_is_saved_first_for_root_alone_and_the_step_says_where(host, reports, remedy):
    install(host.root.path)
    said = host.run(remedy)
    [file] = reports.iterdir()
    assert re.fullmatch(r"i1-\d{8}T\d{6}Z\.log\.gz", file.name) and said.endswith(f"; the bug report is in {file}")
    assert (gzip.decompress(file.read_bytes()), file.stat().st_mode & 0o777) == (b"Start\nEnd\n", 0o600)
    assert host.changes[0] == "nvidia-bug-report.sh --safe-mode --output-file" and len(host.changes) > 1
    assert list((host.root / "tmp").iterdir()) == []


def test_a_host_without_gzip_gets_a_packed_one_too(host, reports):
    install(host.root.path, programs=())
    host.run(RESET)
    assert [gzip.decompress(file.read_bytes()) for file in reports.iterdir()] == [b"Start\nEnd\n"]


def test_the_gpu_operators_script_runs_in_its_drivers_root(host, reports):
    install(host.root / "run/nvidia/driver")
    (host.root / "usr/bin/chroot").unlink()
    copy_programs(host.root.path, "chroot")
    host.see_driver(containerized=True)
    host.run(REBOOT)
    assert [gzip.decompress(file.read_bytes()) for file in reports.iterdir()] == [b"Start\nEnd\n"]


def test_a_failed_remedy_says_where_too_and_the_next_takes_no_second_report(host, reports):
    install(host.root.path)
    host.commands.on("nvidia-smi --gpu-reset", status=255)
    with pytest.raises(Failed, match="status 255; the bug report is in "):
        host.run(RESET)
    assert host.run(REBOOT).endswith(str(*reports.iterdir()))
    assert sum("bug-report" in call for call in host.changes) == 1


def test_a_script_that_ends_leaves_no_process(host, reports):
    install(host.root.path, STRAY)
    host.run(RESET)
    until(lambda: not is_running(stray(host)))


@pytest.mark.slow
def test_one_that_hangs_is_ended_whole_and_its_start_is_kept(host, reports, monkeypatch):
    monkeypatch.setattr(bug_report, "TIME_LIMIT", 10)
    install(host.root.path, f"{STRAY}\nsleep 900")
    assert host.run(RESET).endswith(", and is incomplete: nvidia-bug-report.sh did not finish in 10s")
    assert [gzip.decompress(file.read_bytes()) for file in reports.iterdir()] == [b"Start\n"]
    assert host.changes[-1] == "nvidia-smi --gpu-reset -i GPU-aa"
    until(lambda: not is_running(stray(host)))


def test_a_person_who_steps_in_stops_the_script_and_the_remedy(host, reports):
    install(host.root.path, f"{STRAY}\nsleep 900")
    threading.Thread(target=lambda: stray(host) and host.cancel.set()).start()
    with pytest.raises(Cancelled, match="was stopped"):
        host.run(REBOOT)
    assert "systemctl reboot" not in host.changes
    until(lambda: not is_running(stray(host)))


def test_work_that_starts_meanwhile_on_a_host_with_no_scheduler_is_not_rebooted(host, reports):
    install(host.root.path, "echo 1 > /stray; until [ -e /go ]; do sleep 0.1; done")
    start = lambda: (stray(host), host.process(500, "python", "nvidia0"), host.write("go"))  # noqa: E731
    threading.Thread(target=start).start()
    with pytest.raises(Wait, match=r"in use by python \(pid 500\)"):
        host.run(REBOOT)
    assert "systemctl reboot" not in host.changes


@pytest.mark.slow
def test_a_dump_that_is_stuck_in_the_driver_lets_the_ladder_go_on_to_a_reboot(host):
    host.process(500, "nvidia-debugdump", "nvidia1")
    with pytest.raises(Skipped):
        host.run(RESET)
    assert host.run(REBOOT) == "asked the host to reboot"


def test_a_flood_is_cut_off(host, reports, monkeypatch):
    monkeypatch.setattr(bug_report, "_LARGEST", 1 << 20)
    install(host.root.path, 'while :; do cat /bin/sh >> "$log"; sleep 0.01; done')
    assert host.run(RESET).endswith("wrote more than 1 MiB")
    assert [file.stat().st_size <= 1 << 20 for file in reports.iterdir()] == [True]


def test_only_the_newest_are_kept(host, reports):
    install(host.root.path)
    reports.mkdir()
    for age in range(1, 13):
        (file := reports / f"old{age}-20260101T000000Z.log.gz").touch()
        os.utime(file, (0, 1000 - age))
    host.run(RESET)
    assert {file.name.partition("-")[0] for file in reports.iterdir()} == {"i1", *(f"old{n}" for n in range(1, 10))}
    os.truncate(big := next(reports.glob("old2-*")), 256 << 20)
    os.utime(big, (0, 998))
    host.run(RESET, replace(host.gpu, incident=""))
    assert {file.name.partition("-")[0] for file in reports.iterdir()} == {"by", "i1", "old1"}


@pytest.mark.parametrize("trouble", ["fails", "no-tmp", "no-folder", "full-disk"])
def test_no_trouble_with_it_stops_the_repair(host, reports, monkeypatch, trouble):
    install(host.root.path)
    if trouble == "fails":
        host.write("usr/bin/nvidia-bug-report.sh", "#!/bin/sh\necho ERROR; exit 1")
    elif trouble == "no-tmp":
        (host.root / "tmp").rmdir()
    elif trouble == "no-folder":
        reports.touch()
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    assert host.run(RESET).startswith("reset GPU-aa; no bug report was saved: ")
    assert not any(reports.glob("*"))


def test_a_daemons_repair_has_an_event_that_says_where(smid, recorder):
    Commands(recorder, smid.tree.path, "nvidia-smi")
    install(smid.tree.path)
    smid.configure(mode="repair", repair={"standalone": True})
    smid.start()
    smid.xid(0, 48)
    [event] = until(lambda: [it for it in smid.events("repair-step") if "bug report" in it["message"]], 120)
    file = Path(event["message"].rpartition(" ")[2].removesuffix("."))
    assert file.name.startswith(event["smid"]["incident"]) and list((smid.folder / "state/bug-reports").iterdir()) == [
        file
    ]
