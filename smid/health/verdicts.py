"""From incidents and what could be read, to the verdicts of checks, GPUs and the node."""

from collections.abc import Iterable, Set

from ..model.findings import Severity, Verdict, rank
from ..model.gpu import Gpu, Nvidia
from ..model.incident import Key
from ..model.pci import Kind, pci_of
from ..model.reading import Unknown, Unsupported, value_or
from ..model.snapshot import Npu
from ..model.status import CheckStatus, GpuStatus, Status
from ..model.text import headline
from . import history
from .check import Check
from .engine import Health


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=rank, default=Verdict.UNSUPPORTED)


def verdict_of(health: Health, without: Set[Key] = frozenset()) -> Verdict:
    """`without` names signals to leave out."""
    return _verdict(health, [_check_status(health, check, without) for check in health.catalog.checks], without)


def _verdict(health: Health, checks: list[CheckStatus], without: Set[Key] = frozenset()) -> Verdict:
    counted = [check.status for check in checks if not (check.advisory and check.status is Verdict.UNKNOWN)]
    signals = [signal.severity.verdict for _, signal in health.incidents.signals() if signal.key not in without]
    return worst([Verdict.HEALTHY, *counted, *signals])


def status_of(health: Health, source: str) -> Status:
    settings, nvidia = health.catalog.settings, value_or(health.snapshot.nvidia, None)
    checks = [_check_status(health, check) for check in health.catalog.checks]
    reports = [incident.report() for incident in health.incidents.open]
    return Status(
        verdict=_verdict(health, checks),
        source=source,
        node=settings.node_name,
        mode=settings.mode,
        time=health.snapshot.time,
        driver=nvidia.driver_version if nvidia else None,
        cuda=nvidia.cuda_version if nvidia else None,
        gpus=_gpu_statuses(health),
        checks=checks,
        incidents=sorted(reports, key=lambda report: -rank(report.severity)),
    )


def _check_status(health: Health, check: Check, without: Set[Key] = frozenset()) -> CheckStatus:
    judgements = health.judgements.get(check.name, [])
    causes = [headline(subject, cause) for judgement in judgements for subject, cause in judgement.unknown.items()]
    causes += [
        headline(subject, f"{reason} does not count while {waiting.excuse}")
        for (name, reason, subject), waiting in health.waiting.items()
        if name == check.name and waiting.excuse and waiting.finding.severity is Severity.FAULTY
    ]
    looked = any(judgement.judged for judgement in judgements)
    if health.rests(check):
        causes = [f"suspended: {health.suspended}"]
    elif not check.rules and (check.area != "gpu" or _has_gpus(health)):
        # A check that has nothing but the log is as good as the log's reader.
        kernel_log = health.snapshot.kernel_log
        causes += [kernel_log.cause] if isinstance(kernel_log, Unknown) else []
        looked = not isinstance(kernel_log, Unsupported)
    verdicts = [
        signal.severity.verdict
        for _, signal in health.incidents.signals()
        if signal.check == check.name and signal.key not in without
    ]
    if causes or looked:
        verdicts.append(Verdict.UNKNOWN if causes else Verdict.HEALTHY)
    findings = [finding for judgement in judgements for finding in judgement.findings]
    findings += [history.shown(fault) for fault in health.state.this_boot.history if fault.check == check.name]
    return CheckStatus(
        name=check.name,
        status=worst(verdicts),
        area=check.area,
        detail=causes[0] if causes else "",
        notes=[finding.headline for finding in findings if finding.severity is Severity.INFO],
        advisory=check.advisory,
    )


def _has_gpus(health: Health) -> bool:
    passed = {device.id for device in health.snapshot.on_bus(Kind.GPU) if device.passed_through}
    return any(part.id not in passed for part in health.state.baseline.of_kind(Kind.GPU))


def _gpu_statuses(health: Health) -> list[GpuStatus]:
    snapshot = health.snapshot
    blamed: dict[str, list[Verdict]] = {}
    for incident, signal in health.incidents.signals():
        if signal.reason.effect or not incident.explains(signal):
            blamed.setdefault(signal.subject, []).append(signal.severity.verdict)
    for check in health.catalog.checks:
        for judgement in () if check.advisory else health.judgements.get(check.name, ()):
            for subject in judgement.unknown:
                blamed.setdefault(subject, []).append(Verdict.UNKNOWN)

    rows = {
        device.id: _vitals(device, worst([Verdict.HEALTHY, *blamed.get(device.id, [])]))
        for device in snapshot.accelerators
    }
    on_bus = {device.id: device for device in snapshot.on_bus(Kind.GPU)}
    for part in health.state.baseline.of_kind(Kind.GPU, Kind.NPU):
        if part.id in rows:
            continue
        device = on_bus.get(part.id)
        if device and device.passed_through:
            verdict, note = Verdict.UNSUPPORTED, "passed to a virtual machine"
        elif device and snapshot.gpus and part.id not in blamed and not part.uuid and device.driver != "nvidia":
            verdict, note = Verdict.UNSUPPORTED, "not under NVIDIA's driver"
        else:
            verdict, note = Verdict.UNKNOWN, "no answer" if device or part.kind is Kind.NPU else "not on the bus"
            if isinstance(snapshot.nvidia, Nvidia) and not snapshot.gpus and snapshot.nvidia.detail:
                note = f"NVML: {snapshot.nvidia.state}"
        rows[part.id] = GpuStatus(
            id=part.id,
            index=None,
            pci=pci_of(part.id) or part.id,
            uuid=part.uuid,
            name=part.name,
            verdict=worst([verdict, *blamed.get(part.id, [])]),
            note=note,
        )
    for gpu in snapshot.nvidia.unread if isinstance(snapshot.nvidia, Nvidia) else ():
        if gpu.pci and gpu.pci not in rows:  # a capture from nvidia-smi has no bus to know it by
            verdict = worst([Verdict.UNKNOWN, *blamed.get(gpu.pci, [])])
            rows[gpu.pci] = GpuStatus(
                id=gpu.pci, index=gpu.index, pci=gpu.pci, uuid=None, name="", verdict=verdict, note="no answer"
            )
    return [rows[id] for id in sorted(rows)]


def _vitals(device: Gpu | Npu, verdict: Verdict) -> GpuStatus:
    return GpuStatus(
        id=device.id,
        index=device.index,
        pci=device.pci,
        uuid=device.uuid if isinstance(device, Gpu) else device.serial,
        name=device.name,
        verdict=verdict,
        temperature=value_or(device.temperature, None),
        power=value_or(device.power, None),
        power_limit=value_or(device.power_limit, None) if isinstance(device, Gpu) else None,
        memory_used=value_or(device.memory_used, None),
        memory_total=value_or(device.memory_total, None),
        utilization=value_or(device.utilization, None),
    )
