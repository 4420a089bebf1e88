"""Lets the proxy read setup's requests to some hosts, by ending their TLS with a throwaway CA."""

import contextlib
import ssl
import tempfile
from asyncio import StreamReader, StreamWriter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import h11
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pullwright.network import create_tls_context
from pullwright.network.transport import OutboundTransport
from pullwright.sandbox.base import MB

_MAX_UPLOAD_BYTES = MB
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class ClientConnection:
    """One connection from a package manager in the sandbox."""

    http: h11.Connection
    reader: StreamReader
    writer: StreamWriter

    async def next_request(self) -> tuple[h11.Request, bytes]:
        """Return the next request and its body. Raises EOFError when there is none."""
        request, body = None, bytearray()
        while True:
            match event := self.http.next_event():
                case h11.Request():
                    request = event
                case h11.Data() if len(body) + len(event.data) <= _MAX_UPLOAD_BYTES:
                    body += event.data
                case h11.EndOfMessage() if request:
                    return request, bytes(body)
                case h11.NEED_DATA:
                    self.http.receive_data(await self.reader.read(65536))
                case _:
                    raise EOFError

    async def send(self, *events: h11.Event) -> None:
        self.writer.write(b"".join(self.http.send(event) or b"" for event in events))
        await self.writer.drain()


class TlsInterception:
    """Stands in for some hosts towards the sandbox, and has a transport with which to reach real ones."""

    def __init__(self, purpose: str, hosts: Collection[str], certificates: str) -> None:
        """Create the CA, which blocks. `certificates` are those that the host's package managers trust."""
        ca_certificate, self._server_tls = _create_authority(f"Pullwright {purpose} CA", hosts)
        tls = create_tls_context()
        if certificates:
            tls.load_verify_locations(cadata=certificates)
        self.transport = OutboundTransport(tls)
        public = certificates or "".join(map(ssl.DER_cert_to_PEM_cert, tls.get_ca_certs(binary_form=True)))
        self.certificates = public + ca_certificate  # for the sandbox to trust

    async def serve(
        self,
        head: bytes | None,
        reader: StreamReader,
        writer: StreamWriter,
        answer: Callable[[ClientConnection, h11.Request, bytes], Awaitable[None]],
        *,
        use_tls: bool,
    ) -> None:
        """Pass one connection's requests to `answer`. `head` starts a plain one, and is None for a tunnel."""
        client = ClientConnection(h11.Connection(h11.SERVER), reader, writer)
        with contextlib.suppress(OSError, EOFError, h11.ProtocolError):
            if head:
                client.http.receive_data(head)
            else:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                if use_tls:
                    await writer.start_tls(self._server_tls)
            while True:
                await answer(client, *await client.next_request())
                client.http.start_next_cycle()  # raises unless the connection can be used again


def _create_authority(issuer: str, hosts: Collection[str]) -> tuple[str, ssl.SSLContext]:
    """Return a new CA's certificate, and a context that serves these hosts. The CA's key is never stored."""
    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    root = (
        _certificate_builder(issuer, issuer, signer, signer)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(signer, SHA256())
    )
    names = {*hosts, "localhost"}  # behind a proxy, npm looks for this name in place of an IP address
    leaf = (
        _certificate_builder("Pullwright gateway", issuer, key, signer)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, names)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(signer, SHA256())
    )
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # `ssl` loads a key from nowhere else
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        file.write(leaf.public_bytes(Encoding.PEM))
        file.flush()
        server.load_cert_chain(file.name)
    return root.public_bytes(Encoding.PEM).decode(), server


def _certificate_builder(
    subject: str, issuer: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        # Python 3.13 refuses a certificate without these two identifiers.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
