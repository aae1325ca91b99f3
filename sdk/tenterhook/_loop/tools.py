"""A typed function as a tool: its schema, and the check of its arguments."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, get_type_hints

from tenterhook._chat.build import tool_spec
from tenterhook._model.frozen import freeze
from tenterhook.errors import ConfigError, PayloadError

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            import pydantic  # Here, so that `import tenterhook` stays light.
        except ImportError:
            raise ConfigError("tools need Pydantic: install the `tools` extra of tenterhook-sdk") from None

        named = function.func if isinstance(function, partial) else function
        self.function = function
        self.name: str = getattr(function, "__name__", getattr(named, "__name__", ""))
        if not callable(function) or not _NAME.fullmatch(self.name):
            raise ConfigError(f"a tool is a function named with 1 to 64 of A-Z a-z 0-9 _ -, and {function!r} is not")
        parameters = dict(inspect.signature(function).parameters)
        # What a partial has bound is not the model's to choose.
        self._bound = frozenset(function.keywords if isinstance(function, partial) else ())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in parameters.values()):
            raise ConfigError(f"tool {self.name!r} must take its arguments by name")
        asked = [each for each in parameters.values() if each.kind != each.VAR_KEYWORD and each.name not in self._bound]
        # Aliased, since a parameter may be called `schema` or `_id`, which a model's field may not.
        self._names = {f"field_{number}": each.name for number, each in enumerate(asked)}
        try:
            hints = get_type_hints(named, include_extras=True)
            fields: dict[str, Any] = {
                field: (
                    Annotated[hints.get(each.name, Any), pydantic.Field(alias=each.name)],
                    ... if each.default is each.empty else each.default,
                )
                for field, each in zip(self._names, asked, strict=True)
            }
            config = pydantic.ConfigDict(extra="allow" if takes_any else "forbid")
            self._arguments = pydantic.create_model(self.name, __config__=config, **fields)
            schema = self._arguments.model_json_schema()
        except (NameError, pydantic.PydanticUserError) as error:
            raise ConfigError(f"tool {self.name!r} has a type that cannot be described in JSON: {error}") from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        self.spec: Mapping[str, Any] = freeze(tool_spec(self.name, inspect.getdoc(named), schema))

    def keywords(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Strictly: were "5000" taken for 5000, the tool would get a value that no guard had seen."""
        import pydantic

        try:
            valid = self._arguments.model_validate_json(json.dumps(arguments), strict=True)
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
            raise PayloadError(f"invalid arguments: {'; '.join(faults)}") from None
        extra = {name: value for name, value in (valid.model_extra or {}).items() if name not in self._bound}
        return extra | {name: getattr(valid, field) for field, name in self._names.items()}
