"""The site's own proof of a repair, such as `dcgmi diag` or an NCCL test."""

from smid.repair.remediation import Job, Refused, Remediation, Skipped
from smid.support.commands import missing_file

from .commands import run_site


def site_test(job: Job) -> str:
    repair = job.settings.repair
    if repair.test is None:
        raise Skipped("repair.test is not set")
    if file := missing_file(repair.test):
        raise Refused(f"{file} is missing, or may not be run")
    run_site(job, repair.test, repair.test_timeout)
    return "passed the site's test"


REMEDIATION = Remediation("site-test", site_test)
