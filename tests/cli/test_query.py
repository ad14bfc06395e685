import re

import pytest
from msgspec.structs import replace

from smid.cli.query import query_gpus, select
from smid.cli.query_fields import FIELDS
from smid.model.errors import SmidError
from smid.model.gpu import DriverState, Gpu, Nvidia, UnreadGpu
from smid.model.pci import Kind, PciDevice
from smid.model.reading import Unknown
from smid.model.snapshot import Npu, Snapshot

FIRST = Gpu(
    pci="0000:3b:00.0",
    uuid="GPU-aaaa-bbbb",
    index=0,
    name="NVIDIA H200",
    serial="1650000000042",
    power=71.1,
    memory_used=59 << 20,
    sm_clock=345,
    clock_events=0x48,
    temperature_margin=-2,
    utilization=Unknown("timed out"),
)
SECOND = Gpu(pci="0008:5d:00.0", uuid="GPU-cccc", index=1)


def host(*gpus, unread=(), **rest):
    return Snapshot(nvidia=Nvidia(state=DriverState.OK, gpus=gpus, unread=unread), **rest)


def query(fields, format="csv,noheader", ids=None, snapshot=None, verdicts=None):
    return query_gpus(snapshot or host(FIRST), verdicts or {FIRST.id: "healthy"}, fields, format, ids)


def test_headings_units_and_numbers_are_those_of_nvidia_smi():
    fields = "gpu_name, gpu_bus_id,power.draw,memory.used,clocks.sm,fan.speed,utilization.gpu,health"
    assert query(fields, "csv").splitlines() == [
        "name, pci.bus_id, power.draw [W], memory.used [MiB], clocks.current.sm [MHz], fan.speed [%], "
        "utilization.gpu [%], health",
        "NVIDIA H200, 00000000:3B:00.0, 71.10 W, 59 MiB, 345 MHz, [N/A], [Unknown Error], healthy",
    ]
    assert query("power.draw,temperature.gpu.tlimit", "csv,nounits") == (
        "power.draw [W], temperature.gpu.tlimit\n71.10, -2"
    )
    assert query("clocks_throttle_reasons.active,clocks_event_reasons.hw_slowdown,pci.bus") == (
        "0x0000000000000048, Active, 0x3B"
    )


def test_every_heading_and_alias_is_one_that_nvidia_smi_has(data):
    text = "".join(file.read_text() for file in data.glob("nvidia-smi-text/*/*.txt"))
    headings = {heading for line in re.findall(r"(?m)^timestamp, .*", text) for heading in line.split(", ")}
    assert {field.heading for field in FIELDS} - headings == {"health"}
    assert all(f'"{field.name}" or "{alias}"' in text for field in FIELDS for alias in field.aliases)


def test_lost_and_passed_through_gpus_and_npus_get_rows():
    snapshot = host(
        FIRST,
        unread=(UnreadGpu(index=1, error="GPU is lost", lost=True),),
        pci=(PciDevice(address="0000:9a:00.0", kind=Kind.GPU, driver="vfio-pci"),),
        npus=(Npu(pci="0000:c1:00.0", card=4, chip=0, index=4, name="910B3"),),
    )
    verdicts = {FIRST.id: "healthy", "0000:5d:00.0": "faulty", "0000:9a:00.0": "unsupported"}
    verdicts["0000:c1:00.0/0"] = "degraded"
    assert query("index,pci.bus,name,health", snapshot=snapshot, verdicts=verdicts).splitlines() == [
        "0, 0x3B, NVIDIA H200, healthy",
        "1, 0x5D, [N/A], faulty",
        "4, 0xC1, 910B3, degraded",
        "[N/A], 0x9A, [N/A], unsupported",
    ]
    rows = query(",".join(field.name for field in FIELDS), snapshot=snapshot, verdicts=verdicts).splitlines()
    assert [len(row.split(",")) for row in rows] == [len(FIELDS)] * 4


@pytest.mark.parametrize(
    "word", ["0", "GPU-AAAA-bbbb", "00000000:3B:00.0", "3b:00.0", "0:3b:0.0", "PCI:0000:3b:00", "1650000000042"]
)
def test_a_gpu_is_selected_by_any_of_its_names(word):
    assert select(word, host(FIRST, SECOND)) == [FIRST.id]


def test_a_list_selects_each_device_once_in_its_order():
    assert query("index", ids="1, 0,GPU-cccc", snapshot=host(FIRST, SECOND)) == "1\n0"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"fields": "name,tempreature.gpu"}, "tempreature.gpu"),
        ({"fields": ""}, "no field"),
        ({"format": "noheader"}, "--format=csv"),
        ({"format": "csv,json"}, "csv,json"),
        ({"ids": "7"}, '"7"'),
        ({"ids": ""}, "no device"),
    ],
)
def test_a_mistake_is_named(options, named):
    with pytest.raises(SmidError, match=named):
        query(**{"fields": "name"} | options)


@pytest.mark.parametrize("name", ["=1+1", " @SUM(A1)", '"=1"', "a, =b", "-2;=3", "a\nb\x1b[2J"])
def test_text_neither_starts_a_formula_nor_breaks_the_columns(name):
    cell, index = query("name,index", snapshot=host(replace(FIRST, name=name))).split(",")
    assert index == " 0"
    assert cell.isprintable() and cell[0] not in '=+-@" ' and ";" not in cell
