"""The flight recorder's samples as inline SVG."""

import math
from collections.abc import Collection, Iterator
from itertools import pairwise
from statistics import median
from xml.etree.ElementTree import Element

from ....model.incident import Sample
from ....model.text import listed
from .html import tag, utc

_MEASURES = {
    "temperature": "Temperature, °C",
    "power": "Power, W",
    "utilization": "Utilisation, %",
    "memory_mib": "Memory in use, MiB",
    "sm_clock": "SM clock, MHz",
}
WIDTH, HEIGHT = 320, 150
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 314, 8, 130


def plots(samples: list[Sample], blamed: Collection[str], mark: float | None = None) -> list[Element]:
    """A plot for each measure that was read. `mark` is the time at which the incident opened."""
    measures = [name for name in _MEASURES if any(getattr(sample, name) is not None for sample in samples)]
    if not measures:
        return [tag("p", "No vitals were recorded.", style="quiet")]
    gpus = sorted({sample.gpu for sample in samples})
    named = [gpu for gpu in gpus if gpu in blamed]
    key = f"The thick red line is {listed(named)}; grey lines are the other GPUs." if named else "A line is a GPU."
    key += " A line breaks where its GPU gave no reading."
    if mark is not None:
        key += " The dashed line is the opening."
    figures = (
        tag("figure", tag("figcaption", _MEASURES[name]), _plot(samples, name, blamed, mark)) for name in measures
    )
    return [tag("p", key, style="quiet"), tag("div", *figures, style="plots")]


def _plot(samples: list[Sample], measure: str, blamed: Collection[str], mark: float | None) -> Element:
    times = sorted({sample.time for sample in samples})
    start, end = min(times[0], mark or math.inf), max(times[-1], mark or 0)
    end = max(end, start + 1)
    top = 100 if measure == "utilization" else _ceiling(max(getattr(sample, measure) or 0 for sample in samples))

    def x(time: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * (time - start) / (end - start):.1f}"

    def y(value: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * min(max(value, 0), top) / top:.1f}"

    svg = tag("svg", tag("title", _MEASURES[measure]), viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img")
    for value in (0, top / 2, top):
        svg.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(value), y2=y(value)))
        svg.append(label(f"{value:,.0f}", _LEFT - 5, float(y(value)) + 4, "end"))
    svg.extend([label(utc(start)[11:], _LEFT, HEIGHT - 5, "start"), label(utc(end)[11:], _RIGHT, HEIGHT - 5, "end")])
    if mark is not None:
        svg.append(tag("line", style="mark", x1=x(mark), x2=x(mark), y1=_TOP, y2=_BOTTOM))
    for gpu in sorted({sample.gpu for sample in samples}, key=lambda gpu: (gpu in blamed, gpu)):  # the blamed on top
        values = {sample.time: getattr(sample, measure) for sample in samples if sample.gpu == gpu}
        # `h0` makes a lone reading a dot.
        steps = [
            f"L{x(at)} {y(level)}" if joined else f"M{x(at)} {y(level)}h0"
            for at, level, joined in _points(times, values)
        ]
        line = tag("path", tag("title", gpu), style="blamed" if gpu in blamed else "")
        line.set("d", "".join(steps))
        svg.append(line)
    return svg


def _points(times: list[float], values: dict[float, int | None]) -> Iterator[tuple[float, int, bool]]:
    """Each reading, and whether it follows on from the last. A line across a gap would invent readings."""
    usual = median([after - before for before, after in pairwise(times)] or [0])
    last = None
    for time in times:
        if (value := values.get(time)) is not None:
            yield time, value, last is not None and time - last <= 4 * usual
        last = None if value is None else time


def _ceiling(value: int) -> int:
    """A round number, whose half is round too."""
    step = 2 * 10 ** max(len(str(value)) - 2, 1) if value < 1000 else 10 ** (len(str(value)) - 1)
    return int(max(math.ceil(value / step), 1) * step)


def label(text: str, x: float, y: float, anchor: str) -> Element:
    made = tag("text", text, x=round(x, 1), y=round(y, 1))
    made.set("text-anchor", anchor)
    return made
