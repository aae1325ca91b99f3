"""The set-up's choices, on pretend machines whose PATH holds only stand-ins that record their calls."""

import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

REAL_PYTHON = shlex.quote(sys.executable)

# Only venv, pip and pytest are pretended: the search for Redis is the product's own.
PYTHON = f"""
case "$*" in
    *ensurepip*) [ ! -e "$HOME/no-venv" ] ;;
    "-c import pip") ;;
    "-m venv"*) mkdir -p .venv/bin; cp "$0" .venv/bin/python; cp "$HOME/spare/tenterhook" .venv/bin ;;
    "-m pip"*) [ ! -e "$HOME/offline" ] || {{ echo "no route to the index"; exit 1; }} ;;
    "-m pytest"*) exit 5 ;;
    *) exec {REAL_PYTHON} "$@" ;;
esac
"""
APT_GET = """
case "$*" in
    *install*redis-server) cp "$HOME/spare/redis-server" "$HOME/bin" ;;
    *install*-venv) rm "$HOME/no-venv" ;;
esac
"""
MICROMAMBA = """
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && cp "$HOME/spare/redis-server" "$2/bin"
"""

pytestmark = pytest.mark.slow


class Machine:
    def __init__(self, home):
        self.home, self.checkout = home, home / "a checkout"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        shutil.copy(ROOT / "pyproject.toml", self.checkout)
        for directory in ("bin", "spare"):
            (home / directory).mkdir()
        for name in ("bash", "cat", "cp", "dirname", "env", "grep", "mkdir", "rm", "true"):
            (home / "bin" / name).symlink_to(shutil.which(name))
        self.has("tenterhook", where="spare")
        self.has_redis("8.0.1", where="spare")
        self.has("python3", PYTHON)
        self.has("id", "echo 1000")

    def has(self, name, body="", where="bin"):
        path = self.home / where / name
        path.write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >> "$HOME/calls"\n{body}\n')
        path.chmod(0o755)

    def has_redis(self, version, name="redis-server", where="bin"):
        self.has(name, f"echo 'Server v={version} sha=00000000:0'", where)

    def has_apt(self, access, redis="5:7.0.15-1"):
        self.has("apt-get", APT_GET)
        self.has("apt-cache", f"echo '  Candidate: {redis}'")
        if access == "root":
            self.has("id", "echo 0")
        else:
            self.has("sudo", '[ "$1" = -n ] && shift && exec "$@"' if access == "sudo" else "exit 1")

    def run(self, script, *arguments, status=0):
        """Returns what it said."""
        (self.home / "calls").write_text("")
        done = subprocess.run(
            [self.checkout / "scripts" / script, *arguments],
            cwd=self.home,
            env={"HOME": str(self.home), "PATH": str(self.home / "bin")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr

    def calls(self, containing=""):
        return [line for line in (self.home / "calls").read_text().splitlines() if containing in line]


@pytest.fixture
def bare(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def machine(bare):
    bare.has_redis("7.0.15")
    return bare


def test_the_demo_installs_once_and_again_when_the_project_changes_or_moves(machine):
    machine.run("demo", "--help")
    assert machine.calls("-m pip") == ["python -m pip install --editable ."]
    assert machine.calls()[-1] == "tenterhook demo --help"

    assert machine.run("demo") == ""
    assert not machine.calls(" -m ")

    (machine.checkout / "pyproject.toml").write_text("changed")
    machine.run("demo")
    assert machine.calls(" -m ") == ["python -m pip install --editable ."]

    machine.checkout = machine.checkout.rename(machine.home / "moved")
    machine.run("demo")
    assert machine.calls("-m pip")


def test_tests_add_the_dev_extra_and_pass_on_arguments_and_status(machine):
    machine.run("demo")
    machine.run("test", "-n", "0", status=5)
    assert machine.calls(" -m ") == [
        "python -m pip install --editable .[dev]",
        "python -m pytest -n 3 --dist loadfile --no-loadscope-reorder -m not slow -n 0",
    ]
    assert machine.run("demo") == ""


def test_a_failed_install_is_shown_and_tried_again(machine):
    (machine.home / "offline").touch()
    assert "no route to the index" in machine.run("demo", status=1)
    (machine.home / "offline").unlink()
    machine.run("demo")
    assert machine.calls("-m pip")


def test_an_old_python3_is_passed_over(machine):
    machine.has("python3", "exit 1")
    assert "found no Python 3.11 or later" in machine.run("demo", status=1)
    machine.has("python3.12", PYTHON)
    machine.run("demo")
    assert machine.calls("-m venv") == ["python3.12 -m venv --clear .venv"]


def test_a_missing_venv_module_is_named_or_installed(machine):
    package = f"python3.{sys.version_info.minor}-venv"
    (machine.home / "no-venv").touch()
    machine.has_apt("password")
    assert machine.run("demo", status=1).endswith(f"sudo apt-get install {package}\n")
    machine.has_apt("sudo")
    machine.run("demo")
    assert machine.calls(f"install --no-install-recommends {package}")


@pytest.mark.parametrize(("name", "version"), [("valkey-server", "9.1.0"), ("redis-server", "10.0.0")])
def test_a_good_server_is_left_alone(bare, name, version):
    bare.has_redis(version, name)
    bare.has_apt("root")
    bare.run("demo")
    assert not bare.calls("apt-get")


@pytest.mark.parametrize("access", ["root", "sudo"])
def test_redis_comes_from_apt_when_that_needs_no_prompt(bare, access):
    bare.has_apt(access)
    bare.has("micromamba", MICROMAMBA)
    bare.run("demo")
    assert (bare.home / "bin" / "redis-server").exists()
    assert not bare.calls("micromamba")


def test_redis_comes_from_homebrew(bare):
    bare.has("brew", 'cp "$HOME/spare/redis-server" "$HOME/bin"')
    bare.run("demo")
    assert bare.calls("brew") == ["brew install redis"]


@pytest.mark.parametrize(("access", "offered"), [("password", "5:7.0.15-1"), ("root", "5:6.0.16-1ubuntu1")])
def test_an_old_redis_gives_way_to_conda_forge_when_apt_cannot_help(bare, access, offered):
    bare.has_redis("6.0.16")
    bare.has_apt(access, offered)
    bare.has("micromamba", MICROMAMBA)
    assert "from conda-forge" in bare.run("demo")
    assert not bare.calls("install --no-install-recommends")
    assert bare.run("demo") == ""


@pytest.mark.parametrize(
    ("offered", "advice"), [("5:7.0.15-1", "sudo apt-get install redis-server"), ("5:6.0.16-1", "Install micromamba")]
)
def test_with_no_way_to_install_redis_it_says_what_to_do(bare, offered, advice):
    bare.has_apt("password", offered)
    assert advice in bare.run("demo", status=1).splitlines()[-1]
    assert not bare.calls("tenterhook demo")
