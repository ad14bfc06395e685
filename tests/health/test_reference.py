import subprocess
import sys
from pathlib import Path

from tests.health.bench import catalog

PAGE = Path(__file__).parents[2] / "docs/reasons.md"


def test_the_page_of_reasons_is_not_stale():
    made = subprocess.run([sys.executable, "-m", "smid.health.reference"], capture_output=True, text=True, check=True)
    assert PAGE.read_text() == made.stdout, "run: python -m smid.health.reference > docs/reasons.md"


def test_every_reason_has_its_own_name_advice_and_a_place_on_the_page():
    reasons = [reason for check in catalog().known for reason in check.reasons]
    page = PAGE.read_text()
    assert len({reason.name for reason in reasons}) == len(reasons)
    assert [it.name for it in reasons if not (it.summary and it.advice and f"`{it.name}`" in page)] == []
