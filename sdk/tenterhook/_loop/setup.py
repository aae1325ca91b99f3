"""The model, system prompt and tools that a Turn captures, and what `on_session_start` made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tenterhook._calls.session_start import SessionRules
from tenterhook._loop.model import Model
from tenterhook._loop.tools import Tool
from tenterhook._model.frozen import freeze
from tenterhook.errors import ConfigError


@dataclass(frozen=True, slots=True)
class Setup:
    model: Model
    models: Mapping[str, Model]
    system: str
    tools: Mapping[str, Tool]
    specs: Sequence[Mapping[str, Any]]
    is_withheld: dict[int, bool] = field(default_factory=dict)

    def model_named(self, name: str) -> Model:
        if name == self.model.name:
            return self.model
        if name not in self.models:
            raise ConfigError(f"a hook chose the model {name[:100]!r}, which is not in this loop's models=")
        return self.models[name]

    def under(self, rules: SessionRules) -> Self:
        return replace(
            self,
            model=self.model if rules.model is None else self.model_named(rules.model),
            models={self.model.name: self.model, **self.models},
            system=rules.system[1] if rules.system else self.system,
            specs=freeze(rules.tools(self.specs)),
            is_withheld=rules.is_withheld,
        )
