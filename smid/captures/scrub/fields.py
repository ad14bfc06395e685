"""What a scrubbed capture keeps of each field of text. Numbers, flags and smid's own enums name nobody, and stay.

A field is `Class.field`, and the keys of a mapping are `Class.field.key`. One that is not listed gets a stand-in, and
a test asks for it to be put in `_SHAPES` or in the test's own list of those that are replaced.
"""

import re

from ...model.capture import FORMAT
from ...model.pci import PCI_PATTERN

_DEVICE = rf"{PCI_PATTERN}(?:/\d+)?"
_NAME = r"[a-z][a-z0-9_-]*"
_VERSION = r"\d+(?:\.\d+){1,2}"
_MODEL = r"[A-Z\d][A-Za-z\d]*(?:[ -](?:[A-Z\d][A-Za-z\d]*|with))*"
_PHRASE = r"[A-Za-z]+(?::? [A-Za-z]+)*"
# An RDMA device may be renamed after anything, its GUID included. These are the kernel's names, and udev's by slot.
_RDMA = r"(?:mlx[45]_(?:bond_)?|efa_|rxe|siw|irdma|bnxt_re|hfi1_)\d+|(?:ib|roce|rdma)(?:[Ppsfo]\d{1,5})+"
_SENSOR = r"ipmi [ -~]{1,20}|\w+(?: [\w.:-]+)? fan\d+|\w*(?:ps|pmbus|pfe|fsp|ym2)\w*(?: [\w.:-]+)?"
_FLAVOURS = r"generic|nvidia|aws|azure|gcp|el\d+|x86|amd64|aarch64|arm64"
_FOLDERS = "var|lib|log|kubelet|containerd|docker|tmp|home|opt|mnt|data|scratch|local|raid|nvme|shared|dev|shm"

# The text stays if it has this shape, or if another of these fields shows it anyway. Hardware, firmware, drivers or
# smid itself fill all of them, but for the names of modules and checks, without which a verdict would say nothing.
_SHAPES = {
    "Capture.format": FORMAT,
    "Machine.kernel": rf"\d\.\d+\.\d+(?:-\d+(?:[-._](?:\d+|{_FLAVOURS}))*)?",
    "Machine.identity.key Baseline.identity.key": "machine-id|product_uuid",
    "PciDevice.address Hop.address Gpu.pci UnreadGpu.pci Nic.pci Npu.pci Use.gpu Finding.subject": _DEVICE,
    "Baseline.parts.key Judgement.judged Judgement.first_look Judgement.unknown.key": _DEVICE,
    "NvLink.remote Part.pcie.key": rf"{_DEVICE}|switch|nvml",
    "Part.id Part.name Nic.name Snapshot.excluded": rf"{_DEVICE}|{_RDMA}",
    "PciDevice.model": r"[0-9a-f]{4}:[0-9a-f]{4}",
    "PciDevice.driver Module.name Module.used_by Baseline.modules Expected.modules": _NAME,
    "Snapshot.probes.key Reason.name Reason.effect Reason.symptom_of": _NAME,
    "Baseline.services Baseline.enabled.key Sensor.kind Port.counters.key": _NAME,
    "Service.unit": rf"{_NAME}\.service",
    "Nvidia.driver_version Nvidia.library_version Nvidia.cuda_version Nic.firmware": _VERSION,
    "Expected.driver": r"\d+(?:\.\d+){0,2}",
    "Gpu.name Npu.name": _MODEL,
    "Gpu.vbios Setup.vbios": r"[0-9A-F]{2}(?:\.[0-9A-F]{2}){4}",
    "Gpu.mig_profiles Part.mig": r"(?:\d+c\.)?\d+g\.\d+gb(?:[+-](?:me|gfx|me\.all))?",
    "UnreadGpu.error Fabric.error Fabric.faults Fabric.limits": _PHRASE,
    "Nic.board": r"[A-Z]{2,3}_?\d{10}",
    "Port.link_layer Port.state Port.physical_state Npu.health": r"[A-Z][A-Za-z_]*",
    "NumaNode.cpus": r"\d+(?:[,-]\d+)*",
    "MemoryErrors.id Baseline.numa.key": r"(?:mc|node)\d+",
    "Capture.explained.key": rf"{_DEVICE}|mc\d+",
    "Disk.id Place.id Expected.mounts Expected.free_gib.key": rf"/|(?:/(?:{_FOLDERS})\d?)+",
    "Sensor.id Baseline.sensors": _SENSOR,
    "Kubelet.healthz Kubelet.api_path": "ok|connection refused|timed out",
}
HARMLESS = {field: re.compile(shape, re.ASCII) for fields, shape in _SHAPES.items() for field in fields.split()}

# What stays beside the stand-in, since a check or a reader goes by it.
HARMLESS_PART = {
    "Machine.kernel": re.compile(r"^\d\.\d+"),
    "Use.holder": re.compile("^(?:pod|job|user)(?= )"),
    "Kubelet.healthz": re.compile("refused", re.IGNORECASE),
}
