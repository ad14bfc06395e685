"""Building a page as a tree, so that all text is escaped on the way out and none can become markup."""

import time
from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

from .... import __version__
from ....model.text import printable

Content = Element | str | None

_LONGEST = 8192  # a whole kernel record
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light; }
body { font: 14px/1.45 system-ui, sans-serif; color: #1b1f24; max-width: 60rem; margin: 2rem auto; padding: 0 1rem;
       overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin: 0; }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .5rem; border-bottom: 1px solid #c9ced6; break-after: avoid; }
h3 { font-size: 1rem; margin: 1rem 0 .2rem; break-after: avoid; }
p { margin: .3rem 0; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .2rem .8rem .2rem 0; }
th, .quiet, footer { color: #565e69; font-weight: normal; }
th, .rows td:not(:last-child) { white-space: nowrap; }
.facts th { width: 8rem; }
.rows td { border-top: 1px solid #e6e8ec; }
pre { font: 12px/1.4 ui-monospace, monospace; white-space: pre-wrap; background: #f4f5f7; padding: .5rem;
      margin: .3rem 0; }
.lede { font-size: 1.1rem; margin-bottom: 1rem; }
.times { display: flex; gap: 1rem; margin: 1rem 0; }
.times div { flex: 1; border: 1px solid #c9ced6; border-radius: 4px; padding: .5rem .8rem; }
.times b { display: block; font-size: 1.3rem; }
.faulty, .failed, .refused { color: #b3191f; font-weight: 600; }
.degraded, .unknown { color: #8a5a00; font-weight: 600; }
.healthy, .done { color: #17692f; font-weight: 600; }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); gap: .6rem 1rem; }
.plots.wide { grid-template-columns: repeat(auto-fill, minmax(24rem, 1fr)); }
.wide svg { font-size: 9px; }
svg rect { fill: #3d6ea5; }
.rows.wrapped td:not(.number) { white-space: normal; overflow-wrap: break-word; }
.number { text-align: right; white-space: nowrap; }
figure { margin: 0; }
figure, tr, .times { break-inside: avoid; }
svg { width: 100%; font-size: 11px; fill: #565e69; }
svg line { stroke: #e0e3e8; }
svg line.mark { stroke: #1b1f24; stroke-dasharray: 4 3; }
svg path { fill: none; stroke: #9aa3af; stroke-width: 1.2; stroke-linecap: round; stroke-linejoin: round; }
svg path.blamed { stroke: #b3191f; stroke-width: 2.8; }
footer { margin-top: 2rem; font-size: 12px; }
@page { margin: 15mm; }
@media print { body { margin: 0; padding: 0; max-width: none; font-size: 11px; } }
"""


def tag(name: str, *children: Content, style: str = "", **attributes: object) -> Element:
    """Make an element. `style` is a class of the style sheet. Children that are None are left out."""
    made = Element(name, {key: printable(str(value)) for key, value in attributes.items()})
    if style:
        made.set("class", printable(style))
    for child in children:
        if isinstance(child, Element):
            made.append(child)
        elif child and len(made):
            made[-1].tail = (made[-1].tail or "") + printable(child, _LONGEST)
        elif child:
            made.text = (made.text or "") + printable(child, _LONGEST)
    return made


def facts(*pairs: tuple[str, Content]) -> Element:
    """Labelled lines. Empty ones are left out."""
    lines = (tag("tr", tag("th", label), tag("td", value)) for label, value in pairs if value not in (None, ""))
    return tag("table", *lines, style="facts")


def rows(headings: Iterable[str], lines: Iterable[Iterable[Content]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in line)) for line in lines))
    return tag("table", head, body, style="rows")


def word(text: str) -> Element:
    """A verdict, a severity or an outcome, in its colour."""
    return tag("span", text, style=text)


def utc(wall: float) -> str:
    """A time in UTC, since the page is read in other time zones than the node's."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(wall))


def footer() -> Element:
    return tag("footer", f"Written by smid {__version__} at {utc(time.time())} UTC. All times are UTC.")


def document(title: str, *body: Content) -> str:
    style = Element("style")
    style.text = _STYLE
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    page = tag("html", head, tag("body", tag("h1", title), *body), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"
