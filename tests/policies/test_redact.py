import base64
import json
import re
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenterhook import Client, HookFailed, PayloadError, policies
from tenterhook.policies._redact.finder import Finder
from tenterhook.policies._redact.redaction import Redaction
from tenterhook.testing import fire
from tenterhook_service.replay.conversations import read_conversations
from tests.support.agents import user
from tests.support.policies import using

FINDER = Finder(["email", "phone", "card", "iban", "secret"], {"employee": r"EMP-\d{6}"})
KEY = "sk-" + "a1B2" * 8
LOGIN = base64.b64encode(b"ann:hunter2").decode()
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\nAbCd\n-----END RSA " + "PRIVATE KEY-----"

redacting = partial(using, policies.redact)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mail o'brien+x@mail.example.co.uk.", "Mail [EMAIL_1]."),
        ("'josé@example.com', 联系a@b.io吧", "'[EMAIL_1]', 联系[EMAIL_2]吧"),
        ("?to=a%40example.com&x=1", "?to=[EMAIL_1]&x=1"),
        ("+44 20 7946 0958, (415) 555-0132, 415-555-0133", "[PHONE_1], [PHONE_2], [PHONE_3]"),
        ("4111 1111 1111 1111 123", "[CARD_1] 123"),
        ("in 3000 4111-1111-1111-1111", "in [CARD_1]"),  # The first four groups pass by chance.
        ("in 3001 4111-1111-1111-1111", "in 3001 [CARD_1]"),
        ("3782 822463 10005 or 5555555555554444", "[CARD_1] or [CARD_2]"),
        ("4111\xa01111\xa01111\xa01111", "[CARD_1]"),
        ("GB82 WEST 1234 5698 7654 32 DE89370400440532013000 NOW", "[IBAN_1] [IBAN_2] NOW"),
        (f"{KEY} and {PEM}!", "[SECRET_1] and [SECRET_2]!"),
        ("postgres://app:hunter2@db/x", "postgres://app:[SECRET_1]@db/x"),
        ("DB_PASSWORD=correct-horse ok", "DB_PASSWORD=[SECRET_1] ok"),
        ("{'password': ['correct-horse']}", "{'password': ['[SECRET_1]']}"),
        ("secret=['password: correct-horse']", "secret=['[SECRET_1]']"),
        ("secret='db_password = correct-horse' ok", "secret='[SECRET_1]' ok"),
        (f"curl -H 'Authorization: Basic {LOGIN}' x", "curl -H 'Authorization: Basic [SECRET_1]' x"),
        ("proxy-authorization:BASIC abcdefg1\r\n", "proxy-authorization:BASIC [SECRET_1]\r\n"),
        ("{'Authorization': 'Token 9944b091'}", "{'Authorization': 'Token [SECRET_1]'}"),
        (f"auth = Basic {LOGIN.rstrip('=')}.", "auth = Basic [SECRET_1]."),
        ("4111111111111111.0 or 5.1051051051051e+15", "[CARD_1].0 or [CARD_2]"),
        ("[4.111111111111111E15, 1.50e15]", '["[CARD_1]", 1.50e15]'),
        ("EMP-123456", "[EMPLOYEE_1]"),
        ("a@b.io c@d.io a@b.io", "[EMAIL_1] [EMAIL_2] [EMAIL_1]"),
        ("[EMAIL_1] is not c@d.io", "[EMAIL_1] is not [EMAIL_2]"),
        (r'{"to":  "x\na\u0040b.io", "n": 1.50}', r'{"to":  "x\n[EMAIL_1]", "n": 1.50}'),
        ('{"a@b.io": 4111111111111111}', '{"[EMAIL_1]": "[CARD_1]"}'),
        ('{"password": "my long phrase", "id": "a@b.io"}', '{"password": "[SECRET_1]", "id": "[EMAIL_1]"}'),
        ('{"password" :  "my long phrase"}', '{"password" :  "[SECRET_1]"}'),
        ('{"api_key": "abcdefgh12", "n": "abcdefgh13"}', '{"api_key": "[SECRET_1]", "n": "abcdefgh13"}'),
        (json.dumps([json.dumps({"x": "\na@b.io"})]), json.dumps([json.dumps({"x": "\n[EMAIL_1]"})])),
        (r'{"cut short": "card:\n4111111111111111', r'{"cut short": "card:\n[CARD_1]'),
    ],
)
def test_values_become_placeholders_once(text, expected):
    assert Redaction(FINDER).text(text) == expected
    assert Redaction(FINDER).text(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112, GB83 WEST 1234 5698 7654 32",
        "HAT069 on 2024-05-20 at 06:00:00+05:30, $1,234.56, NO6JO3, credit_card_4421486",
        "0.4111111111111111 1716163200000 10.0.0.1 user@localhost",
        "Basic economy, basic insurance, Basic Training, Authorization: approved yesterday",
        "Prior authorization: Basic coverage applies. 401 Authorization: token required.",
        "4.111111111111112e15 4.111111111111111e12 4.111111111111111",
        '{"authorization": "approved yesterday", "password": {"type": "a string"}, "next": ["not a secret"]}',
        "0a0a0a0a-0000-4000-8000-00000000000a, a risk-assessment-of-the-whole-thing",
    ],
)
def test_look_alikes_are_left(text):
    assert Redaction(FINDER).text(text) == text


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"password": ["long phrase", ["another one"]]}, {"password": ["[SECRET_1]", ["[SECRET_2]"]]}),
        ({"api_keys": [{"a": "left alone"}, "long phrase"]}, {"api_keys": [{"a": "left alone"}, "[SECRET_1]"]}),
        ([{"password": ["long phrase"]}, "left alone"], [{"password": ["[SECRET_1]"]}, "left alone"]),
        ({"password": [], "a": ["left alone"]}, {"password": [], "a": ["left alone"]}),
        ({"password": 12345678, "a": 12345678}, {"password": "[SECRET_1]", "a": 12345678}),
        ({"Authorization": "Basic abcdefg1"}, {"Authorization": "Basic [SECRET_1]"}),
        ({"authorization": ["Bearer abcDefgh"]}, {"authorization": ["Bearer [SECRET_1]"]}),
        ([["Authorization", f"Basic {LOGIN}"]], [["Authorization", "Basic [SECRET_1]"]]),
        ([4111111111111111.0, 4111111111111111, -5555555555554444], ["[CARD_1]", "[CARD_1]", "-[CARD_2]"]),
        2 * ({"api_tokens": 25000000, "secrets": "/var/run/secrets", "authorization": "Basic coverage"},),
        ([4111111111111111.5, 4111111111111112.0, 1e300], [4111111111111111.5, 4111111111111112.0, 1e300]),
    ],
)
def test_a_value_is_redacted_alike_as_data_and_as_json_in_text(value, expected):
    for start in (value, expected):
        assert Redaction(FINDER).data(start) == expected
        for write in (json.dumps, partial(json.dumps, indent=1), lambda each: json.dumps([json.dumps(each), "\n"])):
            assert Redaction(FINDER).text(write(start)) == write(expected)


