"""Gets the DaemonSets' pods that hold a GPU out of the way: by the GPU Operator's labels, or else by eviction."""

from collections.abc import Sequence

from smid.cluster.base import PAUSED_BY_SMID, Client, Clients
from smid.host.processes.holders import DRA_PLUGINS, FABRIC_MANAGER, NVIDIA_FILES, PERSISTENCED, Holder, holders
from smid.model.repair import Undo
from smid.model.text import listed
from smid.repair.remediation import Failed, Job

from .commands import linger
from .drain import evict, keep_all_work_off

_TIMEOUT = 300
_DRA_LABEL = "nvidia.com/gpu.deploy.dra-driver"
# The one offers a GPU again only after a restart. The other opens every GPU for a moment, once a minute.
_ALWAYS = {"nvidia.com/gpu.deploy.device-plugin", "nvidia.com/gpu.deploy.gpu-feature-discovery"}


def obstacles(job: Job) -> dict[str, str]:
    """For each DaemonSet's pod, as `Holder.owner` names it: why smid cannot move it, or nothing if it can."""
    if (clients := job.cluster.clients) is None:
        return {}
    labels, drivers = clients.labels(), _drivers(job)

    def obstacle(client: Client) -> str:
        if _owner(client) in drivers:
            return f"{client.pod.name} runs the driver"
        return f"{client.pod.name} {client.fixed}" if client.fixed and not client.labels & labels.keys() else ""

    return {_owner(client): obstacle(client) for client in clients.pods()}


def stop_pods(job: Job, holding: list[Holder], *, every_client: bool) -> None:
    """Those that do not tolerate smid's taint come back when the node is released."""
    if (clients := job.cluster.clients) is None:
        return
    labels, pods, owners = clients.labels(), clients.pods(), {holder.owner for holder in holding} - _drivers(job)
    in_the_way = [client for client in pods if _owner(client) in owners]
    wanted = _ALWAYS.union(*(client.labels for client in in_the_way))
    labels = {label: value for label, value in labels.items() if every_client or label in wanted}
    to_evict = [client for client in in_the_way if not client.fixed]
    # No pod with a claim can end once the DRA plugin has gone.
    plugins = {holder.owner for holder in holding if holder.name in DRA_PLUGINS}
    late = {_DRA_LABEL}.union(*(client.labels for client in pods if _owner(client) in plugins))
    for last in (False, True):
        paused = {label: value for label, value in labels.items() if (label in late) is last}
        _stop(job, clients, paused, {client.pod.uid for client in to_evict if (_owner(client) in plugins) is last})


def _stop(job: Job, clients: Clients, labels: dict[str, str], uids: set[str]) -> None:
    def left() -> Sequence[str]:
        pods = clients.pods()
        evicted = evict(job, [client.pod for client in pods if client.pod.uid in uids]) if uids else []
        paused = [client.pod for client in pods if client.labels & labels.keys()]
        return [f"{pod.name} ({pod.obstacle})" if pod.obstacle else pod.name for pod in paused + evicted]

    job.sleep()
    if labels:
        job.remember(Undo("bring back the GPU Operator's pods", labels=labels))
        job.cluster.set_labels(dict.fromkeys(labels, PAUSED_BY_SMID))
    if uids:
        keep_all_work_off(job)  # only the node's taint keeps a DaemonSet from making the pod again
    if (labels or uids) and (pods := linger(job, left, _TIMEOUT)):
        raise Failed(f"the GPU's clients did not stop: {listed(pods)}")


def _drivers(job: Job) -> set[str]:
    """Whoever runs the driver's own daemons may unload the driver as it ends."""
    return {each.owner for each in holders(job.root, NVIDIA_FILES) if each.name in (FABRIC_MANAGER, PERSISTENCED)}


def _owner(client: Client) -> str:
    return f"pod {client.pod.uid}"
