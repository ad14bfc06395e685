import io

import msgspec
import pytest

from smid.captures.smi.xml import parse_smi_xml
from smid.captures.snapshots import dump_capture, load_capture
from smid.model.gpu import Ecc, Fabric, FabricState, GpuError, Remap, Retired, UnreadGpu
from smid.model.pci import Link
from smid.model.reading import UNSUPPORTED, Unknown, value_or


def xml(**fields):
    return "".join(f"<{k}>{xml(**v) if isinstance(v, dict) else v}</{k}>\n" for k, v in fields.items())


def document(*bodies):
    gpus = "".join(f'<gpu id="00000000:{n + 1}A:00.0">{body}</gpu>\n' for n, body in enumerate(bodies))
    return f"<nvidia_smi_log>\n{gpus}</nvidia_smi_log>\n"


def gpu(**fields):
    return parse_smi_xml(document(xml(**fields))).gpus[0]


def test_every_recorded_machine_reads_as_healthy(data):
    files = sorted(data.glob("nvidia-smi-xml/*/*.xml"))
    assert files
    for file in files:
        capture = load_capture(io.BytesIO(file.read_bytes()), file.name)
        assert load_capture(io.BytesIO(dump_capture(capture)), file.name) == capture
        assert len(capture.snapshot.gpus) == file.read_text().count("<gpu id")
        for one in capture.snapshot.gpus:
            assert not any(isinstance(value, Unknown) for value in msgspec.structs.astuple(one)), file
            assert min(value_or(one.temperature_margin, 99), value_or(one.memory_temperature_margin, 99)) > 20
            assert not (one.errors or value_or(one.recovery_action, 0) or value_or(one.clock_events, 0) > 1)
            if fabric := value_or(one.fabric, None):
                assert (fabric.state, fabric.error, fabric.faults, fabric.limits) == ("completed", None, (), ())


def test_ecc_is_totalled_in_the_layout_of_each_generation():
    old = {"single_bit": {"device_memory": 5, "l2_cache": "N/A", "total": 5}, "double_bit": {"l1_cache": 2, "total": 2}}
    middle = {"sram_correctable": 1, "dram_correctable": 4, "sram_uncorrectable": 1, "dram_uncorrectable": 1}
    new = {"dram_correctable": 5, "sram_uncorrectable_parity": 1, "sram_uncorrectable_secded": 1}
    for layout in (old, middle, new):
        assert gpu(ecc_errors={"volatile": layout}).ecc == Ecc(volatile_corrected=5, volatile_uncorrected=2)
    assert gpu(ecc_mode={"current_ecc": "Disabled"}, ecc_errors={"volatile": new}).ecc == UNSUPPORTED


def test_memory_repairs_are_read():
    one = gpu(
        remapped_rows={"remapped_row_unc": 3, "remapped_row_pending": "No", "remapped_row_failure": "Yes"},
        retired_pages={"double_bit_retirement": {"retired_count": 2}, "pending_blacklist": "Yes"},
        ecc_errors={
            "aggregate": {"sram_threshold_exceeded": "Yes"},
            "channel_repair_pending": "No",
            "tpc_repair_pending": "Yes",
        },
    )
    assert (one.remap, one.retired) == (Remap(uncorrectable=3, failed=True), Retired(double_bit=2, pending=True))
    assert one.sram_threshold_exceeded is one.repair_pending is True


@pytest.mark.parametrize(
    ("fields", "action"),
    [
        ({"gpu_recovery_action": "Reboot"}, 2),
        ({"gpu_recovery_action": "Drain and Reset"}, 4),
        ({"gpu_reset_status": {"reset_required": "Yes"}}, 1),
        ({"gpu_recovery_action": "[GPU requires reset]"}, 1),
        ({"gpu_reset_status": "GPU requires restart"}, 1),
        ({"gpu_recovery_action": "Unknown Error", "fan_speed": "GPU requires reset"}, 1),
        ({"gpu_recovery_action": "Reboot", "fan_speed": "GPU requires reset"}, 2),
        ({"gpu_reset_status": {"reset_required": "No", "drain_and_reset_recommended": "Yes"}}, 4),
        ({"gpu_reset_status": {"reset_required": "Requested functionality has been deprecated"}}, UNSUPPORTED),
    ],
)
def test_the_recovery_action_is_numbered_as_in_nvml(fields, action):
    assert gpu(**fields).recovery_action == action


