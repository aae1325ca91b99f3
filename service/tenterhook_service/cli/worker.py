from dataclasses import replace
from pathlib import Path

import click

from tenterhook.host import load_policy_set
from tenterhook_service.cli._options import as_child, with_settings
from tenterhook_service.config.settings import OF_REDIS, OF_WORKER, Settings
from tenterhook_service.config.sources import DEFAULT_PATH, find_config
from tenterhook_service.process.main import run_process
from tenterhook_service.process.worker import work


@click.command()
@with_settings("hooks", *OF_REDIS, "http", "processes", *OF_WORKER)
@as_child
@click.option(
    "--policies", type=Path, hidden=True, help="For `serve`: a config file, of which only the policies count."
)
def worker(settings: Settings, report_to: Path | None, policies: Path | None) -> None:
    """Run a worker: async hooks, from the queue.

    \b
    tenterhook worker --hooks hooks.py --redis redis://127.0.0.1:6379
    """
    if policies:
        given = policies.parent if policies.name == DEFAULT_PATH.name else policies  # That one may not be there yet.
        settings = replace(settings, config=find_config(given))
    policy_set = load_policy_set(settings.hooks, settings.config)
    run_process(settings, lambda stop: work(settings, policy_set, stop, report_to))
