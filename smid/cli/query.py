"""`--query-gpu`, `--query-compute-apps`, `-L` and `-i`, as nvidia-smi has them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from ..model.errors import SmidError
from ..model.gpu import DriverState, Gpu, Nvidia
from ..model.pci import Kind, pci_address, pci_of
from ..model.reading import Unknown, Unsupported, value_or
from ..model.snapshot import Npu, Snapshot
from ..model.text import listed, printable
from .query_fields import APP_FIELDS, FIELDS, Field, Row

_NO_INDEX = -1


def query_gpus(snapshot: Snapshot, verdicts: Mapping[str, str], fields: str, format: str, ids: str | None) -> str:
    """The CSV, without a newline after its last row."""
    columns = _columns(fields, FIELDS, "--help-query-gpu")
    return _csv(columns, _rows(snapshot, verdicts, ids).values(), format)


def query_apps(snapshot: Snapshot, verdicts: Mapping[str, str], fields: str, format: str, ids: str | None) -> str:
    """Likewise, with a row for each process on each GPU."""
    columns = _columns(fields, APP_FIELDS, "--help-query-compute-apps")
    if isinstance(snapshot.uses, Unknown):  # no rows would say that the GPUs are free
        raise SmidError(f"the GPUs' processes are not known: {snapshot.uses.cause}")
    if (
        isinstance(snapshot.nvidia, Nvidia)
        and snapshot.nvidia.state is not DriverState.OK
        and snapshot.on_bus(Kind.GPU)
    ):
        raise SmidError(f"the GPUs' processes are not known: {snapshot.nvidia.detail}")
    rows = [
        row._replace(process=process, holder=use.holder)
        for device, row in _rows(snapshot, verdicts, ids).items()
        for use in value_or(snapshot.uses, ())
        if use.gpu == device
        for process in use.processes
    ]
    return _csv(columns, rows, format)


def list_gpus(snapshot: Snapshot, verdicts: Mapping[str, str], ids: str | None) -> tuple[list[str], list[str]]:
    """The lines, and the devices that have none since they do not answer: scripts count the lines."""
    lines, silent, answering = [], [], {device.id for device in snapshot.accelerators}
    for device, row in _rows(snapshot, verdicts, ids).items():
        gpu = row.gpu
        if device not in answering:
            silent += [device] if row.health != "unsupported" else []
        elif gpu.uuid:
            lines.append(f"GPU {gpu.index}: {gpu.name} (UUID: {gpu.uuid})")
            for number, (profile, uuid) in enumerate(zip(gpu.mig_profiles, gpu.mig_uuids, strict=False)):
                lines.append(f"  MIG {profile:<11} Device {number:2}: (UUID: {uuid})")
        else:
            lines.append(f"NPU {gpu.index}: {gpu.name} (Bus-Id: {device})")
    return [printable(line) for line in lines], silent


def _rows(snapshot: Snapshot, verdicts: Mapping[str, str], ids: str | None) -> dict[str, Row]:
    devices = _devices(snapshot, verdicts)
    chosen = devices if ids is None else select(ids, snapshot, verdicts)
    return {device: Row(snapshot, devices[device], verdicts.get(device, "unknown"), len(devices)) for device in chosen}


def _columns(names: str, fields: Sequence[Field], help: str) -> list[Field]:
    by_name = {name.lower(): field for field in fields for name in (field.name, *field.aliases)}
    for name in (wanted := [name.strip() for name in names.split(",")]):
        if name.lower() not in by_name:
            raise SmidError(f'"{printable(name, 80)}" is no field that smid can query; {help} lists them')
    return [by_name[name.lower()] for name in wanted]


def _csv(columns: list[Field], rows: Iterable[Row], format: str) -> str:
    options = {option.strip().lower() for option in format.split(",")}
    if "csv" not in options or options - {"csv", "noheader", "nounits"}:
        raise SmidError(f'"{printable(format, 80)}" is no format; write --format=csv[,noheader][,nounits]')
    lines = [] if "noheader" in options else [", ".join(column.heading for column in columns)]
    lines += [", ".join(_cell(column, row, "nounits" not in options) for column in columns) for row in rows]
    return "\n".join(lines)


def _cell(field: Field, row: Row, units: bool) -> str:
    value = field.read(row)
    if isinstance(value, Unknown):
        return "[Unknown Error]"
    if isinstance(value, Unsupported) or value is None or value == "":
        return field.absent
    if isinstance(value, str):
        text = " ".join(re.sub(r'[,;"]', " ", printable(value)).split())
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
    number = f"{value:.2f}" if field.unit == "W" else str(value)
    return f"{number} {field.unit}" if units and field.unit else number


def _devices(snapshot: Snapshot, known: Iterable[str]) -> dict[str, Gpu]:
    """Every accelerator by its id, in the shape of a GPU. One that did not answer has little but its address."""
    gpus = {gpu.id: gpu for gpu in snapshot.gpus}
    npus = {npu.id: _as_gpu(npu) for npu in value_or(snapshot.npus, ())}
    unread = snapshot.nvidia.unread if isinstance(snapshot.nvidia, Nvidia) else ()
    gpus |= {gpu.pci: Gpu(pci=gpu.pci, uuid="", index=gpu.index) for gpu in unread if gpu.pci}
    on_bus = snapshot.on_bus(Kind.GPU)
    others = {*known, *(device.address for device in on_bus if device.address not in snapshot.excluded)}
    silent = {
        device: Gpu(pci=pci, uuid="", index=_NO_INDEX)
        for device in sorted(others - gpus.keys() - npus.keys())
        if (pci := pci_of(device))
    }
    # NVML may know a lost GPU by its index alone. It numbers GPUs in the order of the bus.
    indexes = sorted(gpu.index for gpu in unread if not gpu.pci)
    lost = [device for device in silent if device not in {given.address for given in on_bus if given.passed_through}]
    if len(lost) == len(indexes):
        gpus |= {device: replace(silent.pop(device), index=index) for device, index in zip(lost, indexes, strict=True)}
    return dict(sorted(gpus.items(), key=lambda item: item[1].index)) | npus | silent


def _as_gpu(npu: Npu) -> Gpu:
    used, total = npu.memory_used, npu.memory_total
    return Gpu(
        pci=npu.pci,
        uuid="",
        index=npu.index,
        name=npu.name,
        serial=npu.serial,
        utilization=npu.utilization,
        memory_used=used,
        memory_total=total,
        memory_free=total - used if isinstance(total, int) and isinstance(used, int) else Unsupported(),
        power=npu.power,
        temperature=npu.temperature,
    )


def select(ids: str, snapshot: Snapshot, known: Iterable[str] = ()) -> list[str]:
    """The devices that `-i` names, in its order. `known` adds the ids of those that have left the snapshot."""
    devices = _devices(snapshot, known)
    chosen: list[str] = []
    for word in (word.strip() for word in ids.split(",")):
        found = [device for device, gpu in devices.items() if word and _is_called(word.lower(), device, gpu)]
        if not found:
            there = listed(device if gpu.index < 0 else gpu.index for device, gpu in devices.items()) or "none"
            raise SmidError(
                f'no device is "{printable(word, 80)}"; give an index, UUID, bus id or serial (here: {there})'
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def _is_called(word: str, device: str, gpu: Gpu) -> bool:
    if re.fullmatch(r"[0-9]{1,4}", word):
        return int(word) == gpu.index
    # lspci leaves out the domain, an Xid the function, and old drivers the leading zeros.
    if bus_id := re.fullmatch(r"(?:pci:)?(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})(\.[0-7])?(/\d+)?", word):
        domain, bus, slot, function, chip = bus_id.groups("")
        address = pci_address(f"{domain:0>4}:{bus:0>2}:{slot:0>2}{function}")
        return address in (gpu.pci, gpu.pci.partition(".")[0]) and device.endswith(chip)
    uuid = gpu.uuid.lower()
    return word in (uuid, uuid.removeprefix("gpu-"), (gpu.serial or "").lower())
