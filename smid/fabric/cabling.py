"""Finds the hosts that are cabled unlike the others on their leaf."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import TypeVar

from ..model.text import counted, listed
from .hosts import Cable
from .tree import Leaf, Miscabled

_T = TypeVar("_T", bound=Hashable)


def miscabled(leaves: list[Leaf], hosts: Mapping[str, list[Cable]]) -> Iterator[Miscabled]:
    """Switches go by name here. Only a majority sets a norm: of two hosts that differ, neither is blamed."""
    leaf_of = {switch: leaf.name for leaf in leaves for switch in leaf.switches}
    for leaf in leaves:
        counts = {host: Counter(cable.switch for cable in hosts[host]) for host in leaf.hosts}
        usual = _usual_counts(list(counts.values()))
        expected = sorted(switch for switch, count in usual.items() if count)
        rails = _usual_rails([hosts[host] for host in leaf.hosts])
        for host, has in counts.items():
            notes = []
            if missing := [switch for switch in expected if switch not in has]:
                notes.append(f"no cable to {listed(missing)}")
            for switch, count in sorted(has.items()):
                if not usual.get(switch) and leaf_of.get(switch, leaf.name) != leaf.name:
                    notes.append(f"{counted(count, 'cable')} to {switch}, which is in leaf {leaf_of[switch]}")
                elif usual.get(switch, count) != count:
                    notes.append(f"{counted(count, 'cable')} to {switch}, where its neighbours have {usual[switch]}")
            notes = notes or [
                f"{device} is on {listed(switches)}, its neighbours' on {listed(rails[device])}"
                for device, switches in sorted(_rails(hosts[host]).items())
                if rails.get(device, switches) != switches
            ]
            if notes:
                yield Miscabled(host, leaf.name, "; ".join(notes))


def _usual_counts(hosts: list[Counter[str]]) -> dict[str, int]:
    """For each switch, how many cables most hosts have to it."""
    votes: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for has in hosts:
        for switch, count in has.items():
            votes[switch][count] += 1
    for tally in votes.values():
        tally[0] = len(hosts) - tally.total()
    return _majorities(votes)


def _usual_rails(hosts: list[list[Cable]]) -> dict[str, tuple[str, ...]]:
    """For each adapter, where most hosts have it. Two swapped cables change no count, but cross the rails."""
    votes: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for cables in hosts:
        for device, switches in _rails(cables).items():
            votes[device][switches] += 1
    return _majorities(votes)


def _rails(cables: list[Cable]) -> dict[str, tuple[str, ...]]:
    devices = {cable.device for cable in cables if cable.device}
    return {device: tuple(sorted(cable.switch for cable in cables if cable.device == device)) for device in devices}


def _majorities(votes: Mapping[str, Counter[_T]]) -> dict[str, _T]:
    return {key: value for key, tally in votes.items() for value, n in tally.most_common(1) if 2 * n > tally.total()}
