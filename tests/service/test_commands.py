"""What the command line says by itself, with no server."""

import pytest
from click.testing import CliRunner

from tenterhook_service.cli import main


@pytest.mark.parametrize("group", [[], ["dead"]])
def test_no_summary_of_a_command_is_cut_short(group):
    summaries = CliRunner().invoke(main, [*group, "--help"]).output.partition("Commands:")[2]
    assert summaries
    assert "..." not in summaries


@pytest.mark.parametrize(
    ("payload", "cause"),
    [("\n", "it is empty"), ("{'a': 1}", "not JSON"), ("[]", "must be a JSON object")],
)
def test_fire_names_what_is_wrong_with_a_payload(payload, cause, tmp_path):
    (path := tmp_path / "payload.json").write_text(payload)
    result = CliRunner().invoke(main, ["fire", "pre_llm_call", str(path), "--target", "127.0.0.1:0"])
    assert result.exit_code == 1
    assert cause in result.output
