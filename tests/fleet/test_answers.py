"""The questions about a fleet's past, from files and from the real search engine."""

import gzip
import json
import os
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from smid.fleet import lemons, shares, waste
from smid.fleet.past import Past
from smid.model.settings import ElasticsearchSettings
from smid.model.tally import Tally
from smid.outputs.elasticsearch import aggregations
from smid.store.reader import Records
from tests.fleet.history import DAY, HOUR, START, History, serial_of, tenancy, year
from tests.lab.kubernetes import unique
from tests.lab.smid import PROGRAM

pytestmark = pytest.mark.slow

QUESTIONS = [("fleet", name) for name in ("lemons", "drift", "repairs", "waste", "report")]


def day(number):
    return datetime.fromtimestamp(START + number * DAY, UTC).isoformat()


def smid(*arguments, **options):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=200, check=False, **options
    )


@pytest.fixture
def history():
    return History()


@pytest.fixture
def ask(history, tmp_path):
    def answer(*question, until=100):
        done = smid(*question, "--json", "--from", history.save(tmp_path / "events.json"), "--until", day(until))
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return answer


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_lemons_rank_recent_faults_first_and_look_at_nothing_after_the_period(history, ask):
    for when in (10, 12, 14):
        history.fault("old", when)
    history.fault("fresh", 100 - 21, "xid-79")
    history.fault("fresh", 100, hours=None)
    history.fault("mild", 100, severity="degraded")
    history.fault("future", 101)
    history.fault("drilled", 99, drill=True)
    symptom = history.fault("innocent", 99, hours=None)
    history.add("innocent", 99, "incident-closed", "closed: it is a symptom of incident 1.", incident=symptom)
    nodes = ask("fleet", "lemons")["nodes"]
    assert [node["name"] for node in nodes] == ["fresh", "mild", "old"]
    assert (nodes[0]["score"], nodes[1]["score"]) == (1.5, 0.25)
    assert nodes[2]["why"] == f"3 faults (xid-48), the last 86d ago; 3 on GPU {serial_of('old', 0)}"


def test_an_incident_counts_once_and_as_what_it_grew_into(history, ask):
    id = history.fault("a", 100, "xid-92", severity="degraded", hours=None)
    history.add("a", 100, "incident-escalated", incident=id, reason="xid-48", severity="faulty")
    assert columns(ask("fleet", "lemons")["nodes"], "score", "why") == [(1, "1 fault (xid-48), 0s ago")]


def test_a_gpus_history_follows_its_serial_and_its_old_host_is_let_off(history, ask):
    history.fault("a", 79, serial="111")
    history.add("a", 80, "part-replaced", uuid="GPU-222", serial="222", old_uuid="GPU-111", old_serial="111")
    history.fault("b", 79.5, serial="333")
    history.fault("b", 100 - 1e-6, serial="111", hours=None)
    history.add("c", 90, "part-replaced", uuid="GPU-333", serial="333", old_uuid="GPU-9", old_serial="9")
    found = ask("fleet", "lemons")
    assert columns(found["gpus"], "serial", "uuid", "node") == [("111", "GPU-111", "b"), ("333", "GPU-333", "c")]
    assert (found["gpus"][0]["score"], "in a, b" in found["gpus"][0]["why"]) == (1.5, True)
    assert columns(found["nodes"][1:], "name", "score") == [("a", 0.125)]


@pytest.mark.parametrize("what", ["leaf", "driver", "vbios", "nic_firmware", "a lemon", "a long-lived driver"])
def test_faults_cluster_only_where_they_beat_the_rest_of_the_fleets_rate(history, ask, what):
    for number in range(100):
        node, odd = f"n{number}", number < 8
        history.inventory(node, 0, **{"leaf": f"su{number // 8}"} if " " in what else {what: "odd" if odd else "usual"})
        if what == "a lemon":
            times = range(90, 99) if number == 0 else [95] if number in (1, 2) or number % 25 == 24 else []
        else:
            times = [number % 90] if number % 5 == 4 or (odd and " " not in what) else []
        for when in times:
            history.fault(node, when)
        history.inventory(
            node,
            99,
            **{"driver": "new"} if "long" in what else {what: "odd" if odd else "usual"} if " " not in what else {},
        )
    found = ask("fleet", "lemons")
    clusters = found["clusters"]
    assert sum("suspect leaf odd" in node["why"] for node in found["nodes"]) == (8 if what == "leaf" else 0)
    assert columns(clusters, "what", "value", "faults") == ([] if " " in what else [(what, "odd", 8)])


