"""Where smid keeps its settings and its socket, unless told."""

from pathlib import Path

DEFAULT_PATH = Path("/etc/smid/smid.toml")
DEFAULT_SOCKET = Path("/run/smid/smid.sock")
