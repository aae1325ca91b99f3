import pytest
from click.testing import CliRunner

from tenterhook_service.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command, by default `check`, with this as its tenterhook.toml."""
    monkeypatch.chdir(tmp_path)

    def run(config, *arguments, status=0):
        (tmp_path / "tenterhook.toml").write_bytes(config.encode())
        result = CliRunner().invoke(main, [*map(str, arguments or ["check"])], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
