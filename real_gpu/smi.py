"""What nvidia-smi says of the GPUs."""

import os
import re

from msgspec.structs import replace

from smid.captures.smi.xml import parse_smi_xml
from smid.model.errors import SmidError
from smid.model.gpu import Nvidia
from smid.model.pci import pci_address
from smid.model.text import printable
from smid.support.commands import CommandError, run_command

_TIMEOUT = 120
_MOST_BYTES = 32 << 20
_GPU = re.compile(r'<gpu id="([^"]*)">(.*?)</gpu>', re.DOTALL)
_PID = re.compile(r"<pid>(\d{1,10})</pid>")


def read_smi() -> Nvidia:
    try:
        said = run_command(["nvidia-smi", "-q", "-x"], _TIMEOUT, env={**os.environ, "LC_ALL": "C"}, limit=_MOST_BYTES)
    except CommandError as error:
        raise SmidError(str(error)) from error
    try:
        nvidia = parse_smi_xml(said.output).nvidia
    except SmidError as error:
        cause = printable(said.output.strip(), 200) if said.status else error
        raise SmidError(f"the output of nvidia-smi cannot be read: {cause}") from error
    assert isinstance(nvidia, Nvidia)
    # A capture keeps no processes.
    pids = {pci_address(pci): {*map(int, _PID.findall(text))} for pci, text in _GPU.findall(said.output)}
    return replace(nvidia, gpus=tuple(replace(gpu, pids=tuple(sorted(pids.get(gpu.pci, ())))) for gpu in nvidia.gpus))