@pytest.mark.parametrize("word", ["event", "throttle"])
def test_clock_reasons_become_the_mask_under_either_name(word):
    states = {"hw_slowdown": "Active", "hw_thermal_slowdown": "Active", "gpu_idle": "Not Active"}
    reasons = {f"clocks_{word}_reason_{name}": state for name, state in states.items()}
    assert gpu(**{f"clocks_{word}_reasons": reasons}).clock_events == 0x48


def test_absolute_and_relative_limits_both_become_margins():
    absolute = {"gpu_temp": "80 C", "gpu_temp_max_threshold": "92 C", "gpu_temp_max_gpu_threshold": "85 C"}
    old = gpu(temperature=absolute | {"memory_temp": "96 C", "gpu_temp_max_mem_threshold": "95 C"})
    assert (old.temperature_margin, old.memory_temperature_margin) == (5, -1)
    relative = {"gpu_temp_tlimit": "-3 C", "gpu_temp_max_gpu_tlimit_threshold": "0 C"}
    relative["gpu_temp_max_mem_tlimit_threshold"] = "0 C"
    for core, memory, margin in ((90, 50, 45), (70, 98, -3), (70, "N/A", UNSUPPORTED)):
        new = gpu(temperature=relative | {"gpu_temp": core, "memory_temp": memory})
        assert (new.temperature_margin, new.memory_temperature_margin) == (-3, margin)


def test_the_fabric_is_read_only_once_it_is_completed():
    health = {"summary": "Unhealthy", "bandwidth": "Degraded", "incorrect_configuration": "No Partition"}
    fields = {"status": "Unknown Error", "cliqueId": 7, "clusterUuid": "00000000-0000", "health": health}
    assert gpu(fabric={"state": "In Progress", **fields}).fabric == Fabric(state=FabricState.IN_PROGRESS)
    assert gpu(fabric={"state": "Completed", **fields}).fabric == Fabric(
        state=FabricState.COMPLETED,
        error="Unknown Error",
        clique=7,
        faults=("unhealthy", "misconfiguration: No Partition"),
        limits=("degraded bandwidth",),
    )


def test_the_pcie_link_is_read_in_gigatransfers():
    link = {
        "pcie_gen": {"current_link_gen": 1, "max_link_gen": 5},
        "link_widths": {"current_link_width": "8x", "max_link_width": "16x"},
    }
    one = gpu(pci={"pci_gpu_link_info": link, "replay_counter": 9})
    assert (one.pcie, one.pcie_replays) == (Link(speed=2.5, width=8, max_speed=32, max_width=16), 9)


@pytest.mark.parametrize("text", ["Unknown Error", "Insufficient Permissions", "1,024", "-1"])
def test_a_value_that_was_not_read_is_unknown_and_never_zero(text):
    assert text in gpu(ecc_errors={"volatile": {"dram_correctable": 0, "dram_uncorrectable": text}}).ecc.cause
    assert text in gpu(remapped_rows=text).remap.cause


def test_a_gpu_that_requires_a_reset_says_so_in_any_field():
    assert gpu(fan_speed="[GPU requires reset]").errors == (GpuError.RESET_REQUIRED,)


def test_a_lost_gpu_is_unread_and_its_siblings_keep_their_numbers():
    nvidia = parse_smi_xml(document(xml(fan_speed="GPU is lost"), "")).nvidia
    assert nvidia.unread == (UnreadGpu(index=0, pci="0000:1a:00.0", error="GPU is lost", lost=True),)
    assert [one.index for one in nvidia.gpus] == [1]


@pytest.mark.parametrize("device", ["GPU 0000:0B:00.0", "GPU0000:0B:00.0", "GPU0: 0000:0B:00.0"])
@pytest.mark.parametrize("rest", ["", "<nvidia_smi_log>\n<gpu", document("")], ids=["alone", "cut", "whole"])
def test_a_missing_device_handle_is_a_lost_gpu(device, rest):
    text = f"Unable to determine the device handle for {device}: Unknown Error\n{rest}"
    nvidia = load_capture(io.BytesIO(text.encode()), "saved").snapshot.nvidia
    assert nvidia.unread == (UnreadGpu(index=0, pci="0000:0b:00.0", error="Unknown Error", lost=True),)


@pytest.mark.parametrize("name", ["GPU is lost", "GPU requires reset", "a && b"])
def test_a_process_name_is_only_text(name):
    assert gpu(processes={"process_info": {"process_name": name}}) == gpu()


def test_a_fabric_whose_status_is_not_supported_has_not_failed():
    assert gpu(fabric={"state": "Completed", "status": "Not Supported"}).fabric == UNSUPPORTED
