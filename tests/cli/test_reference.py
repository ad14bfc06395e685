from pathlib import Path

from smid.cli.reference import pages
from tests.health.bench import catalog

PAGE = Path(__file__).parents[2] / "docs/reasons.md"


def test_the_generated_pages_are_not_stale():
    for path, text in pages(PAGE.parent).items():
        assert path.read_text() == text, "run: python -m smid.cli.reference docs"


def test_every_reason_has_its_own_name_advice_and_a_place_on_the_page():
    reasons = [reason for check in catalog().known for reason in check.reasons]
    page = PAGE.read_text()
    assert len({reason.name for reason in reasons}) == len(reasons)
    assert [it.name for it in reasons if not (it.summary and it.advice and f"`{it.name}`" in page)] == []
