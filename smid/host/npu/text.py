"""What `npu-smi` prints, as values."""

import re

from ...model.pci import pci_address
from ...model.reading import UNSUPPORTED, Reading, Unknown, Unsupported
from ...model.snapshot import Npu
from ...model.text import printable

_HEALTH = {word.lower(): word for word in ("OK", "Warning", "Alarm", "Critical")}
_HCCS_HEALTH = {"ok": True, "nok": False}
_NO_VALUE = ("NA", "N/A", "-")
_UNSUPPORTED = re.compile(r"not support|Error parameter of -t", re.IGNORECASE)
_USAGE = re.compile(r"\b(\d{1,9}) */ *(\d{1,9})\b")
_COUNT = re.compile(r"[0-9]{1,18}")


def not_understood(command: str, output: str) -> Unknown:
    line = next((line.strip() for line in output.splitlines() if line.strip(" \t+-=")), "nothing")
    return Unknown(f"`npu-smi {command}` gave no usable answer: {printable(line, 160)}")


def parse_info(output: str) -> Reading[tuple[Npu, ...]]:
    """The table of `npu-smi info`: two rows of headings, two for each chip, and then the processes."""
    table = re.split(r"(?i)\|[^|\n]*\| *Process id", output, maxsplit=1)[0]
    lines = [line.strip() for line in table.splitlines() if line.lstrip().startswith("|")]
    rows = [_cells(line) for line in lines if "npu-smi" not in line]
    headings = [row[1] for row in rows[:2] if len(row) == 3]
    if headings != ["Health", "Bus-Id"] or "Temp(C)" not in rows[0][2].split()[1:2] or len(rows) % 2:
        return not_understood("info", output)
    npus: list[Npu] = []
    for place, (upper, lower) in enumerate(zip(rows[2::2], rows[3::2], strict=True)):
        if len(upper) == len(lower) == 3 and lower[1] in _NO_VALUE and upper[1] != "OK":
            continue  # a chip so dead that it has no address: the check finds it missing
        npu = _chip(upper, lower, place)
        if npu is None:
            return not_understood("info", " ".join(upper + lower))
        npus.append(npu)
    return tuple(npus) or Unknown("`npu-smi info` lists no chip")


def _cells(line: str) -> list[str]:
    cells = [cell.strip() for cell in line[1:].removesuffix("|").split("|")]
    if len(cells) == 4:  # an Ascend 950's name has a column of its own, and its one chip no number
        return [f"{cells[0]} {cells[1]}".strip() or "0", *cells[2:]]
    return cells


def _chip(upper: list[str], lower: list[str], place: int) -> Npu | None:
    if len(upper) != 3 or len(lower) != 3:
        return None
    card = re.fullmatch(r"(\d{1,9}) +(.+)", upper[0])
    chip = re.fullmatch(r"(\d{1,9})(?: +(\d{1,9}))?", lower[0])
    pci, vitals, load = pci_address(lower[1]), upper[2].split(), lower[2].split()
    if not (card and chip and pci and len(vitals) >= 2 and load):
        return None
    # HBM comes last. A 910B shows its absent DDR as 0 / 0.
    memory = [(int(used) << 20, int(total) << 20) for used, total in _USAGE.findall(lower[2]) if int(total)]
    return Npu(
        pci=pci,
        card=int(card[1]),
        chip=int(chip[1]),
        index=int(chip[2]) if chip[2] else int(card[1]) if chip[1] == "0" else place,
        name=printable(card[2]),
        health=_HEALTH.get(upper[1].lower(), Unknown(f"npu-smi gives its health as {printable(upper[1], 40)}")),
        power=_number(vitals[0], "power"),
        temperature=_whole(vitals[1], "temperature"),
        utilization=_whole(load[0], "load"),
        memory_used=memory[-1][0] if memory else UNSUPPORTED,
        memory_total=memory[-1][1] if memory else UNSUPPORTED,
    )


def _number(text: str, what: str) -> Reading[float]:
    if re.fullmatch(r"-?\d{1,4}(\.\d+)?", text):
        return float(text)
    return UNSUPPORTED if text in _NO_VALUE else Unknown(f"npu-smi gives its {what} as {printable(text, 40)}")


def _whole(text: str, what: str) -> Reading[int]:
    number = _number(text, what)
    return round(number) if isinstance(number, float) else number


def _fields(output: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in output.splitlines())
    return {" ".join(name.lower().split()): value.strip() for name, colon, value in pairs if colon}


def _lacking(kind: str, output: str) -> Unsupported | Unknown:
    return UNSUPPORTED if _UNSUPPORTED.search(output) else not_understood(f"info -t {kind}", output)


def parse_ecc(output: str) -> tuple[Reading[int], Reading[int]]:
    """One chip's double-bit errors since its last reset, and the pages given up for such errors."""
    fields = _fields(output)

    def total(name: str) -> Reading[int]:
        texts = [fields[key] for key in (f"hbm {name}", f"ddr {name}", name) if key in fields]
        counts = [text for text in texts if text not in _NO_VALUE]
        if not all(_COUNT.fullmatch(text) for text in counts):
            return not_understood("info -t ecc", f"{name}: {' '.join(counts)}")
        if counts:
            return sum(map(int, counts))
        return UNSUPPORTED if any("double bit" in key for key in fields) else _lacking("ecc", output)

    return total("double bit error count"), total("double bit isolated pages count")


def parse_hccs(output: str) -> tuple[Reading[bool], Reading[int]]:
    """Whether one chip's HCCS links are healthy, and how many lanes they use in all."""
    fields = _fields(output)
    status = fields.get("hccs health status")
    if status is None:
        # A 310P has the traffic counters alone.
        lacking = UNSUPPORTED if "hccs tx packets" in fields else _lacking("hccs", output)
        return lacking, lacking
    lanes: Reading[int] = UNSUPPORTED
    if re.fullmatch(r"\[[01\s]+\]", in_use := fields.get("hccs link lane list", "")):
        lanes = in_use.count("1")
    elif re.fullmatch(r"\[\s*(\d{1,2}\b\s*)+\]", widths := fields.get("hccs lane mode", "")):
        lanes = sum(map(int, widths.strip("[]").split()))
    if status in _NO_VALUE:
        return UNSUPPORTED, lanes
    return _HCCS_HEALTH.get(status.lower(), not_understood("info -t hccs", f"health {status}")), lanes


def parse_serial(output: str) -> str | None:
    """A card's serial number, from `info -t board`."""
    serial = _fields(output).get("serial number", "")
    return printable(serial) if serial and serial not in _NO_VALUE else None
