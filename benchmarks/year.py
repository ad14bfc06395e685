"""A year of a fleet's faults, through the real decision code: `SMID_DATA=... python -m benchmarks.year`."""

import argparse
import sys
import time

from tests.simulation.year import TRACE, failures, figures, read_trace, replay

from .placement_data import data_folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cordoned", default="10%", help="the budget for cordons")
    parser.add_argument("--repairing", default="2%", help="the budget for disruptive repairs")
    budget, started = vars(parser.parse_args()), time.monotonic()
    year = replay(read_trace(data_folder() / TRACE), 400, 348, **budget)
    took = f"{time.monotonic() - started:.0f} s ({time.process_time():.0f} s of CPU)"
    for name, value in (figures(year) | {"run time": took}).items():
        print(f"{name:55} {value}")
    for kind, what in year.world.audit.violations[:20]:
        print(f"{kind}: {what}", file=sys.stderr)
    return int(any(failures(year).values()))


if __name__ == "__main__":
    sys.exit(main())
