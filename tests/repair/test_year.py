import pytest

from smid.cluster.kubernetes.budget import Slots
from tests.simulation import host as faults
from tests.simulation.year import DAY, HOUR, SYMPTOMS, TRACE, Span, failures, figures, read_trace, replay


@pytest.mark.slow
def test_two_months_of_the_trace_have_no_wrong_move_even_on_a_tight_budget(data):
    spans = [span for span in read_trace(data / TRACE) if span.end < 60 * DAY]
    year = replay(spans, 40, 60, cordoned="4")
    assert not any(failures(year).values()), (failures(year), year.world.audit.violations)
    assert any(event.action == "repair-relapsed" for node in year.world.nodes for event in node.events)
    assert figures(year)["steps: cordon"] == figures(year)["steps: release"] > 0
    assert year.world.audit.waits and year.noise > 40


@pytest.mark.slow
def test_every_label_with_a_check_opens_an_incident_and_only_a_faulty_one_cordons():
    spans = [Span(label, label, DAY, 2 * DAY) for label in SYMPTOMS]
    year = replay(spans, len(spans), 10, cordoned="100%")
    assert not any(failures(year).values()), year.world.audit.violations
    for node, fault in zip(year.world.nodes, SYMPTOMS.values(), strict=True):
        assert any(event.action == "incident-opened" for event in node.events), fault.name
        assert ("cordon" in node.steps.deeds) == (fault.harm != "degraded"), fault.name


def test_a_false_cordon_fails_the_run():
    year = replay([Span("n", "no check", 1, 2)], 1, 1)
    year.world.nodes[0].suffer(faults.Fault("harmless, yet taken for a fault", "none", line=faults.xid(79)))
    year.world.run(60)
    assert failures(year)["false cordons"] == 1


def test_slot_logic_that_lets_too_many_through_fails_the_run(monkeypatch):
    monkeypatch.setattr(Slots, "take_cordon", lambda *_: None)
    spans = [Span(name, "GPU Lost", HOUR, DAY) for name in "ab"]
    assert failures(replay(spans, 2, 2, cordoned="1"))["budget breaches"] == 1
