"""The reasons that smid finds of its own work, and no check does."""

from ..model.findings import Action, Clears, Reason, Severity

CHECK = "smid"  # as their signals' check, which no setting turns off

FORGOTTEN = Reason(
    "cause-forgotten",
    Severity.FAULTY,
    Action.NONE,
    "smid took this node out of service, and has lost its record of why.",
    "The scheduler's note on the node still says why. Check the hardware, then `smid resume`.",
    Clears.PERSON,
)
TEST_FAILED = Reason(
    "test-failed",
    Severity.FAULTY,
    Action.NONE,
    "The site's test failed after a repair.",
    "smid tries the next remedy, if there is one. Once you have mended the node, `smid resume` tests it again.",
    Clears.BOOT,
)
REASONS = (FORGOTTEN, TEST_FAILED)
