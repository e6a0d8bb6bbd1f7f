"""Signs our JWTs: client assertions (RFC 7523) and DPoP proofs (RFC 9449).

`joserfc` is slow to import, so use this module through `keys`, which imports it only when a JWT is needed.
"""

import functools
import hashlib
import secrets
import time
from pathlib import Path

from joserfc import jwk, jwt
from joserfc.errors import JoseError
from joserfc.util import urlsafe_b64encode

from ...common.system import explain
from ...errors import AuthError
from ...net.urls import Url
from ...protocol.messages import JsonObject

_ASSERTION_SECONDS = 120
# The signing algorithms for each curve or key type. The first in each list is the default.
_ALGORITHMS = {
    "P-256": ["ES256"],
    "P-384": ["ES384"],
    "P-521": ["ES512"],
    "Ed25519": ["Ed25519", "EdDSA"],
    "RSA": ["RS256", "PS256", "RS384", "PS384", "RS512", "PS512"],
}


class ClientKey:
    """The private key from --client-key-file, which signs client assertions. `public` is its public JWK."""

    def __init__(self, path: Path) -> None:
        """Load the key from a PEM file. This blocks, so call it in a thread."""
        unusable = AuthError(f"{path} holds no RSA, EC or Ed25519 private key in PEM form, or it is encrypted.")
        try:
            pem = path.read_bytes()
        except OSError as error:
            raise AuthError(f"Cannot read {path}: {explain(error, 'Check --client-key-file.')}") from None
        for kind in (jwk.ECKey, jwk.RSAKey, jwk.OKPKey):
            try:
                self._key = kind.import_key(pem)
                break
            except (ValueError, TypeError, JoseError):
                continue
        else:
            raise unusable
        self.public: JsonObject = dict(self._key.as_dict(private=False))
        self._algorithms = _ALGORITHMS.get(self.public.get("crv") or self.public["kty"], [])
        if not self._key.is_private or not self._algorithms:
            raise unusable

    def algorithm_among(self, supported: list[str]) -> str:
        """Return the first of this key's algorithms that is `supported`, or else its default."""
        return next((name for name in self._algorithms if name in supported), self._algorithms[0])

    def assertion(self, client_id: str, audience: str, algorithm: str | None, key_id: str | None) -> str:
        """Return a short-lived JWT that authenticates the client to `audience`."""
        # The stored algorithm may not fit, as the user may have replaced the key with one of another type.
        header = {"alg": self.algorithm_among([algorithm or ""])} | ({"kid": key_id} if key_id else {})
        claims: JsonObject = _fresh_claims() | {"iss": client_id, "sub": client_id, "aud": audience}
        claims["exp"] = claims["iat"] + _ASSERTION_SECONDS
        return jwt.encode(header, claims, self._key, algorithms=[header["alg"]])


def new_dpop_key() -> str:
    """Generate a P-256 private key for DPoP, and return it as PEM."""
    return jwk.ECKey.generate_key("P-256").as_pem(private=True).decode()


def dpop_proof(pem: str, method: str, url: Url, nonce: str | None, access_token: str | None = None) -> str:
    """Return the `DPoP` header's value for one request. Pass the `access_token` if the request carries one."""
    key = _dpop_key(pem)
    claims = _fresh_claims() | {"htm": method, "htu": str(url.as_http())}
    if nonce:
        claims["nonce"] = nonce
    if access_token:
        claims["ath"] = urlsafe_b64encode(hashlib.sha256(access_token.encode()).digest()).decode()
    return jwt.encode({"typ": "dpop+jwt", "alg": "ES256", "jwk": key.as_dict(private=False)}, claims, key)


@functools.lru_cache(maxsize=4)
def _dpop_key(pem: str) -> jwk.ECKey:
    return jwk.ECKey.import_key(pem)


def _fresh_claims() -> JsonObject:
    return {"jti": secrets.token_urlsafe(16), "iat": int(time.time())}
