from msgspec.structs import replace

from smid.demo.host import GPUS, NICS
from smid.health.baseline import is_cloned
from smid.model.gpu import Remap
from smid.model.snapshot import Machine
from tests.health.bench import Bench, links


def test_a_new_gpu_in_a_known_slot_closes_the_old_ones_incidents_and_names_both():
    bench = Bench().normal().xid(2, 54).gpu(2, remap=Remap(failed=True)).look()
    old = bench.snapshot.gpus[2].serial
    bench.reboot().mend().gpu(2, uuid="GPU-new", serial="1659999").look()
    (event,) = bench.said("part-replaced")
    assert (bench.found, event.fields["old_serial"], event.fields["serial"]) == ([], old, "1659999")


def test_a_replacement_must_be_as_good_as_its_slot_was():
    bench = Bench().gpu(2, name="one of a kind").normal().gpu(2, uuid="GPU-new", nvlinks=links(12)).look(20)
    assert bench.found == [("nvlink-down", GPUS[2], "faulty")]


def test_a_lower_count_is_never_accepted_by_itself():
    bench = Bench().normal().unplug(GPUS[7])
    for _ in range(3):
        bench.clock += 30 * 86400
        bench.reboot().look(400)
        bench.health.clear(bench.state.incidents[0], "a person cleared it", bench.now)
        assert bench.look().found == [("gpu-missing", GPUS[7], "faulty")]


def test_a_higher_count_is_learned():
    bench = Bench().unplug(GPUS[7]).look().mend().look()
    assert bench.found == []
    assert bench.unplug(GPUS[7]).look().verdict == "faulty"


def test_a_fault_present_at_the_first_look_is_not_learned():
    bench = Bench().gpu(2, nvlinks=links(12)).look(3600).reboot().look(3600)
    assert bench.found == [("nvlink-down", GPUS[2], "faulty")]


def test_accepting_ends_what_was_deliberate_and_no_real_fault():
    bench = Bench().normal().unplug(GPUS[7]).port(NICS[0], state="DOWN").gpu(1, nvlinks=links(12))
    bench.gpu(4, remap=Remap(failed=True)).xid(5, 48).look(60)
    bench.health.accept(bench.now)
    real = {("remap-failed", GPUS[4], "faulty"), ("xid-48", GPUS[5], "faulty")}
    assert set(bench.found) == real
    assert set(bench.restart().look(600).found) == real
    assert ("nvlink-down", GPUS[1]) in [
        (it.reason.name, it.subject) for _, it in bench.gpu(1, nvlinks=links(11)).look(20).health.incidents.signals()
    ]


def test_accepting_does_not_lower_what_the_settings_expect():
    bench = Bench(expect={"gpus": 8}).normal().unplug(GPUS[7]).look()
    bench.health.accept(bench.now)
    assert bench.look().found == [("gpu-too-few", "", "faulty")]


def test_a_renumbered_bus_is_no_loss():
    bench = Bench().normal().reboot().device(GPUS[0], address="0000:17:00.0").gpu(0, pci="0000:17:00.0").look(400)
    assert (bench.verdict, GPUS[0] in bench.state.baseline.parts) == ("healthy", False)


def test_an_unused_nic_that_moves_to_a_rails_address_does_not_inherit_its_port():
    bench = Bench().port(NICS[1], state="DOWN").normal().reboot()
    rail, unused, *others = bench.snapshot.nics
    bench.set(nics=(replace(unused, pci=NICS[0]), replace(rail, pci=NICS[1]), *others)).look(400)
    assert (bench.verdict, bench.said("part-replaced")) == ("healthy", [])
    assert bench.port(NICS[1], state="DOWN").look(10).found == [("port-down", NICS[1], "faulty")]


def test_state_is_a_clone_only_if_an_identity_that_can_be_read_differs():
    baseline = Bench().set(machine=Machine(identity={"machine-id": "a", "product_uuid": "b"})).normal().state.baseline
    assert is_cloned(baseline, Machine(identity={"machine-id": "a", "product_uuid": "c"}))
    assert not is_cloned(baseline, Machine(identity={"machine-id": "a"}))
