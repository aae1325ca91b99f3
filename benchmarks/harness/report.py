"""The results as Markdown or JSON, with the machine that gave them."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness.processes import PERSISTENCE
from benchmarks.harness.results import US, Result, Row
from benchmarks.harness.rounds import ROLES, Plan
from tenterhook_service.process.private_redis import find_program

_LIBRARIES = ("tenterhook", "grpcio", "protobuf", "arq", "redis", "uvloop")


def machine() -> dict[str, str]:
    """Taken before the run, so that the load is other programs'."""
    memory_gib = psutil.virtual_memory().total / 2**30
    server = subprocess.run([find_program(), "--version"], capture_output=True, text=True, check=True).stdout
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    settings = ", ".join(f"`{name} {value or json.dumps(value)}`" for name, value in PERSISTENCE.items())
    return {
        "Hardware": f"{_processor()}, {os.cpu_count()} cores, {memory_gib:.0f} GiB, shared by every process",
        "Load average before the run": f"{os.getloadavg()[0]:.2f}",
        "Software": ", ".join([system, *(f"{name} {version(name)}" for name in _LIBRARIES)]),
        "Redis": f"{server.partition(' sha=')[0].strip()}, fresh for each run of each side, with {settings}",
    }


def as_markdown(plan: Plan, machine: Mapping[str, str], results: Mapping[str, Result]) -> str:
    rows = [_cells(result, row) for result in results.values() for row in result.rows]
    cpu_rows = [cells for name, result in results.items() for cells in _cpu_cells(name, result)]
    notes = [f"- `{name}`: {note}" for name, result in results.items() for note in result.notes]
    parts = [
        plan.quick and "**A quick run: these figures show only that the benchmarks work.**",
        f"Medians of {plan.rounds} alternating rounds, with the lowest and highest in brackets."
        if plan.rounds > 1
        else "One round.",
        _table(["Measure", US, "Baseline", "Its figure", "Ratio", "Target", "Result"], rows),
        cpu_rows and _table(["CPU for each event, µs", "Side", *(role.capitalize() for role in ROLES)], cpu_rows),
        "\n".join([*notes, *(f"- {name}: {text}." for name, text in machine.items())]),
    ]
    return "\n\n".join(part for part in parts if part)


def as_json(plan: Plan, machine: Mapping[str, str], results: Mapping[str, Result]) -> str:
    measures = {
        name: {
            "rows": [{**asdict(row), "ratio": result.ratio(row), "met": result.is_met(row)} for row in result.rows],
            "rounds": result.rounds,
            "notes": result.notes,
        }
        for name, result in results.items()
    }
    return json.dumps({**asdict(plan), "machine": machine, "measures": measures}, indent=2) + "\n"


def _cells(result: Result, row: Row) -> list[str]:
    ratio = result.ratio(row)
    return [
        f"{row.label}, {row.unit}",
        _with_spread(result.values(row.side, row.figure)),
        row.baseline,
        _with_spread(result.values(row.baseline, row.figure)),
        "" if ratio is None else f"{ratio:.2f}",
        f"{row.target.kind} {row.target.limit:g}" if row.target else "",
        {True: "met", False: "**missed**", None: ""}[result.is_met(row)],
    ]


def _cpu_cells(name: str, result: Result) -> Iterator[list[str]]:
    for side in result.rounds:
        cells = [_with_spread(result.values(side, role)) for role in ROLES]
        if any(cells):
            yield [f"`{name}`", side, *cells]


def _with_spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    spread = f" ({_number(min(values))} to {_number(max(values))})" if len(values) > 1 else ""
    return _number(median(values)) + spread


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def _processor() -> str:
    described = Path("/proc/cpuinfo")
    found = described.exists() and re.search(r"model name\s*: (.+)", described.read_text())
    return found[1] if found else platform.processor() or platform.machine()
