import re

import pytest

from smid.host.capture import dump_capture
from smid.host.scrub import scrub
from smid.model.baseline import Baseline, Part
from smid.model.capture import Capture
from smid.model.findings import Judgement
from smid.model.gpu import DriverState, Fabric, FabricState, Gpu, Nvidia
from smid.model.log import LogRecord
from smid.model.pci import Kind
from smid.model.snapshot import Machine, Nic, Npu, Process, Snapshot, Use

UUIDS = [f"GPU-5eca1e7{n}-1111-2222-3333-444455556666" for n in range(3)]
CLUSTER, BOOT = "c1a55e70-aaaa-bbbb-cccc-ddddeeeeffff", "b007b007-aaaa-bbbb-cccc-ddddeeeeffff"
GUID, SERIAL, NPU_SERIAL = "a088:c203:00ab:cdef", "1654922001234", "102398765432X"


def capture(*messages, hostname="gpu-17.corp.example"):
    fabric = Fabric(state=FabricState.COMPLETED, cluster_uuid=CLUSTER, clique=3)
    gpus = [Gpu(pci=f"0000:1{n}:00.0", uuid=UUIDS[n], index=n, serial=f"{SERIAL}{n}", fabric=fabric) for n in (0, 1)]
    parts = [
        Part(gpus[0].id, Kind.GPU, uuid=UUIDS[0], serial=gpus[0].serial),
        Part(gpus[1].id, Kind.GPU, uuid=UUIDS[2]),
        Part("nic", Kind.NIC, uuid=GUID),
        Part("npu", Kind.NPU, uuid=NPU_SERIAL),
    ]
    identity = {"machine-id": "feedfacefeedface"}
    return Capture(
        snapshot=Snapshot(
            machine=Machine(hostname=hostname, boot_id=BOOT, identity=identity),
            nvidia=Nvidia(state=DriverState.OK, gpus=tuple(gpus), detail=f"seen on {hostname}"),
            nics=(Nic(name="mlx5_0", guid=GUID),),
            npus=(Npu(pci="0000:c1:00.0", card=0, chip=0, index=0, serial=NPU_SERIAL),),
            probes={"site": Judgement(judged={UUIDS[0]}, unknown={UUIDS[1]: f"card {NPU_SERIAL} is busy"})},
        ),
        baseline=Baseline(identity=identity, parts={part.id: part for part in parts}),
        log=[LogRecord(message) for message in messages],
    )


def test_nothing_that_names_the_machine_is_left():
    log = (f"NVRM: GPU at PCI:0000:10:00: {UUIDS[0].upper()}", f"gpu-17 lost 0x{GUID.replace(':', '')}")
    text = dump_capture(scrub(capture(*log))).decode().lower()
    for secret in ("gpu-17", "corp", "5eca1e7", CLUSTER, BOOT, "00ab:cdef", "a088c203", SERIAL, NPU_SERIAL, "feedface"):
        assert secret.lower() not in text


def test_equal_stays_equal_and_different_stays_different():
    clean = scrub(capture(f"NVRM: GPU at PCI:0000:10:00: {UUIDS[0]}", f"NVRM: GPU Board Serial Number: {SERIAL}0"))
    snapshot, parts = clean.snapshot, clean.baseline.parts
    kept, replaced = snapshot.gpus
    assert (kept.uuid, kept.serial) == (parts[kept.id].uuid, parts[kept.id].serial)
    assert len({kept.uuid, replaced.uuid, parts[replaced.id].uuid}) == 3
    assert kept.fabric == replaced.fabric
    assert (parts["nic"].uuid, parts["npu"].uuid) == (snapshot.nics[0].guid, snapshot.npus[0].serial)
    assert snapshot.machine.identity == clean.baseline.identity
    assert [record.message.split()[-1] for record in clean.log] == [kept.uuid, kept.serial]


def test_two_runs_share_no_stand_in():
    assert scrub(capture()).snapshot.gpus[0].serial != scrub(capture()).snapshot.gpus[0].serial


@pytest.mark.parametrize(
    "line",
    [
        "NVRM: Xid (PCI:0000:10:00): 43, pid=4242, name=SECRET, Ch 00000008",
        "NVRM: GPU Board Serial Number: SECRET",
        "CPU: 3 PID: 4242 Comm: SECRET Tainted: P",
        "Out of memory: Killed process 4242 (SECRET) total-vm:1kB",
        "Memory failure: 0x1234: Sending SIGBUS to SECRET:4242 due to hardware memory corruption",
        "MCE: Killing SECRET:4242 due to hardware memory corruption fault at 7f00",
        "SECRET[4242]: segfault at 0",
    ],
)
def test_only_the_name_changes_in_a_log_line(line):
    message = scrub(capture(line)).log[0].message
    assert re.fullmatch(re.escape(line).replace("SECRET", "[0-9a-f]{16}"), message)


@pytest.mark.parametrize("hostname", ["bus", "79", "GPU"])
def test_a_host_named_like_a_word_does_not_change_a_fault(hostname):
    line = "NVRM: Xid (PCI:0000:10:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."
    clean = scrub(capture(line, hostname=hostname))
    assert clean.log[0].message == line
    assert clean.snapshot.machine.hostname != hostname


def test_holders_process_names_and_instances_are_replaced():
    gpu = Gpu(pci="0000:18:00.0", uuid=UUIDS[0], index=0, name="H100", mig_uuids=(f"MIG-{CLUSTER}",))
    uses = [Use(gpu=gpu.id, holder=holder) for holder in ("pod acme/llm-0", "pod acme/llm-0", "user alice")]
    uses.append(Use(gpu=gpu.id, holder="job 4711", processes=(Process(pid=7, name="fold.py"),)))
    snapshot = Snapshot(nvidia=Nvidia(state=DriverState.OK, gpus=(gpu,)), uses=tuple(uses))
    scrubbed = scrub(Capture(snapshot=snapshot))
    assert not re.search(f"acme|llm|alice|job 4711|fold|{CLUSTER}", dump_capture(scrubbed).decode())
    holders = [use.holder for use in scrubbed.snapshot.uses]
    assert [holder.split()[0] for holder in holders] == ["pod", "pod", "user", "job"]
    assert holders[0] == holders[1]
    assert scrubbed.snapshot.gpus[0].name == "H100"
