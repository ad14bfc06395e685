"""How well `smid fleet lemons` foretells faults, on the InfiniteHBD trace of 400 servers."""

import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from tests.fleet.history import DAY, START, History
from tests.lab.smid import PROGRAM
from tests.simulation.year import TRACE

from .placement_data import data_folder

NODES, WORST, FIRST_DAY, EVERY, TARGET = 400, 20, 60, 14, 3.5


def main() -> None:
    trace = json.loads((data_folder() / TRACE).read_text())
    faults = [(event["node_id"], event["event_time"]) for event in trace if event["event_type"] == "fault_start"]
    history = History()
    for node, day in faults:
        history.fault(node, day, hours=None)

    def by_count(days: float) -> Callable[[int], list[str]]:
        def rank(today: int) -> list[str]:
            counts = Counter(node for node, day in faults if today - days < day <= today)
            return sorted(counts, key=lambda node: (-counts[node], node))

        return rank

    def lift(rank: Callable[[int], list[str]]) -> float:
        foretold = total = 0
        for today in range(FIRST_DAY, int(trace[-1]["event_time"]) - EVERY + 1, EVERY):
            worst, coming = rank(today)[:WORST], [node for node, day in faults if today < day <= today + EVERY]
            foretold, total = foretold + sum(node in worst for node in coming), total + len(coming)
        return foretold / total * NODES / WORST

    with tempfile.TemporaryDirectory() as folder:
        events = history.save(Path(folder) / "events.json")

        def by_smid(today: int) -> list[str]:
            until = datetime.fromtimestamp(START + today * DAY, UTC).isoformat()
            argv = [PROGRAM, "fleet", "lemons", "--json", "--from", events, "--until", until]
            return [node["name"] for node in json.loads(subprocess.check_output(argv))["nodes"]]

        ours = lift(by_smid)
    verdict = "met" if ours >= TARGET else "MISSED"
    print(f"the {WORST} worst nodes have {ours:.2f} times their share of the next faults; target {TARGET}: {verdict}")
    print(f"by a count of 28 days {lift(by_count(28)):.2f}, and of all time {lift(by_count(1000)):.2f}")


if __name__ == "__main__":
    main()
