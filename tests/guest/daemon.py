"""smid as the guest's service, put there by its deb."""

import json
import shlex
import time
from collections.abc import Callable

import msgspec
import tomli_w

from smid.model.control import GetStatus
from tests.guest.guest import Guest
from tests.guest.qemu import GPUS
from tests.lab.kubernetes import Kube
from tests.lab.nvml import DEFAULT_STATE
from tests.lab.wait import until

PATIENCE = 180  # an emulated processor on a busy machine
UNPACKING = 5 * PATIENCE
CONFIG = "/etc/smid/smid.toml"
NVML_CALLS = "/run/nvml.calls"
NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"

SETTINGS = {
    "mode": "repair",
    "host": {"interval": 5, "deadline": 60, "boot_grace": 0},
    "repair": {"standalone": True, "settle": 2, "cooldown": 0, "outage_wait": 0},
    "budget": {"cordoned": 10, "repairing": 10},
    "reasons": {"container-runtime-down": {"after": 1}, "port-down": {"after": 1}},
}

# Starting the command takes the guest seconds, so waits ask the socket, and events are read from the store.
_ASK = f"""
import _socket
connection = _socket.socket(_socket.AF_UNIX)
connection.connect("/run/smid/smid.sock")
connection.sendall({msgspec.json.encode(GetStatus())!r})
while data := connection.recv(1 << 20):
    open(1, "wb", closefd=False).write(data)
"""
_EVENTS = """
import _sqlite3
store = _sqlite3.connect("file:/var/lib/smid/smid.db?mode=ro", uri=True, timeout=30)
for (body,) in store.execute("SELECT CAST(body AS TEXT) FROM events ORDER BY position"):
    print(body)
"""


class Daemon:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        guest.put("/root/ask.py", _ASK)
        guest.put("/root/events.py", _EVENTS)

    def start_afresh(self) -> None:
        """With SETTINGS, and no history."""
        self.guest.run("systemctl stop smid && rm /var/lib/smid/*", timeout=PATIENCE)
        # The unit keeps the fake library from writing its record in /etc.
        self.guest.run(f"ln -s {NVML_CALLS} {DEFAULT_STATE}.calls")
        self.restart()

    def configure(self, **changes: object) -> None:
        """Writes SETTINGS with these changes. A table is merged into the one that is there."""
        tables = {key: SETTINGS.get(key, {}) | value for key, value in changes.items() if isinstance(value, dict)}
        self.guest.put(CONFIG, tomli_w.dumps(SETTINGS | changes | tables))

    def restart(self, **changes: object) -> None:
        self.configure(**changes)
        self.guest.run("systemctl restart smid", timeout=PATIENCE)
        self.until("healthy")

    def reload(self, **changes: object) -> None:
        """Quicker than a restart. Once a test."""
        self.configure(**changes)
        self.guest.run("systemctl reload smid")
        self.until_logged("Reloaded the settings")
        self.wait(
            lambda: [call for _, call in self.nvml_calls()][-2:] == ["closed", "opened"], "NVML to be opened anew"
        )

    def join(self, kube: Kube, node: str, **changes: object) -> None:
        """Becomes that node, with an identity made as docs/install.md says."""
        bound = ("--bound-object-kind=Node", f"--bound-object-name={node}")
        token = kube.kubectl("create", "token", "smid", "--namespace=smid", "--duration=8760h", *bound).strip()
        kubeconfig = kube.kubeconfig_for(token).read_text().replace(str(kube.ca), "/etc/smid/ca.crt")
        self.guest.put("/etc/smid/ca.crt", kube.ca.read_bytes())
        self.guest.put("/etc/smid/kubeconfig", kubeconfig, 0o600)
        self.guest.forward(kube.port)
        self.reload(node_name=node, kubernetes={"kubeconfig": "kubeconfig"}, **changes)
        self.wait(lambda: kube.node(node)["metadata"]["labels"].get("smid.io/health") == "healthy", "the label")

    def smid(self, arguments: str) -> str:
        """The output of a command that must succeed."""
        return self.guest.run(f"smid {arguments}", timeout=PATIENCE).output

    def status(self) -> dict:
        """Empty while no daemon answers."""
        asked = self.guest.run("python3 -IS ask.py", check=False, timeout=PATIENCE)
        return json.loads(asked.output)["result"] if asked.status == 0 and asked.output else {}

    def reasons(self) -> list[tuple[str, str]]:
        return [(incident["reason"], incident["subject"]) for incident in self.status()["incidents"]]

    def events(self) -> list[dict]:
        lines = self.guest.run("python3 -IS -X utf8 events.py", timeout=PATIENCE).output.splitlines()
        return [json.loads(line) for line in lines]

    def journal(self) -> str:
        return self.guest.run("journalctl --unit smid --output cat").output

    def nvml_calls(self) -> list[tuple[str, str]]:
        """The process id, and "opened" or "closed"."""
        return [tuple(line.split()) for line in self.guest.run(f"cat {NVML_CALLS}").output.splitlines()]

    def unit(self, name: str, unit: str = "smid") -> str:
        return self.guest.run(f"systemctl show --value --property {name} {unit}").output

    def xid(self, gpu: int, code: int) -> None:
        self.guest.printk(f"NVRM: Xid (PCI:{GPUS[gpu][:-2]}): {code}, pid=4711, name=train")

    def wait(self, condition: Callable[[], object], what: str) -> object:
        """Asks seldom, to leave the processor to the daemon."""
        __tracebackhide__ = True
        return until(lambda: condition() or time.sleep(1.5), PATIENCE, what)

    def until(self, verdict: str) -> None:
        self.wait(lambda: self.status().get("verdict") == verdict, f"the verdict {verdict}")

    def until_logged(self, text: str) -> None:
        __tracebackhide__ = True
        follow = "journalctl --unit smid --output cat --follow --no-tail"
        self.guest.run(f"grep --quiet --fixed-strings {shlex.quote(text)} <({follow})", timeout=PATIENCE)


def story(events: list[dict]) -> list[str]:
    """What was done to the node, in order."""
    return [
        f"{event['smid']['step']} {event['smid']['outcome']}" if action == "repair-step" else action
        for event in events
        if (action := event["event"]["action"]).startswith(("repair-step", "repair-verified", "node-", "host-"))
        if event["smid"].get("outcome") != "started"
    ]
