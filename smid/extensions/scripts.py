"""The Nagios-style scripts that a site names in its settings."""

from ..health.check import Check
from ..model.findings import Action, Judgement, Reason, Severity
from ..model.settings import SiteScript
from ..support.commands import CommandError, missing_file, run_command
from .probes import Probe, failure, probed_check

_SCRIPT_OUTPUT = 65536


def script_check(script: SiteScript) -> Check:
    return probed_check(script.name, _script_reasons(script), lambda seen: script.interval + script.timeout)


def script_probe(script: SiteScript) -> Probe:
    return Probe(lambda *_: run_script(script), script.interval, script.timeout)


def _script_reasons(script: SiteScript) -> tuple[Reason, Reason]:
    name, advice = script.name, script.advice
    return (
        Reason(f"{name}-warning", Severity.DEGRADED, Action.NONE, f"The site's script {name} warns.", advice),
        Reason(f"{name}-critical", Severity.FAULTY, script.action, f"The site's script {name} fails.", advice),
    )


def run_script(script: SiteScript) -> Judgement:
    """Run a script. Status 0 is good, 1 a warning and 2 critical, unless the site says; any other is a failure."""
    if file := missing_file(script.command):
        return failure(f"{file} is missing, or may not be run")
    try:
        finished = run_command(script.command, script.timeout, limit=_SCRIPT_OUTPUT)
    except CommandError as error:
        return failure(str(error))
    said = finished.output.strip().partition("\n")[0].partition("|")[0].strip()  # performance data follows the bar
    if finished.status not in (0, 1, 2, *script.critical):
        return failure(f"it ended with status {finished.status}: {said}")
    warning, critical = _script_reasons(script)
    reason = critical if finished.status in script.critical else warning
    return Judgement([reason.on("", said[:200])] if finished.status else [], judged={""})
