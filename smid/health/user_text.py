"""The parts of kernel messages that any user can choose: the names of processes, files, cgroups and interfaces.

tests/checks/kernel_formats.txt lists the messages that these patterns are for.
"""

import re

_LONGEST_NAME = 15  # all that the kernel keeps of a process's or an interface's name
_NAME = rf".{{0,{_LONGEST_NAME}}}"  # any character may be in it
_LINK = rf"[^\s:/]{{1,{_LONGEST_NAME}}}"
_BLANK = "_"

# What the kernel prints straight after a name with which it starts a message. No tenant has pid 0 or 1.
_AFTER_A_LEADING_NAME = r"""
    \[(?![01]\])\d+\] | \ ?\((?:pid[ =:]*)?(?![01]\))\d+\) | /(?![01]\D)\d+(?::\ |\ is\ )
  | \[\d\]:\ segfault | :\d+\ (?:map\ pfn|conflicting\ memory|freeing\ invalid|/dev/mem)
  | \ (?:invoked\ oom-killer|cpuset=|(?:uses|is\ using)\ (?:an?\ )?(?:obsolete|deprecated|old|32-bit)|forgot\ to\ set
       |sets\ custom\ speed|calls\ setitimer|wrote\ to\ \S+\ when\ file|using\ unsupported\ default|tried\ to\ set\ rate
       |passes\ broken\ AGP|requested\ AGP|selects\ TX\ queue|\ *[A-Z]\ +(?:running\ task|[0-9a-f]+\ +\d+\ +\d+\ ))
  | :\ (?:page\ allocation|vmalloc|Corrupted\ page\ table|sending\ ioctl|calling\ unsupported|using\ deprecated
       |attempt\ to\ access\ beyond|renamed\ from|(?:entered|left)\ (?:promiscuous|allmulticast)|port\ \d+\(|\(slave\b
       |Caught\ tx_queue_len|Invalid\ MTU|mtu\ (?:greater|less)\ than|hw\ csum\ failure)
"""
_LEADING_NAME = re.compile(rf"{_NAME}(?={_AFTER_A_LEADING_NAME})", re.VERBOSE | re.DOTALL)
# A file's name starts a message about a fatal signal, and a cgroup's the rest of a message that another CPU cut in two.
# What follows each is longer than a process's name, so no name can hide a driver's message by holding it.
_FATAL_SIGNAL, _MEMS_ALLOWED = ": potentially unexpected fatal signal ", ",mems_allowed="
_LEADING_FILE = re.compile(
    r".*(?=: potentially unexpected fatal signal \d)|(?!oom-kill:).*(?=,mems_allowed=[\d,-]+,(?:oom_memcg|global_oom))",
    re.DOTALL,
)

