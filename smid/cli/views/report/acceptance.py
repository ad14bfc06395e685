"""The page that `smid test -o` writes, and the part of other pages that tells of tests."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from ....model.diagnosis import Diagnosis, GpuDiagnosis, Tested
from ....model.findings import Verdict
from ....model.gpu import Nvidia
from ....model.incident import Sample
from ....model.snapshot import Snapshot
from ....model.text import span
from ..diagnosis import result_rows
from .html import Content, document, facts, footer, rows, tag, utc, word
from .plots import plots

_MOST_READINGS = 400  # in a plot; a burn-in of days has many more


def acceptance_page(node: str, diagnosis: Diagnosis, snapshot: Snapshot, samples: list[Sample]) -> str:
    known = {gpu.uuid: gpu for gpu in snapshot.gpus}
    times = sorted({sample.time for sample in samples})
    shown = set(times[:: len(times) // _MOST_READINGS + 1])
    blamed = {gpu.pci for gpu in diagnosis.gpus if gpu.verdict in (Verdict.FAULTY, Verdict.DEGRADED)}
    parts: list[list[Content]] = []
    for gpu in diagnosis.gpus:
        name, serial = (known[gpu.uuid].name, known[gpu.uuid].serial) if gpu.uuid in known else ("", "")
        parts.append([gpu.pci, name, word(gpu.verdict), serial, gpu.uuid])
    return document(
        f"Acceptance test of {node}",
        facts(
            ("Result", "not tested" if diagnosis.verdict is Verdict.UNKNOWN else word(diagnosis.verdict)),
            ("Summary", diagnosis.summary),
            ("Level", f"{diagnosis.level}, for {span(diagnosis.seconds)}"),
            ("Began", f"{utc(snapshot.time)} UTC"),
            ("Driver", snapshot.nvidia.driver_version if isinstance(snapshot.nvidia, Nvidia) else None),
        ),
        tag("h2", "GPUs"),
        rows(["Address", "Part", "Result", "Serial", "UUID"], parts),
        tag("h2", "Vitals under load"),
        *plots([sample for sample in samples if sample.time in shown], blamed),
        tag("h2", "Measured against expected"),
        *(part for gpu in diagnosis.gpus for part in (tag("h3", gpu.pci), _results(gpu))),
        footer(),
    )


def test_history(histories: Iterable[list[Tested]]) -> list[Element]:
    """Each GPU's latest test in full, and a line for every earlier one."""
    told: list[Element] = []
    for *earlier, last in filter(None, histories):
        title = f"{last.gpu.pci}: {last.level}, {utc(last.time)} UTC"
        told += [tag("h3", title), tag("p", last.gpu.uuid, style="quiet"), _results(last.gpu)]
        lines: list[list[Content]] = [
            [utc(tested.time), tested.level, tested.occasion, word(tested.gpu.verdict), tested.gpu.summary]
            for tested in reversed(earlier)
        ]
        told += [rows(["Earlier, UTC", "Level", "Occasion", "Result", ""], lines)] if lines else []
    return [tag("h2", "GPU tests"), *told] if told else []


def _results(gpu: GpuDiagnosis) -> Element:
    lines: list[list[Content]] = [[name, word(status), *rest] for name, status, *rest in result_rows(gpu)]
    return rows(["Test", "Result", "Measured", "Expected", ""], lines)
