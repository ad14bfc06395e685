"""What to use in place of those flags and commands of nvidia-smi that smid lacks."""

from collections.abc import Sequence

_SETS = "smid changes no setting of a GPU, so use nvidia-smi for that"
_POINTERS = {
    "-q --query -a -d --display": "`smid snapshot` prints every reading, and `smid --query-gpu=FIELD,…` those you name",
    "-x --xml-format --dtd": "use `smid --json`, or `smid snapshot` for every reading",
    "-f --filename": "redirect the output, or use `smid snapshot FILE`",
    "-lms --loop-ms": "use `smid -l SECONDS`",
    "-r --gpu-reset": "use `smid repair reset-gpu GPU`, which moves the work off first",
    "-B --list-excluded-gpus": "`smid snapshot` has those that the setting host.exclude leaves out",
    "--query-remapped-rows --query-retired-pages --help-query-remapped-rows --help-query-retired-pages": (
        "use `smid --query-gpu`, whose fields --help-query-gpu lists"
    ),
    "--query-accounted-apps --help-query-accounted-apps": "use `smid --query-compute-apps`, or `smid fleet waste`",
    "-u --unit --query-supported-clocks --help-query-supported-clocks": "smid does not read that, so use nvidia-smi",
    "dmon stats daemon replay": "use `smid top`, or `smid --query-gpu=FIELD,… -l 1`",
    "pmon": "use `smid top`, or `smid --query-compute-apps=FIELD,… -l 1`",
    "nvlink c2c pci": "`smid topo` shows the links, and `smid check --only nvlink,pcie` judges them",
    "mig": "`smid -L` lists the instances; make them with nvidia-smi",
    "drain": "`smid maintenance on` makes smid let go of the GPUs",
    "-pm --persistence-mode -e --ecc-config -p --reset-ecc-errors -c --compute-mode -pl --power-limit "
    "-ac --applications-clocks -rac --reset-applications-clocks -lgc --lock-gpu-clocks -rgc --reset-gpu-clocks "
    "-lmc --lock-memory-clocks -rmc --reset-memory-clocks -am --accounting-mode -caa --clear-accounted-apps "
    "-mig --multi-instance-gpu -gtt --gpu-target-temp --gom -cc --cuda-clocks --auto-boost-default "
    "clocks vgpu boost-slider compute-policy conf-compute power-smoothing power-profiles": _SETS,
}


def pointer(args: Sequence[str]) -> str | None:
    """For a command line that smid has refused, if it is one of nvidia-smi's."""
    if not args:
        return None
    # A command's own flags are its own business.
    words = [arg for arg in args if arg.startswith("-")] if args[0] == "status" or args[0].startswith("-") else args[:1]
    for word in (word.partition("=")[0] for word in words):
        for names, advice in _POINTERS.items():
            if word in names.split():
                return f"{word} is nvidia-smi's; {advice}"
    return None
