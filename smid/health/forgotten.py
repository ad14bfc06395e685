"""A node that smid took out of service, for a cause of which it has lost the record."""

from ..model.clock import Now
from ..model.findings import Action, Clears, Reason, Severity
from .ledger import Ledger

CHECK = "store"  # as its signal's check, which no setting turns off

FORGOTTEN = Reason(
    "cause-forgotten",
    Severity.FAULTY,
    Action.NONE,
    "smid took this node out of service, and has lost its record of why.",
    "The scheduler's note on the node still says why. Check the hardware, then `smid resume`.",
    Clears.PERSON,
)


def end(ledger: Ledger, why: str, now: Now) -> None:
    if found := ledger.find(CHECK, FORGOTTEN.on("")):
        ledger.remove(*found, why, now)
