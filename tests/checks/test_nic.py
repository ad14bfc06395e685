import pytest

from smid.demo.host import NICS
from smid.model.reading import Unknown
from tests.health.bench import Bench

NIC = NICS[2]
DOWN = {"state": "DOWN", "physical_state": "Polling"}
FATAL = f"mlx5_core {NIC}: poll_health:792:(pid 0): Fatal error 3 detected"


def flap(bench, counter="link_downed"):
    for times in range(4):
        bench.port(NIC, counters={counter: times}).look()
    return bench


def test_a_port_that_was_never_up_is_no_fault():
    assert flap(Bench().port(NIC, **DOWN)).look(600).verdict == "healthy"


@pytest.mark.parametrize("layer", ["InfiniBand", "Ethernet"])
def test_a_port_that_was_up_is_remembered_across_a_restart(layer):
    bench = Bench().port(NIC, link_layer=layer).normal().restart().port(NIC, **DOWN).look(10)
    assert bench.found == [("port-down", NIC, "faulty")]
    assert bench.mend().look(10).verdict == "faulty"
    assert bench.look(30).verdict == "healthy"


def test_one_short_drop_is_no_fault():
    bench = Bench().normal().port(NIC, **DOWN).look().mend().look(60)
    assert bench.said("incident-opened") == []


@pytest.mark.parametrize("counter", ["link_downed", "carrier_down_count"])
def test_a_port_that_flaps_between_readings_is_faulty_until_it_is_quiet(counter):
    bench = flap(Bench().normal(), counter)
    assert bench.found == [("port-flapping", NIC, "faulty")]
    assert bench.look(700).found == []


def test_a_port_that_flaps_across_restarts_is_caught():
    bench = Bench().port(NIC, counters={"link_downed": 0}).normal()
    for drops in range(1, 6):
        bench.port(NIC, counters={"link_downed": drops}).restart().look()
    assert bench.found == [("port-flapping", NIC, "faulty")]


def test_drops_while_the_host_configures_its_ports_are_no_flapping():
    bench = flap(Bench().normal().reboot()).look(900)
    assert bench.said("incident-opened") == []


def test_drops_during_maintenance_are_no_flapping():
    bench = Bench().port(NIC, counters={"link_downed": 0}).normal()
    bench.health.suspended = "a driver upgrade"
    flap(bench).health.suspended = ""
    assert bench.look(60).said("incident-opened") == []


@pytest.mark.parametrize("change", [{"rate": 200}, {"width": 2}])
def test_a_port_that_lost_rate_or_width_is_degraded_and_one_born_so_is_not(change):
    assert Bench().normal().port(NIC, **change).look(20).found == [("port-slow", NIC, "degraded")]
    assert Bench().port(NIC, **change).look(60).found == []


@pytest.mark.parametrize(("counter", "step"), [("symbol_error", 120), ("port_rcv_errors", 600)])
def test_error_counters_count_only_as_they_grow(counter, step):
    bench = Bench().port(NIC, counters={counter: 5000}).look(60)
    assert bench.port(NIC, counters={counter: 5001}).look().found == []
    assert bench.port(NIC, counters={counter: 5000 + step}).look().found == [("port-errors", NIC, "degraded")]


def test_a_saturated_counter_is_reported_once_and_is_no_fault():
    bench = Bench().port(NIC, counters={"link_downed": 255, "port_xmit_discards": 65535}).look(120)
    (event,) = bench.said("finding")
    assert (bench.verdict, event.fields["reason"]) == ("healthy", "counter-saturated")
    assert "link_downed, port_xmit_discards" in bench.check("nic").notes[0]


BREAKS = {
    "down": lambda bench: bench.port(NIC, **DOWN),
    "flapping": flap,
    "gone": lambda bench: bench.unplug(NIC),
    "firmware": lambda bench: bench.log(FATAL),
}


@pytest.mark.parametrize("how", BREAKS)
def test_what_cordons_for_a_rail_does_not_for_a_management_nic_or_a_virtual_function(how):
    rail = Bench().normal()
    management = Bench().nic(NIC, management=True).normal().nic(NIC, management=False)  # its route goes with its link
    function = Bench().nic(NIC, virtual_function=True).device(NIC, virtual_function=True).normal()
    verdicts = [BREAKS[how](bench).look(20).verdict for bench in (rail, management, function)]
    assert verdicts == ["faulty", "degraded", "healthy"]
    assert [subject for _, subject, _ in rail.found] == [NIC]


def test_a_renamed_device_is_the_same_device():
    bench = Bench().normal().port(NIC, **DOWN).look(10).reboot().mend().nic(NIC, name="ibp59s0").look(400)
    assert (bench.verdict, len(bench.said("incident-closed"))) == ("healthy", 1)


def test_an_unreadable_device_hides_no_other():
    bench = Bench().normal().nic(NICS[0], ports=Unknown("EIO")).port(NIC, **DOWN).look(10)
    assert bench.found == [("port-down", NIC, "faulty")]


def test_excluding_a_device_ends_its_incident_and_silences_its_log():
    bench = Bench().normal().port(NIC, **DOWN).look(10).unplug(NIC).set(excluded=(NIC,)).look(60)
    assert bench.log(FATAL).verdict == "healthy"


def test_a_nic_taken_into_a_pod_does_not_cordon_and_one_without_a_driver_does():
    bench = Bench().normal()
    bench.set(nics=tuple(it for it in bench.snapshot.nics if it.id != NIC))
    assert bench.look(20).found == [("nic-missing", NIC, "degraded")]
    assert bench.device(NIC, driver=None).look().found == [("nic-missing", NIC, "faulty")]
    assert bench.device(NIC, driver="vfio-pci").look().found == []


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Port module event[error]: module 0, Cable error, Bus stuck (I2C or data shorted)", "mlx5-cable-error"),
        ("temp_warn:173:(pid 0): High temperature on sensors with bit set 0 1", "mlx5-hot"),
        ("print_health_info:423:(pid 0): synd 0x1: firmware internal error", "mlx5-firmware-error"),
    ],
)
def test_cable_heat_and_firmware_messages_degrade_for_an_hour(text, reason):
    bench = Bench().normal().log(f"mlx5_core {NIC}: {text}").look()
    assert bench.found == [(reason, NIC, "degraded")]
    bench.clock += 3600
    assert bench.look().found == []


def test_firmware_is_compared_within_a_board_and_the_older_of_two_is_blamed():
    bench = Bench().nic(NICS[0], board="A", firmware="28.10.1000").nic(NIC, board="B", firmware="28.9.1000")
    assert bench.look().found == []
    assert bench.nic(NIC, board="A").look().found == [("nic-firmware-mixed", NIC, "degraded")]


def test_expected_counts_catch_a_port_that_is_down_from_the_first_boot():
    assert Bench(expect={"nics": 8, "ports": 8}).look(60).found == []
    assert Bench(expect={"ports": 8}).port(NIC, **DOWN).look(20).found == [("nic-too-few", "", "faulty")]
    assert Bench(expect={"nics": 8}).unplug(NIC).look(20).found == [("nic-too-few", "", "faulty")]
