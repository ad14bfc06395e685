"""Restart one of the host's own services. The node is not drained for it."""

from smid.host.processes.holders import gpu_users
from smid.model.findings import Action
from smid.model.reading import value_or
from smid.model.snapshot import Service, ServiceName
from smid.model.text import listed
from smid.repair.remediation import Job, Remediation, Skipped

from .commands import ask, change, need

_UNDER_JOBS = (ServiceName.FABRIC_MANAGER, ServiceName.IMEX)  # jobs depend on the state that these keep


def preflight(job: Job) -> None:
    service, unit = _service(job)
    need(job, "systemctl")
    # The snapshot may be old, so systemd is asked too.
    at_stake = gpu_users(job.root) if service.name in _UNDER_JOBS else []
    if at_stake and (service.running or ask(job, "systemctl", "is-active", unit).status == 0):
        raise Skipped(f"restarting {service.name} while it runs would break {listed(at_stake)}")


def restart(job: Job) -> str:
    _, unit = _service(job)
    ask(job, "systemctl", "reset-failed", unit)  # systemd refuses to start a unit that has failed too often
    change(job, "systemctl", "restart", unit, timeout=180)
    return f"restarted {unit}"


def _service(job: Job) -> tuple[Service, str]:
    name = job.target.subject
    service = next((each for each in value_or(job.snapshot.services, ()) if each.name == name), None)
    if service is not None and service.containerized:
        raise Skipped(f"{name} belongs to a container")
    if service is None or service.unit is None:
        raise Skipped(f"{name} has no systemd unit on this host")
    return service, service.unit


REMEDIATION = Remediation(
    "restart-service", restart, deadline=240, action=Action.RESTART_SERVICE, kinds=("service",), preflight=preflight
)