EVERY_KIND = Finder(["email", "phone", "card", "iban", "secret", "ssn", "ip"], {})
RANDOM = "Xk29vLq0pw7Zr4Tb" * 4


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('password = "@" ok', "blue horse staple"),
        ("password: '@'", "p@ss;word,99"),
        ("DB_PASS=@", "Xk29vLq0pw7"),
        ("DB_PASSWORD=@\n", "my.secret_words"),
        ("db:\n  password: @\n", "mysecretpassword"),
        ("[db]\npassword = @\n", "mysecretpassword"),
        *(("User(name=ann, password=@, age=3)", word) for word in ("correcthorse", "Sunshine", "John.Smith99")),
        *(("password: @ and more", word) for word in ("mysecretpassword", "SuperSecret", "winter2024x")),
        ("password: @\n", "correct.horse.battery"),
        ('{"password": "@"}', "$upermarket"),
        ("Server=x;pwd=@;", "s3cret"),
        ("mysql --password @ shop", "hunter2"),
        ("<password>@</password>", "blue horse"),
        ('["password"] => "@"', "blue horse"),
        ("connect(password=@)", "Xk29vLq0pw7"),
        ("password=make(secret=@)", "Xk29vLq0pw7"),
        ("DEPLOY_TOKEN=@", "9f8e7d6c5b4a39281706f5e4"),
        ('{"deploy_token": "@"}', "9f8e7d6c5b4a39281706f5e4"),
        ("https://hooks.slack.com/services/@", "T0AB12CD3/B0EF45GH6/" + RANDOM[:24]),
        *(("use @.", key + RANDOM) for key in ("xapp-1-", "ya29.", "AQ.", "IQoJb3JpZ2lu", "ghs_12_eyJa.eyJb-c.")),
        ("cut short: @", "-----BEGIN " + f"PRIVATE KEY-----\n{RANDOM}\nAb"),
        ("pay with @", "8171 9999 2766 0000"),
        ("card @", "501800000009"),
        ("to @", "gb82west12345698765432"),
        *(("on @.", phone) for phone in ("06 12 34 56 78", "(11) 91234-5678", "+447700900123", "415-555-0132 x12")),
        ("Mobile: @", "723 813 266"),
        ('{"home_phone": "@"}', "4155550132"),
        ("it is @.", "078-05-1120"),
        ('{"ssn": "@"}', "078051120"),
        *(("from @.", address) for address in ("192.0.2.1", "2001:db8::8a2e:370:7334")),
    ],
)
def test_the_whole_value_goes_and_nothing_else(text, value):
    redacted = Redaction(EVERY_KIND).text(text.replace("@", value, 1))
    assert re.sub(r"\[[A-Z]+_1\]", "@", redacted) == text


