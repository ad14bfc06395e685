"""The commands, as a person or a script meets them."""

import gzip
import json
import os
import pty
import subprocess
import sys

import pytest
from rich.text import Text

import smid as package
from smid.cli.group import COMMANDS
from tests.lab.smid import PROGRAM
from tests.lab.wait import until

FELL_OFF = "pid=0, GPU has fallen off the bus."
XID_79 = f"[ 9.5] NVRM: Xid (PCI:0000:3b:00): 79, {FELL_OFF}\n"


def plain(*argv, **options):
    return subprocess.run([PROGRAM, *argv], capture_output=True, text=True, check=False, **options)


def on_terminal(smid, *argv):
    ours, theirs = pty.openpty()
    env = {**smid.env, "COLUMNS": "80", "TERM": "xterm"}
    env.pop("NO_COLOR", None)
    with subprocess.Popen([PROGRAM, *argv, "--config", smid.config], stdout=theirs, env=env):
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 65536):
                output += chunk
        except OSError:
            os.close(ours)
    return output.decode()


def test_version_and_help():
    assert plain("--version").stdout == f"smid {package.__version__}\n"
    text = plain("--help").stdout
    assert [name for section in COMMANDS.values() for name in section if f"\n  {name} " not in text] == []


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["stauts"], "stauts"),
        (["check", "--jsno"], "--jsno"),
        (["check", "--only", "gpu,ecx"], "did you mean 'ecc'"),
        (["check", "--only", ""], "names no check"),
        (["--json", "check"], "smid check --json"),
        (["snapshot", "/nowhere/host.json"], "cannot write /nowhere/host.json"),
        (["baseline", "accept", "--json"], "--json"),
        (["events", "--gpu", "0"], "by address"),
        (["check", "--from", "/nowhere"], "/nowhere"),
        (["status", "--config", "/nowhere"], "/nowhere"),
        (["scan"], "FILE"),
        (["scan", "/"], "directory"),
        (["explain", "remap-pendng"], "did you mean 'remap-pending'"),
        (["explain", "0123456789"], "no incident"),
        (["events", "--since", "last night"], "is no time"),
        (["events", "--cluster"], "[elasticsearch]"),
        (["pause", "--for", "forever"], "is no duration"),
        (["clear", "abc"], "no daemon"),
        (["--format=csv"], "--query-gpu"),
    ],
)
def test_a_mistake_exits_3_with_one_line_that_names_it(smid, argv, cause):
    result = plain(*argv, env=smid.env | {"SMID_CONFIG": str(smid.config)})
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (3, "", 1)
    assert cause in result.stderr


def test_without_a_daemon_it_looks_for_itself_says_so_and_changes_nothing(smid):
    result = plain("--config", smid.config, env=smid.env)
    assert result.returncode == 0
    assert "no daemon is running" in result.stdout
    assert result.stdout.count("H100 80GB HBM3") == 8
    assert "\x1b" not in result.stdout
    assert smid.status()["source"] == "host"
    assert not (smid.folder / "state").exists()


def test_a_host_with_no_accelerator_is_unknown_and_says_why(smid):
    smid.nvml.uninstall()
    for address in smid.gpus:
        smid.tree.remove(address)
    result = smid.run("check")
    assert result.returncode == 3
    assert "no GPU or NPU was found" in result.stdout


def test_check_exits_by_the_verdict_and_only_runs_what_is_asked(smid):
    smid.nvml.set(2, remap_pending=1)
    assert smid.run("check").returncode == 1
    smid.xid(4, 79, FELL_OFF)
    assert smid.run("check").returncode == 2
    only = smid.json("check", "--only", "ecc")
    assert (only["verdict"], [check["name"] for check in only["checks"]]) == ("degraded", ["ecc"])


def test_check_ends_though_nvml_hangs(smid):
    smid.nvml.hang("nvmlInit")
    assert smid.json("check", "--deadline", "5s")["verdict"] == "unknown"
    until(lambda: not smid.nvml.holders())


def test_on_a_terminal_tables_have_colour_and_fit_80_columns(smid):
    smid.nvml.set_all(
        name="NVIDIA RTX PRO 6000 Blackwell Server Edition", memory_total=288 << 30, memory_used=200 << 30
    )
    smid.tree.add_nic("mlx5_0", "0000:19:00.0")
    smid.start()
    smid.xid(3, 79, FELL_OFF)
    id = smid.until("faulty")["incidents"][0]["id"]
    for argv in (["status"], ["events"], ["baseline"], ["explain", id]):
        shown = on_terminal(smid, *argv)
        lines = Text.from_ansi(shown.replace("\r", "")).plain.splitlines()
        assert "\x1b[" in shown
        assert max(map(len, lines)) <= 80
        assert any(smid.gpus[3] in line for line in lines)
    assert "204800/294912" in on_terminal(smid, "status")


