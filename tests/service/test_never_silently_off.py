"""Configuration that is given either takes effect, or is named."""

import pytest

from tenterhook import Client
from tests.policies.helpers import is_denied

DENY = '[[policy]]\nuse = "models"\ndeny = ["large"]\n'


def test_a_config_directory_may_get_its_file_after_start_up(fleet):
    """As when a ConfigMap is made after the pods. With the private Redis, whose worker must follow too."""
    fleet.url = None
    fleet.hooks("")
    (directory := fleet.directory / "config").mkdir()
    front_end = fleet.front_end("--config", directory, "--data-dir", "data")
    front_end.logged("worker ready")
    assert "there is no" in front_end.log
    with Client(front_end.target, timeout=30) as client:
        session = client.session(org_id="acme", agent_id="a")
        assert not is_denied(session, Model="large")
        (directory / "tenterhook.toml").write_text(DENY)
        front_end.logged(r"(?s)reloaded.*reloaded")
        assert is_denied(session, Model="large")
    assert "ERROR" not in front_end.log


@pytest.mark.parametrize("kind", ["directory", "broken link"])
def test_a_config_that_is_there_but_is_no_file_stops_start_up(fleet, kind):
    """Docker makes a directory when it is told to mount a file that does not exist."""
    fleet.hooks("")
    path = fleet.directory / "tenterhook.toml"
    path.mkdir() if kind == "directory" else path.symlink_to("gone")
    for flags in ([], ["--config", "."]):
        assert "tenterhook.toml: " in fleet.run("check", "--hooks", "hooks.py", *flags, status=1).stderr
    fleet.run("check", "--hooks", "hooks.py", "--config", path.name, status=2)


def test_settings_that_have_no_effect_are_named_without_their_values(fleet):
    fleet.hooks("")
    (fleet.directory / "tenterhook.toml").write_text('hooks = "mine.py"\nbudget_ms = 50\nredis = "redis://:w0rd@h"')
    variables = {"HOOKS": "hooks.py", "BUDGET_MS": "50", "MAX_QUEUE": "9", "TOKEN": "of a client", "OF_MY_HOOK": "1"}
    env = {f"TENTERHOOK_{name}": value for name, value in variables.items()}
    assert fleet.run("check", "--lease-ms", "500", env=env).stderr.splitlines() == [
        "Warning: TENTERHOOK_MAX_QUEUE is not a setting; did you mean TENTERHOOK_MAX_QUEUED?",
        "Warning: hooks in tenterhook.toml has no effect, since TENTERHOOK_HOOKS is set",
        "Warning: redis in tenterhook.toml has no effect, since TENTERHOOK_REDIS is set",
        "Warning: --lease-ms has no effect on a front end with --redis: give it to `tenterhook worker`",
    ]
