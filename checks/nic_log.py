"""What the mlx5 driver logs of a NIC's firmware, cables and heat. Link state is read from sysfs instead."""

import re
from collections.abc import Iterator

from smid.health.check import Context, LogRule
from smid.model.findings import Action, Clears, Finding, Reason, Recovery, Severity
from smid.model.pci import PCI_PATTERN, pci_address

from .wording import aside


def _passing(name: str, summary: str, advice: str) -> Reason:
    return Reason(name, Severity.DEGRADED, Action.NONE, summary, advice, clears=Clears.QUIET, steady=3600)


FATAL = Reason(
    "mlx5-fatal",
    Severity.FAULTY,
    Action.RELOAD_MODULE,
    "The NIC's firmware stopped, so the NIC carries no traffic.",
    "Reload the mlx5 driver, or reboot. If it recurs, update the firmware or replace the NIC.",
    clears=Clears.RESET,
)
FIRMWARE_ERROR = _passing(
    "mlx5-firmware-error",
    "The NIC's firmware reported an internal error.",
    "If it recurs, update the firmware and send the vendor the kernel's health report.",
)
COMMAND_TIMEOUT = _passing(
    "mlx5-command-timeout",
    "The NIC's firmware did not answer a command in time.",
    "If it goes on, reload the mlx5 driver and update the firmware.",
)
HOT = _passing(
    "mlx5-hot",
    "The NIC or its transceiver is too hot.",
    "Check the airflow over the NIC. A transceiver that shut down may need reseating.",
)
CABLE_ERROR = _passing(
    "mlx5-cable-error",
    "The NIC cannot use its cable or transceiver.",
    "Reseat it, or replace it with one that the NIC supports.",
)
LOW_POWER = Reason(
    "mlx5-slot-power",
    Severity.INFO,  # many healthy servers advertise less than their slots give
    Action.NONE,
    "The NIC's PCIe slot advertises less power than the NIC may need.",
    "Nothing needs doing unless transceivers shut down. Then check the slot and the auxiliary power cable.",
    clears=Clears.QUIET,
)

# Kernels differ in which of the driver, the address, the interface and the function's name come first.
_PREFIX = re.compile(
    r"(?=mlx5_|[0-9a-f]{4,8}:)(?:mlx5_core:? )?"
    rf"(?:(?P<pci>{PCI_PATTERN})(?: [\w.-]+)?: ?)?"
    r"(?:[\w.]+:\d+: ?\(pid \d+\): ?)?"
)
_MESSAGES = [
    (re.compile(pattern, re.IGNORECASE), reason)
    for pattern, reason in (
        (r"Fatal error \d+ detected|health recovery (?:failed|flow aborted)|Driver is in error state", FATAL),
        # The firmware missed its heartbeat. The driver keeps the device up, and says nothing when the beat resumes.
        (r"device's health compromised", FIRMWARE_ERROR),
        (r"(?:Port module event\b.*|Health issue observed, |synd 0x\w+: )?High temperature", HOT),
        (r"Port module event\b.*Cable error", CABLE_ERROR),
        # Severities are syslog's: from 5 on, the firmware only informs.
        (r"Health issue observed(?!.*severity\([5-7]\))", FIRMWARE_ERROR),
        (r"synd 0x\w+: (?:firmware internal|unrecoverable)", FIRMWARE_ERROR),
        (r"(?:cmd\[\d+\]: )?\w+\(0x\w+\) (?:timeout\. Will cause a leak|No done completion)", COMMAND_TIMEOUT),
        (r"Detected insufficient power", LOW_POWER),
    )
]


def judge(message: str, context: Context) -> Iterator[Finding | Recovery]:
    if not (prefix := _PREFIX.match(message)):
        return
    nic, text = pci_address(prefix["pci"] or "") or "", message[prefix.end() :]
    if nic and text.startswith(("health recovery succeeded", "health revovery succeded")):  # as early 2021 spelled it
        yield Recovery(nic, withdraws=(FATAL.name,))
    elif reason := next((reason for pattern, reason in _MESSAGES if pattern.match(text)), None):
        yield reason.on(nic, aside(text))


MLX5 = LogRule(
    "mlx5",
    ("mlx5_", "poll_health"),
    judge,
    (FATAL, FIRMWARE_ERROR, COMMAND_TIMEOUT, HOT, CABLE_ERROR, LOW_POWER),
    numbers=re.compile(r"\([5-7]\)").findall,  # a severity
)
