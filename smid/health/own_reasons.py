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
GPU_TEST_FAILED = Reason(
    "gpu-test-failed",
    Severity.FAULTY,
    Action.RESET_GPU,
    "The GPU failed smid's own test.",
    "If it fails again after a reset and a reboot, have it replaced. `smid report` has the evidence.",
    Clears.RESET,
)
GPU_TEST_DEGRADED = Reason(
    "gpu-test-degraded",
    Severity.DEGRADED,
    Action.INSPECT,
    "The GPU was slow in smid's own test, or showed wear under its load.",
    "Check its cooling, power and links. A pass of `smid test` ends this.",
    Clears.PERSON,
)
ENDED_BY_RESUME = (FORGOTTEN, TEST_FAILED)
REASONS = (*ENDED_BY_RESUME, GPU_TEST_FAILED, GPU_TEST_DEGRADED)
