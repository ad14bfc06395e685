"""The kubeconfig that kubectl would use."""

import os
from pathlib import Path


def users_kubeconfig() -> str:
    """`KUBECONFIG`, which may list several files, or else `~/.kube/config`. Empty if there is neither."""
    home = Path("~/.kube/config").expanduser()
    return os.environ.get("KUBECONFIG") or (str(home) if os.access(home, os.F_OK) else "")
