import io
from xml.etree import ElementTree

import pytest

from smid.captures.scrub.capture import scrub
from smid.captures.snapshots import dump_capture, load_capture
from smid.daemon.once import judge_capture
from smid.demo.host import GPUS, NICS
from smid.health.matcher import Matcher
from smid.host.rdma import RdmaReader, exclusion
from smid.host.root import Root
from smid.model.capture import Capture
from smid.model.gpu import Fabric, FabricState
from smid.model.log import LogRecord
from smid.model.pci import pci_address
from tests.health.bench import Bench, catalog, links

REASONS = "clocks_event_reasons/clocks_event_reason_"
LINK = "pci/pci_gpu_link_info/"


def judged(content):
    return judge_capture(catalog(), load_capture(io.BytesIO(content), "capture"))


def put(element, path, text):
    for tag in path.split("/"):
        child = element.find(tag)
        element = ElementTree.SubElement(element, tag) if child is None else child
    element.text = text


def test_no_real_capture_raises_anything(data):
    files = sorted((data / "nvidia-smi-xml").rglob("*.xml"))
    assert {"a10g.xml", "tesla-t4.xml"} <= {file.name for file in files}
    for file in files:
        status = judged(file.read_bytes())
        assert (status.verdict, status.incidents) == ("healthy", []), file
        assert {gpu.verdict for gpu in status.gpus} == {"healthy"}, file
        assert {it.name: it.status for it in status.checks}["nic"] == "unsupported"


def test_a_real_infiniband_tree_raises_nothing(data, tmp_path):
    (tmp_path / "sys/class").mkdir(parents=True)
    (tmp_path / "sys/class/infiniband").symlink_to(data / "infiniband/gpud/sys-class-infiniband-h100.0")
    bench = Bench()
    for address in NICS:
        bench.unplug(address)
    bench.set(nics=RdmaReader(Root(tmp_path)).read(exclusion(()))).look(600).reboot().look(600)
    assert (bench.verdict, bench.check("nic").status, bench.said("incident-opened")) == ("healthy", "healthy", [])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["h100", "b200", "gb200"])
@pytest.mark.parametrize(
    ("path", "text", "reason"),
    [
        ("gpu_recovery_action", "Reset", "gpu-recovery-action"),
        ("gpu_recovery_action", "Reboot", "gpu-recovery-action"),
        ("gpu_reset_status/reset_required", "Yes", "gpu-recovery-action"),
        ("gpu_reset_status/drain_and_reset_recommended", "Yes", "gpu-recovery-action"),
        ("fan_speed", "GPU is lost", "gpu-lost"),
        ("fan_speed", "GPU requires reset", "gpu-recovery-action"),
        ("fan_speed", "Corrupted infoROM", "gpu-inforom-corrupted"),
        ("fan_speed", "Insufficient External Power", "gpu-power-cable"),
        ("ecc_errors/volatile/dram_uncorrectable", "1", "ecc-uncorrectable"),
        ("ecc_errors/volatile/sram_uncorrectable_parity", "1", "ecc-uncorrectable"),
        ("ecc_errors/volatile/sram_uncorrectable_secded", "1", "ecc-uncorrectable"),
        ("ecc_errors/aggregate/sram_threshold_exceeded", "Yes", "sram-threshold"),
        ("ecc_errors/unrepairable_memory", "Yes", "memory-unrepairable"),
        ("ecc_errors/channel_repair_pending", "Yes", "spare-pending"),
        ("ecc_errors/tpc_repair_pending", "Yes", "spare-pending"),
        ("remapped_rows/remapped_row_pending", "Yes", "remap-pending"),
        ("remapped_rows/remapped_row_failure", "Yes", "remap-failed"),
        ("retired_pages/pending_retirement", "Yes", "retirement-pending"),
        ("retired_pages/double_bit_retirement/retired_count", "60", "retired-pages-limit"),
        (REASONS + "hw_slowdown", "Active", "hardware-slowdown"),
        (REASONS + "hw_thermal_slowdown", "Active", "hardware-slowdown"),
        (REASONS + "hw_power_brake_slowdown", "Active", "power-brake"),
        ("temperature/gpu_temp_tlimit", "0 C", "gpu-hot"),
        (LINK + "link_widths/current_link_width", "8x", "pcie-narrow"),
        (LINK + "pcie_gen/current_link_gen", "1", "pcie-slow"),
        ("fabric/state", "In Progress", "fabric-unregistered"),
        ("fabric/status", "Timeout", "fabric-unregistered"),
        ("fabric/health/route_unhealthy", "True", "fabric-unhealthy"),
        ("fabric/health/bandwidth", "Degraded", "fabric-limited"),
        ("fabric/cliqueId", "31", "clique-mismatch"),
        ("temperature/memory_temp", "95 C", "gpu-memory-hot"),
        ("ecc_errors/aggregate/dram_uncorrectable", "4", None),
        ("ecc_errors/volatile/dram_correctable", "900000", None),
        ("remapped_rows/remapped_row_unc", "4", None),
        ("pci/replay_counter", "70000", None),
        (REASONS + "sw_power_cap", "Active", None),
    ],
)
def test_one_changed_field_is_blamed_on_that_gpu_alone(data, model, path, text, reason):
    root = ElementTree.parse(data / f"nvidia-smi-xml/k8s-test-infra/qx-{model}.xml").getroot()
    gpus = root.findall("gpu")
    for gpu in gpus:  # what some of the captures lack, so that every field has a meaning in each
        put(gpu, "fabric/state", "Completed")
        put(gpu, "fabric/cliqueId", "7")
        put(gpu, "temperature/gpu_temp_max_mem_threshold", "95 C")
    put(gpus[2], path, text)
    status = judged(ElementTree.tostring(root))
    blamed = [pci_address(gpus[2].get("id"))] if reason else []
    assert [(it.reason, it.pci) for it in status.incidents] == [(reason, pci) for pci in blamed]
    assert [gpu.pci for gpu in status.gpus if gpu.verdict != "healthy"] == blamed


def test_a_snapshot_is_judged_the_same_saved_and_scrubbed():
    domain = {"state": FabricState.COMPLETED, "clique": 1}
    bench = Bench().gpus(fabric=Fabric(cluster_uuid="cluster-one", **domain)).normal()
    bench.gpu(0, fabric=Fabric(cluster_uuid="cluster-two", **domain)).gpu(1, nvlinks=links(2))
    bench.port(NICS[3], state="DOWN")
    log = [LogRecord(f"NVRM: Xid (PCI:{GPUS[5][:-2]}): 92, pid=7, name=secret-model, Ch 1")]
    capture = Capture(snapshot=bench.snapshot, baseline=bench.state.baseline, log=log)
    plain, scrubbed = dump_capture(capture), dump_capture(scrub(capture, Matcher(catalog().known).judge))
    expected = {("clique-mismatch", GPUS[0]), ("nvlink-down", GPUS[1]), ("port-down", NICS[3]), ("xid-92", GPUS[5])}
    for content in (plain, scrubbed):
        assert {(it.reason, it.pci) for it in judged(content).incidents} == expected
    for secret in ("secret-model", bench.snapshot.gpus[0].serial, bench.snapshot.gpus[0].uuid):
        assert (secret.encode() in plain, secret.encode() in scrubbed) == (True, False)
