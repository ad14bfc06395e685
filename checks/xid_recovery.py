"""The recovery action that the driver asks for, in Xid 154 and through NVML. Both number it alike."""

from msgspec.structs import replace

from smid.model.findings import Action, Reason, Severity

_SHARED = frozenset({2, 3, 7})  # the driver asks these of every GPU when one has failed

_ACTIONS = {
    0: ("none", Severity.INFO, Action.NONE),
    1: ("GPU reset", Severity.FAULTY, Action.RESET_GPU),
    2: ("node reboot", Severity.FAULTY, Action.REBOOT),
    3: ("drain peer-to-peer traffic", Severity.DEGRADED, Action.RESTART_APP),
    4: ("drain and reset", Severity.FAULTY, Action.RESET_GPU),
    5: ("recover the IMEX domain", Severity.DEGRADED, Action.NONE),  # it spans nodes, so no one node can
    6: ("bus reset", Severity.FAULTY, Action.RESET_GPU),
    7: ("system reboot", Severity.FAULTY, Action.REBOOT),
}


def recovery_action(value: int) -> tuple[str, Severity, Action]:
    """New drivers add values. One that smid does not know is worth a look, and no reason to cordon."""
    return _ACTIONS.get(value) or (f"unknown action {value}", Severity.DEGRADED, Action.NONE)


def asking(reason: Reason, value: int) -> Reason:
    """The reason for one value, which may be the symptom of another GPU's failure."""
    return replace(reason, symptom_of=("gpu-down",)) if value in _SHARED else reason
