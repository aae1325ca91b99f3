"""Running the sides of a measure in turn."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from benchmarks.harness.processes import Bench, Process, fresh_bench

T = TypeVar("T")

Figures = dict[str, float]
"""What one run of one side found, by name."""
Rounds = dict[str, list[Figures]]
"""Each side's runs."""

FRONT_END, WORKER, REDIS = ROLES = ("front end", "worker", "Redis")
"""Figures under these names are microseconds of CPU for each event."""


@dataclass(frozen=True)
class Plan:
    quick: bool
    rounds: int

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full


def alternate(plan: Plan, sides: Mapping[str, Callable[[Bench], Figures]]) -> Rounds:
    """Each run has a fresh bench."""

    def run(side: Callable[[Bench], Figures]) -> Figures:
        with fresh_bench() as bench:
            return side(bench)

    return take_turns(plan, {name: partial(run, side) for name, side in sides.items()})


def take_turns(plan: Plan, sides: Mapping[str, Callable[[], Figures]]) -> Rounds:
    """Every other round goes backwards, so that a machine which drifts favours no side."""
    rounds: Rounds = {name: [] for name in sides}
    for number in range(plan.rounds):
        for name in reversed(list(sides)) if number % 2 else sides:
            print(f"  round {number + 1} of {plan.rounds}: {name}", file=sys.stderr)
            rounds[name].append(sides[name]())
    return rounds


@contextmanager
def cpu_per_event(events: int, processes: Mapping[str, Process]) -> Iterator[Figures]:
    """The figures are filled in when the block ends."""
    figures: Figures = {}
    before = {role: process.cpu_s() for role, process in processes.items()}
    yield figures
    for role, process in processes.items():
        figures[role] = (process.cpu_s() - before[role]) / events * 1e6
