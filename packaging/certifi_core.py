"""Takes the place of certifi.core in the packages, so that clients that ask certifi trust the host's authorities."""

import os
from pathlib import Path


def where() -> str:
    """The file that bin/smid has found, or on a host with none, certifi's own."""
    return os.environ.get("SSL_CERT_FILE") or str(Path(__file__).with_name("cacert.pem"))


def contents() -> str:
    return Path(where()).read_text(encoding="utf-8")
