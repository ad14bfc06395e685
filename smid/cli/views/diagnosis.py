"""What `smid test` prints."""

from collections.abc import Iterator

from rich.console import Console

from ...model.diagnosis import Diagnosis, GpuDiagnosis, Result
from ...model.findings import Verdict
from ...model.snapshot import Snapshot
from ...model.text import printable, span
from .render import facts, table, word


def print_diagnosis(out: Console, diagnosis: Diagnosis, snapshot: Snapshot) -> None:
    indexes = {gpu.uuid: str(gpu.index) for gpu in snapshot.gpus}
    lines = table("GPU", "Test", "Result", "Measured", "Expected", "", right=("GPU", "Measured", "Expected"))
    for gpu in diagnosis.gpus:
        for place, (name, status, *rest) in enumerate(result_rows(gpu)):
            lines.add_row("" if place else indexes.get(gpu.uuid, gpu.pci), name, word(status), *map(printable, rest))
    if diagnosis.gpus:
        out.print(lines)
        out.print()
    took = f"{diagnosis.level}, in {span(diagnosis.seconds)}" if diagnosis.seconds else ""
    verdict = word("not tested" if diagnosis.verdict is Verdict.UNKNOWN else diagnosis.verdict)
    out.print(facts(("Result", verdict), ("Summary", diagnosis.summary), ("Level", took)))


def result_rows(gpu: GpuDiagnosis) -> Iterator[tuple[str, str, str, str, str]]:
    """Name, status, measured, expected and a note. Good peer links share a row."""
    if not gpu.tests:
        yield "", "not tested", "", "", gpu.summary
    good = [result for result in gpu.tests if result.status is Verdict.HEALTHY]
    peers = [result for result in good if result.name.startswith("peer") and result.measured is not None]
    for result in gpu.tests:
        if result not in peers:
            yield _row(result.name, result, result.summary)
    if peers:
        slowest = min(peers, key=lambda result: result.measured or 0)
        yield _row(slowest.name, slowest, f"the slowest of {len(peers)} good peer links" * (len(peers) > 1))


def _row(name: str, result: Result, note: str) -> tuple[str, str, str, str, str]:
    return name, result.status, _figure(result.measured, result.unit), _figure(result.expected, result.unit), note


def _figure(value: float | None, unit: str) -> str:
    return "" if value is None else f"{value:,.1f} {unit}" if value >= 1 else f"{value:.2g} {unit}"
