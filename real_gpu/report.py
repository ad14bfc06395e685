"""The two pages that a run leaves. They name no host, user, serial or UUID, so that they can be sent on."""

from pathlib import Path

import click

from smid.model.status import Status
from smid.model.text import counted

from .compare import Difference

SUMMARY, DIFFERENCES = "summary.txt", "differences.txt"


class Report:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (SUMMARY, DIFFERENCES, "snapshot-idle.json", "snapshot-load.json"):  # of an earlier run
            (folder / name).unlink(missing_ok=True)
        self._folder = folder
        self.differences = 0

    def say(self, line: str) -> None:
        click.echo(line)
        self._append(SUMMARY, f"{line}\n")

    def verdict(self, title: str, status: Status) -> None:
        checks = [check for check in status.checks if check.status not in ("healthy", "unsupported")]
        self.say(f"{title}: {status.verdict}" + "".join(f"; {check.name} {check.status}" for check in checks))
        for incident in status.incidents:
            self.say(f"  {incident.pci or incident.check}: {', '.join(incident.reasons)}")
        for check in checks:
            if check.detail:  # it may quote the host's own names, so it is only shown
                click.echo(f"  {check.name}: {check.detail}")

    def comparison(self, phase: str, compared: int, differences: list[Difference]) -> None:
        lines = [
            f"{phase} {each.subject} {each.reading}: smid {each.smid}, nvidia-smi {each.smi}" for each in differences
        ]
        self.say(f"{phase}: {counted(compared, 'reading')} compared, {counted(len(lines), 'difference')}")
        self._append(DIFFERENCES, "".join(f"{line}\n" for line in lines))
        self.differences += len(lines)

    def snapshot(self, phase: str, data: bytes) -> None:
        (self._folder / f"snapshot-{phase}.json").write_bytes(data)

    def _append(self, name: str, text: str) -> None:
        with (self._folder / name).open("a", encoding="utf-8") as page:
            page.write(text)
