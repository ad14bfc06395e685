"""Secrets, from files or systemd credentials. No message here quotes one."""

import os
from pathlib import Path

from ..model.errors import SmidError
from .streams import text_of

_LONGEST = 16384


def is_url(path: Path) -> bool:
    """Whether the secret itself was put where its file's name belongs."""
    return not {"http:", "https:"}.isdisjoint(path.parts)


def read_secret(path: Path) -> str:
    """A file that does not exist stands for the systemd credential of the same name, if there is one."""
    if is_url(path):
        raise SmidError("a URL stands in place of a file's name; put the URL in a file, and name that")
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    try:
        if credentials and not path.exists() and Path(credentials, path.name).exists():
            path = Path(credentials, path.name)
        with path.open("rb") as file:
            data = file.read(_LONGEST + 1)
    except OSError as error:
        raise SmidError(f"cannot read {path}: {error.strerror}") from None
    secret = text_of(data, "replace").strip()
    if not secret or len(data) > _LONGEST or not secret.isprintable():  # an HTTP library would quote it in complaint
        raise SmidError(f"{path} must hold one line: the secret")
    return secret
