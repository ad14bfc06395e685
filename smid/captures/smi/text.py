"""The text that `nvidia-smi -q` prints, turned into the document of `nvidia-smi -q -x`."""

import re
from xml.etree.ElementTree import Element, SubElement

from ...model.errors import SmidError
from ...model.pci import PCI_PATTERN
from ...model.snapshot import Snapshot
from .gpu import text_at
from .xml import LOST_LINE, MAX_DEPTH, MAX_ELEMENTS, lost_gpus, snapshot_of

# One of these is in the first line of a dump, or of what is left of one that was pasted in part.
KEYWORDS = ("NVSMI LOG", "Attached GPUs", "GPU 0000", "Unable to determine the device handle")

_NAME_LINES = 100
_START = re.compile(r"(?:(?<!=)=+NVSMI LOG=+|Attached GPUs\s+: \d+|(?<![\w/])GPU [0-9A-F:]{14}\.\d)\s*$")
_GPU = re.compile(rf"GPU ({PCI_PATTERN})", re.IGNORECASE)
_FIELD = re.compile(r"(?P<label>[A-Za-z][\w ./()#&,-]{0,60}?)(?:\s+:(?:\s+(?P<value>.*))?)?")

_CLOCK_EVENTS = {"idle": "gpu_idle", "display_clock_setting": "display_clocks_setting"}
# The XML's name for a label, by the section that holds it, where that is not the label itself.
_TAGS = {
    "gpu": {"serial_number": "serial", "gpu_uuid": "uuid"},
    "mig_mode": {"current": "current_mig"},
    "ecc_mode": {"current": "current_ecc"},
    "pci": {"gpu_link_info": "pci_gpu_link_info", "replays_since_reset": "replay_counter"},
    "pci_gpu_link_info": {"pcie_generation": "pcie_gen", "link_width": "link_widths"},
    "pcie_gen": {"max": "max_link_gen", "current": "current_link_gen"},
    "link_widths": {"max": "max_link_width", "current": "current_link_width"},
    "utilization": {"gpu": "gpu_util", "memory": "memory_util"},
    "volatile": {"sram_uncorrectable_sec_ded": "sram_uncorrectable_secded"},
    "aggregate": {"sram_uncorrectable_sec_ded": "sram_uncorrectable_secded"},
    "retired_pages": {
        "single_bit_ecc": "multiple_single_bit_retirement/retired_count",
        "double_bit_ecc": "double_bit_retirement/retired_count",
        "pending": "pending_retirement",
        "pending_page_blacklist": "pending_blacklist",
    },
    "remapped_rows": {
        "correctable_error": "remapped_row_corr",
        "uncorrectable_error": "remapped_row_unc",
        "pending": "remapped_row_pending",
        "remapping_failure_occurred": "remapped_row_failure",
    },
    "temperature": {
        "gpu_current_temp": "gpu_temp",
        "gpu_t_limit_temp": "gpu_temp_tlimit",
        "gpu_max_operating_temp": "gpu_temp_max_gpu_threshold",
        "gpu_max_operating_t_limit_temp": "gpu_temp_max_gpu_tlimit_threshold",
        "memory_current_temp": "memory_temp",
        "memory_max_operating_temp": "gpu_temp_max_mem_threshold",
        "memory_max_operating_t_limit_temp": "gpu_temp_max_mem_tlimit_threshold",
    },
    "gpu_power_readings": {"instantaneous_power_draw": "instant_power_draw"},
    "clocks": {"sm": "sm_clock", "memory": "mem_clock"},
    "max_clocks": {"sm": "sm_clock"},
    "fabric": {"cliqueid": "cliqueId", "clusteruuid": "clusterUuid"},
}
_REASONS = re.compile(r"(clocks_(?:event|throttle)_reason)s")


