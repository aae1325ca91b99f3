"""The reference says what the code does, and the site has every page."""

import re

import pytest

from tests.support.processes import ROOT

DOCS = ROOT / "docs"


@pytest.mark.slow
def test_the_reference_is_what_the_code_says():
    from scripts.generate_reference import pages  # Here, since it imports every framework.

    written = {path: path.read_text() for path in (DOCS / "reference").iterdir()}
    assert written == pages(), "run `python -m scripts.generate_reference`"


def test_the_index_lists_every_page_once():
    listed = re.findall(r"^- \[.*?\]\((.*?)\)", (DOCS / "index.md").read_text(), re.MULTILINE)
    assert sorted([*listed, "index.md"]) == sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))


def test_the_manual_lists_the_metrics_that_are_served(fleet):
    fleet.hooks("hooks.on_error(lambda event: None, name='nothing')")
    worker = fleet.worker("--http", "127.0.0.1:0", wait=False)
    scraped = "".join(each.get("/metrics")[1] for each in (fleet.front_end("--gateway", "127.0.0.1:0"), worker.ready()))
    section = (DOCS / "operating.md").read_text().partition("## Metrics")[2]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| ([^|]*)", section, re.MULTILINE)))
    assert set(listed) == set(re.findall(r"^# TYPE tenterhook_(\w+)", scraped, re.MULTILINE))
