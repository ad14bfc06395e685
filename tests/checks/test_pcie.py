import pytest

from smid.demo.host import GPUS, NICS
from smid.model.gpu import DriverState, Nvidia
from smid.model.pci import Aer, Hop, Link
from tests.health.bench import Bench

ABOVE = ("0000:10:01.0", "0000:11:00.0")  # a root port and a switch


def link(speed=32, width=16):
    return Link(speed=speed, width=width, max_speed=32, max_width=16)


def behind_switch(bench, address, port="0000:12:00.0", uplink=None, own=None, acs=False, aer=None):
    above = [Hop(address=it, link=uplink or link(), aer=aer or Aer()) for it in ABOVE]
    below = [Hop(address=port, link=own or link(), acs_redirects=acs), Hop(address=address, link=own or link())]
    return bench.device(address, path=(*above, *below))


def test_one_narrow_gpu_among_wide_siblings_is_degraded_and_eight_narrow_ones_are_not():
    assert Bench().gpu(4, pcie=link(width=8)).look(20).found == [("pcie-narrow", GPUS[4], "degraded")]
    assert Bench().gpus(pcie=link(width=8)).look(600).found == []


def test_an_idle_downshift_is_no_fault_and_a_working_one_is():
    bench = behind_switch(Bench(), GPUS[4]).normal().gpu(4, pcie=link(2.5), pstate=8)
    assert behind_switch(bench, GPUS[4], own=link(2.5)).look(600).found == []
    assert bench.gpu(4, pstate=0).look(30).found == [("pcie-slow", GPUS[4], "degraded")]
    assert bench.gpu(4, pstate=8).look(600).verdict == "degraded"  # going idle proves nothing


def test_links_that_all_narrowed_are_found_against_their_past():
    assert len(Bench().normal().reboot().gpus(pcie=link(width=8)).look(20).found) == 8


@pytest.mark.parametrize("address", [GPUS[0], NICS[0]])
@pytest.mark.parametrize(("uplink", "reason"), [(link(width=4), "pcie-narrow"), (link(speed=8), "pcie-slow")])
def test_a_bridge_anywhere_on_the_path_counts(address, uplink, reason):
    bench = behind_switch(behind_switch(Bench(), address).normal(), address, uplink=uplink).look(30)
    assert bench.found == [(reason, address, "degraded")]
    assert ABOVE[1] in bench.status.incidents[0].summary


def test_a_management_nic_may_sit_in_a_narrower_slot_than_the_rails():
    def narrow(bench):
        return behind_switch(bench, NICS[0], own=link(width=8)).look(60).found

    assert narrow(Bench().nic(NICS[0], management=True)) == []
    assert narrow(Bench()) == [("pcie-narrow", NICS[0], "degraded")]


def test_a_narrow_link_that_only_nvml_shows_stays_while_nvml_is_away():
    bench = Bench().normal().gpu(4, pcie=link(width=8)).look(20)
    assert bench.set(nvidia=Nvidia(state=DriverState.CRASHED)).look(60).found == [("pcie-narrow", GPUS[4], "degraded")]


@pytest.mark.parametrize("later", [Aer(correctable=9200, nonfatal=4), Aer(correctable=9000, nonfatal=5)])
def test_aer_counts_by_its_rate(later):
    bench = behind_switch(Bench(), GPUS[1], aer=Aer(correctable=8990, nonfatal=4)).normal()
    assert behind_switch(bench, GPUS[1], aer=Aer(correctable=9000, nonfatal=4)).look().found == []
    assert behind_switch(bench, GPUS[1], aer=later).look().found == [("pcie-errors", GPUS[1], "degraded")]


def test_an_aer_line_of_a_bridge_names_the_only_device_below_it():
    bench = behind_switch(Bench(), GPUS[1]).normal()
    bench.log(f"pcieport {ABOVE[0]}: AER: Uncorrected (Fatal) error received: {ABOVE[0]}")
    assert bench.found == [("aer-fatal", GPUS[1], "degraded")]


def test_replays_count_above_what_the_links_bit_error_rate_allows():
    bench = Bench().gpu(1, pcie_replays=7000).normal()
    assert bench.gpu(1, pcie_replays=7031).look().found == []
    assert bench.gpu(1, pcie_replays=7032).look().found == [("pcie-replays", GPUS[1], "degraded")]


def test_acs_counts_only_on_bare_metal_between_a_gpu_and_its_nic():
    def found(bench, acs=True):
        behind_switch(bench, GPUS[0], acs=acs)
        return behind_switch(bench, NICS[0], port="0000:12:01.0").look(20).found

    assert found(Bench()) == [("pcie-acs", "acs", "degraded")]
    assert found(Bench(), acs=False) == []
    assert found(Bench().virtual()) == []
    assert found(Bench().port(NICS[0], state="DOWN")) == []
