"""DPoP, client keys and assertions. The conformance suite and oidc-provider check the signatures."""

import json

import pytest
from joserfc import jwk, jws

from ..support.client import eventually
from .steps import change_tokens, login, only_sign_in, stored, works

JWT = "eyJhbGciOiJub25lIn0.%s.c2ln"


def claims_of(token):
    return json.loads(jws.extract_compact(token.encode()).payload)


@pytest.fixture
def binds_tokens(gateway, authority):
    """The server offers DPoP, and the gateway takes a token under either scheme."""
    authority.metadata_changes = {"dpop_signing_alg_values_supported": ["ES256"]}
    change_tokens(authority, lambda answer: answer | {"token_type": "DPoP"})
    guard, schemes = gateway.intercept, []

    async def note_the_scheme(exchange):
        if "authorization" in exchange.headers:
            scheme, token = exchange.headers["authorization"].split()
            schemes.append(scheme)
            exchange.headers["authorization"] = f"Bearer {token}"
        return await guard(exchange)

    gateway.intercept = note_the_scheme
    return schemes


async def test_dpop_is_not_used_merely_because_the_server_lists_it(world, gateway, authority, binds_tokens):
    await login(world, gateway.url)
    assert await works(world, gateway)
    assert not any("dpop" in exchange.headers for exchange in authority.seen + gateway.seen)


async def test_the_option_binds_a_stored_sign_in_and_each_request_has_a_fresh_proof(world, gateway, binds_tokens):
    await login(world, gateway.url)
    client = await world.connect(gateway, "--dpop")
    await client.call("echo")
    await client.close()
    proofs = [claims_of(exchange.headers["dpop"]) for exchange in gateway.seen if "authorization" in exchange.headers]
    assert set(binds_tokens) == {"DPoP"}
    assert len({proof["jti"] for proof in proofs}) == len(proofs)
    assert proofs[-1]["htm"] == "DELETE"
    assert len(world.tabs) == 1


async def test_a_server_that_ignores_the_proof_gets_a_bearer_token(world, gateway):
    await login(world, gateway.url, "--dpop")
    assert await works(world, gateway, "--dpop")


async def test_the_key_is_kept_like_a_token(world, gateway, binds_tokens, keychain):
    await login(world, gateway.url, "--dpop", **keychain.env)
    assert "PRIVATE" not in json.dumps(stored(world))
    assert await works(world, gateway, **keychain.env)
    assert binds_tokens[-1] == "DPoP"


@pytest.mark.parametrize(
    ("metadata", "audience"), [({}, ""), ({"tenant_region_scope": "EU"}, "/token")], ids=["", "Entra"]
)
async def test_a_client_assertion(world, gateway, authority, metadata, audience):
    authority.clients["mine"] = {}
    authority.metadata_changes = metadata | {"token_endpoint_auth_signing_alg_values_supported": ["PS256"]}
    key = world.file("key.pem", jwk.RSAKey.generate_key(2048).as_pem(private=True).replace(b"\n", b"\r\n"))
    await login(world, gateway.url, "--client-id", "mine", "--client-key-file", key, "--client-key-id", "one")
    assertion = authority.requests("/token")[0].form["client_assertion"]
    assert jws.extract_compact(assertion.encode()).headers().items() >= {"alg": "PS256", "kid": "one"}.items()
    assert claims_of(assertion)["aud"] == authority.root + audience
    assert "PRIVATE" not in json.dumps(only_sign_in(world))


@pytest.fixture
def okta(authority):
    """The server has Okta's paths on a domain of its own, and takes only an assertion for the endpoint that gets it."""
    paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
    authority.metadata_changes = {
        f"{name}_endpoint": f"{authority.root}/oauth2/default/v1/{path}" for name, path in paths.items()
    }
    authority.clients["mine"], authority.needs_dpop = {}, False
    handle = authority.handle

    async def check_the_client(exchange):
        if exchange.method == "POST":
            assertion = exchange.form.get("client_assertion")
            if not assertion or claims_of(assertion)["aud"] != authority.root + exchange.path:
                return await exchange.reply(401, {"error": "invalid_client"})
            if authority.needs_dpop and "dpop" not in exchange.headers:
                return await exchange.reply(400, {"error": "invalid_dpop_proof"})
        exchange.path = exchange.path.removeprefix("/oauth2/default/v1")
        return await handle(exchange)

    authority.handle = check_the_client
    return authority


def with_key(world):
    return ["--client-id", "mine", "--client-key-file", world.file("key.pem", jwk.ECKey.generate_key().as_pem(True))]


async def test_okta_on_a_customers_domain_signs_in_and_revokes(world, gateway, okta):
    await login(world, gateway.url, *with_key(world))
    assert "The server revoked" in (await world.run("logout")).stdout
    assert (okta.access, okta.refresh) == ({}, {})


async def test_an_identity_provider_that_wants_the_key_and_a_proof_gets_them(world, gateway, okta):
    okta.needs_dpop = True
    command = ["login", gateway.url, *with_key(world), "--grant", "enterprise", "--idp-issuer", okta.root]
    command += ["--idp-client-id", "mine", "--assertion-file", world.file("token", (JWT % "one").encode())]
    assert "Add --dpop" in (await world.run(*command)).stderr
    assert (await world.run(*command, "--dpop")).returncode == 0


@pytest.mark.parametrize("kind", ["text", "public", "encrypted"])
async def test_a_key_that_cannot_sign_is_named(world, gateway, kind):
    key = jwk.ECKey.generate_key("P-256")
    contents = {"text": b"hello", "public": key.as_pem(private=False), "encrypted": key.as_pem(True, password="x")}
    done = await world.run("login", gateway.url, "--client-key-file", world.file("key.pem", contents[kind]))
    assert "key.pem holds no" in done.stderr


async def test_a_workloads_assertion_is_read_afresh(world, gateway, authority):
    authority.clients[None] = {}
    path = world.file("token", f"{JWT % 'one'}\r\n".encode("utf-8-sig"))
    client = await world.connect(gateway, "--grant", "jwt-bearer", "--assertion-file", path)
    await eventually(lambda: gateway.listeners)
    path.write_text(JWT % "two")
    authority.access.clear()
    await client.call("echo")
    assert [request.form["assertion"] for request in authority.requests("/token")] == [JWT % "one", JWT % "two"]
    assert not world.tabs


async def test_a_file_that_is_no_jwt_is_sent_nowhere(world, gateway, authority):
    options = ["--grant", "jwt-bearer", "--assertion-file", world.file("notes.txt", b"Dear diary. Today. Rain.")]
    assert "does not hold one JWT" in (await world.run("login", gateway.url, *options)).stderr
    assert not authority.requests("/token")
