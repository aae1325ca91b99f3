"""Routes, bodies, headers, keys and limits."""

import gzip
import http.client
import json
import socket
import ssl
import threading
import zlib
from contextlib import ExitStack, closing

import pytest
import trustme

from tenterhook_service.wires.http import zstd
from tests.support.model_apis import COMPLETIONS, MESSAGES
from tests.support.upstream import BREAK_OFF, Answer, call, read_until, send
from tests.support.waiting import until

CHAT = f"/as/acme/redacted{COMPLETIONS.path}"
REQUEST = json.dumps(COMPLETIONS.request("mia@example.com")).encode()
TOKEN, TIED, SEVERAL = "a" * 20, "b" * 20, "c" * 20
KEYS = {"TENTERHOOK_OPENAI_KEY": "sk-the-openai-key", "TENTERHOOK_ANTHROPIC_KEY": "sk-the-anthropic-key"}


@pytest.mark.parametrize(
    "line",
    [
        "POST /v1/completions",
        "POST /v1/batches",
        "POST /v1/messages/batches",
        "POST /v1/files",
        "POST /v1/models",
        "GET /v1/responses/resp_1",
        "PUT /v1/messages",
        "POST /chat/completions",
        "POST /v1/chat/completions/",
        "POST //v1/chat/completions",
        "POST /v1/Chat/Completions",
        "POST /v1/chat%2Fcompletions",
        "POST /v1/embeddings/../chat/completions",
        "GET /v1/files/../responses/resp_1",
        "GET /v1/files/%2e%2e/responses/resp_1",
        "GET /v1/models/..%2Fresponses",
        "GET /v1/models/..%5Cresponses",
    ],
)
@pytest.mark.parametrize("agent", ["none", "redacted"])
def test_a_route_that_is_not_governed_is_refused(gateway, upstream, line, agent):
    upstream.expect()
    method, path = line.split()
    status, body = call(gateway, f"/as/acme/{agent}{path}", REQUEST, method=method)
    assert (status, json.loads(body)["error"]["code"]) == (403, "route_not_governed")
    assert not upstream.received


@pytest.mark.parametrize(
    "line", ["GET /v1/models", "GET /v1/models/org%2Fsmall?x=%20", "POST /v1/embeddings", "GET /v1/files/1"]
)
def test_model_lists_and_listed_routes_pass(gateway, upstream, line):
    method, path = line.split()
    answer, body = upstream.expect(Answer.json({"data": []})), REQUEST if method == "POST" else None
    assert call(gateway, f"/as/acme/redacted{path}", body, method=method) == (200, answer.body)
    assert (*upstream.received[0][:2], upstream.received[0].body) == (method, path, body or b"")


def test_a_websocket_is_told_to_use_http(gateway):
    assert call(gateway, "/v1/responses", headers={"Upgrade": "websocket"}, method="GET")[0] == 426


@pytest.mark.parametrize("kind", ["text/plain", "multipart/form-data", "", "application/json; charset=utf-16"])
def test_another_content_type_is_refused(gateway, kind):
    assert call(gateway, CHAT, REQUEST, {"Content-Type": kind})[0] == 415


@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
)
def test_a_compressed_body_is_read_within_the_limit(gateway, upstream, coding, compress):
    upstream.expect(COMPLETIONS.answer("Ok"))
    headers = {"Content-Encoding": coding.upper()}
    assert call(gateway, CHAT, compress(b"\xef\xbb\xbf" + REQUEST), headers)[0] == 200
    assert upstream.received[0].json == COMPLETIONS.request("[EMAIL_1]")
    assert "content-encoding" not in upstream.received[0].headers
    assert call(gateway, CHAT, compress(REQUEST + b" " * 2**24), headers)[0] == 413
    for body in (REQUEST, compress(REQUEST)[:-5], compress(REQUEST) * 2):
        assert call(gateway, CHAT, body, headers)[0] == 400
    assert call(gateway, CHAT, REQUEST, {"Content-Encoding": "br"})[0] == 415
    assert len(upstream.received) == 1


