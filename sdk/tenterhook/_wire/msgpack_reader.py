"""Decoding a msgpack payload. The format can hold more than JSON's values, and claim more memory than it fills."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import msgpack

from tenterhook._model.frozen import MAX_DEPTH, MAX_VALUES, FrozenDict, FrozenList
from tenterhook._model.payload import Source, UnreadablePayload
from tenterhook._wire.json_values import NOT_JSON, TOO_DEEP, TOO_MANY, check, is_plainly_fine

# No shorter payload can claim enough memory to matter.
_SMALL_BYTES = 8192
_MSGPACK_DEPTH = 1024
# How an empty bin, a NaN or an infinity begins. No text in UTF-8 holds any of these.
_SUSPECT_STARTS = (b"\xc4\x00", b"\xc5\x00", b"\xc6\x00", b"\xca\x7f", b"\xca\xff", b"\xcb\x7f", b"\xcb\xff")
_INVALID = (
    "payload is not valid msgpack, or holds bin, ext or a key that is not a string, "
    f"or is past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values"
)


def read(data: bytes, read_only: bool) -> Source:
    """Each size has a quick way to see that all is well. When that cannot tell, `check` has the last word."""
    make_dict, make_list = (FrozenDict, FrozenList) if read_only else (None, None)
    try:
        if len(data) > _SMALL_BYTES:
            fields, is_fine = _read_large(data, make_dict, make_list)
        else:
            fields = _unpack(data or b"\x80", make_dict, make_list, len(data))
            is_fine = isinstance(fields, dict) and is_plainly_fine(fields)
    except UnreadablePayload:
        raise
    except (ValueError, TypeError, msgpack.UnpackException):
        raise UnreadablePayload(_INVALID) from None
    if not is_fine:
        check(fields)
    return fields  # type: ignore[no-any-return]


def _read_large(data: bytes, make_dict: Any, make_list: Any) -> tuple[Any, bool]:
    is_shallow, room = _scan(data), MAX_VALUES

    def counted(make: Any) -> Callable[[Any], Any]:
        def count(container: Any) -> Any:
            nonlocal room
            room -= len(container) or 1
            if room < -MAX_VALUES:  # An empty container has been counted twice.
                raise UnreadablePayload(TOO_MANY)
            return make(container) if make else container

        return count

    if len(data) > MAX_VALUES:  # A byte of msgpack can become 72 of memory, so these are counted as they are made.
        make_dict, make_list = counted(make_dict), counted(make_list)
    fields = _unpack(data, make_dict, make_list, min(len(data), MAX_VALUES))
    return fields, isinstance(fields, dict) and is_shallow and room >= 0 and not _has_suspect_bytes(data)


def _unpack(data: bytes, make_dict: Any, make_list: Any, most_items: int) -> Any:
    return msgpack.unpackb(
        data,
        object_hook=make_dict,
        list_hook=make_list,
        ext_hook=_refuse_ext,
        max_bin_len=0,
        max_ext_len=0,
        max_array_len=most_items,
        max_map_len=most_items,
    )


def _refuse_ext(*_: object) -> NoReturn:
    raise UnreadablePayload(NOT_JSON)


def _scan(data: bytes) -> bool:
    """Raises unless every item is really there, since an array's header alone reserves its memory.

    Returns whether it is surely within `MAX_DEPTH`: if it fits msgpack's own limit inside arrays that use the rest.
    """
    for padding in (b"\x91" * (_MSGPACK_DEPTH - MAX_DEPTH + 2), b""):
        scanner = msgpack.Unpacker(max_buffer_size=len(padding) + len(data), read_size=len(padding) + len(data))
        scanner.feed(padding)
        scanner.feed(data)
        with suppress(msgpack.StackError):
            scanner.skip()
            return bool(padding)
    raise UnreadablePayload(TOO_DEEP)


def _has_suspect_bytes(data: bytes) -> bool:
    # A search for one byte is far quicker, and usually settles it.
    return any(start[0] in data and start in data for start in _SUSPECT_STARTS)
