"""A host with eight H100s that exists only in memory."""

import queue
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..host.base import Listener
from ..host.root import Root
from ..model.gpu import DriverState, Ecc, Gpu, Nvidia, NvLink, NvLinkErrors, Remap, UnreadGpu
from ..model.log import LogRecord
from ..model.pci import Hop, Kind, Link, PciDevice
from ..model.snapshot import Machine, Module, Nic, NumaNode, Port, Snapshot

GPUS = tuple(f"0000:{bus}:00.0" for bus in ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db"))
NICS = tuple(f"0000:{bus}:00.0" for bus in ("19", "29", "3b", "5c", "9b", "aa", "bb", "da"))
_LINK = Link(speed=32, width=16, max_speed=32, max_width=16)


def healthy_gpu(index: int) -> Gpu:
    return Gpu(
        pci=GPUS[index],
        uuid=f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, GPUS[index])}",
        index=index,
        name="NVIDIA H100 80GB HBM3",
        serial=f"16500000000{index:02}",
        recovery_action=0,
        pstate=0,
        utilization=96 + index % 4,
        memory_used=(70100 + 37 * index) << 20,
        memory_total=81559 << 20,
        power=612.0 + 7 * index,
        power_limit=700.0,
        sm_clock=1980,
        clock_events=0,
        temperature=58 + index * 5 % 9,
        temperature_margin=29 - index * 5 % 9,
        ecc=Ecc(),
        remap=Remap(),
        nvlinks=tuple(NvLink(index=link, up=True) for link in range(18)),
        nvlink_errors=NvLinkErrors(),
        pcie=_LINK,
    )


def healthy_nic(index: int) -> Nic:
    port = Port(number=1, link_layer="InfiniBand", state="ACTIVE", physical_state="LinkUp", rate=400, width=4)
    return Nic(name=f"mlx5_{index}", pci=NICS[index], guid=f"a088c20300{index:06x}", ports=(port,))


def _device(address: str, kind: Kind, place: int) -> PciDevice:
    model, driver = ("10de:2330", "nvidia") if kind is Kind.GPU else ("15b3:1021", "mlx5_core")
    path = (Hop(address=address, link=_LINK),)
    return PciDevice(address=address, kind=kind, model=model, driver=driver, numa=place // 4, path=path)


class SimulatedHost:
    simulated = True
    log_cursor = None
    root = Root(Path("/dev/null"))  # nothing is under it, so no command could run

    def __init__(self) -> None:
        self.nvml_allowed = True
        self.gpus = [healthy_gpu(index) for index in range(len(GPUS))]
        self.nics = [healthy_nic(index) for index in range(len(NICS))]
        self.lost: set[int] = set()
        self._boot = str(uuid.uuid4())
        self._log: queue.SimpleQueue[LogRecord] = queue.SimpleQueue()
        self._sequence = 0

    def snapshot(self, quick: bool = False) -> Snapshot:
        nvidia = Nvidia(
            state=DriverState.OK,
            driver_version="580.65.06",
            cuda_version="13.0",
            gpus=tuple(gpu for gpu in self.gpus if gpu.index not in self.lost),
            unread=tuple(UnreadGpu(index=index, error="GPU is lost", lost=True) for index in self.lost),
        )
        devices = [
            _device(address, kind, place)
            for kind, all in ((Kind.GPU, GPUS), (Kind.NIC, NICS))
            for place, address in enumerate(all)
        ]
        return Snapshot(
            time=time.time(),
            machine=Machine(hostname="simulated", boot_id=self._boot),
            pci=tuple(devices),
            nvidia=nvidia if self.nvml_allowed else Nvidia(state=DriverState.CLOSED, detail="smid has let go of NVML"),
            nics=tuple(self.nics),
            modules=tuple(Module(name=name) for name in ("nvidia", "nvidia_uvm", "mlx5_core", "mlx5_ib", "ib_core")),
            numa=(NumaNode(number=0, cpus="0-55", memory=1 << 40), NumaNode(number=1, cpus="56-111", memory=1 << 40)),
        )

    def follow(self, keywords: tuple[str, ...], after: int | None, listener: Listener, stop: threading.Event) -> None:
        self._sequence = max(self._sequence, after or 0)
        listener.log_state(True)
        while not stop.is_set():
            with suppress(queue.Empty):
                listener.records([self._log.get(timeout=0.25)])

    def close_nvml(self) -> bool:
        self.nvml_allowed = False
        return True

    def change(self, index: int, **readings: Any) -> None:
        self.gpus[index] = replace(self.gpus[index], **readings)

    def xid(self, index: int, code: int, text: str) -> None:
        self._sequence += 1
        self._log.put(LogRecord(f"NVRM: Xid (PCI:{GPUS[index][:-2]}): {code}, {text}", self._sequence))

    def reset(self, address: str) -> None:
        """A reset puts a pending spare row to work and starts the volatile counters again."""
        index = GPUS.index(address)
        remap = self.gpus[index].remap
        self.change(
            index,
            ecc=Ecc(),
            recovery_action=0,
            remap=replace(remap, pending=False) if isinstance(remap, Remap) else remap,
        )
