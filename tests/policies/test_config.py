import json
import re
from importlib.resources import files

import pytest

EXAMPLE = """\
[[policy]]
use = "tools"
deny = ["cancel_*", "send_certificate"]
mode = "shadow"     # count and record; do not enforce
# orgs = ["acme"]   # only for these tenants; likewise `agents`

[[policy]]
use = "redact"
kinds = ["email", "card", "secret"]

[[policy]]
use = "audit"
path = "audit.jsonl"
"""
RULE = 'use = "rule"\npoint = "pre_tool_call"\ncode = "no"\n'


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        ('use = "tool"', 5, "did you mean tools?"),
        ('deny = ["x"]', 4, "needs use"),
        ("use = [1]", 5, "needs use"),
        ('use = "tools"', 4, "give allow, deny or ask"),
        ('use = "tools"\ndenny = ["x"]', 6, "did you mean deny?"),
        ('use = "tools"\ndeny = "x"', 6, "deny takes a list"),
        ('use = "tools"\ndeny = ["x"]\nmode = "shadw"', 7, '"enforce" or "shadow"'),
        ('use = "tools"\ndeny = ["x"]\norgs = []', 7, "one or more"),
        ('use = "tools"\ndeny = ["x"]\nname = ["x"]', 7, "name"),
        ('use = "tools"\ndeny = ["x"]\nbudget_ms = 5', 7, "unknown key"),
        ('use = "loop_limit"\nsteps = true', 6, "a whole number"),
        ('use = "loop_limit"\nsteps = 3\ntools = ["x"]', 7, "ToolName"),
        ('use = "redact"\nkinds = ["emails"]', 6, "did you mean email?"),
        ('use = "redact"\npatterns = { id = "(?=x)" }', 6, "RE2"),
        ('use = "redact"\npatterns = { id = "x*" }', 6, "empty text"),
        ('use = "redact"\npoints = []', 4, "at least one hook"),
        (RULE + "when = 'tol_name == \"x\"'", 8, "did you mean tool_name?"),
        (RULE + "when = 'loop_count >'", 8, "Syntax error"),
        (RULE + "when = 'loop_count'", 8, "true or false"),
        (RULE + "when = 'tool_name.matches(\"(\")'", 8, "invalid regular expression"),
        ('use = "quota"\ncalls = 1', 4, "window is missing"),
        ('use = "quota"\ncalls = 1\nwindow = 0', 7, "seconds"),
        ('use = "audit"\npath = "a"\n[[policy]]\nuse = "audit"\npath = "b"', 4, "give this one a name"),
        ('use = "webhook"\nurl = "file:///x"\nsecret_env = "S"', 6, "http://"),
        ('use = "webhook"\nurl = "http://127.0.0.1"\nsecret_env = "NOT_SET"', 7, "not set"),
    ],
)
def test_a_mistake_is_named_with_its_line(run, table, line, message):
    output = run(f'[[policy]]\nuse = "models"\ndeny = ["x"]\n[[policy]]\n{table}\n', status=1)
    assert f"tenterhook.toml:{line}: " in output
    assert message in output


@pytest.mark.parametrize(
    ("header", "message"), [("[[policies]]", "did you mean policy?"), ("[policy]", "in double brackets")]
)
def test_a_wrong_header_is_named(run, header, message):
    assert message in run(f'{header}\nuse = "redact"\n', status=1)


def test_the_result_is_the_same_however_the_file_was_saved(run):
    listing = run(EXAMPLE)
    assert re.search(r"need callers on v1.*\n  tools +pre_tool_call\n  audit +post_llm_call\n", listing)
    for saved in ("\ufeff" + EXAMPLE.replace("\n", "\r\n"), "# Ours\n\n" + EXAMPLE.replace("deny", "Deny").strip()):
        assert run(saved) == listing
    assert run(EXAMPLE.replace("cancel_", "book_")) != listing


def test_names_do_not_depend_on_order(run):
    tables = [f'[[policy]]\nuse = "tools"\nask = ["x"]\norgs = ["{org}"]\n' for org in "ab"]
    one, other = ({*re.findall(r"  tools-\w+\.pre.*", run("".join(each)))} for each in (tables, tables[::-1]))
    assert one == other
    assert len(one) == 2


def test_a_package_adds_a_policy_through_an_entry_point(run, tmp_path, monkeypatch):
    (package := tmp_path / "site" / "acme-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[tenterhook.policies]\nshort = acme_policies:short\n")
    (package.parent / "acme_policies.py").write_text(
        "def short(hooks, *, most: int):\n"
        "    hooks.pre_llm_call(lambda event: {'Messages': event.messages[-most:]}, name='trim')\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    conversation = files("tenterhook_service.demo") / "conversation.jsonl"
    config = 'budget_ms = 10000\n[[policy]]\nuse = "short"\nmost = 2\n'
    assert re.search(
        r"short.trim +rewritten +1 +Messages has length 2", run(config, "replay", conversation, "--dry-run")
    )
    assert "did you mean most?" in run(config.replace("most", "mots"), status=1)
    assert "did you mean short?" in run(config.replace("short", "shrt"), status=1)


def test_init_writes_files_that_load_and_keeps_those_that_exist(fleet):
    fleet.run("init", "new")
    config = fleet.directory / "new" / "tenterhook.toml"
    text = config.read_text()
    start = text.index("# [[policy]]")
    config.write_text(edited := text[:start] + text[start:].replace("\n# ", "\n").removeprefix("# "))
    listing = fleet.run("check", "--config", config, env={"WEBHOOK_SECRET": "A" * 32}).stdout
    assert {"limit_history", "webhook.on_denial", "audit.on_error"} <= set(listing.split())
    assert "nothing was written" in fleet.run("init", "new", status=1).stderr
    assert config.read_text() == edited


def test_a_dry_run_of_the_recorded_conversations(run, traces, tmp_path):
    report = json.loads(run(EXAMPLE, "replay", traces, "--dry-run", "--json", "--budget-ms", 10_000))
    hooks = {each["hook"]: each for each in report["hooks"]}
    tools, redact = hooks["tools.pre_tool_call"], hooks["redact.pre_llm_call"]
    assert (tools["calls"], tools["denied"], report["points"]["pre_tool_call"]["denied"]) == (577, 41, 0)
    assert tools["examples"][0]["line"] == 14
    assert redact["rewritten"] == report["points"]["pre_llm_call"]["rewritten"] > 0
    assert "[EMAIL_1]" in redact["examples"][0]["example"]
    assert "@" not in json.dumps(report)
    assert not (tmp_path / "audit.jsonl").exists()