class Dump:
    """What one run printed. It is given the lines from its first on, for as long as it takes them."""

    def __init__(self, margin: str) -> None:
        self.margin = margin  # what stands before each line: a ticket's indent, a mail's quote or pdsh's host
        self._root = Element("nvidia_smi_log")
        self._open: list[tuple[int, Element]] = []  # the GPU and its sections, each with its indent
        self._lost: dict[str, str] = {}
        self._lines = 0
        self._in_processes = False
        self._name_ends = 0  # the line by which a process's name must have ended, while one has not

    @classmethod
    def starting(cls, line: str) -> "Dump | None":
        """An empty dump, if `line` is the first of one."""
        at = start.start() if (start := _START.search(line)) else line.find(KEYWORDS[-1])
        return cls(line[:at]) if start or (at >= 0 and LOST_LINE.match(line[at:])) else None

    def take(self, line: str) -> bool:
        """False for the first line that is no part of this dump."""
        self._lines += 1
        if self._lines < self._name_ends:  # any user chooses that name, newlines included
            self._name_ends = 0 if "Used GPU Memory" in line else self._name_ends
            return True
        if line.rstrip() in ("", self.margin.rstrip()):
            return True
        if not line.startswith(self.margin) or self._lines > MAX_ELEMENTS:
            return False
        line = line.removeprefix(self.margin).rstrip().expandtabs(4)
        text = line.lstrip()
        if indent := len(line) - len(text):
            return self._take_reading(indent, text)
        if gpu := _GPU.fullmatch(text):
            self._open, self._in_processes = [(0, SubElement(self._root, "gpu", id=gpu[1]))], False
        elif lost := lost_gpus(text):
            self._lost |= lost
        elif (field := _FIELD.fullmatch(text)) and field["value"] and not self._open:
            SubElement(self._root, _tag(field["label"])).text = field["value"]
        else:
            return not len(self._root) and _START.match(text) is not None  # the heading
        return True

    def _take_reading(self, indent: int, text: str) -> bool:
        if not self._open or not (field := _FIELD.fullmatch(text)):
            return False
        if self._in_processes:  # no reading comes after them
            if field["label"] == "Name":
                self._name_ends = self._lines + _NAME_LINES
            return True
        while self._open[-1][0] >= indent or len(self._open) > MAX_DEPTH:
            self._open.pop()
        element, tag = self._open[-1][1], _tag(field["label"])
        if reasons := _REASONS.fullmatch(element.tag):
            tag = f"{reasons[1]}_{_CLOCK_EVENTS.get(tag, tag)}"
        for name in _TAGS.get(element.tag, {}).get(tag, tag).split("/"):
            element = SubElement(element, name)
        element.text = field["value"]
        if not field["value"]:  # the kinds of hardware slowdown are indented under a value, and belong beside it
            self._open.append((indent, element))
        self._in_processes = tag in ("processes", "compute_processes")
        return True

    @property
    def driver_version(self) -> str | None:
        return text_at(self._root, "driver_version") or text_at(self._root, "kmd_version")

    @property
    def is_of_units(self) -> bool:
        """Whether it is from `nvidia-smi -q --unit`, which has the same heading and no GPUs."""
        return self._root.find("attached_units") is not None or self._root.find("hic_info") is not None

    @property
    def is_cut(self) -> bool:
        """A GPU with no readings, or one whose full listing stops before its last section."""
        return bool(self._name_ends) or any(
            not len(gpu)
            or (gpu.find("product_brand") is not None and not any("processes" in child.tag for child in gpu))
            for gpu in self._root.iterfind("gpu")
        )

    @property
    def left_out(self) -> int:
        """How many of the host's GPUs it says nothing of."""
        attached = self._root.findtext("attached_gpus", "")
        listed = len(self._root.findall("gpu")) + len(self._lost)
        return max(0, int(attached[:9]) - listed) if attached.isdecimal() else 0

    def snapshot(self) -> Snapshot:
        if self._root.find("gpu") is None and not self._lost:
            raise SmidError("nvidia-smi's text lists no GPU; save `nvidia-smi -q -x` again")
        return snapshot_of(self._root, self._lost)


def _tag(label: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")


def dumps_in(text: str) -> list[Dump]:
    dumps: list[Dump] = []
    dump = None
    for line in re.split(r"\r\n?|\n", text):
        if not (dump and dump.take(line)) and (dump := Dump.starting(line)):
            dump.take(line)
            dumps.append(dump)
    return [dump for dump in dumps if not dump.is_of_units]
