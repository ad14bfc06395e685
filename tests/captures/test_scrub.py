import io
import itertools
import json
import re

import msgspec
import pytest
from msgspec import inspect
from msgspec.structs import replace

from smid.captures.logs.reader import SavedLog
from smid.captures.scrub.capture import scrub
from smid.captures.scrub.fields import HARMLESS
from smid.captures.snapshots import dump_capture, load_capture
from smid.daemon.once import judge_capture
from smid.demo.host import GPUS, NICS
from smid.health.matcher import Matcher
from smid.model.capture import Capture
from smid.model.log import LogRecord
from smid.model.settings import Expected
from smid.model.snapshot import (
    Disk,
    DiskSpace,
    Kubelet,
    Machine,
    Nic,
    Process,
    Sensor,
    Service,
    ServiceName,
    Snapshot,
    Use,
)
from tests.health.bench import Bench, catalog

# Equal texts get equal stand-ins, so these can still be compared with each other.
REPLACED = {
    *("Machine.hostname", "Machine.boot_id", "Machine.identity", "Baseline.identity", "Fabric.cluster_uuid"),
    *("Gpu.uuid", "Gpu.mig_uuids", "Gpu.serial", "Npu.serial", "Part.uuid", "Part.serial", "Nic.guid", "Nic.netdevs"),
    *("Machine.serial", "Tenant.owner", "Tenant.queue", "Tenant.account"),
    *("Use.holder", "Process.name", "Start.boot"),
    *("Unknown.cause", "Nvidia.detail", "Sensor.detail"),
    *("Judgement.unknown", "Finding.detail", "Reason.summary", "Reason.advice"),
}
PATTERNS = {"nfs": r"nfs: server \S+ not responding", "eth": r"eth\w+: down", "arp": r"arp: (\w\w:){5}\w\w moved"}
SITE = {"patterns": [{"name": name, "match": match} for name, match in PATTERNS.items()]}


def scrubbed(capture):
    """As it is read back from its file."""
    return load_capture(io.BytesIO(dump_capture(scrub(capture, Matcher(catalog(**SITE).known).judge))), "capture")


def judged(capture):
    status = judge_capture(catalog(**SITE, expect=msgspec.to_builtins(capture.expected)), capture)
    incidents = [(it.reason, it.subject, it.severity, it.action) for it in status.incidents]
    return status.verdict, incidents, [(it.name, it.status) for it in status.checks]


def of_log(*messages):
    return Capture(snapshot=Snapshot(), log=[LogRecord(it, number) for number, it in enumerate(messages)])


def full(kind, text, field=""):
    """A value with every field that the model has, and each member of every union, so none can be forgotten here."""
    match kind:
        case inspect.StrType():
            return [text(field)]
        case inspect.StructType():
            fields = {it.name: full(it.type, text, f"{kind.cls.__name__}.{it.name}") for it in kind.fields}
            most = max(map(len, fields.values()), default=1)
            return [kind.cls(**{name: it[n % len(it)] for name, it in fields.items()}) for n in range(most)]
        case inspect.UnionType():
            return [value for member in kind.types for value in full(member, text, field)]
        case inspect.DictType():
            [key] = full(kind.key_type, text, f"{field}.key")
            return [{key: value} for value in full(kind.value_type, text, field)]
        case inspect.CollectionType():
            collection = {inspect.ListType: list, inspect.SetType: set}.get(type(kind), tuple)
            return [collection([item]) for item in full(kind.item_type, text, field)]
        case inspect.EnumType():
            return [next(iter(kind.cls))]
        case inspect.LiteralType():
            return [kind.values[0]]
    return [{inspect.IntType: 1, inspect.FloatType: 1.0, inspect.BoolType: True, inspect.NoneType: None}[type(kind)]]


def test_every_field_of_text_is_listed_as_harmless_or_as_replaced():
    """A new field goes in `_SHAPES` of smid/captures/scrub/fields.py, or in `REPLACED` above."""
    fields = {"Capture.format"}
    full(inspect.type_info(Capture), lambda field: fields.add(field) or "")
    assert fields - {"LogRecord.message"} == HARMLESS.keys() | REPLACED
    assert REPLACED.isdisjoint(HARMLESS)


def fields_that_keep(marker):
    numbers = itertools.count(100)
    fields = {}

    def text(field):
        fields[planted := marker.format(next(numbers))] = field
        return planted

    captures = full(inspect.type_info(Capture), text)
    clean = [scrub(it, Matcher([]).judge) for it in captures]  # not read back: a marker is no valid setting
    before, after = (b"".join(map(dump_capture, it)).decode() for it in (captures, clean))
    assert {"Nic.netdevs", "Finding.detail", "Judgement.unknown.key", "LogRecord.message"} <= set(fields.values())
    assert all(planted in before for planted in fields)
    return {field for planted, field in fields.items() if planted in after}


