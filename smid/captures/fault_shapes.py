"""Tells which lines of a saved log look like a fault, or show a GPU, that no rule judges."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from ..health.matcher import Matcher
from ..health.user_text import masked, starts_with_a_name
from ..model.findings import Finding
from ..model.pci import PCI_PATTERN
from .logs.lines import ends_a_file_name, inner_messages, starts_as_a_driver
from .logs.reader import Doubt, Message


class Shape(NamedTuple):
    keywords: tuple[str, ...]  # every line that it can match has one
    pattern: re.Pattern[str]
    why: str


def _shape(keywords: tuple[str, ...], pattern: str, why: str) -> Shape:
    return Shape(keywords, re.compile(pattern), why)


CUT = "an Xid or SXid that is cut short or altered"
TABLE = "nvidia-smi's table; save `nvidia-smi -q` in its place"
_PREFIXED = "a driver's message behind a prefix that smid does not know"
_INDENTED = "a driver's message that is indented as if it were part of the line before"
_DISK = r"(?:nvme\d|sd[a-z]|x?vd[a-z]|md\d|dm-\d)"
_NOT_BUILT_IN = r"(?!0000:00:02\.0)"  # where Intel's CPUs have their own graphics, on which no job runs

SHAPES = (
    _shape(("amdgpu",), rf"\bamdgpu(?: {PCI_PATTERN})?: |\[drm.*\bamdgpu|\+0x\w+ \[amdgpu\]", "an AMD GPU (amdgpu)"),
    _shape(("radeon ",), rf"\bradeon {PCI_PATTERN}: ", "an AMD GPU (radeon)"),
    _shape(
        ("i915 ", "xe 0", "GPU HANG"),
        rf"\b(?:i915|xe) (?:{_NOT_BUILT_IN}{PCI_PATTERN}: |{PCI_PATTERN}: .*(?:GPU HANG|\*ERROR\*|[Rr]eset|wedged))"
        r"|\[drm\] GPU HANG",
        "an Intel GPU (i915 or xe)",
    ),
    _shape(("habanalabs", "accel accel"), r"\bhabanalabs\w*[ :]|\baccel accel\d+: ", "a Gaudi or another accelerator"),
    _shape(("nouveau 0",), rf"\bnouveau {PCI_PATTERN}: ", "a GPU under the nouveau driver"),
    _shape(
        ("[ascend]", "neuron:"), r"\[ascend\] \[|\bneuron:\w*:? .*(?i:error|fail)", "an Ascend or Neuron accelerator"
    ),
    _shape(
        ("NVRM", "nvidia-", "nvidia:"),
        r"NVRM(?:(?!NVRM).)*(?:fallen off|GPU is (?:probably )?(?:lost|locked)"
        r"|NV_ERR_(?:GPU_IS_LOST|RESET_REQUIRED|ECC_ERROR)"
        r"|needs to be reset|fatal error|probe routine (?:failed|was not called)|assigned to your NVIDIA device is"
        r"|None of the NVIDIA (?:devices|graphics)|not supported by (?:the NVIDIA|open)|Cannot initialize GSP"
        r"|GSP-(?:RM )?CrashCat|GSP Timeout|marked for reset|is already bound to (?!vfio)|power cables? )"
        r"|^NVRM: The NVIDIA GPU \S+$"
        r"|nvidia-modeset: ERROR: GPU|nvidia-uvm: .*[Ff]atal|nvidia-nvswitch\d*: .*[Ff]ailed to init",
        "an error of NVIDIA's driver that has no rule",
    ),
    _shape(("mlx4_core",), r"mlx4_core \S+ (?:Internal error|device is going to be reset)", "an error of an mlx4 NIC"),
    _shape(
        ("device inaccessible", "config space inaccessible", "; giving up", "Unknown header type"),
        rf"{PCI_PATTERN}: .*(?:(?:device|config space) inaccessible|not ready \d+ms after .*; giving up)"
        r"|!!! Unknown header type 7f",
        "a PCIe device that does not answer",
    ),
    _shape(
        ("Hardware Error]", "Kernel panic"),
        r"\[Hardware Error\]: (?:event severity: (?:fatal|recoverable)|Uncorrected|Deferred error|System Fatal"
        r"|CPU \d+: Machine Check(?: Exception)?: \w+ Bank \d+: [abef][0-9a-f]{15})|Kernel panic - not syncing",
        "a panic or an uncorrected hardware error that has no rule",
    ),
    _shape(
        (" error, dev ", " error on dev", "-fs error", "XFS (", "Disk failure"),
        rf"(?:I/O|critical \w+) error(?:, dev| on dev(?:ice)?) {_DISK}|-fs error \(device {_DISK}"
        rf"|XFS \({_DISK}\w*\): .*(?:[Cc]orruption|[Ss]hut(?:ting)? down|I/O [Ee]rror)|md/raid\S*: Disk failure",
        "an error of a disk or a file system",
    ),
    # The other parts of a bug report.
    _shape(
        ("NVIDIA-SMI has failed", "Failed to initialize NVML", "No devices were found", "infoROM is corr", "ERR! "),
        r"^(?:NVIDIA-SMI has failed|Failed to initialize NVML|No devices were found|WARNING: infoROM is corrupted)"
        r"|(?:^|\| *)ERR! ",
        "an error that nvidia-smi printed",
    ),
    _shape(("| NVIDIA-SMI ",), r"\| NVIDIA-SMI \d", TABLE),
    _shape(
        ("<nvidia_smi_log", "Remapping Failure", "Remapped Rows"),
        r"<nvidia_smi_log>|Remapping Failure Occurred +: Yes|Remapped Rows$",
        "nvidia-smi's XML, or a piece of its text; give the whole of it to `smid check --from`",
    ),
    _shape(
        ("<inactive>", " Errors: ", " errors: "),
        r"^Link \d+: (?:<inactive>|[\w -]+ [Ee]rrors: [1-9])",
        "an NVLink that is inactive or has errors",
    ),
    _shape(("(rev ff)",), r"(?:NVIDIA|Mellanox).*\(rev ff\)", "a GPU or NIC that does not answer lspci"),
    _shape(("] [ERROR] [tid",), r"\] \[ERROR\] \[tid \d+\] (?!.*non-fatal)", "an error in Fabric Manager's log"),
)
WITHOUT_A_RULE = {shape.why for shape in SHAPES}
# The rules' own keywords miss an Xid that is damaged.
KEYWORDS = ("Xid", *(word for shape in SHAPES for word in shape.keywords))

_XID = re.compile(r"NVRM:\s*Xid|\bS?Xid\s*\((?:PCI|[0-9a-fA-F]{4}:)")
_AN_XID = re.compile(r"NVRM: Xid \(|(?:nvidia-nvswitch\d*: )?SXid \(")
_PROGRAM = re.compile(r"[\w./@()+-]\[\d+\]: ")


def is_a_users(record: Message) -> bool:
    """Whether the line only goes on with a name in which a user put a newline."""
    if ends_a_file_name(record.message):
        return True
    if not record.before:
        return False
    if record.doubt is Doubt.INDENTED and starts_with_a_name(record.before):
        return True
    return not masked(f"{record.before}\n{record.message}").endswith(f"\n{masked(record.message)}")


def hides_an_xid(text: str) -> bool:
    """Whether an Xid stands where no rule looks for one, as when two lines have run together."""
    own = _AN_XID.match(text)
    return "Xid" in (rest := text[own.end() :] if own else text) and _holds(_XID, rest)


def why_skipped(record: Message, driver: str | None, matcher: Matcher) -> str | None:
    """What a line in which no rule found anything may hold, if it is not harmless. `matcher` has no advisory checks."""
    text = record.message
    if starts_with_a_name(text):
        return None
    if record.doubt or not starts_as_a_driver(text):
        for inner in (text, *inner_messages(masked(text))):
            found = matcher.match(replace(record, message=inner), driver)
            if any(isinstance(result, Finding) for _, _, result in found):
                return _INDENTED if record.doubt is Doubt.INDENTED else _PREFIXED
    if record.cut or hides_an_xid(text):
        return CUT
    for shape in SHAPES:
        for word in shape.keywords:
            if word in text:
                if _holds(shape.pattern, text):
                    return shape.why
                break
    return None


def _holds(pattern: re.Pattern[str], text: str) -> bool:
    """Whether the pattern is found outside of what a user chose, or another program said."""
    # Masking costs more than searching, so only a message that matches as it is gets masked.
    found = pattern.search(text) and pattern.search(text := masked(text))
    return found is not None and not _PROGRAM.search(text, 0, found.start())
