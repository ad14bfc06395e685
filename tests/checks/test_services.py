import pytest

from smid.model.gpu import DriverState, Fabric, FabricState, Nvidia
from smid.model.snapshot import Service, ServiceName
from tests.health.bench import Bench

MANAGER = ServiceName.FABRIC_MANAGER
IN_DOMAIN = Fabric(state=FabricState.COMPLETED, cluster_uuid="c1", clique=1)


def unit(name, running=False, enabled=True):
    return (Service(name=name, running=running, unit=f"{name}.service", enabled=enabled),)


@pytest.mark.parametrize("name", [MANAGER, ServiceName.IMEX])
def test_lesson_15_fabric_services_are_not_needed_without_a_fabric(name):
    assert Bench().set(services=unit(name, running=True)).normal().set(services=unit(name)).look(600).found == []


@pytest.mark.parametrize("services", [unit(MANAGER), (Service(name=MANAGER),)])
def test_lesson_15_fabric_manager_is_needed_with_an_nvswitch(services):
    bench = Bench().add_switch().set(services=services).look(30)
    assert bench.found == [("fabric-manager-down", MANAGER, "faulty")]
    assert bench.set(services=(Service(name=MANAGER, running=True, containerized=True),)).look().found == []


@pytest.mark.parametrize("state", [DriverState.NO_LIBRARY, DriverState.NOT_LOADED, DriverState.MISMATCH])
def test_lesson_16_fabric_manager_is_not_missed_before_there_is_a_working_driver(state):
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
