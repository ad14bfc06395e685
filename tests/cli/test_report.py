import json
import re
import subprocess
from html.parser import HTMLParser

import pytest

from smid.cli.views.report.plots import plots
from smid.model.incident import Sample
from tests.lab.install import need_debian
from tests.lab.smid import Smid
from tests.lab.wait import until

HOSTILE = """pid=4711, name=</pre><script>document.title='run'</script><img src=x onerror="a()">"""
# The page itself may run nothing, so the browser measures it in a frame, as wide as a printed page.
MEASURE = """<iframe width=700 height=800 src=page.html onload="
const page = this.contentDocument, all = it => [...page.querySelectorAll(it)];
const line = it => parseFloat(getComputedStyle(page.querySelector(it)).strokeWidth);
document.body.textContent = JSON.stringify({
  title: page.title, text: page.body.innerText.includes('onerror'), active: all('script,img,link,a').length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  plots: all('svg').filter(it => it.getBoundingClientRect().height > 100).length,
  bolder: line('path.blamed') > 2 * line('path:not(.blamed)')})"></iframe>"""


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A standalone host on which a GPU has fallen off the bus."""
    smid = Smid(tmp_path_factory.mktemp("report"))
    smid.configure(mode="cordon")
    try:
        smid.start()
        smid.xid(3, 79, HOSTILE)
        until(lambda: smid.events("node-cordoned"), 60)
        yield smid, smid.status()["incidents"][0]
    finally:
        smid.stop()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.text, self.names = "", set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.names |= {tag, *dict(attrs)}

    def handle_data(self, data):
        self.text += data


@pytest.mark.lab
def test_an_incidents_page_tells_its_story_and_needs_nothing_else(broken):
    smid, incident = broken
    page = Page(smid.do("report", incident["id"], "-o", "-"))
    told = [incident["serial"], incident["uuid"], smid.status()["driver"], HOSTILE, "Firmware", "node-cordoned"]
    assert [words for words in told if words not in page.text] == []
    assert "not isolated" not in page.text and "not yet" in page.text
    assert not page.names & {"script", "img", "link", "src", "href", "onerror"}
    assert not re.search(r"url\(|@import", page.text)


@pytest.mark.lab
def test_a_nodes_page_lists_its_parts_and_incidents_with_or_without_a_daemon(broken, tmp_path):
    smid, incident = broken
    assert smid.run("report", cwd=tmp_path).stdout == "Wrote smid-gpu-17.html\n"
    live = Page((tmp_path / "smid-gpu-17.html").read_text())
    elsewhere = Smid(tmp_path / "elsewhere")
    elsewhere.configure(state_dir=smid.folder / "state", node_name="laptop")
    stored = Page(elsewhere.do("report", "-o", "-"))
    assert "svg" in live.names and "No daemon answered" in stored.text
    for page in (live, stored):
        assert all(words in page.text for words in ["Node gpu-17", incident["id"], smid.nvml.uuid(0)])
    assert smid.json("report")["incidents"][0]["id"] == incident["id"]


def test_mistakes_are_one_line_and_write_no_file(broken, smid, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    for done, said in (
        (broken[0].run("report", "../nothing", cwd=empty), "there is no incident"),
        (broken[0].run("report", "-o", "no/folder.html", cwd=empty), "cannot write"),
        (smid.run("report", cwd=empty), "nothing is recorded"),
    ):
        assert done.returncode == 3 and said in done.stderr and done.stderr.count("\n") == 1
    assert not list(empty.iterdir())


def test_a_line_breaks_where_its_gpu_or_the_daemon_was_silent():
    readings = {0: 50, 5: 51, 10: None, 15: 52, 20: 53, 500: 54}
    samples = [Sample(time, "a", value, None, None, None, None) for time, value in readings.items()]
    (line,) = plots(samples, {"a"})[1].iter("path")
    assert re.sub("[^ML]", "", line.get("d")) == "MLMLM"


@pytest.mark.lab
def test_a_browser_draws_the_page_within_its_width_and_runs_none_of_the_log(broken, tmp_path):
    smid, incident = broken
    smid.do("report", incident["id"], "-o", tmp_path / "page.html")
    (tmp_path / "measure.html").write_text(MEASURE)
    argv = [
        need_debian("chromium"),
        "--headless",
        "--no-sandbox",  # it refuses root otherwise
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        (tmp_path / "measure.html").as_uri(),
    ]
    shown = subprocess.run(argv, capture_output=True, text=True, timeout=200, check=True).stdout
    measured = json.loads(re.search("<body>(.*)</body>", shown, re.DOTALL)[1])
    assert measured == {
        "title": "xid-79 on gpu-17",
        "text": True,
        "active": 0,
        "overflow": 0,
        "plots": 5,
        "bolder": True,
    }


def test_the_ticket_of_a_gpu_that_was_swapped_names_the_old_one(smid):
    smid.nvml.set(2, serial="1650000000OLD")
    smid.start()
    smid.nvml.set(2, remap_failed=1)
    smid.xid(2, 64)
    (incident,) = until(lambda: [it for it in smid.status()["incidents"] if len(it["reasons"]) == 2] or None, 20)
    old, new = smid.nvml.uuid(2), "GPU-00000000-1111-2222-3333-444444444444"
    smid.stop()
    smid.tree.reboot()
    smid.nvml.set(2, remap_failed=0, serial="1650000000NEW", uuid=new)
    smid.xid(2, 119)
    smid.start("faulty")
    (closing,) = until(lambda: smid.events("incident-closed"))
    smid.run("report", incident["id"], cwd=smid.folder)
    (page,) = smid.folder.glob("*.html")
    for text in (page.read_text(), smid.do("explain", incident["id"]), str(closing)):
        assert "1650000000OLD" in text and old in text
        assert "1650000000NEW" not in text and new not in text and "xid-119" not in text