@pytest.mark.parametrize(
    "marker",
    ["10.20.30.{}", "0c:42:a1:9f:0{}", "fe80::e42:a1ff:fe9f:{}", "gpu-{}.corp.example", "/home/alice{}", "x{}@acme"],
)
def test_no_field_keeps_an_address_or_a_path(marker):
    assert fields_that_keep(marker) == set()


def test_a_plain_word_stays_only_where_it_names_software():
    assert fields_that_keep("acme{}") == {
        *("PciDevice.driver", "Module.name", "Module.used_by", "Baseline.modules", "Expected.modules"),
        *("Snapshot.probes.key", "Reason.name", "Reason.effect", "Reason.symptom_of"),
        *("Baseline.services", "Baseline.enabled.key", "Sensor.kind", "Port.counters.key"),
    }


def test_a_field_that_the_model_gains_is_not_kept():
    class Later(Snapshot, frozen=True):
        owner: str = "acme"
        tags: dict[str, tuple[str, ...]] = {}
        raw: bytes = b"acme"
        gpu: str = GPUS[0]

    later = Later(pci=Bench().snapshot.pci, tags={"acme": ("acme",)})
    clean = scrub(Capture(snapshot=later), Matcher([]).judge).snapshot
    assert "acme" not in repr(clean)
    assert clean.tags == {clean.owner: (clean.owner,)}
    assert clean.gpu != GPUS[0]


def test_stand_ins_agree_within_a_file_and_never_between_two():
    bench = Bench().normal()
    capture = Capture(snapshot=bench.snapshot, baseline=bench.state.baseline)
    one, other = scrubbed(capture), scrubbed(capture)
    names = [(gpu.uuid, gpu.serial) for gpu in one.snapshot.gpus]
    assert names == [(one.baseline.parts[id].uuid, one.baseline.parts[id].serial) for id in GPUS]
    every = [name for it in (capture, one, other) for gpu in it.snapshot.gpus for name in (gpu.uuid, gpu.serial)]
    assert len(set(every)) == len(every)


def test_a_name_that_looks_like_something_harmless_is_replaced_too():
    nic = Nic(name="ibp24s0", netdevs=("ibp24s0",))
    use = Use(gpu=GPUS[0], holder="job 7", processes=(Process(pid=7, name="nvidia"),))
    bench = Bench().normal().set(machine=Machine(hostname="node1"), nics=(nic,), uses=(use,))
    clean = scrubbed(Capture(snapshot=bench.snapshot, baseline=bench.state.baseline))
    [nic], [use] = clean.snapshot.nics, clean.snapshot.uses
    assert {"node1", "ibp24s0", "nvidia"} <= {*clean.baseline.numa, nic.name, *clean.baseline.modules}
    assert {"node1", "ibp24s0", "nvidia"}.isdisjoint(
        {clean.snapshot.machine.hostname, *nic.netdevs, use.processes[0].name}
    )


def test_a_workload_keeps_only_its_kind():
    holders = ("pod acme/llm-0", "user alice", "job acme")
    uses = tuple(Use(gpu=GPUS[0], holder=it, processes=(Process(pid=7, name="acme"),)) for it in holders)
    clean = scrubbed(Capture(snapshot=Snapshot(uses=uses)))
    assert not re.search("acme|llm|alice", repr(clean))
    assert [use.holder.split()[0] for use in clean.snapshot.uses] == ["pod", "user", "job"]


@pytest.mark.parametrize("healthz", ["ok", "connection refused", "HTTP 500 acme refused", "HTTP 500 acme"])
def test_faults_of_the_host_keep_their_reasons_and_subjects(healthz):
    sensors = [Sensor(id=id, kind="fan", ok=True) for id in ("nct6775 fan2", "ipmi PS1 Status", "pmbus 3-0058")]
    bench = (
        Bench().set(sensors=tuple(sensors)).normal().unplug(GPUS[2]).port(NICS[1], state="DOWN").unload("nvidia_uvm")
    )
    bench.set(
        sensors=tuple(replace(it, ok=False) for it in sensors),
        disks=(Disk(id="/var/lib/kubelet", space=DiskSpace(total=1 << 40, free=0)),),
        services=(Service(name=ServiceName.KUBELET, running=True),),
        kubelet=Kubelet(healthz=healthz),
    )
    capture = Capture(snapshot=bench.snapshot, baseline=bench.state.baseline, expected=Expected(modules=("lustre",)))
    subjects = {subject for _, subject, _, _ in judged(capture)[1]}
    assert subjects >= {GPUS[2], NICS[1], "nvidia_uvm", "lustre", "/var/lib/kubelet", *(it.id for it in sensors)}
    assert judged(scrubbed(capture)) == judged(capture)


def test_real_gpus_keep_their_models_and_versions(data):
    def told(capture):
        return capture.snapshot.nvidia.driver_version, [(it.pci, it.name, it.vbios) for it in capture.snapshot.gpus]

    for file in (data / "nvidia-smi-xml").rglob("*.xml"):
        capture = load_capture(io.BytesIO(file.read_bytes()), file.name)
        assert (told(scrubbed(capture)), judged(scrubbed(capture))) == (told(capture), judged(capture)), file


