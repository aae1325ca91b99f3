import re
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, Literal

from tenterhook import ConfigError, Denied, Hooks, NeedsApproval, PreToolCall
from tenterhook._model.aliases import Unreadable
from tenterhook._model.patterns import Patterns
from tenterhook._model.payload import fold
from tenterhook.policies._flow.sources import Source, said_in, sources_in
from tenterhook.policies._flow.values import Text, Value, values_in
from tenterhook.policies._shared import Approver, needs_whole_conversation

_CODE = "untrusted_argument"
_MOST_VALUES = 1000
_PLACEHOLDER = re.compile(r"\[[A-Z][A-Z0-9_]*_[0-9A-Za-z]+\]")


def flow(
    hooks: Hooks,
    *,
    untrusted: Sequence[str],
    guard: Mapping[str, Sequence[str]],
    then: Literal["ask", "deny"] = "ask",
    approver: Approver = "caller",
) -> None:
    """Asks a person before a value that an outsider could have written reaches a sensitive argument.

    Once an untrusted tool has answered, such a value must come from the user, the system prompt or another tool.

    Args:
        untrusted: Patterns of the tools whose results an outsider can write. Every other tool is trusted.
        guard: For each tool or pattern, the arguments to guard. "message.to" is one inside another, and "*" is all.
        then: What to do about a value with no trusted source.
        approver: Who decides: the caller, or an operator with `tenterhook approvals` or the dashboard.
    """
    if not untrusted:
        raise ConfigError("untrusted is empty, so nothing would be guarded")
    if not guard or not all(names and all(map(str.strip, names)) for names in guard.values()):
        raise ConfigError('guard takes one or more arguments for each tool, such as { send_email = ["recipients"] }')
    outsiders = Patterns(untrusted, any_case=True)
    guarded = [(Patterns([tool], any_case=True), names) for tool, names in guard.items()]

    @hooks.pre_tool_call(check=True)
    @needs_whole_conversation
    async def pre_tool_call(event: PreToolCall) -> None:
        if not event.tool_name.strip():
            raise Unreadable("flow cannot tell which tool this is: send ToolName")
        if not (names := [name for tools, names in guarded if event.tool_name in tools for name in names]):
            return
        if not event.messages:
            raise Unreadable("flow looks in the conversation for where values came from: send Messages")
        said, arguments, work = await event.map_messages(said_in), event.arguments, event._work

        def judge() -> str | None:
            return _objection(event, names, sources_in(said, outsiders))

        size = sum(len(each.text) for message in said for each in message) + work.size
        if arguments and (reason := await work.run(judge, size=size // 4, ends=event._ends)):
            raise NeedsApproval(_CODE, reason, approver=approver) if then == "ask" else Denied(_CODE, reason)


def _objection(event: PreToolCall, names: Sequence[str], sources: Sequence[Source]) -> str | None:
    """It quotes no value, since a reason is shown where payloads are not."""
    if not (outside := [each for each in sources if each.trust == "untrusted"]):
        return None
    objections, judged = [], 0
    for name, argument in (each for path in dict.fromkeys(names) for each in _found(event.arguments, path.strip())):
        for value in map(Value, dict.fromkeys(values_in(argument))):
            if (judged := judged + 1) > _MOST_VALUES:
                return f"the guarded arguments hold more than {_MOST_VALUES:,} values, too many to trace"
            if not _is_vouched_for(value, sources, event):
                holder = next((each for each in outside if value.is_anywhere_in(each.text)), None)
                unknown = f"that neither the user nor a trusted tool gave, written after {outside[-1].name}"
                origin = f"from {holder.name}" if holder else unknown
                objections.append(f"the argument {name[:100]!r} has a value {origin}")
                break
    return "; ".join(objections) or None


def _is_vouched_for(value: Value, sources: Sequence[Source], event: PreToolCall) -> bool:
    def in_time() -> Iterator[Source]:
        for source in sources:
            if monotonic() >= event._ends:
                raise TimeoutError
            yield source

    if any(value.is_whole_in(each.text) for each in in_time() if each.trust == "person"):
        return True
    first = next((each for each in in_time() if each.trust == "trusted" and value.is_whole_in(each.text)), None)
    if first is None:
        return False
    # Once the model has passed it to any tool, a trusted one may only be giving it back, at once or from storage.
    is_from_outside = False
    for source in in_time():
        if source is first:
            break
        if source.trust == "untrusted":
            is_from_outside = is_from_outside or value.is_anywhere_in(source.text)
        elif source.trust == "model":
            written = source.text
            if _PLACEHOLDER.search(written.plain):
                written = Text(_PLACEHOLDER.sub(lambda found: event.restored.get(found[0], found[0]), written.plain))
            # A placeholder that this call does not explain may have stood for it.
            if value.is_anywhere_in(written) or (is_from_outside and _PLACEHOLDER.search(written.plain)):
                return False
    return True


def _found(value: Any, path: str, above: str = "") -> Iterator[tuple[str, Any]]:
    """Under every spelling. A path such as `message.to` leads inside objects and lists, and `*` is any name."""
    if isinstance(value, list):
        for item in value:
            yield from _found(item, path, above)
    elif isinstance(value, dict):
        first, _, rest = path.partition(".")
        for key, item in value.items():
            if path == "*" or fold(key) == fold(path):
                yield above + key, item
            elif rest and (first == "*" or fold(key) == fold(first)):
                yield from _found(item, rest, f"{above}{key}.")
    elif above and value is not None:  # It is not of the shape that was expected, so all of it is guarded.
        yield above.removesuffix("."), value
