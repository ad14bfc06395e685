"""The document that `nvidia-smi -q -x` prints, and what it says around it."""

import io
import re
import time
from xml.etree.ElementTree import Element, ParseError

from ...model.errors import SmidError
from ...model.gpu import DriverState, Nvidia, UnreadGpu
from ...model.pci import PCI_PATTERN, pci_address
from ...model.snapshot import Snapshot
from ...model.text import printable
from .gpu import is_lost, parse_gpu, text_at

MAX_DEPTH = 32
MAX_ELEMENTS = 500_000
ROOT_TAG = "<nvidia_smi_log"

# Drivers spell the device as "GPU 0000:3B:00.0", "GPU0000:3B:00.0" or "GPU3: 0000:3B:00.0".
LOST_LINE = re.compile(
    r"^[ \t]*Unable to determine the device handle for GPU ?(?:\d{1,4}: )?"
    rf"(?P<pci>{PCI_PATTERN}): *(?P<error>.*)",
    re.IGNORECASE | re.MULTILINE,
)
_END_TAG = "</nvidia_smi_log>"
_BLAMES_GPU = re.compile(r"is lost|unknown error", re.IGNORECASE)
_PROCESS_NAME = re.compile(r"(?<=<process_name>)[^<]+")


def parse_smi_xml(text: str) -> Snapshot:
    """What one run of nvidia-smi saw. A prompt or a warning around the document is passed over."""
    if "<!ENTITY" in text:
        raise SmidError("the XML declares entities, which nvidia-smi never does; save `nvidia-smi -q -x` again")
    # Any user chooses a process's name, so none of it may reach the parser. Line numbers stay true.
    text = _PROCESS_NAME.sub(lambda name: "\n" * name[0].count("\n"), text)
    if (dumps := text.count(ROOT_TAG)) > 1:
        # They may come from different hosts, and judging one would hide the faults of the others.
        raise SmidError(f"holds {dumps} dumps of nvidia-smi; keep one in a file, and save with > rather than >>")
    errors = lost_gpus(text)
    # Some drivers stop printing at the first GPU that they cannot reach.
    root = Element("nvidia_smi_log") if errors and _END_TAG not in text else _document(LOST_LINE.sub("", text))
    return snapshot_of(root, errors)


def lost_gpus(text: str) -> dict[str, str]:
    """What nvidia-smi said of each GPU that it could not reach, by address."""
    return {
        pci: printable(line["error"].strip()) for line in LOST_LINE.finditer(text) if (pci := pci_address(line["pci"]))
    }


def snapshot_of(root: Element, errors: dict[str, str]) -> Snapshot:
    elements = _by_address(root)
    errors = errors | {pci: "GPU is lost" for pci, element in elements.items() if is_lost(element)}
    order = list(enumerate(sorted(elements.keys() | errors.keys())))  # as nvidia-smi numbers them
    nvidia = Nvidia(
        state=DriverState.OK,
        driver_version=text_at(root, "driver_version") or text_at(root, "kmd_version"),
        cuda_version=text_at(root, "cuda_version") or text_at(root, "cuda_umd_version"),
        gpus=tuple(parse_gpu(elements[pci], pci, index) for index, pci in order if pci not in errors),
        unread=tuple(
            UnreadGpu(index=index, pci=pci, error=errors[pci], lost=bool(_BLAMES_GPU.search(errors[pci])))
            for index, pci in order
            if pci in errors
        ),
    )
    return Snapshot(time=_time(root), nvidia=nvidia)


def _document(text: str) -> Element:
    from defusedxml.ElementTree import iterparse

    start, end = text.find(ROOT_TAG), text.rfind(_END_TAG)
    if not 0 <= start < end:
        raise SmidError(f"the XML is cut short before {_END_TAG}; save or copy it again")
    # The declaration stays out, since it names the encoding that the file had before a shell or an editor saved it.
    source = io.StringIO("\n" * text.count("\n", 0, start) + text[start:end] + _END_TAG)
    depth = count = 0
    try:
        for event, element in iterparse(source, events=("start", "end"), forbid_dtd=True):
            depth += 1 if event == "start" else -1
            count += event == "start"
            if depth > MAX_DEPTH:
                raise SmidError(f"nested deeper than the limit of {MAX_DEPTH} levels; save `nvidia-smi -q -x` again")
            if count > MAX_ELEMENTS:
                raise SmidError(f"more than the limit of {MAX_ELEMENTS:,} elements; save `nvidia-smi -q -x` again")
            root: Element = element  # the last to end
    except ParseError as error:
        raise SmidError(f"the XML is damaged ({error}); save `nvidia-smi -q -x` again") from error
    return root


def _by_address(root: Element) -> dict[str, Element]:
    elements: dict[str, Element] = {}
    for element in root.iterfind("gpu"):
        pci = pci_address(element.get("id", "")) or pci_address(element.findtext("pci/pci_bus_id", ""))
        if pci is None:
            raise SmidError(f"GPU {len(elements)} has no PCI address; save `nvidia-smi -q -x` again, and keep its ids")
        if pci in elements:
            raise SmidError(f"two GPUs have the address {pci}; save `nvidia-smi -q -x` again, and keep its ids")
        elements[pci] = element
    return elements


def _time(root: Element) -> float:
    """When the dump was made. The stamp names no zone, so it is taken as local time."""
    try:
        return time.mktime(time.strptime(text_at(root, "timestamp") or ""))
    except (ValueError, OverflowError):
        return 0.0
