"""TLS for outgoing connections: which certificates we trust, the stream, and the wording of failures.

We trust the operating system's certificate authorities, plus those in `SSL_CERT_FILE`.

The stream is Trio's `SSLStream` with two changes, made by wrapping the context and the transport that it is given:

- The handshake's steps run in a thread. On Windows and macOS the last step asks the system to verify the
  certificate, and the system may take seconds to fetch an issuer or a revocation list.
- One read returns many TLS records. Trio alone returns one record, 16 KiB at most, for each two trips through the
  scheduler, which makes a large download several times slower.
"""

import contextlib
import functools
import os
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import attrs
import trio

from ..errors import TlsError

_RECORD_BYTES = 16 * 1024
_RECEIVE_BYTES = 512 * 1024
# Slow certificate checks must not use up the threads that files, stdin and stdout need.
_HANDSHAKE_THREADS = trio.CapacityLimiter(8)
T = TypeVar("T")

# Python builds from uv and conda do not know where each distribution keeps its bundle.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# The alerts of a server that wants a client certificate, or a different one. Under TLS 1.3 they come after the
# handshake.
_CERTIFICATE_ALERTS = (
    "CERTIFICATE_REQUIRED",
    "BAD_CERTIFICATE",
    "UNKNOWN_CA",
    "CERTIFICATE_UNKNOWN",
    "CERTIFICATE_EXPIRED",
)
CERTIFICATE_ADVICE = "If it wants a client certificate, pass --tls-cert and --tls-key."


async def open_tls_stream(transport: trio.abc.Stream, context: ssl.SSLContext, host: str) -> trio.SSLStream[Any]:
    """Run the TLS handshake over `transport`, and return the encrypted stream.

    As in Trio, a failure raises `BrokenResourceError` with the `SSLError` as its cause.
    """
    wrapped = _Context(context)
    greedy = cast(trio.abc.Stream, _GreedyTransport(transport))
    # The stream is created in a thread too, because truststore makes that wait for any check that is under way.
    stream = await _in_thread(
        lambda: trio.SSLStream(greedy, cast(Any, wrapped), server_hostname=host, https_compatible=True)
    )
    await wrapped.session.shake_hands(transport)
    await stream.do_handshake()
    return stream


def ended_without_alert(stream: trio.abc.Stream) -> bool:
    """Return True if this is a TLS stream whose connection ended without a `close_notify` alert.

    After that alert nothing more is read from the transport, not even its EOF. So having read EOF means no alert
    came.
    """
    return isinstance(stream, trio.SSLStream) and stream.transport_stream.has_ended


async def _in_thread(work: Callable[[], T]) -> T:
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=_HANDSHAKE_THREADS)


class _Wrapper:
    """Forwards every attribute that a subclass does not override to the wrapped object."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _GreedyTransport(_Wrapper):
    """The stream beneath TLS. It reads in large blocks, and records whether it has reached EOF."""

    has_ended = False

    async def receive_some(self, max_bytes: int | None = None) -> Any:
        """Read up to 512 KiB by default. Trio's TLS stream passes no size, and its sockets then give only 64 KiB."""
        data = await self._inner.receive_some(max_bytes or _RECEIVE_BYTES)
        self.has_ended = not data
        return data


class _Context(_Wrapper):
    """An `SSLContext` that hands Trio a `_Session` in place of the plain `SSLObject`."""

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, **options: Any) -> "_Session":
        self.session = _Session(self._inner.wrap_bio(incoming, outgoing, **options), incoming, outgoing)
        return self.session


