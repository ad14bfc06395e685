import re
from pathlib import Path

from smid.model.repair import Phase

ROOT = Path(__file__).parents[1]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def test_the_architecture_names_only_files_that_exist():
    files = re.findall(r"`((?:smid|checks|remediations|tests)/[\w/.]*)`", ARCHITECTURE)
    assert len(files) > 30
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_architecture_describes_every_phase():
    assert [phase for phase in Phase if f"| `{phase}` |" not in ARCHITECTURE] == []
