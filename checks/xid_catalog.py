"""A reason for every Xid, from xid.toml."""

import re
from pathlib import Path

import msgspec

from smid.model.findings import Action, Clears, Reason, Severity


class _Treatment(msgspec.Struct, forbid_unknown_fields=True):
    severity: Severity
    action: Action
    clears: Clears
    advice: str
    steady: float = 0


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    codes: list[int]
    treat: str
    summary: str
    advice: str = ""
    from_peer: bool = False
    repeats: str = ""


class _Catalog(msgspec.Struct, forbid_unknown_fields=True):
    treatments: dict[str, _Treatment]
    xid: list[_Entry]


def _reason(code: int, entry: _Entry) -> Reason:
    treatment = _CATALOG.treatments[entry.treat]
    return Reason(
        f"xid-{code}",
        treatment.severity,
        treatment.action,
        entry.summary,
        entry.advice or treatment.advice,
        clears=treatment.clears,
        steady=treatment.steady,
        effect="gpu-down" if treatment.severity is Severity.FAULTY else "",
        symptom_of=("gpu-down",) if entry.from_peer else (),
    )


_CATALOG = msgspec.toml.decode(Path(__file__).with_name("xid.toml").read_bytes(), type=_Catalog)
_UNKNOWN = _Entry([], "unknown", "The driver reported an Xid that smid does not know.")
REASONS = dict(sorted((code, _reason(code, entry)) for entry in _CATALOG.xid for code in entry.codes))
_REPEATS = {code: entry.repeats for entry in _CATALOG.xid for code in entry.codes if entry.repeats}


def news_in(code: int, text: str) -> str:
    """The driver's text, less what only repeats the summary."""
    return re.sub(_REPEATS[code], "", text) if code in _REPEATS else text


def reason_for(code: int) -> Reason:
    return REASONS.get(code) or _reason(code, _UNKNOWN)


def reason_named(name: str) -> Reason | None:
    match = re.fullmatch(r"xid-(0|[1-9][0-9]{0,9})", name)
    return reason_for(int(match[1])) if match else None
