"""Remakes the README's picture from a run of the demo: `.venv/bin/python docs/picture.py docs/demo.svg`."""

import io
import re
import sys
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console

from smid.cli.views.render import print_status
from smid.demo.story import tell_story
from smid.model.status import Status

# rich's template fetches its font from the web. Any monospace font will do, since it fixes each line's width.
TEMPLATE = re.sub(r"@font-face \{\{.*?\}\}|<!--.*?-->", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)


def picture() -> str:
    shown: list[Status] = []
    tell_story(chapter=lambda title: None, show=shown.append, event=lambda seconds, message: None)
    out = Console(file=io.StringIO(), record=True, width=100, markup=False, emoji=False, highlight=False)
    out.print("$ smid")
    print_status(out, next(status for status in shown if status.repair.out_of_service))
    return out.export_svg(title="smid", code_format=TEMPLATE, unique_id="smid")


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(picture())
