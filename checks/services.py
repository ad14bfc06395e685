"""Services that the GPUs and the pods depend on, each only where this host needs it."""

from collections.abc import Iterator

from smid.health.check import Check, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.gpu import Fabric, FabricState
from smid.model.reading import Unknown
from smid.model.snapshot import Service, ServiceName

from .nvlink import drives_switches, on_switch_board

_ADVICE = "Read its journal, then start it. If this host no longer needs it: disable or mask its unit."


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
    ServiceName.NVLSM: Reason(
        "nvlsm-down",
        Severity.DEGRADED,
        Action.NONE,
        "The NVLink subnet manager is not running, so a GPU that is reset cannot join the fabric again.",
        "Read /var/log/nvlsm.log. Restart Fabric Manager's unit, which starts it, when the node is idle.",
        after=30,
        boot_grace=True,
        symptom_of=("driver-down", "fabric-down"),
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


def turned_off(seen: Seen, service: Service) -> bool:
    """By a person. A unit that ran and was never enabled is started by something else, as on EKS."""
    disabled = service.unit is not None and not service.enabled and seen.baseline.enabled.get(service.id, True)
    return service.masked or disabled


def _established(seen: Seen, service: Service) -> bool:
    # An enabled unit alone proves nothing: images enable Fabric Manager on hosts where it has nothing to do.
    return service.name in seen.baseline.services and not turned_off(seen, service)


def _needed(seen: Seen, service: Service) -> bool:
    snapshot, established = seen.snapshot, _established(seen, service)
    fabrics = [gpu.fabric for gpu in snapshot.gpus if isinstance(gpu.fabric, Fabric)]
    match service.name:
        case ServiceName.FABRIC_MANAGER:
            # The GPUs of a guest may have joined through a Fabric Manager outside it.
            awaited = on_switch_board(seen) and any(fabric.state is not FabricState.COMPLETED for fabric in fabrics)
            wanted = established or (awaited and service.unit is not None)
            # It cannot run without a working driver, whose absence is another check's to judge.
            return bool(snapshot.gpus) and (drives_switches(seen) or (bool(fabrics) and wanted))
        case ServiceName.NVLSM:
            return bool(fabrics) and established
        case ServiceName.IMEX:
            # Under Kubernetes it comes and goes with each job, so only a unit of the host counts.
            return any(fabric.cluster_uuid for fabric in fabrics) and service.enabled and established
        case ServiceName.PERSISTENCED:
            # A unit that is not enabled is udev's, which stops it when it is not needed.
            return seen.drives_gpus and (service.enabled or (established and service.unit is None))
        case _:
            kubelet = snapshot.service(ServiceName.KUBELET)
            pods = kubelet.running or _established(seen, kubelet)
            return (established and service.enabled) or (pods and (established or service.enabled))


@rule(*_REASONS.values())
def running(seen: Seen) -> Iterator[Finding]:
    blind = isinstance(seen.snapshot.pci, Unknown) or (seen.drives_gpus and not seen.snapshot.gpus)
    for service in seen.need(seen.snapshot.services) or ():
        if service.name not in _REASONS:
            continue
        # Only the GPUs can show that one of their services is no longer needed.
        in_doubt = blind and service.name is not ServiceName.RUNTIME
        namesake = service.transient and service.containerized and service.name in seen.baseline.services
        runs = service.running and not namesake
        if runs or (not in_doubt and (service.name in seen.baseline.services or service.unit)):
            seen.judge(True, service.id)
        if not runs and _needed(seen, service):
            yield _REASONS[service.name].on(service, service.unit or "")


CHECK = Check("services", "host", rules=(running,))
