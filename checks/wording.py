"""A driver's own words as the detail of a finding, which is shown in brackets after the summary."""

import re

_LONGEST = 160


def aside(text: str) -> str:
    """The text without brackets of its own, or the punctuation that ended it."""
    if "(" in text:
        text = re.sub(r"(?<=\w)\(", ": ", text).replace("(", "")
    text = " ".join(text.replace(")", "").split()).strip(" .,:!")
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