def test_a_driver_that_was_rolled_back_to_is_no_cluster(history, ask):
    for number in range(60):
        for when, driver in ((0, "good"), (1, "tried"), (4, "tried"), (5, "good"), (99, "good")):
            history.inventory(f"n{number}", when, driver=driver)
        history.fault(f"n{number}", 10 + number)
    assert ask("fleet", "lemons")["clusters"] == []


def test_an_outage_that_no_release_ends_does_not_run_on_for_ever(history, ask):
    history.fault("reinstalled", 10, hours=None, job="pod a/x")
    history.inventory("reinstalled", 12, message="First inventory: 8 GPUs.")
    history.fault("reinstalled", 90, hours=1, job="pod a/x")
    history.fault("deleted", 10, hours=None, job="pod b/x")
    upgraded = history.fault("upgraded", 10, hours=None, job="pod c/x")
    history.inventory("upgraded", 11, message="First inventory: 8 GPUs.")
    history.add("upgraded", 13, "node-released", incident=upgraded)
    assert columns(ask("fleet", "waste")["teams"], "team", "lost") == [("b", 8 * 30 * 24), ("c", 8 * 72), ("a", 8 * 49)]


def test_drift_compares_the_latest_inventories_of_one_model(history, ask):
    for number in range(4):
        history.inventory(f"n{number}", 99, memory_gib=2015 - number)
    history.inventory("mended", 90, driver="550.54.15")
    history.inventory("mended", 99)
    history.inventory("retired", 10, driver="470.1")
    history.inventory("other", 99, model="NVIDIA L4", driver="570.1", power_limit="72 W")
    slow = {"memory": 2000.0, "host-to-device": 53.0}
    history.inventory("odd", 99, driver="550.54.15", ecc="off, on", memory_gib=1951, measured=slow)
    assert columns(ask("fleet", "drift", "--since", day(99.5))["differences"], "node", "what", "has", "most_have") == [
        ("odd", "driver", "550.54.15", "550.144.03"),
        ("odd", "ecc", "off, on", "on"),
        ("odd", "memory", "1,951 GiB", "2,014 GiB"),
        ("odd", "test memory", "2000", "2900"),
    ]


def test_without_inventories_drift_goes_by_the_driver_that_every_event_names(history, ask):
    for node, when, driver in (("a", 1, "1"), ("b", 1, "1"), ("c", 1, "1"), ("a", 2, "2"), ("b", 2, "2")):
        history.add(node, when, "verdict", driver=driver)
    assert columns(ask("fleet", "drift")["differences"], "node", "has", "most_have") == [("c", "1", "2")]


def test_repairs_tell_what_worked_what_came_back_and_how_long_it_took(history, ask):
    history.fault("a", 10, hours=1)
    history.fault("a", 12, hours=2, repairs=[("reset-gpu", "failed"), ("reboot", "done")])
    history.fault("a", 13, "xid-79", gpu=1, hours=72, repairs=[])
    history.fault("a", 30, hours=3)
    history.add("b", 1, "repair-step", reason="xid-48", step="reset-gpu", outcome="failed")
    history.add("b", 1, "repair-step", reason="xid-48", step="gpu-test", outcome="failed")
    found = ask("fleet", "repairs")
    assert columns(found["repairs"], "reason", "repair", "tried", "worked", "came_back") == [
        ("xid-48", "reset-gpu", 4, 2, 1),
        ("xid-48", "reboot", 1, 1, 0),
    ]
    times = found["times"][0]
    assert [times[verb]["median"] for verb in ("detect", "isolate", "recover")] == [0.012, 0.02, 7200]
    assert found["overall"]["recover"]["p90"] == 72 * 3600


