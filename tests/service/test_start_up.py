"""Mistakes stop start-up with one line that says where, and what to do."""

import socket
import sys

import pytest
from click.testing import CliRunner

from tenterhook_service.cli import main
from tests.support.processes import FREE_PORTS

GOOD = "from tenterhook import Hooks\nhooks = Hooks()\n"
GUARD = GOOD + "@hooks.pre_llm_call\ndef guard(event): pass\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs `tenterhook check` among these files, and returns its exit status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments, env=None, **files):
        for name, text in files.items():
            path = tmp_path / ".".join(name.rsplit("_", 1))
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        result = CliRunner().invoke(main, ["check", *arguments], env=env, catch_exceptions=False)
        return result.exit_code, result.output

    yield run
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (GOOD + "import no_such_library\n", "mine.py:3: ModuleNotFoundError: No module named 'no_such_library'"),
        (GOOD + "def broken(:\n", "mine.py:3: SyntaxError"),
        (GOOD + "import json\njson.loads('x')\n", "mine.py:4: JSONDecodeError"),
        (GOOD + "raise SystemExit(0)\n", "mine.py:3: SystemExit"),
        (GOOD + "@hooks.pre_llm\ndef guard(event): pass\n", "mine.py:3: AttributeError: there is no point 'pre_llm'"),
        (GUARD + "@hooks.on_error\ndef guard(event): pass\n", "mine.py:5: duplicate hook name 'guard'"),
        (GOOD + "@hooks.on_error\ndef guard(): pass\n", "mine.py:3: hook 'guard' must take one argument"),
        (
            "from tenterhook import *\nhooks = Hooks(policy_revision='1')\n@hooks.guard(Operation.TURN)\ndef no(_): 0",
            "mine.py:3: 'no' guards Operation.TURN, which happens inside an agent, so a service could never enforce",
        ),
        (GOOD.replace("hooks =", "policy ="), "use --hooks mine.py:policy"),
        (GOOD + "hooks = Hooks\n", "has 'hooks' as a type"),
    ],
)
def test_a_mistake_in_a_hooks_file_has_its_file_line_and_cause(check, source, expected):
    status, output = check("--hooks", "mine.py", mine_py=source)
    assert (status, len(output.splitlines())) == (1, 1)
    assert expected in output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "--hooks"),
        (["--hooks", "absent.py"], "absent.py: no such file"),
        (["--hooks", "absent.module"], "absent.module: no such module"),
        (["--hooks", "mine.py", "--listen", "50051"], "not HOST:PORT"),
        (["--hooks", "mine.py", "--max-queued", "0"], "--max-queued"),
        (["--hooks", "mine.py", "--namespace", "a:b"], "--namespace must be"),
        (["--hooks", "mine.py", "--redis", "localhost:6379"], "not a Redis URL"),
        (["--hooks", "mine.py", "--listen", "0.0.0.0:1"], "--insecure"),
        (["--hooks", "mine.py", "--listen", "0.0.0.0:1", "--insecure"], "--data-dir"),
    ],
)
def test_a_bad_flag_is_explained(check, arguments, expected):
    status, output = check(*arguments, mine_py=GOOD)
    assert status
    assert expected in output


@pytest.mark.parametrize("spec", ["mine.py", "mine", "./mine.py:hooks", "mine:hooks", "sub/json.py"])
def test_hooks_are_found_by_file_or_module(check, spec):
    status, output = check("--hooks", spec, mine_py=GUARD, **{"sub/json_py": GUARD})
    assert status == 0
    assert "pre_llm_call (blocking, in this order, within 30 ms)\n  guard  def, on threads, required\n" in output


def test_a_neighbour_that_imports_the_file_adds_to_the_same_hooks(check):
    neighbour = "from mine import hooks\n@hooks.on_error\ndef page(event): pass\n"
    assert "page" in check("--hooks", "mine.py", mine_py=GOOD + "import more\n", more_py=neighbour)[1]


def test_a_flag_beats_the_environment_which_beats_the_file(check):
    files = {"mine_py": GUARD, "tenterhook_toml": 'hooks = "mine.py"\nbudget_ms = 1\n'}
    variables = {"TENTERHOOK_BUDGET_MS": "2"}
    assert "within 1 ms" in check(**files)[1]
    assert "within 2 ms" in check(env=variables)[1]
    assert "within 3 ms" in check("--budget-ms", "3", env=variables)[1]


def test_a_config_reads_the_same_however_it_was_saved_and_its_paths_are_its_own(check):
    files = {"etc/mine_py": GUARD, "etc/t_toml": '\ufeff\r\nHooks = "mine.py"\r\n\r\nBUDGET-MS = 7\r\n'}
    assert "within 7 ms" in check("--config", "etc/t.toml", **files)[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\nmax_queud = 5", "tenterhook.toml:2: unknown key 'max_queud'; did you mean max_queued?"),
        ("budget_ms = 1.5", "tenterhook.toml:1: budget_ms:"),
        ("budget_ms = true", "tenterhook.toml:1: budget_ms:"),
        ("hooks = true", "tenterhook.toml:1: hooks"),
        ("budget_ms = 1\nbudget-ms = 2", "tenterhook.toml:2: budget_ms is set twice"),
        ("[serve]\nbudget_ms = 1", "tenterhook.toml:1: unknown key 'serve'"),
        ("budget_ms = ", "tenterhook.toml: Invalid value"),
        ("\nbudget_ms =\u00a01", "(at line 2, column 12); retype the no-break space there"),
        ("hooks = \u201cmine.py\u201d", "retype the left double quotation mark"),
        ("budget_ms = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_the_config_has_its_place(check, text, expected):
    status, output = check("--hooks", "mine.py", mine_py=GOOD, tenterhook_toml=text)
    assert status == 1
    assert expected in output


@pytest.mark.parametrize("flag", ["--listen", "--http"])
def test_a_port_in_use_is_one_line_even_if_its_owner_would_share_it(fleet, flag):
    fleet.hooks("")
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        error = fleet.run("serve", "--hooks", "hooks.py", *FREE_PORTS, flag, address, status=1).stderr
    assert error == f"Error: {address} is in use: stop what listens there, or choose another port with {flag}\n"


def test_a_lifespan_that_fails_stops_start_up_with_its_line(fleet):
    fleet.hooks("""
        @hooks.lifespan
        async def pool():
            raise OSError("no database")
            yield
    """)
    assert "hooks.py:15: OSError: no database" in fleet.run("worker", "--hooks", "hooks.py", status=1).stderr
