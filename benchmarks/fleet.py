"""The fleet's questions about a made-up year of 10,000 nodes, from a file and from the search engine."""

import json
import os
import subprocess
import tempfile
import time
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path

from tests.fleet.history import DAY, START, History, year
from tests.lab.search import running_search
from tests.lab.smid import PROGRAM

from .rig import report

NODES, EVENTS_EACH = 10_000, 100
QUESTIONS = ("fleet lemons", "fleet drift", "fleet repairs", "fleet waste", "fleet report", "blame team3/train7")
STREAM = "logs-smid-default"


def run(question: str, *source: str | Path) -> tuple[float, float, object]:
    """Its seconds, its peak MiB and its answer."""
    until, start = datetime.fromtimestamp(START + 365 * DAY, UTC).isoformat(), time.perf_counter()
    process = subprocess.Popen(
        [PROGRAM, *question.split(), "--json", "--until", until, *source], stdout=subprocess.PIPE
    )
    assert process.stdout
    answer = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024, hash(json.dumps(json.loads(answer)))


def write(path: Path) -> None:
    year(NODES, EVENTS_EACH).save(path)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="smid-bench-", dir="/var/tmp") as folder:
        events, config = Path(folder, "events.json"), Path(folder, "smid.toml")
        # In another process, or this one's memory would count as each command's peak.
        writer = get_context("spawn").Process(target=write, args=[events])
        writer.start()
        writer.join()
        start, count = time.perf_counter(), 0
        with events.open("rb") as file:
            count = sum(bool(json.loads(line)) for line in file)
        plain = time.perf_counter() - start
        print(f"{count:,} events, {events.stat().st_size >> 20:,} MiB; Python's json reads them in {plain:.1f} s")
        answers = {}
        for question in QUESTIONS:
            seconds, peak, answers[question] = run(question, "--from", events)
            report(f"{question} from the file", f"{seconds / plain:.2f} of that, in seconds", seconds, 20)
            report("  its memory", "in MiB", peak, 300)
        with running_search(heap="2g", optimised=True) as search:
            history = History()
            history.lines = events.read_bytes().splitlines()
            history.index(search, STREAM)
            search.request("POST", f"/{STREAM}/_flush")
            config.write_text(f'[elasticsearch]\nurl = "{search.url}"\n')
            for question in QUESTIONS:
                runs = []
                for _ in range(3):
                    search.request("POST", "/_cache/clear")
                    runs.append(run(question, "--config", config))
                assert {answer for *_, answer in runs} == {answers[question]}, "the two sources disagree"
                first, seconds = runs[0][0], sorted(seconds for seconds, *_ in runs)[1]
                report(f"{question} from the engine", f"first {first:.1f} s; the median of three", seconds, 5)


if __name__ == "__main__":
    main()
