"""When smid last spoke for each node, by the scorer's own clock, since a node's may be days off."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from ...cluster.kubernetes.leases import Beat
from ...model.findings import Verdict
from ...model.vitals import Vitals
from ..scoring.values import NodeInfo

# A silent node is in doubt within minutes. Its bad news is believed for longer, since a fault may be why it is silent.
FORGOTTEN_AFTER = 3600.0


class _Heard(NamedTuple):
    at: float
    stamp: float | None  # by the node's clock
    vitals: Vitals | None


class _Label(NamedTuple):
    health: Verdict | None
    since: float
    changed: bool  # under the scorer's eyes; otherwise it may be of any age


class Hearing:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._beats: dict[str, _Heard] = {}
        self._labels: dict[str, _Label] = {}

    def put_beat(self, beat: Beat, age: float = 0) -> None:
        """`age` is how long the API server has had it."""
        now, last = self._clock(), self._beats.get(beat.node)
        if last and last.stamp == beat.heard:
            at = last.at
        elif last or beat.heard is None:
            at = now - age
        else:  # never seen to move, so it is as old as either clock says
            at = min(now - age, beat.heard)
        vitals = beat.vitals
        if vitals and vitals.last_fault is not None and beat.heard is not None:
            vitals = replace(vitals, last_fault=vitals.last_fault + at - beat.heard)
        self._beats[beat.node] = _Heard(at, beat.heard, vitals)

    def drop_beat(self, name: str) -> None:
        if (beat := self._beats.pop(name, None)) and (label := self._labels.get(name)):
            self._labels[name] = label._replace(since=max(beat.at, label.since) if label.changed else beat.at)

    def put_label(self, name: str, health: Verdict | None) -> None:
        last = self._labels.get(name)
        if last and last.health is health:
            return
        self._labels[name] = _Label(health, self._clock(), changed=last is not None)
        if last and last.health is Verdict.FAULTY and (beat := self._beats.get(name)) and beat.vitals:
            # The label is newer than the GPUs' verdicts.
            gpus = tuple(replace(gpu, verdict=Verdict.HEALTHY) for gpu in beat.vitals.gpus)
            self._beats[name] = beat._replace(vitals=replace(beat.vitals, gpus=gpus))

    def drop_label(self, name: str) -> None:
        self._labels.pop(name, None)

    def believed(self, node: NodeInfo) -> NodeInfo:
        """The node with its vitals, or without them and without its verdict once they are too old."""
        beat, label = self._beats.get(node.name), self._labels[node.name]
        if beat is None and node.health is None:
            return node
        heard = label.since if beat is None else max(beat.at, label.since) if label.changed else beat.at
        oldest = self._clock() - FORGOTTEN_AFTER
        vitals = beat.vitals if beat and beat.at > oldest else None
        return replace(node, heard=heard, health=node.health if heard > oldest else None, vitals=vitals)
