"""The model, system prompt and tools that a Turn captures, and what `on_session_start` made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tenterhook._loop.model import Model
from tenterhook._loop.scope import Scope
from tenterhook._loop.session_rules import Rules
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

    def model_named(self, name: str) -> Model:
        if name == self.model.name:
            return self.model
        if name not in self.models:
            raise ConfigError(f"a hook chose the model {name[:100]!r}, which is not in this loop's models=")
        return self.models[name]

    async def rules(self, scope: Scope, earlier: Rules | None) -> Rules:
        """The hooks are asked again only if the earlier rules do not cover this set-up."""
        sent = {"Model": self.model.name, "SystemPrompt": self.system, "Tools": self.specs}
        if earlier and earlier.cover(sent):
            return earlier
        got = await scope.points.fire("on_session_start", {**sent, "Metadata": {}, "UserID": scope.user_id})
        return Rules.between(sent, got)

    def under(self, rules: Rules) -> Self:
        return replace(
            self,
            model=self.model if rules.model is None else self.model_named(rules.model),
            models={self.model.name: self.model, **self.models},
            system=rules.system[1] if rules.system else self.system,
            specs=freeze(rules.tools(self.specs)),
        )
