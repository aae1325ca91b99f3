"""Runs the examples in the README and in docs/.

A page's examples run in order, in one empty directory: each ```python block as a script of its own, and each line of a
```sh block in bash. A ```text block straight after is the exact output, in which `...` stands for anything. An example
without one must print nothing.

A block whose first line is a comment with a file's name, such as `# hooks.py`, is saved under that name instead, and
checked with `tenterhook check` if it is a hooks file or a config. An example that needs a service gets a real one on
free ports: the page's own `tenterhook serve` if it has shown one, or else a front end and a worker. A provider's
address stands for a scripted one, which repeats the last message.
"""

import re

import click
import pytest

from tenterhook_service.cli import main
from tests.support.examples import RUN, Reader, blocks, check_unrun, commands, reason_not_to_run
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [ROOT / "docs/tutorial.md", *sorted((ROOT / "docs/how-to").glob("*.md"))]
# In tests/docs/test_guides.py, since they need a browser or an earlier release.
FOLLOWED_ELSEWHERE = ("tutorial.md", "upgrade.md")
WITH_EXAMPLES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name != "README.md"))
    for page in PAGES
    if any(block.language in RUN for block in blocks(page)) and page.name not in FOLLOWED_ELSEWHERE
]
UNRUN_COMMANDS = [
    command
    for page in PAGES
    for block in blocks(page)
    if block.language == "sh"
    for command in commands(block.code)
    if reason_not_to_run(command)
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page, fleet, program):
    reader = Reader(fleet, program)
    if page not in GUIDES:
        reader.bring_conversations()
    reader.follow(blocks(page))
    reader.stop()


@pytest.mark.parametrize("command", UNRUN_COMMANDS)
def test_a_command_that_cannot_run_here_names_real_files_and_flags(command, program):
    check_unrun(command, program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_named_tests_exist(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}(" in tests, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_command_in_a_sentence_has_its_flags(page):
    for line in re.findall(r"(?m)(?:`|^\$ )tenterhook ([a-z][^`|\\\n]*)", page.read_text()):
        command, words = main, line.split()
        while isinstance(command, click.Group) and words:
            command = command.get_command(None, words.pop(0))
        assert command, line
        flags = {"--help", *(flag for each in command.params for flag in each.opts)}
        assert set(re.findall(r"--[a-z-]+", line)) <= flags, line
