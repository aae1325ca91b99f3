import grpc
import pytest
import trustme
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tenterhook import ConfigError
from tenterhook_service.config.settings import Settings
from tenterhook_service.frontend.access import Tokens
from tenterhook_service.wires.tls import server_credentials
from tests.support.v0alpha1 import AGENT, ORG, Stub, failure

ANY, TIED = "any-org-0123456789", "one-org-0123456789"


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def test_tokens_and_the_orgs_that_they_are_tied_to(fleet):
    fleet.hooks("")
    (fleet.directory / "tokens").write_text(f"{ANY}\n{TIED} {ORG}\n")
    front_end = fleet.front_end("--tokens", "tokens")
    for metadata, other_org, expected in [
        (None, ORG, StatusCode.UNAUTHENTICATED),
        (bearer(ANY[:-1]), ORG, StatusCode.UNAUTHENTICATED),
        ([("authorization", ANY)], ORG, StatusCode.UNAUTHENTICATED),
        (bearer(TIED), AGENT, StatusCode.PERMISSION_DENIED),
    ]:
        with Stub(front_end.target, metadata=metadata) as stub:
            errors = [failure(call, org_id=other_org) for call in (stub.fire, stub.emit)]
            assert [(error.code(), "012345" in error.details()) for error in errors] == [(expected, False)] * 2
            assert health_pb2_grpc.HealthStub(stub.channel).Check(health_pb2.HealthCheckRequest()).status == 1
    assert fleet.count("events") == 0
    for token, org in [(ANY, AGENT), (TIED, ORG.upper())]:
        with Stub(front_end.target, metadata=bearer(token)) as stub:
            stub.fire(org_id=org)
            stub.emit(org_id=org)
    assert fleet.count("events") == 2
    assert "012345" not in front_end.log + front_end.get("/metrics")[1]


def test_a_tokens_file_reads_the_same_however_it_was_saved(tmp_path):
    (path := tmp_path / "tokens").write_bytes(f"\ufeff# agents\r\n\r\n  {TIED}\t{ORG.upper()} acme \r\n{ANY}".encode())
    assert [Tokens(path).authenticate(f"Bearer {token}") for token in (TIED, ANY)] == [{ORG, "acme"}, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none yet", "no token"),
        ("012345", "tokens:1: a token is 16"),
        (f"{TIED}:{ORG}", "a space comes before its orgs"),
        (f"{TIED} acme,other", "with spaces"),
        (f"{TIED} # acme", "a line of its own"),
        (f"{TIED}\n{ORG}", "tokens:2: this looks like an org"),
        (f"{TIED} acme\n{TIED}", "tokens:2: this token is listed twice"),
    ],
)
def test_a_tokens_file_that_could_grant_too_much_is_refused(tmp_path, text, cause):
    (path := tmp_path / "tokens").write_text(text)
    with pytest.raises(ConfigError, match=cause) as raised:
        Tokens(path)
    assert "012345" not in str(raised.value).replace(str(path), "")


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(fleet, mutual):
    fleet.hooks("")
    authority = trustme.CA()
    server = authority.issue_cert("127.0.0.1")
    for name, blob in {
        "ca": authority.cert_pem,
        "cert": server.cert_chain_pems[0],
        "key": server.private_key_pem,
    }.items():
        blob.write_to_path(fleet.directory / name)
    target = fleet.front_end("--tls-cert", "cert", "--tls-key", "key", *["--tls-client-ca", "ca"] * mutual).target

    def is_served(credentials):
        with Stub(target, credentials) as stub:
            return stub.blocking.future(b"").code() is StatusCode.INVALID_ARGUMENT

    def signed_by(issuer):
        client = issuer.issue_cert("agent")
        return grpc.ssl_channel_credentials(roots, client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes())

    roots = authority.cert_pem.bytes()
    callers = [None, signed_by(authority), grpc.ssl_channel_credentials(roots), signed_by(trustme.CA())]
    assert [is_served(each) for each in callers] == [False, True, not mutual, not mutual]


def test_half_of_tls_or_a_wrong_file_is_explained(tmp_path):
    (junk := tmp_path / "junk").write_text("junk")
    with pytest.raises(ConfigError, match="both --tls-cert and --tls-key"):
        server_credentials(Settings(tls_client_ca=junk))
    with pytest.raises(ConfigError, match="not a PEM certificate"):
        server_credentials(Settings(tls_cert=junk, tls_key=junk))