@pytest.mark.parametrize(
    ("message", "left"),
    [
        ("NVRM: Xid (PCI:0000:10:00): 43, pid=4242, name=acme, Ch 00000008", "NVRM: Xid (PCI:0000:10:00): 43"),
        (
            "NVRM: Xid (PCI:0000:10:00): 45, pid=4242, name=äcme, Ch 00000008 caused by previous Xid 79",
            "NVRM: Xid (PCI:0000:10:00): 45, x=0, x=x, x 0 caused by previous Xid 79",
        ),
        (
            "mlx5_core 0000:41:00.0 acme0: poll_health:792:(pid 0): Fatal error 3 detected",
            "mlx5_core 0000:41:00.0 x: x_x:0:(pid 0): Fatal error 0 detected",
        ),
        ("Memory failure: 0x1234: Sending SIGBUS to acme:4242 due to", "Memory failure: 0x0: Sending SIGBUS"),
        ("nfs: server 10.20.30.40 not responding, still trying", "nfs: server 0.0.0.0 not responding"),
        ("ethacme: down", "ethx: down"),
        ("arp: 0c:42:a1:9f:7b:01 moved", "arp: xx:00:xx:xx:xx:00 moved"),
        ("NVRM: GPU Board Serial Number: 1654922001234", None),
        ("IPv4: martian source 10.20.30.40 from 10.20.30.41, on dev acme0", None),
        ("infiniband mlx5_0: add_roce_gid GID=fe80:0000:0000:0000:0e42:a1ff:fe9f:0001", None),
        ("acme[4242]: segfault at 0", None),
    ],
)
def test_a_message_keeps_only_what_a_rule_needs(message, left):
    assert [it.message for it in scrubbed(of_log(message)).log] == ([left] if left else [])


@pytest.mark.parametrize(
    "report",
    [
        ["INFO: task acme:9 blocked for more than 120 seconds.", " uvm_x+0x1/0x2 [nvidia_uvm]"],
        ["INFO: task acme:9 blocked for more than 120 seconds.", " </TASK>", " uvm_x+0x1/0x2 [nvidia_uvm]"],
        ["{1}[Hardware Error]: event severity: info", "EDAC MC0: 1 UE on acme (APEI location: node:0)"],
        ["{1}[Hardware Error]: event severity: fatal", "EDAC MC0: 1 UE on acme (APEI location: node:0)"],
        [
            "pcieport 0000:40:01.1: AER: Uncorrectable (Fatal) error message received from 0000:41:00.0",
            "nvidia 0000:41:00.0: AER: can't recover (no error_detected callback)",
        ],
    ],
)
def test_a_heading_keeps_what_the_messages_under_it_need(report):
    clean = scrubbed(of_log(*report))
    assert len(clean.log) == 2
    assert judged(clean) == judged(of_log(*report))
    assert "acme" not in repr(clean)


def test_every_labelled_and_recorded_message_is_judged_the_same(data):
    texts = [json.loads(row)["line"] for row in (data / "kernel-lines.jsonl").read_text().splitlines()]
    texts += [file.read_text() for folder in ("kernel-logs", "field-inputs") for file in (data / folder).rglob("*.log")]
    severities = set()
    for text in texts:
        capture = Capture(snapshot=Snapshot(), log=list(SavedLog(io.BytesIO(text.encode()), catalog().keywords)))
        clean = scrubbed(capture)
        assert judged(clean) == judged(capture), text
        names = set(re.findall(r"name=(\w{4,})", text))
        assert names.isdisjoint(re.findall(r"\w+", msgspec.json.encode(clean.log).decode())), text
        severities.update(severity for _, _, severity, _ in judged(clean)[1])
    assert severities == {"degraded", "faulty"}


def test_the_command_keeps_a_sites_findings_and_none_of_their_words(smid):
    script = {"name": "mounts", "command": ["sh", "-c", "echo acme is at 10.20.30.40; exit 2"], "advice": "Call acme."}
    smid.configure(scripts=[script], **SITE)
    smid.tree.add_nic("mlx5_0", NICS[0])
    smid.tree.kmsg("nfs: server acme not responding")
    smid.tree.kmsg("acme0: link 0c:42:a1:9f:00:01 has 10.20.30.40")
    smid.xid(1, 79, "pid=7, name=acme, GPU has fallen off the bus.")
    found = []
    for options in ([], ["--scrub"]):
        smid.do("snapshot", file := smid.folder / "saved.json", *options)
        assert bool(re.search(r"acme|10\.20\.30|0c:42|gpu-17", file.read_text())) != bool(options)
        found.append({(it["reason"], it["subject"]) for it in smid.json("check", "--from", file)["incidents"]})
    assert found == [{("mounts-critical", ""), ("nfs", ""), ("xid-79", smid.gpus[1])}] * 2
