import copy
import json
import pickle
from datetime import UTC, datetime

import pytest

from tenterhook import PayloadError, PostToolCall, PreLLMCall
from tenterhook._model.events import Header
from tenterhook._model.frozen import freeze
from tenterhook._model.payload import Payload
from tenterhook._model.points import POINTS

HEADER = Header("id", 1.5, "pre_llm_call", "org", "agent", "session")


def event(fields, kind=PreLLMCall):
    return kind(HEADER, Payload.of(freeze(fields), read_only=True))


@pytest.mark.parametrize("spelling", ["LoopCount", "loop_count", "loopCount", "LOOP_COUNT", "_loop__count"])
def test_a_field_is_found_whatever_its_spelling(spelling):
    assert event({spelling: 3}).loop_count == 3


def test_two_spellings_fail_only_the_reader_of_that_field():
    both = event({"Model": "a", "model": None, "UserID": "u"})
    assert both.user_id == "u"
    with pytest.raises(PayloadError, match="spells Model in 2 ways"):
        _ = both.model


@pytest.mark.parametrize("fields", [{}, dict.fromkeys(["Model", "Messages", "LoopCount"])])
def test_absent_or_null_reads_as_the_empty_value(fields):
    empty = event(fields)
    assert (empty.model, empty.messages, empty.loop_count) == ("", [], 0)
    with pytest.raises(TypeError, match="read-only"):
        empty.messages.append({})


@pytest.mark.parametrize("wrong", ["secret", True, 2.5, [1]])
def test_a_wrong_type_names_the_field_and_not_the_value(wrong):
    with pytest.raises(PayloadError, match="LoopCount must be a whole number") as raised:
        _ = event({"LoopCount": wrong}).loop_count
    assert "secret" not in str(raised.value)


def test_numbers_take_their_fields_type():
    assert repr(event({"LoopCount": 2.0}).loop_count) == "2"
    assert repr(event({"DurationMs": 2}, PostToolCall).duration_ms) == "2.0"


def test_the_payload_is_plain_json_with_unknown_fields_kept():
    fields = {"messages": [{"role": "user", "content": None}], "Extra": {"a": [1, 2.5, True]}}
    seen = event(fields)
    assert json.loads(json.dumps(seen.payload)) == seen.payload == fields
    assert seen.time == datetime(1970, 1, 1, 0, 0, 1, 500_000, UTC)
    assert "user" not in repr(seen)


@pytest.mark.parametrize(
    "edit",
    [
        "e.payload['Model'] = 'x'",
        "e.payload.update(a=1)",
        "e.model = 'x'",
        "e.messages.pop()",
        "e.messages.sort()",
        "del e.messages[0]",
        "m = e.messages; m += [1]",
        "e.messages[0]['content'] = 'x'",
        "m = e.messages[0]; m |= {'a': 1}",
        "e.messages[0]['parts'].clear()",
        "e.messages[0].setdefault('a', 1)",
    ],
)
def test_an_edit_in_place_raises(edit):
    with pytest.raises(TypeError, match="read-only"):
        exec(edit, {"e": event({"Messages": [{"content": "a", "parts": [1]}]})})


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_deep_copy_can_be_edited(duplicate):
    seen = event({"Messages": [{"parts": [1]}]})
    mine = duplicate(seen.messages)
    mine[0]["parts"].append(2)
    assert (mine, seen.messages) == ([{"parts": [1, 2]}], [{"parts": [1]}])


@pytest.mark.parametrize("point", POINTS.values(), ids=POINTS)
def test_what_a_point_may_rewrite_is_among_its_fields(point):
    assert set(point.rewritable) <= set(point.event._fields)
