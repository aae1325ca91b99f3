import asyncio
import json
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tenterhook import AsyncClient, Client, Denied, Session
from tenterhook_service import demo as demo_files
from tenterhook_service.demo.fleet import DemoFleet, demo_fleet, until
from tenterhook_service.demo.traffic import keep_busy
from tenterhook_service.replay.conversations import read_conversations
from tenterhook_workers.queue.snapshot import snapshot

_FILES = Path(demo_files.__file__).parent
_BOUND, _FLOOD = 20, 50
_PATIENCE_S = 60


@click.command(short_help="Start everything, and show it at work.")
@click.option("--keep", is_flag=True, help="Then keep a varied load running, to watch on the dashboard, until Ctrl-C.")
def demo(keep: bool) -> None:
    """Start everything, run a short conversation through it, show what happened, and exit.

    It uses free ports and a directory of its own, and leaves nothing behind.
    """
    asyncio.run(_run())
    if keep:
        asyncio.run(_keep())


async def _keep() -> None:
    async with demo_fleet() as fleet:
        settings = {"max_queued": "2000", "max_queued_per_org": "1200", "dashboard_payloads": "yes"}
        front_end = fleet.start("serve", listen="127.0.0.1:0", http="127.0.0.1:0", **settings)
        fleet.start("worker", processes="2")
        target, http = (await fleet.logged(front_end, r"front end ready: gRPC on (\S+), HTTP on (\S+),")).groups()
        async with AsyncClient(target) as client:
            traffic = asyncio.create_task(keep_busy(client))
            for each in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(each, traffic.cancel)
            _heading(f"The dashboard is at http://{http}/")
            click.echo("Five orgs are at work, and one floods the queue every 90 s. Ctrl-C ends it.")
            click.echo(f"In a terminal: tenterhook status --watch --data-dir {fleet.directory}")
            with suppress(asyncio.CancelledError):
                await traffic


async def _run() -> None:
    async with demo_fleet() as fleet:
        front_end = fleet.start("serve", listen="127.0.0.1:0", http="127.0.0.1:0", max_queued=str(_BOUND))
        worker = fleet.start("worker")
        pid, target = (await fleet.logged(front_end, r"\[(\d+)\] front end ready: gRPC on (\S+),")).groups()
        worker_pid = (await fleet.logged(worker, r"\[(\d+)\] worker ready"))[1]
        click.echo(f"Started a Redis, a front end on {target} (pid {pid}) and a worker (pid {worker_pid}).")
        with Client(target, timeout=_PATIENCE_S, flush_timeout=_PATIENCE_S) as client:
            session = client.session(org_id="bicycle-shop", agent_id="support")
            _heading("1. Blocking hooks guard each model call, inline")
            _converse(session)
            client.flush()

            _heading("2. An async hook audits each tool call, from the worker")
            for record in await _audit_records(fleet):
                _say("audit", f"{record['tool']} {json.dumps(record['arguments'])}, written by pid {record['pid']}")

            _heading("3. A full queue drops events and counts them; the agent is never held up")
            await worker.stop()
            await _flood(fleet, client, session)
    click.echo(f"\nThe hooks are in {_FILES / 'hooks.py'}\nRun your own with: tenterhook serve --hooks hooks.py")


def _converse(session: Session) -> None:
    (conversation,) = read_conversations(_FILES / "conversation.jsonl")
    for point, payload in conversation.events():
        if point == "post_tool_call":
            session.emit(point, payload)
            _say("tool", f"{payload['ToolName']} ran; its event is queued")
        if point != "pre_llm_call":
            continue
        last = payload["Messages"][-1]
        if last["role"] == "user":
            _say("user", last["content"])
        try:
            sent = session.fire(point, payload)["Messages"][-1]
        except Denied as denial:
            _say("denied", str(denial), "red")
        else:
            if sent != last:
                _say("rewritten", sent["content"], "yellow")


async def _flood(fleet: DemoFleet, client: Client, session: Session) -> None:
    before = len(await _audit_records(fleet))
    for number in range(_FLOOD):
        session.emit("post_tool_call", {"ToolName": "ping", "Arguments": {"number": number}})
    client.flush()
    queue = await snapshot(fleet.connection)
    _say("sent", f"{_FLOOD} events with the worker stopped and --max-queued {_BOUND}; none was refused")
    _say("queued", str(queue.events))
    _say("dropped", f"{sum(queue.dropped.values())}, counted in tenterhook_events_dropped_total", "yellow")
    fleet.start("worker")
    _say("delivered", f"{len(await _audit_records(fleet)) - before}, once a worker was back", "green")


async def _audit_records(fleet: DemoFleet) -> list[dict[str, Any]]:
    async def is_drained() -> bool:
        return not (await snapshot(fleet.connection)).events

    await until(is_drained, "the queue to drain")
    return [json.loads(line) for line in (fleet.directory / "audit.jsonl").read_text().splitlines()]


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _say(label: str, text: str, colour: str | None = None) -> None:
    click.echo(f"   {click.style(f'{label:<10}', fg=colour)} {text}")
