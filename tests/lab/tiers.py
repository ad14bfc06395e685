"""Which tests need the lab, how long the soaks are, and in what order workers take them.

A test is marked `lab` by the fixtures that it uses, so there is no list to keep.
"""

import os
from collections import defaultdict

import pytest

from tests.lab import install

FREE = {"tests.lab.data"}  # its fixture starts and downloads nothing
WEIGHTS = {"lab": 1, "slow": 5, "soak": 5}


def length(*, usual: int, soak: int) -> int:
    """How much of something a long test does: more under `make soak`."""
    return soak if os.environ.get("SMID_SOAK") else usual


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-lab", action="store_true", help="skip a test when it asks for a program of the lab")


def pytest_configure(config: pytest.Config) -> None:
    install.closed = config.getoption("no_lab")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    for item in items:
        homes = {fixtures[-1].func.__module__ for fixtures in item._fixtureinfo.name2fixturedefs.values()}
        if any(home.startswith("tests.lab.") for home in homes - FREE):
            item.add_marker(pytest.mark.lab)
    if hasattr(config, "workerinput"):
        _share_out(items)


def _share_out(items: list[pytest.Function]) -> None:
    """Gives a worker a file at a time, the heaviest first. The search engine is slow to start, so one has its tests."""
    groups = defaultdict(list)
    for item in items:
        group = "search" if "search" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
        groups[group].append(item)

    def weight(group: list[pytest.Function]) -> int:
        return sum(WEIGHTS.get(mark.name, 0) for item in group for mark in item.iter_markers())

    items[:] = [item for group in sorted(groups.values(), key=weight, reverse=True) for item in group]
