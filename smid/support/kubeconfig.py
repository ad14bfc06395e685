"""The kubeconfig that kubectl would use."""

import os


def users_kubeconfig() -> str:
    """`KUBECONFIG`, which may list several files, or else `~/.kube/config`. Empty if there is neither."""
    home = os.path.expanduser("~/.kube/config")  # noqa: PTH111 - Path's raises for a user with no home
    return os.environ.get("KUBECONFIG") or (home if os.access(home, os.F_OK) else "")
