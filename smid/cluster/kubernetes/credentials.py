"""How to reach the API server, as the `kubernetes` package reads it from a kubeconfig or a pod's files.

That package weighs 18 MiB, so the daemon has it read in a process that ends at once: `python -m` this module.
"""

import os
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import urllib3

from ...model.text import printable
from ...support.kubeconfig import users_kubeconfig
from ..base import ClusterError

_TIMEOUT = 120  # a kubeconfig may name a program that fetches a token
_SOONEST = 60.0  # between two such processes, unless a file has changed


class Credentials(msgspec.Struct, frozen=True):
    host: str
    headers: dict[str, str]
    token_file: str | None  # a pod's, which the kubelet renews
    verify: bool
    authority: str  # PEM
    client: str  # its certificate and its key, likewise
    server_name: str | None
    proxy: str | None
    files: tuple[str, ...] = ()  # those that the certificates came from

    def present_headers(self) -> dict[str, str]:
        if self.token_file:
            return {"Authorization": f"Bearer {Path(self.token_file).read_text().strip()}"}
        return self.headers

    def pool(self) -> urllib3.PoolManager:
        demand = ssl.CERT_REQUIRED if self.verify else ssl.CERT_NONE
        context = urllib3.util.create_urllib3_context(cert_reqs=demand)
        if self.authority:
            context.load_verify_locations(cadata=self.authority)
        else:
            context.load_default_certs()
        if self.client:
            with os.fdopen(os.memfd_create("client"), "w") as file:  # `ssl` takes a key only from a file
                print(self.client, file=file, flush=True)
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        options: dict[str, Any] = {"maxsize": 8, "ssl_context": context, "cert_reqs": demand}
        options |= {"server_hostname": self.server_name} if self.server_name else {}
        return urllib3.ProxyManager(self.proxy, **options) if self.proxy else urllib3.PoolManager(**options)


class CredentialSource:
    """Without a kubeconfig it takes the user's own, as kubectl does, or else the pod's credentials."""

    def __init__(self, kubeconfig: Path | None, apart: bool) -> None:
        self._files = str(kubeconfig or users_kubeconfig())
        self._apart = apart
        self._last: tuple[list[int], float, Credentials | str] | None = None

    def load(self) -> Credentials:
        found = self._read_apart() if self._apart else _read(self._files)
        if isinstance(found, str):
            raise self.failure(found)
        return found

    def failure(self, cause: str) -> ClusterError:
        source = self._files or "the in-cluster credentials (set kubernetes.kubeconfig outside a pod)"
        return ClusterError(printable(f"cannot load {source}: {cause}", 300))

    def _read_apart(self) -> Credentials | str:
        if self._last:
            versions, read_at, found = self._last
            if versions == self._versions(found) and time.monotonic() - read_at < _SOONEST:
                return found
        try:
            argv = [sys.executable, "-P", "-m", __name__, self._files]
            said = subprocess.check_output(argv, stdin=subprocess.DEVNULL, timeout=_TIMEOUT)
            found = msgspec.json.decode(said, type=Credentials | str)
        except (OSError, subprocess.SubprocessError, msgspec.DecodeError) as error:
            return f"the process that reads it failed: {type(error).__name__}"
        self._last = self._versions(found), time.monotonic(), found
        return found

    def _versions(self, found: Credentials | str) -> list[int]:
        versions = []
        for name in filter(None, (*self._files.split(os.pathsep), *(() if isinstance(found, str) else found.files))):
            with suppress(OSError):
                versions.append(Path(name).stat().st_ctime_ns)
        return versions


def _read(files: str) -> Credentials | str:
    """A text says why there are none."""
    try:
        return _ask_the_package(files)
    except Exception as error:  # the loader lets through whatever a malformed file provokes
        return str(error).partition("\n")[0]  # later lines may quote the file


def _ask_the_package(files: str) -> Credentials:
    import kubernetes
    from kubernetes.client.rest import RESTClientObject

    config: Any = kubernetes.config  # untyped
    found: Any = kubernetes.client.Configuration()
    if files:
        if os.pathsep not in files:
            Path(files).open().close()  # the loader calls an unreadable file an empty one
        config.load_kube_config(files, client_configuration=found, persist_config=False)
    else:
        config.load_incluster_config(found)
    direct = type(RESTClientObject(found).pool_manager) is urllib3.PoolManager
    return Credentials(
        host=found.host.rstrip("/"),
        headers={entry["key"]: entry["value"] for entry in found.auth_settings().values()},
        token_file=None if files else config.incluster_config.SERVICE_TOKEN_FILENAME,
        verify=bool(found.verify_ssl),
        authority=Path(found.ssl_ca_cert).read_text() if found.ssl_ca_cert else "",
        client="\n".join(Path(name).read_text() for name in (found.cert_file, found.key_file) if name),
        server_name=found.tls_server_name,
        proxy=None if direct else found.proxy,
        files=tuple(filter(None, (found.ssl_ca_cert, found.cert_file, found.key_file))),
    )


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_read(sys.argv[1])))
