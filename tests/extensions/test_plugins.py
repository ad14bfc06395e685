"""Runs the examples of docs/plugins.md as they stand there."""

import io
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from smid.captures.scan import scan_log
from smid.extensions.scripts import run_script
from tests.health.bench import Bench, catalog
from tests.lab.wait import until

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
EXAMPLES = dict(re.findall(r"<!-- (\S+) -->\n```\w+\n(.*?)```", PAGE, re.DOTALL))
PAGES = "proc/sys/vm/nr_hugepages"
NVME = "nvme 0000:c1:00.0: controller is down; will reset"

BROKEN = """
import os, time
from smid.health.check import Check, rule
from smid.model.findings import Action, Reason, Severity

BAD = Reason("bad", Severity.FAULTY, Action.REBOOT, "Bad.")

def check(judge):
    return Check("broken", "host", rules=(rule(BAD)(judge),))

def raising(seen):
    yield BAD.on("")
    raise RuntimeError("oops")

def endless(seen):
    while True:
        yield BAD.on("")

def printing(seen):
    while True:
        print("x" * 9999)

raises, floods, prints = check(raising), check(endless), check(printing)
hangs, exits = check(lambda seen: time.sleep(600)), check(lambda seen: os._exit(0))
"""
WAYS = {
    "raises": "oops",
    "floods": "more than 100 findings",
    "prints": "",
    "hangs": "",
    "exits": "no usable answer",
    "absent": "no attribute",
}


def install(folder, files):
    source, target = folder / "source", folder / "target"
    source.mkdir()
    for name, text in files.items():
        (source / name).write_text(text)
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--target", target, source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return str(target)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    files = {name: EXAMPLES[name] for name in ("pyproject.toml", "smid_hugepages.py")}
    return install(tmp_path_factory.mktemp("plugin"), files)


@pytest.fixture
def plugged(smid, package):
    smid.env["PYTHONPATH"] = package
    smid.configure(**tomllib.loads(EXAMPLES["plugin.toml"]))
    smid.tree.write(PAGES, 2048)
    return smid


def statuses(status):
    return {it["name"]: it["status"] for it in status["checks"]}


def test_a_packages_check_reads_its_probe_and_its_settings(plugged):
    assert statuses(plugged.json("check"))["hugepages"] == "healthy"
    plugged.tree.write(PAGES, 1500)
    status = plugged.json("check")
    assert (status["verdict"], status["incidents"][0]["summary"]) == (
        "faulty",
        "The host has too few huge pages (1500 of 2048).",
    )
    plugged.configure(reasons={"hugepages-too-few": {"severity": "degraded"}})
    assert plugged.json("check")["verdict"] == "degraded"


def test_a_key_that_the_package_does_not_know_is_named(plugged):
    plugged.configure(checks={"hugepages": {"leest": 1}})
    result = plugged.run("check")
    assert (result.returncode, "leest" in result.stderr, result.stderr.count("\n")) == (3, True, 1)


def test_a_packages_remediation_repairs_what_its_check_finds(plugged):
    plugged.configure(mode="repair", repair={"standalone": True}, checks={"hugepages": {"least": 2048, "interval": 1}})
    plugged.start()
    plugged.tree.write(PAGES, 0)
    until(lambda: plugged.events("incident-closed"), 120, "the repair")
    assert (plugged.tree.path / PAGES).read_text() == "2048\n"
    assert any("reserved 2048 huge pages" in event["message"] for event in plugged.events())
    plugged.until("healthy")


def test_checks_that_raise_hang_or_flood_degrade_the_node_and_say_why(smid, tmp_path_factory):
    project = EXAMPLES["pyproject.toml"].partition("hugepages = ")[0].replace("smid-hugepages", "broken")
    project += "".join(f'{way} = "broken:{way}"\n' for way in WAYS)
    smid.env["PYTHONPATH"] = install(
        tmp_path_factory.mktemp("broken"), {"pyproject.toml": project, "broken.py": BROKEN}
    )
    status = smid.json("check")
    assert status["verdict"] == "degraded"
    summaries = {it["reason"]: it["summary"] for it in status["incidents"]}
    assert summaries.keys() == {f"{way}-broken" for way in WAYS}
    assert all(cause in summaries[f"{way}-broken"] for way, cause in WAYS.items())