def test_a_body_in_chunks_is_read_within_the_limit(gateway, upstream):
    upstream.expect(COMPLETIONS.answer("Ok"))
    for padding, status in ((0, 200), (2**24, 413)):
        with closing(http.client.HTTPConnection(gateway)) as connection:
            connection.request(
                "POST", CHAT, iter([REQUEST[:9], REQUEST[9:], b" " * padding]), {"Content-Type": "application/json"}
            )
            assert connection.getresponse().status == status
    assert [each.json for each in upstream.received] == [COMPLETIONS.request("[EMAIL_1]")]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(gateway):
    assert call(gateway, CHAT, b"", {"Content-Length": str(2**24 + 1)})[0] == 413


@pytest.mark.parametrize("agent", ["none", "strict"])
def test_headers_and_the_query_pass_but_not_ours(gateway, upstream, agent):
    answer = MESSAGES.answer("Ok")
    answer.headers |= {"Request-Id": "req_1", "Set-Cookie": "visit=1"}
    upstream.expect(answer, answer)
    theirs = {"anthropic-beta": "new-thing", "x-api-key": "the-callers", "accept-encoding": "gzip", "x-unknown": "a, b"}
    for _ in range(2):
        headers = {**theirs, "Tenterhook-Agent": agent, "Tenterhook-Org": "acme", "Host": "elsewhere.invalid"}
        with send(gateway, "/v1/messages?beta=true&a=%2F+b", MESSAGES.request(), headers) as response:
            assert (response.headers["Request-Id"], response.read()) == ("req_1", answer.body)
    received = upstream.received[1]
    assert received.target == "/v1/messages?beta=true&a=%2F+b"
    framing = {"host": upstream.url[7:], "content-type": "application/json", "content-length": str(len(received.body))}
    assert received.headers == theirs | framing


def test_a_compressed_reply_passes_as_it_is_or_is_read(gateway, upstream):
    body = gzip.compress(COMPLETIONS.answer("On Bluebird").body)
    answer = Answer([body], headers={"Content-Type": "application/json", "Content-Encoding": "gzip"})
    upstream.expect(answer, answer)
    headers = {"Accept-Encoding": "br, gzip"}
    assert call(gateway, COMPLETIONS.path, REQUEST, headers) == (200, body)
    assert b"On [codename]" in call(gateway, f"/as/acme/strict-whole{COMPLETIONS.path}", REQUEST, headers)[1]
    assert [each.headers["accept-encoding"] for each in upstream.received] == ["br, gzip", "gzip"]


@pytest.mark.parametrize("agent", ["none", "strict"])
def test_a_redirect_is_neither_followed_nor_passed_on(gateway, upstream, agent):
    upstream.expect(Answer([b""], 307, {"Location": f"{upstream.url}/elsewhere"}))
    with send(gateway, f"/as/acme/{agent}/v1/responses", {"input": "Hi"}) as response:
        assert (response.status, response.headers["Location"], len(upstream.received)) == (502, None, 1)


@pytest.mark.parametrize("agent", ["none", "watched", "strict"])
def test_a_stream_that_breaks_does_not_look_whole(gateway, upstream, agent):
    go_on = threading.Event()
    upstream.expect(Answer.stream([*MESSAGES.events("Hello there", [])[:4], go_on, BREAK_OFF]))
    with send(gateway, f"/as/acme/{agent}/v1/messages", MESSAGES.request(stream=True)) as response:
        read_until(response, b"Hello")
        go_on.set()
        with pytest.raises(Exception, match="IncompleteRead"):
            response.read()


@pytest.fixture(scope="module")
def guarded(module_fleet, start, upstream):
    (module_fleet.directory / "tokens").write_text(f"{TOKEN}\n{TIED} acme\n{SEVERAL} acme globex\n")
    return start(module_fleet, "--tokens", "tokens", "--max-in-flight", "2", url=f"{upstream.url}/prefix/", env=KEYS)


@pytest.mark.parametrize("header", [{"Authorization": f"Bearer {TIED}"}, {"x-api-key": TIED}])
def test_the_token_is_exchanged_for_the_providers_key(module_fleet, guarded, upstream, api, header):
    upstream.expect(api.answer("Ok"))
    assert call(guarded.gateway, api.path, api.request(), header | {"Tenterhook-Agent": "noted"})[0] == 200
    (received,) = upstream.received
    assert received.target == f"/prefix{api.path}"
    keys = {name: value for name, value in received.headers.items() if name in ("authorization", "x-api-key")}
    assert keys == (
        {"x-api-key": "sk-the-anthropic-key"} if api is MESSAGES else {"authorization": "Bearer sk-the-openai-key"}
    )
    assert TIED not in str(received)
    assert module_fleet.notes()[-1]["ids"][0] == "acme"