def test_query_gpu_answers_as_nvidia_smi_does_with_health(smid):
    smid.nvml.set(1, remap_failed=1, temperature=61)
    argv = ["--query-gpu=index,temperature.gpu,health", "--format=csv,noheader,nounits", "-i", f"0,{smid.nvml.uuid(1)}"]
    result = plain(*argv, "--config", smid.config, env=smid.env)
    assert (result.returncode, result.stdout) == (0, "0, 34, healthy\n1, 61, faulty\n")
    assert [gpu["index"] for gpu in smid.json("status", "-i", "1")["gpus"]] == [1]


def test_a_snapshot_is_judged_elsewhere_as_the_host_was(smid):
    smid.start()
    smid.tree.remove(smid.gpus[6])
    smid.nvml.hide(6)
    smid.xid(1, 62)
    until(lambda: len(smid.status()["incidents"]) == 2)
    file = smid.folder / "capture.json"
    smid.do("snapshot", file, "--scrub")
    assert smid.nvml.uuid(0) not in file.read_text()
    judged = json.loads(plain("check", "--from", file, "--json").stdout)
    assert (judged["source"], {it["pci"] for it in judged["incidents"]}) == ("file", {smid.gpus[1], smid.gpus[6]})


def test_a_person_can_accept_a_lower_count(smid):
    smid.start()
    smid.tree.remove(smid.gpus[6])
    smid.nvml.hide(6)
    smid.until("faulty")
    assert smid.gpus[6] in smid.do("baseline")
    smid.do("baseline", "accept")
    assert len(smid.until("healthy")["gpus"]) == 7
    assert smid.gpus[6] not in smid.json("baseline")["parts"]


def test_scan_judges_each_file_on_its_own(tmp_path):
    (tmp_path / "bad.gz").write_bytes(gzip.compress((XID_79 * 3).encode()))
    (tmp_path / "notes.txt").write_text("Buy milk.\n")
    result = plain(
        "scan", "--json", "bad.gz", "-", "notes.txt", "absent", input="[ 1.0] Linux version 6.8\n", cwd=tmp_path
    )
    scans = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(it["file"], it["verdict"]) for it in scans] == [
        ("bad.gz", "faulty"),
        ("-", "healthy"),
        ("notes.txt", "unknown"),
        ("absent", "unknown"),
    ]
    expected = {
        "line": 1,
        "kind": "xid",
        "code": 79,
        "pci": "0000:3b:00",
        "severity": "faulty",
        "action": "reboot",
        "count": 3,
    }
    assert expected.items() <= scans[0]["matches"][0].items()
    assert result.returncode == 2
    assert plain("scan", "notes.txt", cwd=tmp_path).returncode == 3


def test_explain_takes_an_xid_as_people_write_it_and_shows_the_sites_override(smid):
    assert {smid.do("explain", *words) for words in (["79"], ["Xid", "79"], ["xid-79"])} == {
        smid.do("explain", "XID79")
    }
    assert smid.json("explain", "999")["severity"] == "info"
    smid.configure(reasons={"xid-43": {"severity": "faulty", "count": 3, "advice": "Page the GPU team."}})
    assert all(part in smid.do("explain", "43") for part in ("faulty", "from 3 in 10m", "Page the GPU team."))


