"""`redact` on a reply that arrives in chunks."""

import json
import os
import random

import pytest

from tenterhook import Client, policies
from tenterhook._calls.points import Points
from tenterhook._calls.release import Release
from tenterhook.policies._redact.finder import Finder
from tests.support.agents import says, user
from tests.support.policies import using

PEM = "-----BEGIN " + "PRIVATE KEY-----\n" + ("Ab1/" * 16 + "\n") * 9 + "-----END " + "PRIVATE KEY-----"
HISTORY = [user("ann@example.com, password = 'blue \"horse\" staple'")]
PIECES = [
    *("It is on time", "é", "联系", " ", " ", " ", "\n", ".", ", ", '"', "'", "[", "]", "(", ")", "\\n", "7", "-"),
    *("bob@example.com", "git@example.com", ":acme/shop.git", "@", "4111 1111 1111 1111", "4111 ", "+44 20 7946 0958"),
    *("06 12 34 56 78", "call me on ", "GB82 WEST 1234 5698 7654 32", "078-05-1120", "192.0.2.1", "version "),
    "EMP-123",
    *("password", " = ", ": ", "=", "settings.key", "Xk29vLq0pw7Zr4Tb", "token", "postgres://app:", "db.internal/x"),
    *("sk-" + "a1B2" * 8, PEM, PEM[:27], PEM[:150], "[EMAIL_1]", "[EMAIL_", " or ", "EMP-123", "456", "x.y"),
]
SETTINGS = {
    "kinds": ["email", "phone", "card", "iban", "secret", "ssn", "ip"],
    "patterns": {"employee": r"(?i)\bEMP-(?P<n>\d{3,6})|\Qx.y\E[[:digit:]]+"},
    "points": ["pre_llm_call", "on_llm_response"],
}


@pytest.fixture(scope="module", params=[{}, {"restore_replies": True}], ids=["redacts", "also_restores"])
def client(request):
    with Client(using(policies.redact, **SETTINGS, **request.param), timeout=30) as client:
        yield client


def points_of(client):
    return Points([client], ("acme", "a", "s"), "", blocks=True)


async def whole(client, text):
    got = await points_of(client).fire("on_llm_response", {"Message": says(text), "Messages": HISTORY})
    return got["Message"]["content"]


async def test_however_a_reply_is_cut_the_user_gets_the_text_of_the_whole(client):
    points, chance = points_of(client), random.Random(18)
    told = (await points.fire("pre_llm_call", {"Messages": HISTORY}))["Messages"][0]["content"]
    pieces = [*PIECES, *told.replace("'", " ").replace(",", " ").split()]
    for _ in range(1500 if os.environ.get("TEST_LONG") else 50):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 14)))
        text = json.dumps({"password": text, "n": [text]}) if chance.random() < 0.1 else text
        expected, end = await whole(client, text), 0
        while (end := end + chance.choice([1, 2, 5, 9, 30])) <= len(text):
            assert expected.startswith(await points.settled(text[:end], {"Messages": HISTORY})), (text, end)


async def test_prose_is_released_within_64_characters_and_a_key_is_held_until_it_ends(client):
    prose = "[Note] Your card is on file, and the key point is that your password for the site is safe. " * 8
    release = Release(points_of(client), {"Messages": HISTORY}, is_on=True)
    for start in range(0, len(prose), 4):
        await release.add(prose[start : start + 4])
        assert len(release.shown) >= start + 4 - 64
    for character in PEM:
        await release.add(character)
    assert prose.startswith(release.shown)
    await release.add(prose)
    assert release.shown.startswith(await whole(client, prose + PEM + prose[:600]))


async def test_what_is_settled_is_not_scanned_again(client, monkeypatch):
    scanned, settled = [], Finder.settled
    monkeypatch.setattr(Finder, "settled", lambda *call: scanned.append(len(call[1]) - call[2]) or settled(*call))
    release = Release(points_of(client), {"Messages": HISTORY}, is_on=True)
    for number in range(100):
        await release.add(f"Write to user{number}@example.com today. ")
    assert max(scanned) < 150