# What stands before and after a process's name further on. A name may imitate what follows it, so the longest reading
# is taken.
_AROUND_A_NAME = (
    (r"\b(?:name|task)=|\b(?:comm|name): ", r",|\)?$"),
    (r"\b(?:[Pp]rocess|[Pp]id|PID|victim|killer|pinned by|coredump)[: ]+\d+ ?\(|^\d+ \(", r"\)"),
    (r"\b(?:[Pp]rocess|warning:|netlink:|sock_set_timeout:|pid=\d+) ['`\"]", r"['\"]"),
    (r"\b(?:task|[Kk]illing|SIGBUS to|signal to|in) ", r":\d+(?: blocked| is blocked| due to| because| has bad|\.?$)"),
    (r'^"', r'" \(\d+\) uses'),
    (r"\btask:", r" state:"),
    (r"s! \[|^\[", r"[:/]\d+\]"),
    (
        r"^(?:traps|mmap|umip|note|mm|hugetlbfs|XFS|x86/PAT|sctp: \[Deprecated\]|x86/split lock detection: #\w+): "
        r"|Watchdog Timeout \(\w+\): |scheduling while atomic: |\bTask |^Process ",
        r"\[\d+\]| ?\((?:pid:? )?\d+[),]|/\d+[ /]|:\d+ (?:map pfn|freeing|conflicting|ioremap)",
    ),
    (r"\bComm: ", r" (?:Kdump: |Tainted: |Not tainted)|$"),
    (r"\bcomm[ =]", r": |$"),
    (r"\bin process ", r"  p(?:te|fn):"),
    (
        r"^(?:program |(?:Lockdown|random|futex_wake_op|\w+_sendmsg|nvme \w+): )",
        r" is using a| forgot to| tries to|: uninitialized|: nsid \(|: .* is restricted; see",
    ),
)
_BEFORE_A_LINK = (
    r"\brenamed from |\bport \d+\(|\(slave |^device (?=\S+ (?:entered|left) )|ADDRCONF\(\w+\): |filter on device "
    r"|, on dev |^unregister_netdevice: waiting for "
)
# What stands before text of any length, which is left out with all that follows.
_BEFORE_A_PATH = (
    r"(?:\b(?:error|ip|orax)[: ][0-9a-f]+|\bfault|^) in |\b(?:cpuset|oom_memcg|task_memcg)=|\bCore dump to "
    r"|\b(?:for|for file|path|Tasks? in|controller in) (?=/)|\bFile: |\b[Pp]rocess ['`\"](?=/|[^']{16})|' launched '"
    r"|^overlayfs: |^\[ *\d+\] +(?:-?\d+ +){6}|^SELinux: +Context |^ptrace \w+ of |: Unknown parameter "
    r"|^NVRM: (?:API mismatch: the client )?(?:has the version |')"
    r"|^(?:audit: )?type=\d+ (?:audit\([\d.:]+\): (?:apparmor=\"\w+\" (?:operation=\"\w+\" )?|avc: +\w+ +)?)?"
)
# Each is looked for by itself, so that a name that imitates one of them takes nothing from another.
_USER_TEXTS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        *(f"(?:{before})(?=({_NAME})(?:{after}))" for before, after in _AROUND_A_NAME),
        rf"(?:{_BEFORE_A_LINK})(?=({_LINK})(?:[\s:)]|$))",
        f"(?:{_BEFORE_A_PATH})(.*)",
    )
]

# NVIDIA's driver quotes whatever a program says its version is: 63 bytes, among messages that rules search through.
_QUOTES_A_VERSION = ("NVRM: API mismatch", "NVRM: has the version ")
_VERSION = re.compile(r"version \d+(?:\.\d+)+")


def starts_with_a_name(message: str) -> bool:
    """Whether a user chose the first characters, where a driver's message has the driver's name."""
    return _lead(message) is not None


def may_start_with_a_file(message: str) -> bool:
    """A file's name is long enough to hold all of a driver's message."""
    return _FATAL_SIGNAL in message or _MEMS_ALLOWED in message


def drivers_words(message: str) -> str | None:
    """What smid's own rules may read. None if the message is no driver's."""
    if starts_with_a_name(message):
        return None
    if message.startswith(_QUOTES_A_VERSION):
        return " ".join([message[: len(_QUOTES_A_VERSION[0])], *_VERSION.findall(message)])
    return masked(message) if message.startswith("Memory failure: ") else message


def could_be_a_name(message: str) -> bool:
    """A saved log ends a message at a line break, and a name may hold one."""
    return len(message) < _LONGEST_NAME


def form_of(message: str) -> tuple[str, bytes]:
    """What the messages of one format and one user's text share: the first word, and all but the hex digits."""
    return message.partition(" ")[0], message.encode().translate(None, b"0123456789abcdef")


def masked(message: str) -> str:
    """The message with a blank for each thing that a user chose."""
    text, done = "", 0
    for start, end in user_spans(message):
        if start > done or not text:
            text += message[done:start] + _BLANK
        done = max(done, end)
    return text + message[done:]


def user_spans(message: str) -> list[tuple[int, int]]:
    """Where each thing that a user chose starts and ends, in order."""
    spans = [found.span(1) for pattern in _USER_TEXTS for found in pattern.finditer(message)]
    if lead := _lead(message):
        spans.append(lead.span())
    return sorted(spans)


def _lead(message: str) -> re.Match[str] | None:
    if may_start_with_a_file(message) and (lead := _LEADING_FILE.match(message)):  # the first is far cheaper
        return lead
    return _LEADING_NAME.match(message)