@pytest.mark.parametrize("password", ["Xk2@9vL#q0", "hunter2"])
def test_a_url_loses_its_password_and_keeps_its_host(password):
    text = "postgres://app:{}@db.internal/shop"
    assert Redaction(FINDER).text(text.format(password)) == text.format("[SECRET_1]")
    assert Redaction(FINDER).text("http://x.io:8080?to=a@b.io") == "http://x.io:8080?to=[EMAIL_1]"


@pytest.mark.parametrize(
    "text",
    [
        "Redis(password=settings.redis_password)",
        'api_key = os.environ["KEY"]',
        "    secret = base64.b64decode(text)\n    self.password = password\n    password: SecretStr\n",
        "connect(\n    password=password,\n    api_key=new_api_key\n)",
        '{"password": new_password}',
        "    api_key: OpenAIAPIKey | None,\n    refresh_token: RefreshTokenT,\n",
        'input("Password: ").strip("x")',
        "postgres://app:${DB_PASSWORD}@db/shop",
        """password: "{{ vault_password }}", f'secret="{secret}"', PASSWORD=%PASSWORD%""",
        '{"password": "${DB_PASSWORD}", "next_page_token": "9f8e7d6c5b4a39281706f5e4", "key": "reservation_details_2"}',
        "PWD=/home/ann/shop, and the --password option",
        "git@example.com:acme/shop.git logo@2x.png",
        "+12345678 lines at 10:30:00 +0200 1234567",
        "A key begins with -----BEGIN " + "PRIVATE KEY----- and has more lines.\nKeep it safe.",
        "127.0.0.1, 999.1.1.1, version 1.2.3.4, 1.3.6.1.4.1, x[1::2], 000-12-3456, call me on 2024-05-20",
    ],
)
def test_code_templates_and_mentions_are_left(text):
    assert Redaction(EVERY_KIND).text(text) == text


def test_ssn_and_ip_are_off_until_asked_for_and_allowed_values_stay():
    def sent(text, **settings):
        return fire(redacting(**settings), "pre_llm_call", {"Messages": [user(text)]})["Messages"][0]["content"]

    assert sent("078-05-1120 192.0.2.1") == "078-05-1120 192.0.2.1"
    assert sent("078-05-1120 192.0.2.1", kinds=["ssn", "ip"]) == "[SSN_1] [IP_1]"
    assert sent("Help@Acme.com a@acme.com.evil.io", allow=["*@acme.com"]) == "Help@Acme.com [EMAIL_1]"
    assert sent('{"phone": "8005550100"}', allow=["8005550100"]) == '{"phone": "8005550100"}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
def test_an_attachment_of_text_is_redacted_and_still_valid(encoding):
    def request(address):
        data = base64.b64encode((f"name,email\nZoé,{address}\n" * 9).encode(encoding)).decode()
        parts = [
            {"type": "file", "file": {"filename": "a", "file_data": f"data:text/csv;base64,{data}"}},
            {"type": "input_file", "filename": "a.csv", "file_data": data},
            {"type": "document", "source": {"type": "base64", "media_type": "text/plain", "data": data}},
        ]
        return {"Messages": [user(parts), {"role": "tool", "content": parts}]}

    assert fire(redacting(), "pre_llm_call", request("zoe@x.io")) == request("[EMAIL_1]")


def test_what_is_meant_for_the_provider_reaches_it_but_not_the_queue():
    link = f"https://files.example.com/a.png?X-Amz-Credential=AKIA{'A' * 16}&X-Amz-Signature=1"
    images = [{"type": "image_url", "image_url": {"url": link}}, {"type": "input_image", "image_url": link}]
    thinking = {"type": "thinking", "thinking": "Write to a@b.io", "signature": "c2ln"}
    sent = {
        "Tools": [{"type": "mcp", "server_label": "shop", "headers": {"Authorization": f"Bearer {RANDOM}"}}],
        "Messages": [user(images), {"role": "assistant", "content": [thinking]}, {"role": "tool", "content": images}],
    }
    hooks, seen = redacting(), []
    hooks.post_llm_call(lambda event: seen.append(json.dumps(event.payload)), name="note")
    assert fire(hooks, "pre_llm_call", sent) == sent
    fire(hooks, "post_llm_call", sent)
    assert not re.search(f"AKIA|a@b.io|{RANDOM}", seen[0])
    unsigned = {"Messages": [{"role": "assistant", "content": [{**thinking, "signature": ""}]}, user(link)]}
    assert not re.search("AKIA|a@b.io", json.dumps(fire(hooks, "pre_llm_call", unsigned)))


