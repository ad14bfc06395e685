"""Names that stay JSON, against plain decoding."""

import json
import random

import numpy as np
import pytest

from smid.model.errors import SmidError
from smid.placement.extender.names import Names, Roster
from smid.placement.extender.service import VERBS
from smid.placement.scoring.fleet import Fleet
from tests.placement.support import Extender, node, pod

MANY = [f"n{number}" for number in range(40)]


@pytest.mark.parametrize("separator", [",", ", ", " ,\n  "])
@pytest.mark.parametrize("odd", ["", 'é"\\,]'])
def test_names_are_found_kept_and_scored_as_if_they_had_been_decoded(separator, odd):
    rng = random.Random(0)

    def name():
        return "".join(rng.choices("ab-1" + odd, k=rng.choice([0, 1, 6, 7, 8, 9, 15, 16, 40])))

    fleet = Fleet(node(name()) for _ in range(600))
    roster = Roster(fleet)
    for _ in range(20):
        gone = rng.sample(sorted(fleet.rows), 5)
        for it in gone:
            fleet.drop(it)
        fleet.put(node(name()))
        known = rng.choices(sorted(fleet.rows), k=300)
        near = [it + tail for it in known[:20] for tail in ("a", "a" * 50)] + [it[:-1] for it in known[:20]]
        asked = rng.choice([known, rng.sample(both := known + gone + near, len(both))])
        names = Names.read(json.dumps(asked, separators=(separator, ":")).encode())
        rows = roster.find(names)
        assert rows.tolist() == [fleet.rows.get(it, -1) for it in asked]
        scores = np.array([rng.randint(0, 10) for _ in asked])
        assert json.loads(names.only(scores > 3)) == [it for it, score in zip(asked, scores, strict=True) if score > 3]
        expected = [{"Host": it, "Score": score} for it, score in zip(asked, scores.tolist(), strict=True)]
        assert json.loads(roster.score_list(names.text, rows, scores)) == expected


@pytest.mark.parametrize("stranger", [1, None, [], ["a"], {"a": "b"}])
@pytest.mark.parametrize("at", [0, 20, 40])
def test_a_long_list_with_anything_but_names_is_refused(stranger, at):
    with pytest.raises(SmidError, match="Expected `str`"):
        Names.read(json.dumps([*MANY[:at], stranger, *MANY[at:]], separators=(",", ":")).encode())


@pytest.mark.parametrize("path", ["/choose", "/filter", "/prioritize"])
@pytest.mark.parametrize(
    "flaw", ['"n20""n21"', '"n20",x"n21"', '"n20",,"n21"', '"n20","n\x0121"', '"n20"]},"n21"', '"n20","n21']
)
def test_malformed_json_among_the_names_is_refused(path, flaw):
    body = json.dumps({"Pod": pod("p"), "NodeNames": MANY}, separators=(",", ":")).replace('"n20","n21"', flaw)
    with pytest.raises(SmidError, match="NodeNames"):
        VERBS[path](Extender(*map(node, MANY)).advisor, body.encode())


def test_names_are_found_wherever_they_stand_in_the_request_and_whatever_they_hold():
    extender, odd = Extender(*map(node, MANY)), [*MANY, '"NodeNames":[']
    assert extender.post("/filter", {"NodeNames": MANY, "Pod": pod("p"), "x": ["y"]})["NodeNames"] == MANY
    assert extender.filter(pod("p"), odd)["NodeNames"] == odd


def test_scores_do_not_rest_on_a_sifting_that_the_cluster_has_overtaken():
    extender = Extender(*map(node, MANY))
    body = {"Pod": pod("p", 8), "NodeNames": MANY}
    extender.post("/filter", body)
    extender.bind(pod("sooner", 8), "n0")
    assert [it["Score"] for it in extender.post("/prioritize", body)[:2]] == [6, 10]
