import pytest
from msgspec.structs import replace

from smid.model.gpu import DriverState, Fabric, FabricState, Nvidia
from smid.model.snapshot import Kubelet, Service, ServiceName
from tests.health.bench import Bench

MANAGER = ServiceName.FABRIC_MANAGER
IN_DOMAIN = Fabric(state=FabricState.COMPLETED, cluster_uuid="c1", clique=1)


def unit(name, running=False, enabled=True):
    return (Service(name=name, running=running, unit=f"{name}.service", enabled=enabled),)


@pytest.mark.parametrize("name", [MANAGER, ServiceName.IMEX])
def test_fabric_services_are_not_needed_without_a_fabric(name):
    assert Bench().set(services=unit(name, running=True)).normal().set(services=unit(name)).look(600).found == []


@pytest.mark.parametrize("services", [unit(MANAGER), (Service(name=MANAGER),)])
def test_fabric_manager_is_needed_with_an_nvswitch(services):
    bench = Bench().add_switch().set(services=services).look(30)
    assert bench.found == [("fabric-manager-down", MANAGER, "faulty")]
    assert bench.set(services=(Service(name=MANAGER, running=True, containerized=True),)).look().found == []


@pytest.mark.parametrize("state", [DriverState.NO_LIBRARY, DriverState.NOT_LOADED, DriverState.MISMATCH])
def test_fabric_manager_is_not_missed_before_there_is_a_working_driver(state):
    bench = Bench().add_switch().set(nvidia=Nvidia(state=state), services=unit(MANAGER)).look(600)
    assert bench.verdict != "faulty"


@pytest.mark.parametrize(
    ("name", "severity"),
    [(MANAGER, "faulty"), ("persistenced", "degraded"), ("imex", "degraded"), ("container-runtime", "faulty")],
)
def test_a_service_that_ran_is_missed_unless_it_restarts_or_is_disabled(name, severity):
    name = ServiceName(name)
    bench = Bench().gpus(fabric=IN_DOMAIN).set(services=unit(name, running=True)).normal()
    assert bench.set(services=unit(name)).look(10).mend().look().said("incident-opened") == []
    down = [(f"{name}-down", name, severity)]
    assert bench.set(services=unit(name)).look(30).found == down
    answering = bench.snapshot.nvidia
    assert bench.set(nvidia=Nvidia(state=DriverState.CRASHED)).look(60).found == down
    assert bench.set(nvidia=answering, services=unit(name, enabled=False)).look().found == []


def test_a_service_that_ran_in_a_container_is_missed_too():
    name = ServiceName.PERSISTENCED
    bench = Bench().set(services=(Service(name=name),)).look(60)
    assert bench.found == []
    bench.set(services=(Service(name=name, running=True, containerized=True),)).look()
    assert bench.set(services=(Service(name=name),)).look(30).found == [("persistenced-down", name, "degraded")]


def on_eks(running):
    services = unit(ServiceName.KUBELET, running, enabled=False) + unit(ServiceName.RUNTIME, running, enabled=False)
    return {"services": services, "kubelet": Kubelet(healthz="ok" if running else "connection refused")}


def test_services_that_ran_without_being_enabled_are_missed():
    (incident,) = Bench().set(**on_eks(True)).normal().restart().set(**on_eks(False)).look(40).status.incidents
    assert (incident.severity, set(incident.reasons)) == ("faulty", {"container-runtime-down", "kubelet-down"})


def test_masking_turns_off_a_service_that_was_never_enabled():
    bench = Bench().set(**on_eks(True)).normal().set(**on_eks(False))
    masked = tuple(replace(it, unit=None, masked=True) for it in bench.snapshot.services)
    assert bench.set(services=masked).look(600).found == []


@pytest.mark.parametrize(("name", "severity"), [("NVIDIA B200", "faulty"), ("NVIDIA GB200", "degraded")])
def test_an_hgx_blackwell_that_never_joins_its_fabric_is_faulty(name, severity):
    bench = Bench().gpus(name=name, fabric=Fabric(state=FabricState.IN_PROGRESS)).look(120)
    assert bench.found == [("fabric-unregistered", "fabric", severity)]


def test_on_an_hgx_blackwell_fabric_manager_is_needed_unless_the_gpus_join_without_it():
    bench = Bench().gpus(name="NVIDIA B300 SXM6 AC", fabric=IN_DOMAIN).set(services=unit(MANAGER)).look(120)
    assert bench.found == []
    assert bench.gpus(fabric=Fabric(state=FabricState.IN_PROGRESS)).look(120).found[0][0] == "fabric-manager-down"


def test_the_subnet_manager_is_missed_where_it_ran():
    bench = Bench().gpus(fabric=IN_DOMAIN).set(services=unit(ServiceName.NVLSM)).look(600)
    bench.set(services=unit(ServiceName.NVLSM, running=True)).normal().set(services=unit(ServiceName.NVLSM))
    assert bench.look(40).found == [("nvlsm-down", "nvlsm", "degraded")]
