import re
from typing import Any

from tenterhook import ConfigError, Denied, Event, Hooks, NeedsApproval, PayloadError
from tenterhook._model.events import Field
from tenterhook._model.names import suggest
from tenterhook._model.points import POINTS
from tenterhook.policies._shared import BlockingPoint, library

_MAX_CHARACTERS = 4096
_LITERAL_PATTERN = re.compile(r"""\bmatches\(\s*([rR]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))\s*\)""")


def rule(hooks: Hooks, *, point: BlockingPoint, when: str, code: str, reason: str = "", ask: bool = False) -> None:
    """Denies a call for which the CEL expression `when` is true, or with `ask`, asks for a person's approval."""
    if ask and not POINTS[point].may_ask:
        raise ConfigError("ask works only at pre_tool_call")
    cel = library("cel_expr_python.cel")
    variables = _variables(cel, POINTS[point].event)
    expression = _compile(cel, when, variables)
    # Only these are decoded and converted.
    used = variables.keys() & re.findall(r"\w+", when)

    async def check(event: Event) -> None:
        result = expression.eval(data={name: _plain(getattr(event, name)) for name in used})
        if result.type() != cel.Type.BOOL:  # CEL's own message may quote a value.
            raise PayloadError("the rule gave neither true nor false; test a key that may be absent with has()")
        if result.value():
            raise (NeedsApproval if ask else Denied)(code, reason)

    getattr(hooks, point)(check, name=point, check=True)


def _variables(cel: Any, event: type[Event]) -> dict[str, Any]:
    kinds = cel.Type
    table = kinds.Map(kinds.STRING, kinds.DYN)
    by_kind = {str: kinds.STRING, int: kinds.INT, list: kinds.List(kinds.DYN), dict: table}
    fields = {name: by_kind.get(each.kind, kinds.DYN) for name, each in vars(event).items() if isinstance(each, Field)}
    return fields | dict.fromkeys(("org_id", "agent_id", "session_id"), kinds.STRING) | {"payload": table}


def _compile(cel: Any, when: str, variables: dict[str, Any]) -> Any:
    if len(when) > _MAX_CHARACTERS:
        raise ConfigError(f"when is longer than the limit of {_MAX_CHARACTERS} characters")
    strings = library("cel_expr_python.ext.ext_strings").ExtStrings()
    environment = cel.NewEnv(variables=variables, extensions=[strings])
    try:
        expression = environment.compile(when)
    except RuntimeError as error:
        cause = str(error).splitlines()[0].partition("<input>:")[2].removesuffix(" (in container '')") or str(error)
        unknown = re.search(r"undeclared reference to '(\w+)", cause)
        raise ConfigError(f"when, at {cause}" + (f"; {suggest(unknown[1], variables)}" if unknown else "")) from None
    if expression.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise ConfigError(f"when must be true or false, not {expression.return_type().name().lower()}")
    for literal in _LITERAL_PATTERN.findall(when):  # CEL would find a bad one only on the first call.
        tried = environment.compile(f"''.matches({literal})").eval()
        if tried.type() != cel.Type.BOOL:
            raise ConfigError(f"when has an {tried.value().partition(': ')[2]}")
    return expression


def _plain(value: Any) -> Any:
    """The library takes no subclass of dict or list, and ends a string at a NUL, which would hide the rest."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd")
    if isinstance(value, dict):
        return {
            key.replace("\0", "\ufffd"): item if type(item) is str and "\0" not in item else _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value
