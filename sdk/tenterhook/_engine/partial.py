"""A call about a reply that is still arriving. Its answer is the part of the text that may be shown."""

from tenterhook._chat.messages import text_of
from tenterhook._engine.rewrite import Encode, Rewrite
from tenterhook._model.events import Header
from tenterhook._model.frozen import freeze
from tenterhook._model.payload import Payload
from tenterhook.errors import PayloadError


def is_partial(header: Header, payload: Payload) -> bool:
    try:
        return header.point == "on_llm_response" and payload.field("Partial") is True
    except PayloadError:
        return False


def held_back(rewrite: Rewrite, holdback: int | None) -> Rewrite:
    """Without the characters that a hook may yet change, which later hooks must not judge either. None holds all."""
    if holdback == 0:
        return rewrite
    text = "" if holdback is None else text_of(rewrite.payload.field("Message"))[:-holdback]
    changes = {"Message": freeze({"role": "assistant", "content": text})}
    return Rewrite(rewrite.original, rewrite.original.changed(changes), changes, b"")


def settled(rewrite: Rewrite, encode: Encode) -> Rewrite:
    """It says so, since an earlier release would take the reply for a whole one, and hold nothing back."""
    changes = {name: value for name, value in rewrite.changes.items() if name == "Message"} | {"Settled": True}
    return rewrite._replace(changes=changes, encoded=encode(changes))
