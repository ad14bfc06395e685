"""The kubelet. A control plane that nobody can reach is not this node's fault."""

from collections.abc import Iterator

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.reading import Unknown, value_or
from smid.model.snapshot import Kubelet, NodeReport, ServiceName
from smid.model.text import span

from .services import turned_off

KUBELET = ServiceName.KUBELET.value

_STALE = 50  # seconds; the node controller's own patience, and five missed renewals

DOWN = Reason(
    "kubelet-down",
    Severity.FAULTY,
    Action.RESTART_SERVICE,
    "The kubelet fails its own health check.",
    "Read `journalctl -u kubelet`, then restart it.",
    after=30,
    boot_grace=True,
    local=True,
    symptom_of=("runtime-down",),
)
LEASE_STALE = Reason(
    "kubelet-lease-stale",
    Severity.FAULTY,
    Action.RESTART_SERVICE,
    "The API server answers smid, but the kubelet has stopped renewing its Lease.",
    "Read the kubelet's log for expired credentials or a stuck connection, then restart it.",
    after=60,  # after an outage of the control plane, every kubelet needs a while to come back
    boot_grace=True,
    symptom_of=("runtime-down",),
)
CUT_OFF = Reason(
    "kubelet-cut-off",
    Severity.DEGRADED,
    Action.NONE,
    "The API server answers smid, but not at the address that the kubelet uses.",
    "Check the local load balancer or proxy named in the kubelet's kubeconfig.",
    after=60,
    boot_grace=True,
)
CONTROL_PLANE = Reason(
    "control-plane-unreachable",
    Severity.INFO,
    Action.NONE,
    "The API server cannot be reached. That is not held against this node.",
    "Check the control plane and the network.",
)
FEWER_GPUS = Reason(
    "gpus-not-advertised",
    Severity.DEGRADED,
    Action.NONE,
    "The kubelet advertises fewer GPUs than answer.",
    "The device plugin keeps a GPU out after most Xids until it restarts. Restart its pod.",
    after=120,
    boot_grace=True,
    symptom_of=("gpu-down",),
)


def _meant_to_answer(seen: Seen, answer: str) -> bool:
    """A kubelet may be installed and turned off, or listen on a port that smid does not know."""
    service = seen.snapshot.service(ServiceName.KUBELET)
    if service not in value_or(seen.snapshot.services, ()) or "refused" not in answer.lower():
        return True
    if turned_off(seen, service) and not service.running:
        return False
    return seen.baseline.kubelet_answered or (service.enabled and not service.running)


@rule(DOWN)
def healthz(seen: Seen) -> Iterator[Finding]:
    kubelet = seen.need(seen.snapshot.kubelet)
    answer = seen.judge(kubelet.healthz, KUBELET) if kubelet else None
    if answer is not None and answer != "ok" and _meant_to_answer(seen, answer):
        yield DOWN.on(KUBELET, answer)


@rule(CUT_OFF, CONTROL_PLANE)
def api_path(seen: Seen) -> Iterator[Finding]:
    node, path = seen.snapshot.node, value_or(value_or(seen.snapshot.kubelet, Kubelet()).api_path, None)
    if path == "ok":
        seen.judge(path, KUBELET)
    if path not in (None, "ok") and isinstance(node, NodeReport):
        yield CUT_OFF.on(KUBELET, path or "")
    elif isinstance(node, Unknown) or path not in (None, "ok"):
        yield CONTROL_PLANE.on("", node.cause if isinstance(node, Unknown) else path or "")


@rule(LEASE_STALE)
def lease(seen: Seen) -> Iterator[Finding]:
    age = value_or(value_or(seen.snapshot.node, NodeReport()).lease_age, None)
    if age is not None:
        seen.judge(age, KUBELET)
        if age > _STALE:
            yield LEASE_STALE.on(KUBELET, f"last renewed {span(age)} ago")


@rule(FEWER_GPUS)
def advertised(seen: Seen) -> Iterator[Finding]:
    count = value_or(value_or(seen.snapshot.node, NodeReport()).advertised_gpus, None)
    if count is not None and seen.snapshot.gpus:
        seen.judge(count, "device-plugin")
        # A GPU under MIG is advertised by other names.
        whole = sum(gpu.mig is not True for gpu in seen.snapshot.gpus)
        # After a move to DRA, the kubelet goes on advertising the old name with none.
        if count < whole and (count or not seen.snapshot.dra):
            yield FEWER_GPUS.on("device-plugin", f"{count} of {whole}")


CHECK = Check("kubelet", "host", rules=(healthz, api_path, lease, advertised))
