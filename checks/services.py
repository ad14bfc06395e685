"""Services that the GPUs and the pods depend on, each only where this host needs it."""

from collections.abc import Iterator

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.gpu import Fabric
from smid.model.pci import Kind
from smid.model.reading import Unknown, value_or
from smid.model.snapshot import Service, ServiceName

_ADVICE = "Read its journal, then start it. If this host no longer needs it: disable its unit."


def _down(name: str, severity: Severity, summary: str, *, effect: str = "", cause: str = "driver-down") -> Reason:
    # The window outlasts a restart by systemd or by a package upgrade.
    return Reason(
        name, severity, Action.RESTART_SERVICE, summary, _ADVICE,
        after=30, boot_grace=True, effect=effect, symptom_of=(cause,) if cause else (),
    )  # fmt: skip


_REASONS = {
    ServiceName.FABRIC_MANAGER: _down(
        "fabric-manager-down",
        Severity.FAULTY,
        "Fabric Manager is not running, so new CUDA programs cannot start.",
        effect="fabric-down",
    ),
    ServiceName.PERSISTENCED: _down(
        "persistenced-down", Severity.DEGRADED, "nvidia-persistenced is not running, so GPUs are slow to start."
    ),
    ServiceName.IMEX: _down("imex-down", Severity.DEGRADED, "IMEX is not running, so NVLink cannot reach other nodes."),
    ServiceName.RUNTIME: _down(
        "container-runtime-down",
        Severity.FAULTY,
        "The container runtime is not running.",
        effect="runtime-down",
        cause="",
    ),
}


def _needed(seen: Seen, service: Service) -> bool:
    snapshot = seen.snapshot
    # An enabled unit alone proves nothing: images enable Fabric Manager on hosts where it has nothing to do.
    # Without a unit it ran in a container; with one that is now disabled, a person turned it off.
    established = service.name in seen.baseline.services and (service.enabled or service.unit is None)
    match service.name:
        case ServiceName.FABRIC_MANAGER:
            switches = any(not switch.passed_through for switch in snapshot.on_bus(Kind.NVSWITCH))
            fabric = any(isinstance(gpu.fabric, Fabric) for gpu in snapshot.gpus)
            # It cannot run without a working driver, whose absence is another check's to judge.
            return bool(snapshot.gpus) and (switches or (fabric and established))
        case ServiceName.IMEX:
            # Under Kubernetes it comes and goes with each job, so only a unit of the host counts.
            domain = any(isinstance(gpu.fabric, Fabric) and gpu.fabric.cluster_uuid for gpu in snapshot.gpus)
            return domain and service.enabled and established
        case ServiceName.PERSISTENCED:
            return seen.drives_gpus and (established or service.enabled)
        case _:
            kubelet = any(it.name is ServiceName.KUBELET and it.running for it in value_or(snapshot.services, ()))
            return (established and service.enabled) or (kubelet and (established or service.enabled))


@rule(*_REASONS.values())
def running(seen: Seen) -> Iterator[Finding]:
    blind = isinstance(seen.snapshot.pci, Unknown) or (seen.drives_gpus and not seen.snapshot.gpus)
    for service in seen.need(seen.snapshot.services) or ():
        if service.name not in _REASONS:
            continue
        # Only the GPUs can show that one of their services is no longer needed.
        in_doubt = blind and service.name is not ServiceName.RUNTIME
        if service.running or (not in_doubt and (service.name in seen.baseline.services or service.unit)):
            seen.judge(True, service.id)
        if not service.running and _needed(seen, service):
            yield _REASONS[service.name].on(service, service.unit or "")


CHECK = Check("services", "host", rules=(running,))
