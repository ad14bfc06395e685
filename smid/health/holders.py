"""Who has each GPU, and on whose behalf. It outlasts the processes, which a fault often ends at once."""

import re
from collections.abc import Iterable

from ..model.snapshot import Snapshot, Tenant, Use

_PID = re.compile(r"\bpid='?(\d{1,9})\b")
_TENANTS_KEPT = 256


class Holders:
    def __init__(self) -> None:
        self._uses: dict[str, list[Use]] = {}  # by GPU
        self._tenants: dict[str, Tenant] = {}  # by workload, the longest unseen first

    def update(self, snapshot: Snapshot) -> None:
        if not isinstance(snapshot.uses, tuple):
            return
        # A GPU that has just died lists no processes, and they are the very ones that it hit.
        for id in {device.id for device in snapshot.accelerators} | {use.gpu for use in snapshot.uses}:
            self._uses[id] = [use for use in snapshot.uses if use.gpu == id]
        for use in snapshot.uses:
            known = self._tenants.pop(use.holder, use.tenant)
            self._tenants[use.holder] = known if use.tenant == Tenant() else use.tenant
        while len(self._tenants) > _TENANTS_KEPT:
            del self._tenants[next(iter(self._tenants))]

    def hit_by(self, subject: str) -> set[str]:
        """Whom a fault hits. One of a NIC, the driver or the host hits everything that runs on it."""
        held = [self._uses[subject]] if subject in self._uses else self._uses.values()
        return {use.holder for uses in held for use in uses}

    def of_pid(self, gpu: str, line: str) -> set[str] | None:
        """The owner of the process that a line about a GPU names. None if only a new reading can tell."""
        pid = _PID.search(line)
        uses = (use for use in self._uses.get(gpu, ()) if pid and int(pid[1]) in (one.pid for one in use.processes))
        return {use.holder for use in uses} or (None if gpu in self._uses else set())

    def behind(self, gpu: str, line: str) -> set[str]:
        """Whom a line about a GPU concerns: the owner of its pid, or else the GPU's only holder."""
        uses = self._uses.get(gpu, ())
        return {use.holder for use in uses} if len(uses) < 2 else self.of_pid(gpu, line) or set()

    def facts(self, workloads: Iterable[str]) -> dict[str, list[str]]:
        """The fields by which events are grouped. A team is the account, or else the namespace, or else the user."""
        found: dict[str, set[str]] = {name: set() for name in ("namespaces", "owners", "queues", "accounts", "teams")}
        for workload in workloads:
            tenant, namespace = self._tenants.get(workload, Tenant()), namespace_of(workload)
            team = tenant.account or namespace or tenant.owner.removeprefix("user ")
            for values, value in zip(
                found.values(), (namespace, tenant.owner, tenant.queue, tenant.account, team), strict=True
            ):
                values.add(value)
        return {name: sorted(values - {""}) for name, values in found.items()}


def namespace_of(name: str) -> str:
    """Of "pod ml/train-0", or of its owner."""
    return name.partition(" ")[2].rpartition("/")[0]
