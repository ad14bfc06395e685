"""Xids and SXids that a mail, a terminal or a full disk broke off before they had said what happened."""

import re
from collections.abc import Sequence

_STARTS = re.compile(r"NVRM:\s*(?:$|X(?:i?$|id\b))|(?:nvidia-nvswitch\d*: )?SXid\b|nvidia-nvswitch\d*:$")
_DEVICE = r"\((?:PCI:)?[0-9a-fA-F:.]+[^)]*\):[ ]"
# Most Xids are told by their code, which is whole once the comma has come. These others are told by their text.
_WHOLE = re.compile(
    rf"""NVRM:\ Xid\ {_DEVICE}(?:
        154,.*changed\ from\ 0x\w+(?:\ \([^()]*\))?\ to\ 0x[0-9a-fA-F]+\b
      | (?:14[4-9]|150),.*\b(?:Fatal\b | (?i:non-?fatal)\ +XC\ ?\d\ +i\ ?\d\ +Link\ +-?\d+\ *\(0x\w+,?\ +0x\w+[ ,)]
                              | (?i:non-?fatal)\ +(?!X|$))
      | 74,.*NVLink
      | 45,(?!.*\ caused(?!\ by\ previous\ Xid\ \d))
      | (?!(?:45|74|14[4-9]|150|154),)\d+,
    )
    | (?:nvidia-nvswitch\d*:\ )?SXid\ {_DEVICE}\d+,\ *(?!(?:F|Fa|Fat|Fata)$)\S""",
    re.VERBOSE | re.DOTALL,
)
# A message that may be whole, and whose next line may still change its meaning.
_OPEN = re.compile(
    rf"NVRM: Xid {_DEVICE}(?:45,(?!.*previous Xid \d)|74,(?!.*0x\w+\)))"
    rf"|(?:nvidia-nvswitch\d*: )?SXid {_DEVICE}\d+,(?! *(?i:(?:non-?)?fatal\b|Severity|Data))"
)
_ADDRESS = re.compile(r"Xid \((?:PCI:)?[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}(?:\.\d)?(?:\)| GPU)", re.IGNORECASE)


def is_cut(message: str) -> bool:
    return _STARTS.match(message) is not None and _WHOLE.match(message) is None


def may_go_on(message: str) -> bool:
    return _STARTS.match(message) is not None and (not _WHOLE.match(message) or _OPEN.match(message) is not None)


def mended(parts: Sequence[str]) -> str | None:
    """The parts as one whole message, if they make one. Mail breaks lines at a space, and a terminal anywhere."""
    for message in (" ".join(parts), "".join(parts)):
        if _WHOLE.match(message) and _ADDRESS.search(message) and not _OPEN.match(message):
            return message
    return None