@pytest.mark.parametrize(
    ("token", "path", "status"),
    [
        ("", "/v1/messages", 401),
        ("sk-the-anthropic-key", "/v1/messages", 401),
        ("", "/v1/models", 401),
        ("", "/v1/fire", 401),
        (TIED, "/as/globex/none/v1/messages", 403),
        (SEVERAL, "/v1/messages", 400),
        (TOKEN, f"/as/{'o' * 129}/none/v1/messages", 400),
    ],
)
def test_a_caller_needs_a_token_for_its_org(guarded, upstream, token, path, status):
    upstream.expect()
    assert call(guarded.gateway, path, MESSAGES.request(), {"x-api-key": token})[0] == status
    assert not upstream.received


@pytest.mark.parametrize("agent", ["none", "strict"])
def test_the_providers_key_is_in_no_answer_and_no_log(guarded, upstream, agent):
    answer = upstream.expect(Answer.json({"error": {"message": "Wrong key: sk-the-openai-key"}}, 401))
    answer.headers["X-Seen"] = "sk-the-openai-key"
    with send(guarded.gateway, f"/as/acme/{agent}/v1/responses", {"input": "Hi"}, {"x-api-key": TOKEN}) as response:
        assert (response.status, response.headers["X-Seen"]) == (401, None)
        assert json.load(response)["error"]["message"] == "Wrong key: [key]"
    with socket.create_connection(guarded.gateway.split(":")) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\nx-api-key: sk-the-callers\x00\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "sk-the" not in guarded.log + guarded.get("/metrics")[1]


def test_past_the_limit_of_open_requests_one_is_shed(guarded, upstream):
    go_on, headers = threading.Event(), {"x-api-key": TOKEN}
    upstream.expect(*[Answer.stream([b": hello\n\n", go_on])] * 3)
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(send(guarded.gateway, "/v1/messages", MESSAGES.request(), headers))
        assert guarded.metric("tenterhook_gateway_open_requests") == 2
        assert call(guarded.gateway, "/v1/messages", MESSAGES.request(), headers)[0] == 503
        fire = {"point": "pre_llm_call", "org_id": "o", "agent_id": "a", "session_id": "s"}
        assert call(guarded.gateway, "/v1/fire", fire, {"Authorization": f"Bearer {TOKEN}"})[0] == 200
    until(lambda: guarded.metric("tenterhook_gateway_open_requests") == 0)
    go_on.set()
    assert call(guarded.gateway, "/v1/messages", MESSAGES.request(), headers)[0] == 200


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.slow
def test_tls_and_client_certificates_apply(fleet, start, closed_port):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(fleet.directory / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(fleet.directory / "own.pem")
    flags = ["--tls-cert", "own.pem", "--tls-key", "own.pem", "--tls-client-ca", "ca.pem"]
    address = start(fleet, *flags, url=f"http://127.0.0.1:{closed_port}").gateway
    authority.configure_trust(context := ssl.create_default_context())
    for tls in (None, context):
        with pytest.raises(OSError):  # noqa: PT011
            call(address, CHAT, REQUEST, tls=tls)
    authority.issue_cert("agent").configure_cert(context)
    status, body = call(address, CHAT, REQUEST, tls=context)
    assert (status, json.loads(body)["error"]["code"]) == (502, "upstream_failed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--openai-upstream http://127.0.0.1:1", "needs --gateway"),
        ("--gateway 0.0.0.0:0", "beyond loopback"),
        ("--gateway 127.0.0.1:0 --openai-upstream localhost:8000", "must be like https://HOST"),
        ("--gateway 127.0.0.1:0 --openai-upstream http://me:hunter2@127.0.0.1", "with no login"),
        ("--gateway 127.0.0.1:0 --anthropic-upstream http://127.0.0.1/v1/", "must not end in /v1"),
        ("--gateway 127.0.0.1:0 --gateway-pass embeddings", "is not a path"),
    ],
)
def test_a_mistake_in_the_settings_is_named(fleet, flags, message):
    fleet.hooks("")
    printed = fleet.run("serve", "--hooks", "hooks.py", *flags.split(), status=1).stderr
    assert message in printed
    assert "hunter2" not in printed
