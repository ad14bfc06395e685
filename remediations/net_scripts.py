"""The commands that put a network back. Each is harmless the second time, and does nothing after a reboot.

They are shell scripts because an `Undo` is one command, which must wait and look before it acts. The scripts are
constants: names and addresses reach them only as arguments.
"""

from smid.model.repair import Undo
from smid.model.text import printable
from smid.repair.remediation import Failed, Job
from smid.support.commands import CommandError

_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_TIMEOUT = 120

_PRELUDE = f"""
read -r boot < {_BOOT_ID} || exit 1
[ "$boot" = "$1" ] || exit 0
shift
patiently() {{
    tries=$1; shift
    until said=$("$@" 2>&1); do
        [ $((tries -= 1)) -gt 0 ] || {{ echo "$said"; exit 1; }}
        sleep 1
    done
}}
"""

# Arguments: how often to try, and an `ip` command. What is there already, perhaps by a network manager, stays.
IP = """
add() { said=$(ip "$@" 2>&1) || case $said in *"File exists"*|*"already assigned"*) ;; *) echo "$said"; false; esac; }
tries=$1; shift
patiently "$tries" add "$@"
"""

# A file, and its value. Not `read`: dash takes a byte at a time, and a sysctl answers only the first.
WRITE = """
now=$(cat "$1") && { [ "$now" = "$2" ] || echo "$2" > "$1"; }
"""

# A driver, and a PCI address. An unbind that outlived smid may still be under way.
BIND = """
bind() { [ -e "/sys/bus/pci/devices/$2/driver" ] || echo "$2" > "/sys/bus/pci/drivers/$1/bind"; }
patiently 10 bind "$@"
"""

# How often to try, a PCI address, a port's number, its right name, and the name to give it if it has another.
NAME = """
port() {
    for each in "/sys/bus/pci/devices/$1/net"/*; do
        [ -e "$each" ] && read -r number < "$each/dev_port" && read -r index < "$each/ifindex" &&
            read -r parent < "$each/iflink" && [ "$number $index" = "$2 $parent" ] && echo "${each##*/}" && return
    done
    echo "it has not come back"; false
}
patiently "$1" port "$2" "$3"
[ "$1" = 1 ] || udevadm settle --timeout=5 > /dev/null 2>&1 # udev may be about to rename it
patiently "$1" port "$2" "$3"
[ "$said" = "$4" ] || { ip link set dev "$said" down && ip link set dev "$said" name "$5"; }
"""

# An interface, and its bond, which takes only one that is down.
JOIN = """
[ -e "/sys/class/net/$1/master" ] || { ip link set dev "$1" down && ip link set dev "$1" master "$2"; }
"""


def script(job: Job, what: str, text: str, *arguments: object) -> Undo:
    boot = (job.root / _BOOT_ID).read_text().strip()
    return Undo(printable(what), ("sh", "-c", _PRELUDE + text, "sh", boot, *map(str, arguments)))


def carry_out(job: Job, undo: Undo) -> None:
    """Do it within the step, where a failure counts against the repair."""
    job.sleep()
    try:
        done = job.root.run(undo.command, _TIMEOUT)
    except CommandError as error:
        raise Failed(f"could not {undo.what}: {error}") from error
    if done.status != 0:
        raise Failed(f"could not {undo.what}: {printable(done.output.strip(), 200)}")
