"""The node, as its scheduler sees it."""

import msgspec

from .position import Position


class NodeView(msgspec.Struct, frozen=True, kw_only=True):
    problem: str = ""  # why the scheduler cannot be asked; the rest is then what it last said
    uid: str = ""  # changes when the node is deleted and created again
    ours: bool = False  # smid's taint or drain is in force, or it has withdrawn GPUs
    only: tuple[str, ...] = ()  # the UUIDs of those GPUs, while the rest of the node takes work
    slotless: bool = False  # smid's mark is outside the budget: for a hold, or under someone else's cordon
    flagged: bool = False  # smid has set Kubernetes' cordon flag
    theirs: bool = False  # someone else's cordon or drain is in force
    stacks: bool = False  # smid can set its mark beside that, and must, since any tool may lift a cordon
    leftovers: bool = False  # smid's ownership mark or a budget slot is there, with or without its cordon
    starting: bool = False  # the start-up taint is there
    switched_off: bool = False  # the cluster-wide switch stops all action
    maintenance: str = ""  # whose maintenance the labels show, as a clause: "the GPU Operator is upgrading the driver"
    position: Position = Position()  # from its labels

    @property
    def out_of_service(self) -> bool:
        return self.ours or self.theirs

    def keeps_off(self, gpus: tuple[str, ...]) -> bool:
        """Whether no new work can reach these GPUs or, if none is named, the node."""
        if self.only:
            return bool(gpus) and set(gpus) <= set(self.only)
        return self.ours or (self.theirs and not self.stacks)
