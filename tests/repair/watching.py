"""Questions to a simulated node."""

HOUR = 3600
REBOOT = {"allow_reboot": True}


def told(node, action):
    return [event for event in node.events if event.action == action]


def reach(node, step):
    """Run the world until the node has just begun that step."""

    def running():
        repair = node.decider and node.decider.state.repair
        now = repair and (repair.cordoning if step == "cordon" else repair.running)
        return now and now.name == step and not now.preflight

    assert node.world.run(2 * HOUR, until=running), node.steps.deeds


def is_clean(node):
    record = node.record
    marks = record.ours or record.flagged or record.marked
    return not (marks or record.cordon_slot or record.repair_slot or node.steps.stopped)


def status(node):
    return node.decider.status(node.now)
