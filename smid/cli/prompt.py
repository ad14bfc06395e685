"""`smid` at a prompt. The daemon lays the status out, since importing click, msgspec and the model takes longest."""

import json
from pathlib import Path

from .. import __version__
from ..model.paths import DEFAULT_SOCKET
from ..model.text import printable
from ..support.settings_text import anchored, checksum, read_tables
from ..support.unix import exchange
from .views.lines import print_lines, screen_width

_PATIENCE = 1  # seconds; a daemon that is slower is asked again, the usual way


def show_screen(config: Path | None) -> int | None:
    """Returns the exit code, or None if the daemon gives no screen. The usual way then says what is wrong."""
    tables = read_tables(config)
    request = {"type": "GetScreen", "width": screen_width(), "version": __version__, "settings": checksum(tables)}
    try:
        socket = anchored(Path(tables.get("socket", DEFAULT_SOCKET)), config)
        screen = json.loads(exchange(socket, json.dumps(request).encode(), _PATIENCE))["result"]
        lines = [[(printable(text, len(text)), style) for text, style in line] for line in screen["lines"]]
    except (OSError, ValueError, TypeError, KeyError):  # neither the settings nor the answer has been validated
        return None
    print_lines(lines)
    return int(screen["exit_code"])
