"""The node, as its scheduler sees it."""

import msgspec

from .position import Position


class NodeView(msgspec.Struct, frozen=True, kw_only=True):
    problem: str = ""  # why the scheduler cannot be asked; the rest is then what it last said
    uid: str = ""  # changes when the node is deleted and created again
    ours: bool = False  # smid's cordon, taint or drain is in force
    theirs: bool = False  # someone else's cordon or drain is in force
    leftovers: bool = False  # smid's ownership mark or a budget slot is there, with or without its cordon
    switched_off: bool = False  # the cluster-wide switch stops all action
    maintenance: str = ""  # whose maintenance the labels show, as a clause: "the GPU Operator is upgrading the driver"
    position: Position = Position()  # from its labels

    @property
    def out_of_service(self) -> bool:
        return self.ours or self.theirs