def test_waste_and_availability_count_time_by_the_wall_clock_within_the_period(history, ask):
    for node in "abcde":
        history.inventory(node, 0)
        history.inventory(node, 99)
    history.fault("a", 89, hours=48, job="pod ml/train-0")  # half of it before the period
    history.fault("b", 99, hours=None)
    history.add("c", 95, "node-cordoned", incident="1", gpus=1)  # one GPU is withdrawn
    history.add("c", 95 + 4 * HOUR, "node-ready", incident="1")
    history.add("c", 95 + 8 * HOUR, "node-released", incident="1")
    history.add("d", 95, "node-cordoned", calm=True, gpus=8)  # for a test
    history.add("d", 96, "node-released")
    history.fault("e", 50, hours=None)
    history.inventory("e", 60, message="First inventory: 8 GPUs.")
    history.use("a", 95, "job 4711", gpu_seconds=36000, idle_gpu_seconds=9000)
    history.lines += history.lines[-1:]
    history.use(
        "a",
        96,
        "pod web/bot-1",
        gpu_seconds=3600,
        idle_gpu_seconds=0,
        peak_memory_mib=9000,
        peak_busy=12,
        sharing="hami",
    )
    report = ask("fleet", "report", "--since", day(90))
    assert columns(report["waste"]["teams"], "team", "lost", "held", "unused") == [
        ("(no job)", 24 * 8 + 8, 0, 0),
        ("ml", 24 * 8, 0, 0),
        ("physics", 0, 10, 2.5),
        ("web", 0, 1, 0),
    ]
    assert columns(report["waste"]["fits"], "owner", "hami_gpumem", "hami_gpucores", "mig_profile") == [
        ("job web/bot", 9984, 15, "1g.20gb")
    ]
    assert report["availability"]["availability"] == pytest.approx(1 - 49 / (5 * 10 * 24), abs=1e-6)


@pytest.mark.parametrize(
    ("model", "gpu_mib", "used", "busy", "profile"),
    [
        ("NVIDIA A100-SXM4-40GB", 40960, 3000, 10, "1g.5gb"),
        ("NVIDIA A100-SXM4-80GB", 81920, 3000, 40, "3g.40gb"),
        ("NVIDIA H100 NVL", 95830, 30000, None, "3g.47gb"),
        ("NVIDIA H200", 143771, 15000, 0, "1g.35gb"),
        ("NVIDIA H200", 143771, 1000, 90, None),
        ("NVIDIA L4", 23034, 1000, 0, None),
    ],
)
def test_the_smallest_mig_profile_fits_both_memory_and_compute(model, gpu_mib, used, busy, profile):
    assert shares.mig_profile(model, used, busy, gpu_mib) == profile


def with_jobs(history):
    ids = {
        "llama": history.fault("a", 10, "xid-79", job="pod ml/llama-3"),
        "4711": history.fault("s", 9, job="job 4711"),
    }
    evicted = tenancy("pod web/bystander-0") | {"workloads": ["pod ml/llama-3"], "evicted": ["pod web/bystander-0"]}
    history.add("a", 10.01, "repair-evicted", incident=ids["llama"], reason="xid-79", severity="faulty", **evicted)
    history.xid("b", 11, "job 47110", count=1)
    history.xid("b", 11.1, "job 47110", count=40)
    history.xid("b", 12, "job 94", code=94)
    history.fault("c", 12, "gpu-hot", severity="degraded", action="none", job="job 5")
    history.use("d", 13, "job 6")
    history.xid("b", 12, "job 145", code=145)
    grown = {
        "incident": history.fault("f", 1, "xid-92", severity="degraded", job="job 7", hours=None),
        "reason": "xid-48",
    }
    history.add("f", 2, "incident-escalated", **grown, severity="faulty", workloads=["job 8"])
    history.add("f", 2, "node-cordoned", **grown, severity="faulty", workloads=["job 7", "job 8"])
    for namespace in ("x", "y"):
        history.xid("e", 14, f"pod {namespace}/twin-0")
    return ids


