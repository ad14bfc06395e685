"""The plug-ins that a release's docs showed still install and run, unchanged."""

import shutil
import subprocess
import sys
import tomllib

from tests.lab.wait import until

PAGES = "proc/sys/vm/nr_hugepages"


def example(release, name):
    return tomllib.loads((release / "plugins" / name).read_text())


def test_its_package_finds_a_fault_and_repairs_it(release, smid, tmp_path):
    source, target = shutil.copytree(release / "plugins", tmp_path / "source"), tmp_path / "target"
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", target, source], check=True)
    smid.env["PYTHONPATH"] = str(target)
    table = example(release, "plugin.toml")["checks"]["hugepages"]
    smid.configure(mode="repair", repair={"standalone": True}, checks={"hugepages": table | {"interval": 1}})
    smid.tree.write(PAGES, 1500)
    smid.start(verdict=None)

    [opened] = until(lambda: smid.log.read_text().count("(1500 of 2048)") and smid.events("incident-opened"), 60)
    assert (opened["smid"]["reason"], opened["smid"]["severity"]) == ("hugepages-too-few", "faulty")
    until(lambda: smid.events("incident-closed"), 120, "the repair")
    assert (smid.tree.path / PAGES).read_text() == "2048\n"
    assert any("reserved 2048 huge pages" in event["message"] for event in smid.events("repair-step"))


def test_its_pattern_and_its_script_find_their_faults(release, smid):
    [script] = example(release, "script.toml")["scripts"]
    command = [release / "plugins/check-scratch", smid.folder / "scratch"]
    smid.configure(**example(release, "pattern.toml"), scripts=[script | {"command": command}])
    smid.tree.kmsg("nvme 0000:c1:00.0: controller is down; will reset")
    incidents = smid.json("check")["incidents"]
    assert {incident["reason"]: (incident["severity"], incident["action"]) for incident in incidents} == {
        "nvme-dead": ("faulty", "reboot"),
        "scratch-critical": ("faulty", "inspect"),
    }
    assert "0000:c1:00.0" in [incident["subject"] for incident in incidents]