def test_a_round_amount_is_no_card_though_its_checksum_is_right():
    assert Redaction(FINDER).data([2.6e13, "[2.6e13]"]) == [2.6e13, "[2.6e13]"]


def test_it_reaches_every_part_of_a_request_but_ids_and_media():
    def request(one, two, three, card):
        call = {"id": "4111111111111111", "function": {"name": "send", "arguments": json.dumps({"id": two})}}
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA/4111111111111111/A"}}
        return {
            "tools": [{"type": "function", "function": {"name": "send", "description": f"From {one}"}}],
            "messages": [
                user([{"type": "text", "text": two}, image]),
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "4111111111111111", "content": {"name": three, "card": card}},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "input": {"name": one}}]},
            ],
        }

    sent = request("a@x.io", "b@x.io", "c@x.io", 5555555555554444)
    assert fire(redacting(), "pre_llm_call", sent) == request("[EMAIL_1]", "[EMAIL_2]", "[EMAIL_3]", "[CARD_1]")


@pytest.mark.parametrize("kind", ["profile", "doctor", "card"])
def test_a_record_with_a_type_is_not_taken_for_a_content_part(kind):
    def request(name, password, card):
        record = {"type": kind, "name": name, "password": password, "card": card}
        return {"Messages": [{"role": "tool", "content": record}]}

    sent = request("a@x.io", "correct horse", 5555555555554444)
    assert fire(redacting(), "pre_llm_call", sent) == request("[EMAIL_1]", "[SECRET_1]", "[CARD_1]")


TEXT = st.lists(st.sampled_from(["a@b.io", "4111111111111111", '"', "\\", "\n", " ", "é", "\ud800", "[EMAIL_1]", "n"]))
TEXT = TEXT.map("".join)


@settings(max_examples=60)
@given(
    st.recursive(TEXT, lambda each: st.lists(each) | st.dictionaries(TEXT, each) | each.map(json.dumps), max_leaves=6)
)
def test_json_still_parses_and_holds_no_address(value):
    redacted = Redaction(FINDER).text(json.dumps(value))
    json.loads(redacted)
    assert "a@b.io" not in redacted


def test_json_nested_in_strings_past_the_limit_is_refused():
    text = "a@b.io"
    for _ in range(9):
        text = json.dumps([text])
    with pytest.raises(PayloadError, match="more than 8"):
        fire(redacting(), "pre_llm_call", {"Messages": [user(text)]})


def test_it_stops_when_its_time_is_up():
    with pytest.raises(TimeoutError):
        FINDER.find(b"a@b.io", ends=0)
    with Client(redacting(timeout=0.05), timeout=30) as client, pytest.raises(HookFailed, match="ran out of time"):
        client.session(org_id="o", agent_id="a").fire("pre_llm_call", {"Messages": [user("GB82 " * 2_000_000)]})


def test_it_sees_what_other_hooks_add_and_what_async_hooks_get():
    hooks, seen = redacting(), []
    hooks.pre_llm_call(lambda event: {"Messages": [user("a@b.io")]}, name="retrieve", priority=99)
    hooks.post_tool_call(lambda event: seen.append(event.payload), name="note")
    assert fire(hooks, "pre_llm_call", {})["Messages"] == [user("[EMAIL_1]")]
    fire(hooks, "post_tool_call", {"ToolCallID": "4111111111111111", "result": [KEY], "Extra": {"k": "a@b.io"}})
    assert seen == [{"ToolCallID": "4111111111111111", "result": ["[SECRET_1]"], "Extra": {"k": "[EMAIL_1]"}}]


def test_recorded_conversations_lose_their_addresses_and_nothing_else(traces):
    address, changed = re.compile(r"[\w.]+@[\w.]+\w"), 0
    with Client(redacting(), budget_ms=10_000) as client:
        session = client.session(org_id="acme", agent_id="airline")
        for conversation in read_conversations(traces):
            messages = session.fire("pre_llm_call", {"Messages": conversation.messages})["Messages"]
            text = json.dumps(messages)
            assert not address.search(text)
            assert re.sub(r"\[EMAIL_\d\]", "@", text) == address.sub("@", json.dumps(conversation.messages))
            for call in (call for message in messages for call in message.get("tool_calls") or ()):
                json.loads(call["function"]["arguments"])
            half = len(messages) // 2
            earlier = session.fire("pre_llm_call", {"Messages": conversation.messages[:half]})["Messages"]
            assert earlier == messages[:half]
            changed += messages != conversation.messages
    assert changed > 40