class _Session(_Wrapper):
    """An `SSLObject` that runs its handshake in a thread, and decrypts many records in one read."""

    def __init__(self, inner: ssl.SSLObject, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO) -> None:
        super().__init__(inner)
        self._incoming = incoming
        self._outgoing = outgoing

    async def shake_hands(self, transport: trio.abc.Stream) -> None:
        """Run the handshake, each step in a thread. Our last message is left for Trio's own handshake to send."""
        while not await _in_thread(self._take_handshake_step):
            if self._outgoing.pending:
                await transport.send_all(self._outgoing.read())
            if data := await transport.receive_some():
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    def _take_handshake_step(self) -> bool:
        """Advance the handshake. Return True once it is complete and the certificate is trusted. This blocks."""
        try:
            self._inner.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError as error:
            raise trio.BrokenResourceError from error
        return True

    def do_handshake(self) -> None:
        """Do nothing. Trio calls this after `shake_hands`, and forwarding it would verify the certificate again."""

    def read(self, max_bytes: int) -> bytes:
        """Decrypt the whole records that have arrived, up to `max_bytes`.

        Only the first record's read may raise `SSLWantReadError`, which makes Trio wait for more data.
        """
        records = [self._inner.read(min(max_bytes, _RECORD_BYTES))]
        room = max_bytes - len(records[-1])
        with contextlib.suppress(ssl.SSLWantReadError):
            while room and records[-1] and self._incoming.pending:
                records.append(self._inner.read(min(room, _RECORD_BYTES)))
                room -= len(records[-1])
        return b"".join(records)


@attrs.frozen
class ClientCertificate:
    """The PEM files for mutual TLS, from `--tls-cert` and `--tls-key`."""

    certificate: Path
    # None if the key is in the certificate's file.
    key: Path | None


@functools.cache
def trust_context(ours: ClientCertificate | None = None) -> ssl.SSLContext:
    """Return the cached `SSLContext` that presents the client certificate `ours`, if any. The first call blocks."""
    context: ssl.SSLContext
    system_bundle = None
    if sys.platform == "darwin" or sys.platform == "win32":
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        # On other systems truststore would only load the same bundle, and reload it for each connection.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        system_bundle = _find_system_bundle()
        system_folder = ssl.get_default_verify_paths().capath
        if system_bundle or system_folder:
            context.load_verify_locations(system_bundle, system_folder)
    users_bundle = os.environ.get("SSL_CERT_FILE", "").strip()
    if users_bundle and users_bundle != system_bundle:
        _load_users_bundle(context, users_bundle)
    if ours is not None:
        _load_client_certificate(context, ours)
    return context


def _load_client_certificate(context: ssl.SSLContext, ours: ClientCertificate) -> None:
    try:
        # Without a password, OpenSSL would ask for one on the client's stdin.
        context.load_cert_chain(ours.certificate, ours.key, password="")
    except OSError as error:
        reason = error.strerror
        if isinstance(error, ssl.SSLError):
            reason = "they must be PEM files that belong together, and the key must not be encrypted"
        raise TlsError(f"Cannot use --tls-cert {ours.certificate} and its key: {reason}.") from error


def check_for_certificate_alert(cause: BaseException | None, authority: str) -> None:
    """Raise `TlsError` if `cause` is the server's alert about a missing or rejected client certificate.

    Such a server has read no request, so the failure counts as not delivered.
    """
    reason = str(getattr(cause, "reason", ""))
    if isinstance(cause, ssl.SSLError) and "ALERT" in reason and reason.endswith(_CERTIFICATE_ALERTS):
        raise TlsError(
            f"{authority} wants a client certificate that it trusts ({reason}). Pass one with --tls-cert and --tls-key."
        )


def _find_system_bundle() -> str | None:
    for path in SYSTEM_BUNDLES:
        if Path(path).is_file():
            return path
    return None


def _load_users_bundle(context: ssl.SSLContext, path: str) -> None:
    try:
        context.load_verify_locations(Path(path).expanduser())
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise TlsError(f"Cannot use SSL_CERT_FILE={path}: {reason}. Fix or unset it.") from error


def explain_handshake_failure(cause: BaseException | None, authority: str) -> str:
    """Return a message for the user that says why the handshake failed, and what to try."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        problem = str(cause.verify_message).rstrip(".")
        return (
            f"The certificate of {authority} is not trusted: {problem}. "
            "If a private authority signed it, set SSL_CERT_FILE to that authority's PEM file."
        )
    check_for_certificate_alert(cause, authority)
    reason = getattr(cause, "reason", None) or "the connection was closed"
    return f"TLS with {authority} failed ({reason}). Check that this port serves https. {CERTIFICATE_ADVICE}"
