from smid.demo.host import NICS
from smid.model.gpu import DriverState, Nvidia
from smid.model.snapshot import Module, Operators, Service, ServiceName
from tests.health.bench import Bench


def without_driver(bench):
    return bench.unload("nvidia", "nvidia_uvm").set(nvidia=Nvidia(state=DriverState.NOT_LOADED))


def test_a_driver_that_was_loaded_and_is_gone_is_one_incident():
    bench = without_driver(Bench().normal()).look(20)
    assert bench.found == [("nvidia-module-missing", "nvidia", "faulty")]
    assert bench.mend().look().found == []


def test_a_driver_that_was_never_loaded_causes_no_action():
    bench = without_driver(Bench()).look(600)
    assert [(it.reason, it.action) for it in bench.status.incidents] == [("driver-not-loaded", "none")]
    assert bench.verdict == "unknown"


def test_a_driver_container_is_given_time_to_build_after_a_boot():
    bench = without_driver(Bench().driver(containerized=True).normal().reboot()).look(900)
    assert (bench.verdict, bench.found) == ("unknown", [])
    assert bench.look(1000).found == [("nvidia-module-missing", "nvidia", "faulty")]


def test_a_driver_container_is_given_time_to_rebuild_on_a_running_node_but_not_for_ever():
    bench = without_driver(Bench().driver(containerized=True).normal()).look(600)
    assert bench.verdict == "unknown"
    assert bench.mend().look(600).said("incident-opened") == []
    assert without_driver(bench).look(1000).restart().look(900).found == [("nvidia-module-missing", "nvidia", "faulty")]


def test_a_driver_containers_fabric_manager_may_end_before_its_modules_go():
    def manager(running):
        return (Service(name=ServiceName.FABRIC_MANAGER, running=running, containerized=running),)

    bench = Bench().add_switch().driver(containerized=True).set(services=manager(True)).normal()
    without_driver(bench.driver(containerized=False).set(services=manager(False)).look(60)).look(300)
    assert bench.mend().look(600).said("incident-opened") == []


def test_a_host_that_has_moved_to_its_own_driver_is_not_waited_for():
    bench = Bench().driver(containerized=True).normal().driver(containerized=False).look(3600)
    assert without_driver(bench).look(20).verdict == "faulty"


def test_the_network_operator_may_restart_its_driver_and_the_links_train_again():
    bench = Bench().set(operators=Operators(rdma_container=True)).normal()
    bench.unload("mlx5_ib", "mlx5_core", "ib_core").set(nics=()).look(200)
    bench.mend().port(NICS[0], state="DOWN").look(100)
    assert bench.mend().look(600).said("incident-opened") == []
    assert bench.port(NICS[0], state="DOWN").look(100).verdict == "faulty"


def test_a_rebuild_excuses_no_other_fault():
    assert without_driver(Bench().driver(containerized=True).normal()).port(NICS[0], state="DOWN").look(100).found == [
        ("port-down", NICS[0], "faulty")
    ]


def test_rdma_modules_are_needed_only_for_ports_in_use():
    bench = Bench().normal().unload("mlx5_ib").set(nics=()).look(60)
    assert bench.found == [("rdma-module-missing", "mlx5_ib", "faulty")]
    unused = Bench()
    for address in NICS:
        unused.port(address, state="DOWN")
    assert unused.normal().unload("mlx5_ib").set(nics=()).look(60).found == []


def test_peermem_is_missed_only_where_it_was_loaded_or_is_expected():
    missing = [("module-missing", "nvidia_peermem", "degraded")]
    bench = Bench().normal()
    bench.set(modules=(*bench.snapshot.modules, Module(name="nvidia_peermem"), Module(name="vfat"))).look()
    assert bench.mend().look(20).found == missing
    assert Bench(expect={"modules": ["nvidia-peermem"]}).look(20).found == missing


def test_a_mismatch_names_both_versions_and_loses_no_gpu():
    mismatch = Nvidia(state=DriverState.MISMATCH, driver_version="580.65.06", library_version="580.82")
    bench = Bench().normal().set(nvidia=mismatch).look(600)
    assert (bench.verdict, bench.found) == ("degraded", [("driver-mismatch", "nvidia", "degraded")])
    assert "library 580.82, module 580.65.06" in bench.status.incidents[0].summary
    assert bench.mend().look().verdict == "healthy"
