"""Which machine this is, which boot of it, and which Kubernetes operators manage it."""

import hashlib
import re
from contextlib import suppress
from functools import lru_cache

from ..model.snapshot import Machine, Operators
from ..model.text import printable
from .root import Root
from .sysfs import exists, peek

_DMI = "sys/class/dmi/id"
_IDENTITIES = {"machine-id": "etc/machine-id", "product_uuid": f"{_DMI}/product_uuid"}
_HYPERVISORS = re.compile(
    r"QEMU|KVM|VMware|VirtualBox|\bXen\b|Bochs|Parallels|OpenStack|KubeVirt|Cloud Hypervisor"
    r"|Amazon EC2|Google Compute Engine|Alibaba Cloud ECS|Virtual Machine"
)
_METAL = re.compile(r"[.-]metal\b")
_NO_SERIAL = re.compile(
    r"|0+|0?123456789\d?|n/?a|none|unknown|default string|not .*|to be filled.*|.*serial number", re.I
)
_FIRST_CPU = 1 << 13  # bytes; the whole of cpuinfo is slow to produce on hundreds of cores


def read_boot_id(root: Root) -> str:
    return printable(peek(f"{root.path}/proc/sys/kernel/random/boot_id"))


def read_machine(root: Root) -> Machine:
    uptime = re.match(r"\d{1,12}(\.\d+)?", peek(f"{root.path}/proc/uptime"))
    return Machine(
        hostname=printable(peek(f"{root.path}/proc/sys/kernel/hostname") or peek(f"{root.path}/etc/hostname")),
        boot_id=read_boot_id(root),
        uptime=float(uptime[0]) if uptime else None,
        kernel=printable(peek(f"{root.path}/proc/sys/kernel/osrelease")),
        serial=_serial(root),
        identity=_identity(root),
        virtual=_is_virtual(root),
    )


@lru_cache(maxsize=8)
def _serial(root: Root) -> str | None:
    """The chassis' own, or else the system's. Firmware often leaves a placeholder in one."""
    serials = (peek(f"{root.path}/{_DMI}/{name}_serial").strip() for name in ("chassis", "product"))
    return next((printable(serial, 64) for serial in serials if not _NO_SERIAL.fullmatch(serial)), None)


def _identity(root: Root) -> dict[str, str]:
    """The machine's ids as digests, because snapshots are shared and a machine id is meant to stay private."""
    texts = {name: peek(f"{root.path}/{path}").lower() for name, path in _IDENTITIES.items()}
    return {
        name: hashlib.sha256(text.encode()).hexdigest()[:16]
        for name, text in texts.items()
        if text not in ("", "uninitialized")  # systemd's word during a first boot
    }


@lru_cache(maxsize=8)
def _is_virtual(root: Root) -> bool:
    firmware = " ".join(peek(f"{root.path}/{_DMI}/{name}") for name in ("sys_vendor", "product_name"))
    if _METAL.search(firmware):
        return False
    with suppress(OSError), (root / "proc/cpuinfo").open("rb") as cpuinfo:
        if re.search(rb"^flags\s*:.*\bhypervisor\b", cpuinfo.read(_FIRST_CPU), re.MULTILINE):
            return True
    # Arm has no such flag, and hosts that pass a GPU through often hide it.
    return bool(_HYPERVISORS.search(firmware) or peek(f"{root.path}/sys/hypervisor/type"))


def read_operators(root: Root) -> Operators:
    return Operators(
        rdma_container=exists(f"{root.path}/run/mellanox/drivers"),
        dra=exists(f"{root.path}/var/lib/kubelet/plugins/gpu.nvidia.com"),
    )
