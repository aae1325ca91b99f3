"""Follows the examples of a page of the manual, as a reader would, against real processes."""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.model_apis import COMPLETIONS
from tests.support.processes import ROOT, TENTERHOOK, clean_environment, free_port
from tests.support.upstream import Upstream
from tests.support.waiting import PATIENCE_S, until

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
_ADDRESS = re.compile(r"[\w.]+:50051")
_REDIS = re.compile(r"redis://[\w.]+:6379")
_GATEWAY = "127.0.0.1:8080"
_PROVIDER = re.compile(r"https://api\.(?:openai|anthropic)\.com")
_LETTER_ID = re.compile(r"\b\d{13}-\d+\b")
_IN_A_CONTAINER = re.compile(r"docker compose exec (?:-T )?\S+ (?=tenterhook )")
_FILE_NAME = re.compile(r"(?:#|//) ([\w.]+\.\w+)\n")
# These only look at what workers have done. A reader takes seconds to type one, so it is tried until it agrees.
_LOOKS = re.compile(r"cat |grep |python report\.py|tenterhook (dead list|replay .*--dry-run|sessions|status|usage)")

RUN = ("python", "toml", "sh", "js")
# The tests of Redis set-ups apply the `redis` block, and a page with `console` blocks names the test that follows it.
NOT_RUN = ("console", "diagram", "dockerfile", "ini", "redis", "signature", "tokens", "usage", "yaml")

# Every other command runs. `check_unrun` checks what it can of these.
CANNOT_RUN = {
    "scripts/demo": "it installs packages",
    "scripts/test": "it runs these tests",
    "python -m benchmarks": "it takes minutes",
    "pip install": "it changes the environment",
    "source .venv/bin/activate": "the tests' own environment stands for it",
    "docker compose": "it needs a Docker engine",
    "kubectl": "it needs a cluster",
}

# These print times, ids or the state of the queue, so a page may show no output. It must then match this.
VARYING_OUTPUT = {
    "tenterhook replay .*--json": r'"pre_llm_call": \{\s+"calls": 2,',
    "tenterhook replay .*--dry-run": r"(?m)^pre_tool_call +1 +0 +0 ",
    "tenterhook replay": r"(?m)^post_tool_call +1 +0 +0 ",
    "tenterhook fire post_tool_call": r"^accepted as event \S+\n$",
    "tenterhook status": r"100,000",
    "tenterhook pause": r"^Paused billing\.\n",
    "tenterhook resume": r"^Resumed billing\.\n$",
    "tenterhook dead list": r"\d+-\d+ .* audit +acme +1 +LookupError",
    "tenterhook dead show": r'"ToolName": "refund"',
    "tenterhook dead retry": r"^Queued 1 again\.\n$",
    "tenterhook dead purge": r"^Purged 0\.\n$",
}

# For a page that saves no hooks.py.
_HOOKS = """
@hooks.post_tool_call(attempts=1)
async def audit(event):
    if event.tool_name == "refund":
        raise LookupError
"""
_CONVERSATION = [
    {"role": "user", "content": "Where is my order?"},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "search", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "1", "content": "shipped"},
    {"role": "assistant", "content": "It has shipped."},
]


class Block(NamedTuple):
    language: str
    code: str
    output: str


def blocks(page):
    return [Block(*found) for found in _BLOCK.findall(page.read_text())]


def commands(code):
    """Without comments. A command goes on past the end of a line after a backslash, or inside quotes."""
    found, command = [], ""
    for line in code.splitlines(keepends=True):
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:
            continue
        if not line.endswith("\\\n"):
            if words:
                found.append(re.sub(r"\s+# .*", "", command).strip())
            command = ""
    assert not command, f"it does not end: {command}"
    return found


def reason_not_to_run(command):
    return next((why for name, why in CANNOT_RUN.items() if re.search(rf"(^|\s){name}(\s|$)", command)), None)


def agrees(shown, printed):
    """Exactly, unless the page cuts its output short with `...`. Then spacing does not count, as in a table."""
    if "..." not in shown:
        return shown == printed
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)


