import json
import tracemalloc

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenterhook._model.frozen import MAX_VALUES, ReadOnlyError
from tenterhook._model.payload import UnreadablePayload
from tenterhook._wire.encodings import payload_from

WRITERS = {"msgpack": msgpack.packb, "json": lambda value: json.dumps(value).encode()}
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-1e308, 1e308) | st.text()
VALUES = st.recursive(SCALARS, lambda each: st.lists(each) | st.dictionaries(st.text(), each), max_leaves=8)


def read(encoding, data, read_only=True):
    return payload_from(encoding, data, read_only=read_only).whole()


def nested(levels):
    return [nested(levels - 1)] if levels > 1 else []


@given(st.dictionaries(st.text(), VALUES, max_size=3), st.sampled_from(list(WRITERS)), st.booleans())
def test_every_json_value_comes_back_as_it_was(fields, encoding, read_only):
    assert json.dumps(read(encoding, WRITERS[encoding](fields), read_only)) == json.dumps(fields)


@given(st.binary(max_size=12), st.sampled_from([("msgpack", b"\x81\xa1x"), ("json", b'{"x":')]))
def test_any_bytes_are_json_values_or_unreadable(tail, start):
    try:
        fields = read(start[0], start[1] + tail)
    except UnreadablePayload:
        return
    assert json.loads(json.dumps(fields, allow_nan=False)) == fields


@pytest.mark.parametrize("encoding", WRITERS)
def test_the_limits_are_exact_and_values_are_read_only(encoding):
    write = WRITERS[encoding]
    with pytest.raises(ReadOnlyError):
        read(encoding, write({"x": [{"y": []}]}))["x"][0]["y"].append(1)
    assert read(encoding, b"") == {}
    assert read(encoding, write({"x": nested(127)})) == {"x": nested(127)}
    assert len(read(encoding, write({"x": [None] * (MAX_VALUES - 1)}), False)["x"]) == MAX_VALUES - 1
    for value in ({"x": nested(128)}, {"x": [None] * MAX_VALUES}, {"x": [1, float("nan")]}, [], "text"):
        with pytest.raises(UnreadablePayload):
            read(encoding, write(value))


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"bin",
        {b"": 1},
        {b"key": 1},
        {1: 2},
        msgpack.ExtType(1, b""),
        msgpack.ExtType(1, b"x"),
        msgpack.Timestamp(1),
    ],
    ids=repr,
)
def test_msgpack_that_is_not_json_is_unreadable(value):
    with pytest.raises(UnreadablePayload):
        read("msgpack", msgpack.packb({"x": [value]}))


@pytest.mark.parametrize(
    "value",
    [b"1e999", b"18446744073709551616", b"9" * 5000, rb'"\ud800"', b'"\xff"', b"[" * 10**5],
    ids=lambda value: repr(value[:10]),
)
def test_json_past_the_model_is_unreadable(value):
    with pytest.raises(UnreadablePayload):
        read("json", b'{"x": %s}' % value)


@pytest.mark.parametrize(
    ("encoding", "data"),
    [("msgpack", b"\xdd\x00\x0f\x00\x00" * 1000 + b"\x00" * 2**20), ("json", b'{"x":[' + b"{}," * 2**21 + b"{}]}")],
    ids=["arrays that lie about their length", "millions of empty objects"],
)
def test_a_payload_that_would_fill_memory_is_refused_first(encoding, data):
    tracemalloc.start()
    try:
        with pytest.raises(UnreadablePayload):
            read(encoding, data)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(data)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("padding", [10_000, 1_100_000])
@pytest.mark.parametrize("leaf", [1, [], {}])
def test_a_long_payload_has_the_same_limit_of_depth(padding, leaf):
    def read(levels, text):
        value = leaf
        for _ in range(levels):
            value = [value]
        try:
            return bool(payload_from("msgpack", msgpack.packb({"a": value, "b": text}), read_only=True).whole())
        except UnreadablePayload:
            return False

    depths = [*range(124, 131), 400]
    assert [read(levels, "x" * padding) for levels in depths] == [read(levels, "") for levels in depths]
    assert (read(124, "x" * padding), read(130, "x" * padding)) == (True, False)


@pytest.mark.parametrize(
    "item",
    ["c400", "c50000", "c600000000", "81c40001", "ca7fc00000", "caff800000", "cb7ff8" + "00" * 6, "cbfff0" + "00" * 6],
)
def test_a_long_payload_holds_only_jsons_values(item):
    data = b"\x82" + msgpack.packb("a") + msgpack.packb("x" * 10_000) + msgpack.packb("b") + bytes.fromhex(item)
    with pytest.raises(UnreadablePayload):
        payload_from("msgpack", data, read_only=True).whole()