@pytest.mark.slow
def test_a_sites_pattern_names_its_device_and_ignores_a_quotation():
    bench = Bench(**tomllib.loads(EXAMPLES["pattern.toml"])).normal()
    assert bench.log(f"audit: comm={NVME}").found == []
    assert bench.log(NVME).look(7200).found == [("nvme-dead", "0000:c1:00.0", "faulty")]
    assert bench.reboot().look().found == []
    assert (
        scan_log("log", io.BytesIO(f"[ 1.0] usb 1-1: new\n[ 2.0] {NVME}\n".encode()), bench.catalog).verdict == "faulty"
    )


@pytest.mark.slow
def test_patterns_that_are_each_as_large_as_may_be_work_together():
    patterns = [{"name": name, "match": name + r"\b|" + r"\pL{430}"} for name in ("first", "second")]
    assert Bench(patterns=patterns).normal().log("second of the patterns").found == [("second", "", "degraded")]


def test_a_sites_script_is_a_check(smid):
    script, scratch = smid.folder / "check-scratch", smid.folder / "scratch"
    script.write_text(EXAMPLES["check-scratch"])
    script.chmod(0o755)
    (table,) = tomllib.loads(EXAMPLES["script.toml"])["scripts"]
    smid.configure(scripts=[table | {"command": [script, scratch]}])
    (incident,) = smid.json("check")["incidents"]
    assert (incident["reason"], incident["severity"], incident["action"]) == ("scratch-critical", "faulty", "inspect")
    assert incident["summary"].endswith("jobs is missing).")
    (scratch / "jobs").mkdir(parents=True)
    assert statuses(smid.json("check"))["scratch"] == "healthy"


def ran(shell, timeout=60):
    (script,) = catalog(scripts=[{"name": "own", "command": ["sh", "-c", shell], "timeout": timeout}]).settings.scripts
    return {"own": run_script(script)}


@pytest.mark.parametrize(("shell", "timeout"), [("exit 3", 60), ("kill -9 $$", 60), ("yes", 60), ("sleep 600", 0.2)])
def test_a_script_that_fails_hangs_or_floods_neither_raises_nor_clears_anything(shell, timeout):
    bench, broken = Bench(scripts=[{"name": "own", "command": ["true"]}]), ran(shell, timeout)
    assert (bench.set(probes=broken).look().verdict, bench.check("own").status) == ("healthy", "unknown")
    bench.set(probes=ran("echo slow; exit 1")).look()
    assert bench.set(probes=broken).look(60).found == [("own-warning", "", "degraded")]
    assert bench.set(probes=ran("true")).look().found == []


def test_a_script_that_goes_on_failing_to_run_is_degraded_until_it_runs():
    bench = Bench(scripts=[{"name": "own", "command": ["true"]}]).set(probes=ran("sleep 600", 0.2))
    assert bench.look(60).found == []
    assert bench.look(120).found == [("own-broken", "own", "degraded")]
    assert bench.set(probes=ran("true")).look().found == []


@pytest.mark.parametrize("command", [["/no/such/script"], ["sh", "/no/such/script"]])
def test_a_missing_script_is_named_by_validate_and_its_reason_can_be_overridden(smid, command):
    smid.configure(scripts=[{"name": "own", "command": command, "interval": 0.2, "timeout": 0.2}])
    result = smid.run("config", "validate")
    assert (result.returncode, "script own: /no/such/script" in result.stderr) == (3, True)
    assert [it["reason"] for it in smid.start("degraded")["incidents"]] == ["own-broken"]
    smid.stop()
    smid.configure(state_dir="other", reasons={"own-broken": {"severity": "faulty"}})
    assert smid.json("check")["verdict"] == "faulty"


def test_nhcs_exit_status_can_be_critical(smid):
    smid.configure(scripts=[{"name": "nhc", "command": ["sh", "-c", "echo ERROR: no /home; exit 1"], "critical": [1]}])
    (incident,) = smid.json("check")["incidents"]
    assert (incident["reason"], incident["severity"]) == ("nhc-critical", "faulty")
