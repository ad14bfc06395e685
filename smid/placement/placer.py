"""Jobs by name, placed and released on a fleet: what `smid place` answers."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from ..model.errors import SmidError
from ..model.text import printable
from .files import JobSpec, Release, numbered_lines, read_line
from .scoring.explain import fragmentation, opinions
from .scoring.fleet import Fleet
from .scoring.gangs import NoRoom, place
from .scoring.values import Demand, PodHold, Policy, Topology

Answer = dict[str, Any]


class Placer:
    def __init__(self, fleet: Fleet, policy: Policy = Policy.HYBRID, explain: bool = False) -> None:
        self.fleet = fleet
        self._policy = policy
        self._explain = explain
        self._pods: dict[str, int] = {}

    def place(self, job: JobSpec) -> Answer:
        if job.name in self._pods:
            raise SmidError(f"job {printable(job.name)} is placed already; release it first")
        demand = job.demand(self._policy)
        if not self._oversized(demand):
            self.fleet.workload.see(demand)
        why: Answer = {}
        if self._explain:
            why = {"nodes": opinions(self.fleet, demand), "fragmentation": fragmentation(self.fleet)}
        try:
            keys = [(job.name, pod) for pod in range(job.pods)]
            holds = place(self.fleet, demand, keys, job.topology or Topology.NONE)
        except NoRoom as error:
            answer: Answer = {"name": job.name, "placed": False, "reason": str(error)}
        else:
            self._pods[job.name] = job.pods
            answer = {"name": job.name, "placed": True, "pods": [_pod(hold) for hold in holds]}
        return answer | why

    def release(self, name: str) -> Answer:
        if name not in self._pods:
            raise SmidError(f"no job named {printable(name)} is placed")
        for pod in range(self._pods.pop(name)):
            self.fleet.release((name, pod))
        return {"released": name}

    def answers(self, stream: BinaryIO) -> Iterator[Answer]:
        """One for each line that is not blank. The next line is read only once this one's answer is taken."""
        for number, line in numbered_lines(stream):
            try:
                request = read_line(line)
                answer = self.release(request.release) if isinstance(request, Release) else self.place(request)
            except SmidError as error:
                answer = {"error": str(error), "line": number}
            yield answer

    def _oversized(self, demand: Demand) -> bool:
        """Most likely a slip, such as bytes for MiB, from which the workload must learn nothing."""
        return bool(
            demand.gpus > self.fleet.room.shape[1]
            or demand.cpu_milli > self.fleet.cpu_total.max(initial=0)
            or demand.memory_mib > self.fleet.memory_total.max(initial=0)
        )


def _pod(hold: PodHold) -> Answer:
    return {"node": hold.node, "gpus": [at for at, _ in hold.seats]}