@pytest.mark.parametrize(
    ("job", "hardware", "nodes", "words"),
    [
        ("4711", True, ["s"], "It was the node: xid-48 on s."),
        ("4711.batch", True, ["s"], "It was the node"),
        ("llama-3", True, ["a"], "It was the node: xid-79 on a."),
        ("pod/llama-3", True, ["a"], "It was the node"),
        ("ml/llama", True, ["a"], "It was the node"),
        ("web/bystander-0", True, ["a"], "smid evicted it"),
        ("bystander", True, ["a"], "smid evicted it"),
        ("47110", False, [], "most likely your code"),
        ("94", True, [], "It was the node: xid-94"),
        ("5", False, ["c"], "It could be either: the node was not faulty, but gpu-hot on c"),
        ("6", False, [], "No fault touched it"),
        ("7", False, ["f"], "It could be either"),
        ("8", True, ["f"], "It was the node: xid-48 on f."),
        ("145", False, [], "It could be either: the node was not faulty, but xid-145 on b"),
        ("471", False, [], "Nothing is on record"),
        ("ml/llam", False, [], "Nothing is on record"),
    ],
)
def test_blame(history, ask, job, hardware, nodes, words):
    with_jobs(history)
    found = ask("blame", job)
    assert (found["hardware"], [hit["node"] for hit in found["incidents"]]) == (hardware, nodes)
    assert words in found["verdict"]
    assert [error["count"] for error in found["xids"]] == {"47110": [41], "94": [1], "145": [1]}.get(job, [])
    assert bool(found["evictions"]) == ("bystander" in job)


@pytest.mark.parametrize(
    ("job", "words"),
    [("twin-0", "pod x/twin-0, pod y/twin-0; say which"), ("*", "no Slurm job id"), ("4711_3", "JobIDRaw")],
)
def test_blame_refuses_a_name_that_is_not_one_jobs(history, tmp_path, job, words):
    with_jobs(history)
    done = smid(
        "blame", job, "--from", history.save(tmp_path / "events.json"), env=os.environ | {"PATH": str(tmp_path)}
    )
    assert (done.returncode, words in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("job", "told", "words"),
    [
        ("4700_3", "sacct: warning: slow\n4700_3|4711", "4700_3: It was the node: xid-48 on s."),
        ("4700+3.batch", "4700+0|4700\n4700+3|4711", "4700+3: It was the node"),
        ("4711_3", "4711_[3-9]|4711", "JobIDRaw"),  # it has not started, and has no id yet
        ("4711_3", "Slurm accounting storage is disabled", "JobIDRaw"),
    ],
)
def test_blame_asks_slurm_for_the_id_of_an_arrays_task(history, tmp_path, job, told, words):
    with_jobs(history)
    (sacct := tmp_path / "sacct").write_text(f'#!/bin/sh\n[ "$3" = --jobs={job[:6]} ] && echo "{told}"')
    sacct.chmod(0o755)
    done = smid(
        "blame", job, "--from", history.save(tmp_path / "events.json"), env=os.environ | {"PATH": str(tmp_path)}
    )
    assert words in done.stdout + done.stderr


def test_files_as_clush_gathers_them_give_the_same_answer_and_bad_lines_are_named(tmp_path):
    history = year(12, 30)
    question = ("fleet", "report", "--json", "--until", day(365))
    clean = smid(*question, "--from", history.save(tmp_path / "clean.json")).stdout
    lines = [f"gpu-1.example.com: {line.decode()}\r\n" for line in reversed(history.lines)]
    lines[1:1] = [
        "gpu-2: ssh: connect to host gpu-2: No route\x1b[2J\n",
        "\n",
        '{"@timestamp": 5}\n',
        "[" * 9999 + "\n",
    ]
    (tmp_path / "half.json.gz").write_bytes(gzip.compress("".join(lines[:200]).encode("utf-16")))
    done = smid(*question, "--from", tmp_path / "half.json.gz", "--from", "-", input="".join(lines[100:]))
    assert (done.returncode, done.stdout) == (0, clean)
    assert [line.split(" of ")[0] for line in done.stderr.splitlines()] == [
        f"smid: skipped line {n}" for n in (2, 4, 5)
    ]
    wrong = smid("fleet", "lemons", "--from", "-", input="12-30 06:00:00  verdict  The node is healthy.\n" * 50)
    assert (wrong.returncode, "holds no event" in wrong.stderr, len(wrong.stderr.splitlines())) == (3, True, 12)


@pytest.mark.parametrize("question", [*QUESTIONS, ("blame", "1")])
def test_every_question_takes_the_events_of_the_first_release_and_refuses_none_at_all(question, tmp_path):
    with closing(sqlite3.connect(tmp_path / "smid.db")) as database:
        database.executescript((Path(__file__).parents[1] / "released/0.1/smid.sql").read_text())
    events = b"\n".join(Records(tmp_path).events()).decode()
    done, empty = (smid(*question, "--from", "-", input=text, cwd=tmp_path) for text in (events, ""))
    assert (done.returncode, done.stderr, empty.returncode) == (0, "", 3)
    assert ("Nodes that keep failing" in done.stdout) == (question[1] == "lemons")


