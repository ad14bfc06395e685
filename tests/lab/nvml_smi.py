"""A stand-in for `nvidia-smi -q -x` on the fake NVML's GPUs, in the layout of driver 580 on an H100.

It reads the fake's state and then, to disagree with it, the file beside that whose name ends in `.smi`.
"""

import os
import sys
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

EVENTS = "gpu_idle applications_clocks_setting sw_power_cap hw_slowdown sync_boost sw_thermal_slowdown"
LINK = "pci/pci_gpu_link_info"


def fields(gpu):
    def flag(key, words=("No", "Yes")):
        return words[int(gpu[key])]

    def left(sensor):
        return int(gpu[f"{sensor}_max"]) - int(gpu[sensor])

    switch = ("Disabled", "Enabled")
    total, reserved, used = (int(gpu[f"memory_{name}"]) >> 20 for name in ("total", "reserved", "used"))
    yield from {
        "product_name": gpu["name"],
        "persistence_mode": flag("persistence", switch),
        "mig_mode/current_mig": flag("mig", switch),
        "serial": gpu["serial"],
        "uuid": gpu["uuid"],
        "minor_number": gpu["minor"],
        "vbios_version": gpu["vbios"],
        "gpu_recovery_action": flag("recovery_action", ("None", "Reset")),
        f"{LINK}/pcie_gen/max_link_gen": gpu["pcie_max_generation"],
        f"{LINK}/pcie_gen/current_link_gen": gpu["pcie_generation"],
        f"{LINK}/link_widths/max_link_width": f"{gpu['pcie_max_width']}x",
        f"{LINK}/link_widths/current_link_width": f"{gpu['pcie_width']}x",
        "pci/replay_counter": gpu["pcie_replays"],
        "fan_speed": "N/A",
        "performance_state": f"P{gpu['pstate']}",
        "fb_memory_usage/total": f"{total} MiB",
        "fb_memory_usage/used": f"{used} MiB",
        "fb_memory_usage/free": f"{total - reserved - used} MiB",
        "utilization/gpu_util": f"{gpu['utilization']} %",
        "utilization/memory_util": f"{gpu['memory_utilization']} %",
        "ecc_mode/current_ecc": flag("ecc", switch),
        "ecc_errors/volatile/dram_correctable": gpu["volatile_corrected"],
        "ecc_errors/volatile/dram_uncorrectable": gpu["volatile_uncorrected"],
        "ecc_errors/aggregate/dram_correctable": gpu["aggregate_corrected"],
        "ecc_errors/aggregate/dram_uncorrectable": gpu["aggregate_uncorrected"],
        "ecc_errors/aggregate/sram_threshold_exceeded": flag("sram_threshold_exceeded"),
        "ecc_errors/channel_repair_pending": flag("channel_repair_pending"),
        "ecc_errors/unrepairable_memory": flag("unrepairable_memory"),
        "remapped_rows/remapped_row_corr": gpu["remap_correctable"],
        "remapped_rows/remapped_row_unc": gpu["remap_uncorrectable"],
        "remapped_rows/remapped_row_pending": flag("remap_pending"),
        "remapped_rows/remapped_row_failure": flag("remap_failed"),
        "temperature/gpu_temp": f"{gpu['temperature']} C",
        "temperature/gpu_temp_tlimit": f"{min(left('temperature'), left('memory_temperature'))} C",
        "temperature/gpu_temp_max_gpu_tlimit_threshold": "0 C",
        "temperature/memory_temp": f"{gpu['memory_temperature']} C",
        "temperature/gpu_temp_max_mem_tlimit_threshold": "0 C",
        "gpu_power_readings/average_power_draw": f"{int(gpu['power_mw']) / 1000:.2f} W",
        "gpu_power_readings/current_power_limit": f"{int(gpu['power_limit_mw']) / 1000:.2f} W",
        "clocks/sm_clock": f"{gpu['sm_clock']} MHz",
        "clocks/mem_clock": f"{gpu['memory_clock']} MHz",
        "max_clocks/sm_clock": f"{gpu['sm_clock_max']} MHz",
        "fabric/state": "Completed",
        "fabric/status": "Success",
        "fabric/cliqueId": gpu["clique"],
    }.items()
    for bit, name in enumerate(EVENTS.split()):
        active = int(gpu["clock_events"]) >> bit & 1
        yield f"clocks_event_reasons/clocks_event_reason_{name}", "Active" if active else "Not Active"


def main():
    if sys.argv[1:] != ["-q", "-x"]:
        sys.exit("the stand-in only answers -q -x")
    files = [Path(os.environ["FAKE_NVML_STATE"] + end) for end in ("", ".smi")]
    state = dict(line.split(" ", 1) for file in files if file.exists() for line in file.read_text().splitlines())
    log = Element("nvidia_smi_log")
    SubElement(log, "driver_version").text = state["driver"]
    SubElement(log, "cuda_version").text = f"{int(state['cuda']) // 1000}.0"
    for number in range(int(state["gpus"])):
        gpu = {key.partition(".")[2]: value for key, value in state.items() if key.startswith(f"{number}.")}
        top = SubElement(log, "gpu", id=f"0000{gpu['pci'].upper()}")
        for path, text in fields(gpu):
            element = top
            for tag in path.split("/"):
                element = SubElement(element, tag) if element.find(tag) is None else element.find(tag)
            element.text = text
        processes = SubElement(top, "processes")
        for pid in gpu["pids"].strip("-").split():
            SubElement(SubElement(processes, "process_info"), "pid").text = pid
    indent(log)
    print(tostring(log, encoding="unicode"))


if __name__ == "__main__":
    main()
