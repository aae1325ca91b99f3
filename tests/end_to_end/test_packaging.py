"""Each way of installing gives a whole product. These tests need a package index."""

import re
import shlex
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import ROOT, output_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def pip(environment, *arguments, cwd):
    output_of(sys.executable, "-m", "pip", "--python", environment / "bin" / "python", *arguments, cwd=cwd)


@pytest.fixture(scope="module")
def source(tmp_path_factory, program):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    git, directory = program("git"), tmp_path_factory.mktemp("source")
    ignored = shutil.ignore_patterns(".git", ".venv", ".tools", ".*_cache", ".hypothesis", "__pycache__")
    shutil.copytree(ROOT, directory, ignore=ignored, dirs_exist_ok=True, symlinks=True)
    output_of(git, "init", cwd=directory)
    output_of(git, "add", ".", cwd=directory)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    output_of(git, *identity, "commit", "--message", "Snapshot", cwd=directory)
    return directory


def build_wheel(directory, output, *options):
    output_of(sys.executable, "-m", "build", "--outdir", output, *options, cwd=directory)
    (wheel,) = output.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built from the source distribution, which is thereby tested too."""
    return build_wheel(source, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Starts empty. The first install brings the dependencies, and the others reuse them."""
    directory = tmp_path_factory.mktemp("venv")
    venv.create(directory, symlinks=True)
    return directory


@pytest.mark.parametrize("way", ["directory", "wheel", "git"])
def test_the_demo_runs_from_another_directory(way, source, wheel, environment, tmp_path):
    find = "import importlib.util; print(importlib.util.find_spec('tenterhook_service'))"
    assert output_of(environment / "bin" / "python", "-c", find, cwd=tmp_path) == "None\n"

    target = {"directory": ".", "wheel": wheel, "git": f"git+{source.as_uri()}"}[way]
    pip(environment, "install", "--no-compile", target, cwd=source)
    try:
        shown = output_of(environment / "bin" / "tenterhook", "demo", cwd=tmp_path)
    finally:
        pip(environment, "uninstall", "--yes", "tenterhook", cwd=tmp_path)

    worker = re.search(r"a worker \(pid (\d+)\)", shown)[1]
    assert re.search(r"rewritten +Yes, to my card \[CARD_1\]", shown)
    assert re.search(r"model read DATABASE_PASSWORD=\[SECRET_1\]\n.*\n +agent got .* tool_not_allowed", shown)
    assert re.search(r"on_tool_result read_file: allowed\n.* tool read_file ran\n.* pre_llm_call", shown)
    assert len(re.findall(r"assistant> .*\n.* usage large", shown)) == 2
    assert re.search(r"denied +prompt_extraction", shown)
    assert re.search(rf"audit +refund .* written by pid {worker}\n", shown)
    assert re.search(r"queued +100\n +dropped +150,.*\n +delivered +100,", shown)
    assert Path(re.search(r"tenterhook.toml are in (.*)", shown)[1]).resolve().is_relative_to(environment.resolve())
    assert not list(tmp_path.iterdir())


def names_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return set(archive.namelist())


def test_the_wheel_holds_three_typed_packages_and_nothing_else(wheel):
    names, packages = names_in(wheel), {"tenterhook", "tenterhook_workers", "tenterhook_service"}
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == packages
    assert {f"{package}/py.typed" for package in packages} <= names


def test_what_the_dockerfile_copies_builds_the_same_wheel(source, wheel, tmp_path):
    admitted = re.findall(r"(?m)^!(.+)", (source / ".dockerignore").read_text())
    stage = tmp_path / "stage"
    stage.mkdir()
    for line in re.findall(r"(?m)^COPY (?!--from)(.+)", (source / "Dockerfile").read_text()):
        *names, destination = shlex.split(line)
        for name in names:
            assert name in admitted
            (shutil.copytree if (source / name).is_dir() else shutil.copy)(source / name, stage / destination)
    assert names_in(build_wheel(stage, tmp_path / "dist", "--wheel")) == names_in(wheel)
