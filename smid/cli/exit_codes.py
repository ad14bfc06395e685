"""What a command's exit code says."""

from ..model.findings import Verdict

EXIT_CODES = {Verdict.HEALTHY: 0, Verdict.DEGRADED: 1, Verdict.FAULTY: 2, Verdict.UNKNOWN: 3}
BAD_INPUT = 3  # a typo must never read as a broken GPU
