"""What every part of a Turn needs in order to run its hooks."""

from dataclasses import dataclass, replace
from typing import Self

from tenterhook._calls.points import Points
from tenterhook._operations.call import Call, Coordinates, Operation
from tenterhook._operations.runner import Runner, Running


@dataclass(frozen=True, slots=True)
class Scope:
    runner: Runner
    points: Points
    coordinates: Coordinates
    agent_name: str
    cause: str = ""

    def within(self, **ids: str) -> Self:
        return replace(self, coordinates=self.coordinates._replace(**ids))

    def start(self, operation: Operation, payload: object) -> Running:
        named = {operation.value: payload}
        call = Call(operation, coordinates=self.coordinates, agent_name=self.agent_name, cause=self.cause, **named)
        return self.runner.start(call)