def test_events_filter_and_follow(smid):
    smid.start()
    smid.xid(1, 62)
    smid.xid(2, 79, FELL_OFF)
    until(lambda: len(smid.events("incident-opened")) == 2)

    def reasons(*filters):
        return {json.loads(line)["smid"].get("reason") for line in smid.do("events", "--json", *filters).splitlines()}

    assert (
        reasons("--gpu", "1")
        == reasons("--gpu", smid.nvml.uuid(1))
        == reasons("--gpu", smid.gpus[1].upper())
        == {"xid-62"}
    )
    incident = smid.events("incident-opened")[1]["smid"]["incident"]
    assert reasons("--reason", "xid-79") == reasons("--incident", incident) == {"xid-79"}
    assert (reasons("--until", "1h"), reasons("--since", "2099-01-01")) == (set(), set())
    assert "xid-79" in reasons("--since", "1h")

    argv = [PROGRAM, "events", "--config", smid.config, "--json", "--follow", "--reason", "drill"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as follower:
        try:
            smid.do("drill")
            assert json.loads(follower.stdout.readline())["message"].startswith("DRILL")
        finally:
            follower.terminate()


def test_on_a_terminal_a_repair_by_hand_is_followed_to_its_end(smid):
    smid.configure(mode="cordon", repair={"standalone": True})
    smid.start()
    assert "Cannot reset the GPU" in on_terminal(smid, "repair", "reset-gpu", "3", "--yes")


def test_a_drill_touches_nothing(smid):
    smid.configure(mode="repair", repair={"standalone": True})
    smid.start()
    smid.do("drill")
    assert [it["event"]["action"] for it in smid.events() if it["smid"].get("drill")] == [
        "incident-opened",
        "incident-closed",
    ]
    status = smid.status()
    assert (status["verdict"], status["incidents"], status["repair"]["out_of_service"]) == ("healthy", [], False)


@pytest.mark.slow
def test_the_demo_shows_a_whole_recovery_and_ends():
    result = plain("demo", timeout=120)
    steps = ["SIMULATED", "Took the node out", "Drained", "reset-gpu worked", "back into service"]
    places = [result.stdout.index(step) for step in steps]
    assert (result.returncode, places) == (0, sorted(places))


def test_with_no_accelerator_run_can_watch_a_simulated_host_and_says_so(smid):
    smid.nvml.uninstall()
    for address in smid.gpus:
        smid.tree.remove(address)
    smid.start("healthy", "--or-simulate")
    assert smid.status()["simulated"]
    assert "simulated host" in smid.log.read_text()
    assert smid.json("baseline") == {}


def test_the_shell_completes_commands_and_options():
    def offered(words):
        env = {
            **os.environ,
            "_SMID_COMPLETE": "bash_complete",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        return plain(env=env).stdout.split()

    assert offered("smid mai") == ["plain,maintenance"]
    assert offered("smid check --on") == ["plain,--only"]


def test_status_imports_no_heavy_library():
    code = "import sys, smid.cli.group, smid.cli.status; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"kubernetes", "elasticsearch", "numpy", "pynvml", "rich", "sqlite3", "smid.daemon"}.isdisjoint(loaded)


def test_the_plain_status_is_the_same_with_and_without_the_parser(smid):
    smid.start()
    smid.xid(1, 79, "GPU has fallen off the bus.")
    smid.until("faulty")
    plain, parsed = (smid.run("status", *more) for more in ([], [f"--config={smid.config}"]))
    assert (plain.returncode, parsed.returncode) == (2, 2)
    steady = [
        [
            line
            for line in done.stdout.splitlines()
            if "xid-79" not in line and not line.startswith(("Phase", "Repair", " " * 8))
        ]
        for done in (plain, parsed)
    ]
    assert steady[0] == steady[1]
    assert smid.gpus[7] in plain.stdout


def test_bad_settings_never_fail_a_prolog(smid):
    smid.config.write_text("mdoe = 1")
    result = smid.run("check", "--prolog")
    assert (result.returncode, "unknown key mdoe" in result.stderr) == (0, True)


def test_a_reader_that_goes_away_does_not_read_as_a_degraded_node(smid):
    reader, writer = os.pipe()
    os.close(reader)
    argv = [PROGRAM, "check", "--json", "--config", smid.config]
    assert subprocess.run(argv, stdout=writer, env=smid.env, check=False).returncode == 141
    os.close(writer)


@pytest.mark.parametrize(
    ("rest", "code"), [(">&-", 0), ("2>&-", 0), ("--only ecx 2>&-", 3), ("--only ecx 2>/dev/full", 3)]
)
def test_an_output_that_is_closed_or_full_does_not_read_as_a_degraded_node(smid, rest, code):
    argv = ["sh", "-c", f'"$0" check --config "$1" {rest}', PROGRAM, smid.config]
    assert subprocess.run(argv, env=smid.env, capture_output=True, check=False).returncode == code


def test_piped_tables_have_no_trailing_spaces(smid):
    smid.xid(3, 79, FELL_OFF)
    lines = [line for argv in (["status"], ["topo"], ["explain", "79"]) for line in smid.run(*argv).stdout.splitlines()]
    assert len(lines) > 30
    assert [line for line in lines if line.endswith(" ")] == []


def test_a_snapshot_goes_through_a_special_file_and_does_not_replace_it(smid):
    os.mkfifo(pipe := smid.folder / "pipe")
    with subprocess.Popen([PROGRAM, "check", "--config", smid.config, "--from", pipe]) as reader:
        try:
            smid.do("snapshot", pipe)
            assert pipe.is_fifo()
            assert reader.wait(60) == 0
        finally:
            reader.kill()


def test_events_take_a_reason_and_an_id_as_explain_does(smid):
    smid.start()
    smid.xid(3, 79, FELL_OFF)
    id = smid.until("faulty")["incidents"][0]["id"]
    for option in (["--reason", "79"], ["--reason", "Xid 79"], ["--incident", id.upper()]):
        assert "incident-opened" in smid.do("events", *option)


def test_a_dry_run_promises_no_release_where_no_remedy_is_left(smid):
    smid.start()
    smid.xid(3, 79, FELL_OFF)
    smid.until("faulty")
    said = "xid-79: reboot needs repair.allow_reboot; site-command needs repair.command."
    assert smid.do("repair", "--dry-run") == f"No repair for {smid.gpus[3]}: {said}\n"


def test_a_repair_whose_question_gets_no_answer_says_so(smid):
    smid.configure(mode="cordon", repair={"standalone": True, "command": ["true"]})
    smid.start()
    result = smid.run("repair", "site-command", input="")
    assert result.returncode == 3
    assert "--yes does not ask" in result.stderr
