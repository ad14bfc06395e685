from smid.health.check import Check, CheckSettings, rule
from smid.model.findings import Action, Reason, Severity
from smid.repair.remediation import Remediation, Skipped

FILE = "proc/sys/vm/nr_hugepages"

TOO_FEW = Reason(
    "hugepages-too-few",
    Severity.FAULTY,
    Action.RESTART_SERVICE,
    "The host has too few huge pages.",
    "Reserve them again, or reboot if memory is too fragmented.",
)


class HugepageSettings(CheckSettings, frozen=True):
    least: int = 1024


def probe(root):
    return int((root / FILE).read_text())


@rule(TOO_FEW)
def enough(seen):
    pages = seen.judge(seen.probed, "hugepages")
    if pages is not None and pages < seen.settings.least:
        yield TOO_FEW.on("hugepages", f"{pages} of {seen.settings.least}")


CHECK = Check("hugepages", "host", rules=(enough,), settings=HugepageSettings, probe=probe)


def only_for_hugepages(job):
    if job.target.reason != TOO_FEW.name:
        raise Skipped("the fault is not about huge pages")


def reserve(job):
    least = job.settings.checks.get("hugepages", {}).get("least", HugepageSettings().least)
    (job.root / FILE).write_text(f"{least}\n")
    return f"reserved {least} huge pages"


RESERVE = Remediation(
    "reserve-hugepages", reserve, action=Action.RESTART_SERVICE, kinds=("host",), preflight=only_for_hugepages
)
