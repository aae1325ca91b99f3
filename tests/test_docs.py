"""Runs the examples in the README and in docs/.

A page's ```python blocks run in order, each as a script of its own, in one empty directory. A block of any language
whose first line is a comment with a file's name, such as `# hooks.py`, is saved under that name instead, and checked
with `tenterhook check` if it is a hooks file or a config. Once a page has saved hooks.py, a block that names
`localhost:50051` runs against a real service with those hooks. A ```text block straight after is its exact output.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
ADDRESS = "localhost:50051"


def examples(page):
    return [block for block in BLOCK.findall(page.read_text()) if block[0] in ("python", "toml")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, fleet):
    front_end = None
    for language, code, output in examples(page):
        if named := re.match(r"# ([\w.]+\.\w+)\n", code):
            (fleet.directory / named[1]).write_text(code)
            if language == "toml":
                fleet.run("check", "--config", named[1], env={"WEBHOOK_SECRET": "whsec_" + "A" * 32})
            elif re.search(r"^hooks = Hooks\(", code, re.MULTILINE):
                fleet.run("check", "--hooks", named[1])
            continue
        assert language == "python", "give a TOML example its file's name, so that it is checked"
        if ADDRESS in code:
            if not front_end:
                fleet.worker(wait=False)
                front_end = fleet.front_end()
            code = code.replace(ADDRESS, front_end.target)
        (script := fleet.directory / "example.py").write_text(code)
        done = subprocess.run([sys.executable, script], cwd=fleet.directory, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stderr
        assert done.stdout == (output or done.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text()
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}(" in tests, name