class Reader:
    def __init__(self, fleet, program):
        self._fleet, self._program = fleet, program
        self.front_end = self._letter_id = self._upstream = self._config_in_force = None
        self._servers, self._reloads = [], 0
        self._address = f"127.0.0.1:{free_port()}"
        self._variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TENTERHOOK_LISTEN": self._address,
            "TENTERHOOK_TARGET": self._address,
            "TENTERHOOK_DATA_DIR": str(fleet.directory / "data"),
            # The output must be exact on a busy machine too.
            "TENTERHOOK_BUDGET_MS": "10000",
        }

    def bring_conversations(self):
        """For a page that speaks of a file which the reader has already."""
        conversation = json.dumps({"model": "large", "messages": _CONVERSATION})
        (self._fleet.directory / "conversations.jsonl").write_text(conversation + "\n")

    def follow(self, steps):
        for block in steps:
            assert block.language in RUN + NOT_RUN, f"nothing checks a ```{block.language} block here"
            if block.language in RUN:
                self._take(block)
                self._await_reload()

    def stop(self):
        for server in self._servers:
            assert server.terminate() == 0, server.log
        if self._upstream:
            self._upstream.close()

    def _take(self, block):
        only_looks = block.language == "sh" and all(map(_LOOKS.match, commands(block.code)))
        ends = time.monotonic() + PATIENCE_S * only_looks
        while True:
            try:
                printed = self._printed_by(block)
                assert agrees(block.output, printed), f"{block.code}\nprinted:\n{printed}\nand not:\n{block.output}"
                return
            except AssertionError:
                if time.monotonic() >= ends:
                    raise

    def _printed_by(self, block):
        if named := _FILE_NAME.match(block.code):
            return self._save(named[1], block.code)
        if block.language == "sh":
            return "".join(self._shell(command, bool(block.output)) for command in commands(block.code))
        assert block.language == "python", "give a TOML example its file's name, so that it is checked"
        (script := self._fleet.directory / "example.py").write_text(self._addressed(block.code))
        return self._run([sys.executable, script], block.code)

    def _save(self, name, code):
        (self._fleet.directory / name).write_text(self._on_loopback(code))
        if name.endswith(".toml"):
            self._fleet.run("check", "--config", name, env={"WEBHOOK_SECRET": "whsec_" + "A" * 32} | self._variables)
        elif re.search(r"^hooks = Hooks\(", code, re.MULTILINE):
            self._fleet.run("check", "--hooks", name)
        return ""

    def _shell(self, command, shows_output):
        # What it would run in a container runs just as well outside.
        command = _IN_A_CONTAINER.sub("", command)
        if reason_not_to_run(command):
            return ""
        if re.match(r"tenterhook (serve|worker)\b", command):
            return self._start(shlex.split(self._on_loopback(command.replace(_GATEWAY, "127.0.0.1:0")))[1:])
        if exported := re.match(r"export (\w+)=", command):
            script = f'{self._on_loopback(command)}; printf %s "${exported[1]}"'
            self._variables[exported[1]] = self._run(["bash", "-euc", script], command)
            return ""
        if command.startswith(("grpcurl", "curl", "node", "redis-cli")):
            self._program(command.split()[0])
        if not shows_output and re.search(r"tenterhook (status|pause|replay(?!.*--dry-run))", command):
            self._target()
        if "tenterhook fire" in command:
            self._target()
        if "tenterhook dead" in command and not shows_output:
            command = _LETTER_ID.sub(self._dead_letter(), command)
        printed = self._run(["bash", "-euo", "pipefail", "-c", self._addressed(command)], command)
        for pattern, expected in VARYING_OUTPUT.items():
            if re.search(pattern, command) and not shows_output and "/dev/null" not in command:
                assert re.search(expected, printed), f"{command}\n{printed}"
                return ""
        return printed

    def _config(self):
        path = self._fleet.directory / "tenterhook.toml"
        return path.read_text() if path.exists() else ""

    def _await_reload(self):
        """By the page's own `serve`, and by its worker."""
        if self._config_in_force not in (None, self._config()):
            self._config_in_force, self._reloads = self._config(), self._reloads + 2
            until(lambda: self.front_end.log.count(" reloaded ") >= self._reloads)

    def _run(self, arguments, source):
        environment = self._fleet.environment(**self._variables)
        return _output_of(arguments, source, cwd=self._fleet.directory, env=environment)

    def _start(self, arguments):
        if arguments[0] == "serve":
            # As for the reader, only the command itself can name a Redis.
            self._fleet.url, self._config_in_force = None, self._config()
        server = self._fleet.start(*arguments, env=self._variables | {"TENTERHOOK_HTTP": "127.0.0.1:0"}).ready()
        self._servers.append(server)
        if server.target:
            self.front_end = server
        return ""

    def _addressed(self, code):
        if _ADDRESS.search(code):
            self._target()
        return self._on_loopback(code)

    def _on_loopback(self, code):
        if _GATEWAY in code:
            code = code.replace(_GATEWAY, self.front_end.logged(r"gateway on (\S+),")[1])
        code = _ADDRESS.sub(self._address, code)
        return _PROVIDER.sub(lambda _: self._provider(), _REDIS.sub(self._fleet.redis.url, code))

    def _provider(self):
        if not self._upstream:
            self._upstream = Upstream()
            self._upstream.script = lambda got: COMPLETIONS.answer(f"You said: {got.json['messages'][-1]['content']}")
        return self._upstream.url

    def _target(self):
        if not self.front_end:
            if not (self._fleet.directory / "hooks.py").exists():
                self._fleet.hooks(_HOOKS)
            self._fleet.worker(wait=False)
            self.front_end = self._fleet.front_end("--listen", self._address)
        return self.front_end.target

    def _dead_letter(self):
        if not self._letter_id:
            event = ["post_tool_call", "-", "--org", "acme", "--target", self._target()]
            self._fleet.run("fire", *event, input='{"ToolName": "refund"}')
            self._letter_id = until(self._fleet.dead_letters)[0]["id"]
        return self._letter_id