def test_outside_text_stays_text_in_the_terminal_and_on_the_page(history, tmp_path):
    history.fault("<script>\x1b[2J", 1, "[bold]<img>", job="pod <b>/x")
    path = history.save(tmp_path / "events.json")
    shown, page = (
        smid("fleet", "lemons", "--from", path).stdout,
        smid("fleet", "report", "--from", path, "-o", "-").stdout,
    )
    assert (r"\x1b[2J" in shown, "[bold]" in shown, "\x1b" in shown) == (True, True, False)
    assert ("&lt;script&gt;" in page, "<svg" in page) == (True, True)
    assert not any(markup in page for markup in ("<script", "<img", "<b>/x"))


def test_options_before_the_question_are_not_silently_dropped():
    done = smid("fleet", "--json", "lemons", "--from", "-", input="")
    assert (done.returncode, "options go after" in done.stderr) == (3, True)


def test_the_search_engine_gives_the_same_answers_as_the_files_page_after_page(search, tmp_path, monkeypatch):
    history, stream = year(130, 30), unique("logs-smid")
    with_jobs(history)
    history.fault("drilled", 99, drill=True)
    history.add("s", 50, "part-replaced", serial="2", old_serial=serial_of("s", 0))
    history.add(
        "s", 51, "incident-closed", "it is a symptom of incident 1", incident=history.fault("s", 51, hours=None)
    )
    history.inventory("s", 60, message="First inventory: 8 GPUs.")
    history.index(search, stream)
    (tmp_path / "smid.toml").write_text(f'[elasticsearch]\nurl = "{search.url}"\ndata_stream = "{stream}"\n')
    sources = [("--config", tmp_path / "smid.toml"), ("--from", history.save(tmp_path / "events.json"))]
    questions = [("fleet", "report"), ("fleet", "report", "--since", day(200))]
    for question in [*questions, *(("blame", job) for job in ("llama", "47110", "bystander-0", "1"))]:
        engine, files = (
            json.loads(smid(*question, "--json", "--until", day(365), *source).stdout) for source in sources
        )
        assert engine == files
        assert question[0] == "blame" or all(engine[part][name] for part, name in FILLED)

    def ranked():
        settings = ElasticsearchSettings(url=search.url, data_stream=stream)
        return lemons.lemons(
            Past(lambda *asked: aggregations.aggregate(settings, *asked), lemons.TALLIES, None, START + 365 * DAY)
        )

    whole = ranked()
    monkeypatch.setattr(aggregations, "_PAGE", 7)
    assert ranked() == whole


def test_an_event_that_was_sent_again_after_a_rollover_counts_once(search, history, monkeypatch):
    stream = unique("logs-smid")
    for when, node in enumerate("abcdef"):
        history.use(node, when, "pod ml/llama-0", gpu_seconds=3600, idle_gpu_seconds=1800)
        history.xid(node, when, "pod ml/llama-0", count=2)
    lines = history.lines
    # Twins on the edge of an index, one that came three times, and one from a node that was long cut off.
    for batch in (lines[:6], lines[4:8], [*lines[:2], *lines[4:6], *lines[8:10]], lines[8:]):
        history.lines = batch
        history.index(search, stream)
        search.request("POST", f"/{stream}/_rollover")
    monkeypatch.setattr(aggregations, "_PAGE", 1)
    source = partial(aggregations.aggregate, ElasticsearchSettings(url=search.url, data_stream=stream))
    for since, events in ((None, 6), (START + 2 * DAY, 4)):
        found = waste.waste(Past(source, waste.TALLIES, since, START + 9 * DAY))
        assert (found.held_gpu_hours, found.unused_gpu_hours) == (events, events / 2)
    xids = Tally(("finding",), ("node",), (("sum", "count"),))
    assert source([xids], None, START + 9 * DAY)[xids] == [(node, 2) for node in "abcdef"]


FILLED = [("lemons", "gpus"), ("drift", "differences"), ("repairs", "repairs"), ("waste", "fits")]
