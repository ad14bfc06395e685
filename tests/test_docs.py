import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from smid.cli.group import COMMANDS
from smid.model.event_types import EventType, Urgency
from smid.model.repair import Phase
from smid.outputs.alerts.runbook import LASTING, AlertName, alert_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()
RUNBOOK = (ROOT / "docs/runbook.md").read_text()
[GROUP] = yaml.safe_load((ROOT / "deploy/prometheus/rules.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["annotations"].get("runbook") for rule in GROUP["rules"] if "alert" in rule}
ALERTS |= {name: name.runbook for name in AlertName}


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, start):
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name}" not in readme] == []


def test_the_manual_shows_every_command():
    manual = "".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    names = [name for section in COMMANDS.values() for name in section]
    assert [name for name in names if not re.search(rf"smid {name}\b", manual)] == []


@pytest.mark.parametrize("alert", ALERTS)
def test_every_alert_links_its_own_section_of_the_runbook(alert):
    assert ALERTS[alert] == f"docs/runbook.md#{alert.lower()}"
    assert leads_somewhere(ALERTS[alert], ROOT / "README.md")


def test_the_runbook_has_no_alert_that_is_never_sent():
    assert set(re.findall(r"^## (Smid\w+)", RUNBOOK, re.MULTILINE)) == set(ALERTS)


def test_every_event_that_calls_a_person_leads_to_its_advice():
    notices = RUNBOOK.partition("## SmidNotice\n")[2].partition("\n## ")[0]
    assert [it for it in EventType if it.urgency is Urgency.NOTICE and f"`{it}`" not in notices] == []
    assert [it for it in EventType if it.urgency is Urgency.LASTING and alert_of(it) not in LASTING] == []


@pytest.mark.slow
def test_the_readmes_picture_can_be_remade_and_fetches_nothing(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/picture.py", tmp_path / "new.svg"], check=True)
    for picture in (tmp_path / "new.svg", ROOT / "docs/demo.svg"):
        text = picture.read_text()
        assert [it for it in ("xid-48", "SIMULATED", "0000:ab:00.0") if it not in text] == []  # :ab: names an emoji
        assert re.findall(r"https?://[^\"\s]*", text) == ["http://www.w3.org/2000/svg"]


def test_the_architecture_names_only_files_that_exist():
    files = re.findall(r"`((?:smid|checks|remediations|tests)/[\w/.]*)`", ARCHITECTURE)
    assert len(files) > 30
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_architecture_describes_every_phase():
    described = "".join(re.findall(r"^- (`.*?`): ", ARCHITECTURE, re.MULTILINE))
    assert [phase for phase in Phase if f"`{phase}`" not in described] == []
