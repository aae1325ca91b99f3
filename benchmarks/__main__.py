import signal
import sys
from time import monotonic
from typing import TextIO

import click

from benchmarks.harness import chart, report
from benchmarks.harness.processes import RunFailed
from benchmarks.harness.rounds import Plan
from benchmarks.measures import MEASURES, USUAL
from tenterhook.errors import ConfigError


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)))
@click.option("--all", "everything", is_flag=True, help="Run every measure. The soak alone takes ten minutes.")
@click.option("--quick", is_flag=True, help="One tiny round, to show that it works. Its figures mean nothing.")
@click.option("--rounds", type=click.IntRange(1, 99), help="How often each side runs. Default: 3.")
@click.option("--json", "json_file", type=click.File("w", lazy=False), help="Also write every round's figures here.")
@click.option("--chart", "chart_file", type=click.File("w"), help="Also draw the rates beside the peers', as SVG.")
def main(
    names: tuple[str, ...],
    everything: bool,
    quick: bool,
    rounds: int | None,
    json_file: TextIO | None,
    chart_file: TextIO | None,
) -> None:
    """Run the named measures, or else the usual ones, and print Markdown.

    A missed target is a result; a lost event is an error.

    TENTERHOOK_TRACES names the recorded conversations.
    """
    # Unwinds as Ctrl-C does, which ends the processes that we started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    plan = Plan(quick, rounds or (1 if quick else 3))
    results, began = {}, monotonic()
    try:
        machine = report.machine()
        for name in dict.fromkeys(MEASURES if everything else names or USUAL):
            click.echo(f"{name}, at {monotonic() - began:.0f} s", err=True)
            results[name] = MEASURES[name](plan)
    except (RunFailed, ConfigError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"done, at {monotonic() - began:.0f} s", err=True)
    click.echo(report.as_markdown(plan, machine, results))
    if json_file:
        json_file.write(report.as_json(plan, machine, results))
    if chart_file:
        chart_file.write(chart.as_svg(results))


main(prog_name="python -m benchmarks")
