"""The real daemon around a simulated host and scheduler."""

from collections.abc import Callable
from dataclasses import replace

from ..cluster.base import Workload
from ..cluster.standalone import Standalone
from ..daemon.service import Daemon
from ..daemon.wiring import Parts
from ..extensions.remediations import load_remediations
from ..health.catalog import Catalog
from ..host.local import LocalHost
from ..model.diagnosis import Diagnosis, GpuDiagnosis, Level, Progress, Result
from ..model.findings import Verdict
from ..model.gpu import Remap
from ..model.pci import Kind
from ..model.settings import Settings
from ..model.state import State
from ..repair.remediation import Job
from .host import SimulatedHost


class SimulatedScheduler(Standalone):
    """Its pods leave when they are evicted."""

    def __init__(self, host: SimulatedHost) -> None:
        super().__init__(host.root)
        self._host = host
        self._pods = [Workload("pod ml/llm-pretrain-17", uses_gpu=True)]

    def workloads(self) -> list[Workload]:
        return self._pods

    def evict(self, work: list[Workload], why: str) -> list[Workload]:
        self._pods = []
        for gpu in (gpu for gpu in self._host.gpus if gpu.pci in why):
            self._host.change(gpu.index, utilization=0, memory_used=0, power=71.0, temperature=34)
        return [replace(pod, stopping=True) for pod in work]


def simulated_parts(host: SimulatedHost) -> Callable[[Catalog, State], Parts]:
    def reset_gpu(job: Job) -> str:
        job.close_nvml()
        job.sleep(0.5)
        host.reset(job.target.subject)
        return f"reset {job.target.uuid}"

    def gpu_test(job: Job) -> str:
        """Loads the repaired GPU, whose neighbours have jobs, and passes it if the reset has mended it."""
        gpu = next(gpu for gpu in host.gpus if gpu.pci == job.target.subject)
        host.change(gpu.index, utilization=100, power=671.0)
        job.sleep(1)
        host.change(gpu.index, utilization=0, power=71.0)
        verdict = Verdict.FAULTY if isinstance(gpu.remap, Remap) and gpu.remap.pending else Verdict.HEALTHY
        results = tuple(Result(name=name, status=verdict) for name in ("memory", "fp32", "tensor-bf16", "sustained"))
        tested = GpuDiagnosis(pci=gpu.pci, uuid=gpu.uuid, verdict=verdict, tests=results)
        job.report_test(Progress(1, "", Diagnosis(verdict=verdict, level=Level.QUICK, seconds=1, gpus=(tested,))))
        return "tested the GPU"

    def make(catalog: Catalog, state: State) -> Parts:
        real = load_remediations(catalog.settings)
        # The steps that only talk to the scheduler are the real ones. Of those that touch a host, two are simulated.
        remedies = {name: remedy for name, remedy in real.items() if remedy.action is None}
        remedies["reset-gpu"] = replace(real["reset-gpu"], run=reset_gpu, preflight=None)
        remedies["gpu-test"] = replace(real["gpu-test"], run=gpu_test)
        return Parts(host, SimulatedScheduler(host), remedies)

    return make


def has_accelerator(settings: Settings) -> bool:
    host = LocalHost(settings.host)
    snapshot = host.snapshot()
    host.close_nvml()
    return bool(snapshot.gpus or snapshot.on_bus(Kind.GPU, Kind.NPU))


def stand_in_service(read_settings: Callable[[], Settings]) -> Daemon:
    def contained() -> Settings:
        """Nothing simulated may reach a real cluster, or be remembered as this host's hardware."""
        settings = read_settings()
        state_dir = settings.state_dir / "simulated"
        return Settings(node_name="simulated", state_dir=state_dir, socket=settings.socket, metrics=settings.metrics)

    return Daemon(contained, simulated_parts(SimulatedHost()))