def check_unrun(command, program):
    """Its syntax, its files, and its flags where the program can parse them without acting."""

    def run(*arguments):
        return _output_of(arguments, command, cwd=ROOT, env=clean_environment())

    run("bash", "-n", "-c", command)
    words = shlex.split(command.replace("\\\n", "").rpartition(" | ")[2])
    while re.match(r"[A-Z_]+=", words[0]):
        del words[0]
    if words[0].startswith("scripts/"):
        assert os.access(ROOT / words[0], os.X_OK)
    match words:
        case ["scripts/demo", *flags]:
            run(*TENTERHOOK, "demo", *flags, "--help")
        case ["scripts/test", *arguments]:
            if arguments:
                run(sys.executable, "-m", "pytest", "--collect-only", *arguments)
        case ["python", "-m", "benchmarks", *arguments]:
            usage = run(sys.executable, "-m", "benchmarks", *arguments, "--help").partition("\n\n")[0]
            assert {each for each in arguments if not each.startswith("-")} <= set(re.findall(r"[\w-]+", usage))
        case ["source", ".venv/bin/activate"]:
            assert "-m venv --clear .venv" in (ROOT / "scripts/set-up.sh").read_text()
        case ["pip", "install", directory]:
            assert (ROOT / directory / "pyproject.toml").exists()
        case ["docker", "compose", "-f", *arguments, "up"]:
            run(program("docker-compose"), "-f", *arguments, "config", "--quiet")
        case ["docker", "compose", ("up" | "exec") as verb, *arguments]:
            compose = program("docker-compose")
            run(compose, verb, "--help", *arguments)
            names = [each.partition("=")[0] for each in arguments if not each.startswith("-")]
            services = run(compose, "--file", "compose.yaml", "config", "--services").split()
            assert set(names[:1] if verb == "exec" else names) <= set(services)
        case ["kubectl", "apply", "-f", path]:
            assert (ROOT / path).exists()
        case ["kubectl", "create", "secret", "generic", name, *flags]:
            manifest = (ROOT / "deploy/kubernetes/tenterhook.yaml").read_text()
            needed = re.findall(
                rf"(?:secretKeyRef: {{name|secretName): {name},.*?key: ([\w-]++)(?!, optional)", manifest
            )
            assert {re.fullmatch(r"--from-(?:literal|file)=([\w-]+).*", flag)[1] for flag in flags} == set(needed)
        case ["kubectl", "create", "configmap", name, "--from-file=tenterhook.toml"]:
            assert f"configMap: {{name: {name}," in (ROOT / "deploy/kubernetes/tenterhook.yaml").read_text()
        case _:
            raise AssertionError(f"nothing checks this command: {command}")


def _output_of(arguments, source, **options):
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, f"{source}\n{done.stdout}{done.stderr}"
    return done.stdout
