"""The parts of kernel messages that any user can choose: the names of processes, files and interfaces."""

import re

_NAME = r".{0,15}"  # all that the kernel keeps of a process's or an interface's name; any character may be in it
_BLANK = "_"

# What the kernel prints straight after a name with which it starts a message. No tenant has pid 0 or 1.
_AFTER_A_LEADING_NAME = r"""
    \[(?![01]\])\d+\] | \ ?\((?:pid[ =:]*)?(?![01]\))\d+\) | /(?![01]\D)\d+(?::\ |\ is\ )
  | \[\d\]:\ segfault | :\d+\ (?:map\ pfn|conflicting\ memory|freeing\ invalid|/dev/mem)
  | \ invoked\ oom-killer | \ cpuset= | :\ (?:page\ allocation|vmalloc|Corrupted\ page\ table|sending\ ioctl)
  | \ (?:uses|is\ using)\ (?:an?\ )?(?:obsolete|deprecated|old|32-bit) | \ forgot\ to\ set | \ sets\ custom\ speed
  | \ +[A-Z]\ +(?:running\ task|[0-9a-f]+\ +\d+\ +\d+\ )
  | :\ (?:renamed\ from|(?:entered|left)\ (?:promiscuous|allmulticast)|port\ \d+\(|Caught\ tx_queue_len)
"""
_LEADING_NAME = re.compile(rf"{_NAME}(?={_AFTER_A_LEADING_NAME})", re.VERBOSE | re.DOTALL)

# What stands before and after a name further on. A name may imitate what follows it, so the longest reading is taken.
_AROUND_A_NAME = (
    (r"\b(?:name|task)=", r",|$"),
    (r"\b(?:[Pp]rocess|pid|PID):? \d+ \(", r"\)"),
    (r"\b(?:[Pp]rocess|client|warning:) ['`\"]", r"['\"]"),
    (r"\b(?:task|Killing|SIGBUS to|in) ", r":\d+ (?:blocked|is blocked|due to|has bad)"),
    (r"\btask:", r" +state:"),
    (r"s! \[", r":\d+\]"),
    (r"\b(?:traps|mmap|umip|note|mm|x86/PAT|x86/split lock detection: #\w+): ", r"\[\d+\]| \(\d+\)|[/:]\d+ "),
    (r"\bcoredump: \d+\(", r"\)"),
    (r"\bComm: ", r" (?:Kdump: |Tainted: |Not tainted)"),
    (r"\b[Cc]omm(?::? |=)|\b[Pp]rocess (?!\d+ \()|\brenamed from |\bport \d+\(|^device ", r"[ :)]|$"),
)
# What stands before a path or a record of any length, which is left out with all that follows.
_BEFORE_A_PATH = (
    r"\berror[: ][0-9a-f]+ in |^ in |^audit: type=\d+ |\b(?:cpuset|oom_memcg|task_memcg)=|\bfor /|\bpath[ =:]"
    r"|\b[Ff]ile(?:name)?[:=] ?|\b[Pp]rocess ['`\"](?=.{16})|\bCore dump to |^overlayfs: |^\[ *\d+\] +(?:\d+ +){5}"
)
_USER_TEXT = re.compile(
    "|".join([f"({_BEFORE_A_PATH}).*", *(f"({before}){_NAME}(?={after})" for before, after in _AROUND_A_NAME)]),
    re.DOTALL,
)


def starts_with_a_name(message: str) -> bool:
    """Whether a user chose the first characters, where a driver's message has the driver's name."""
    return _LEADING_NAME.match(message) is not None


def masked(message: str) -> str:
    """The message with a blank for each thing that a user chose."""
    lead = _LEADING_NAME.match(message)
    rest = message[lead.end() :] if lead else message
    return _BLANK * bool(lead) + _USER_TEXT.sub(lambda found: found[found.lastindex or 0] + _BLANK, rest)
