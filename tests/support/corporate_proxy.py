"""A corporate proxy on loopback. It requires a login, intercepts TLS and signs with its own CA.

Its sites have names under .test that nothing else resolves, so any request that reaches one went through it.
"""

import base64
import datetime
import secrets
import select
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class CertificateAuthority:
    """A certificate authority. `file` is the certificate that clients must trust."""

    def __init__(self, folder):
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self.file = folder / "company-ca.pem"
        signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.file.write_bytes(self._sign("Company CA", self._key, x509.BasicConstraints(True, None), signs))

    def serving(self, *hosts):
        """Return a server's TLS context, valid for these host names and for loopback."""
        key, path = ec.generate_private_key(ec.SECP256R1()), self._folder / f"{secrets.token_hex(4)}.pem"
        names = x509.SubjectAlternativeName(
            [*map(x509.DNSName, hosts), x509.IPAddress(ip_address("127.0.0.1"))]
        )
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        path.write_bytes(self._sign("Server", key, names) + private)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        return context

    def _sign(self, subject, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("Company CA", subject))
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own, signer):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def forward(url):
    """Return a site that forwards each request to one of the test's own servers."""

    def site(request):
        with closing(HTTPConnection(urlsplit(url).netloc)) as server:
            server.request(request.command, request.path, request.body, dict(request.headers))
            answer = server.getresponse()
            return answer.status, dict(answer.getheaders()), answer.read()

    return site


class CorporateProxy(ThreadingHTTPServer):
    """The proxy server. It answers 403 for any host that is not in `sites`.

    `sites` maps a host to a function that takes a request and returns its status, headers and body. `seen`
    records "HOST METHOD PATH" for each request. With `secure`, the proxy itself is behind TLS.
    """

    request_queue_size = 128

    def __init__(self, authority, sites, secure=False):
        super().__init__(("127.0.0.1", 0), _ConnectHandler)
        self.sites, self.seen, self.tls = sites, [], authority.serving(*sites)
        if secure:
            self.socket = self.tls.wrap_socket(self.socket, server_side=True)
        self.password, self.address = f"{secrets.token_hex(8)}/@", f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if secure else 'http'}://staff:{quote(self.password, safe='')}@{self.address}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def saw(self, host, text):
        return any(line.startswith(f"{host} ") and text in line for line in self.seen)


class _Handler(BaseHTTPRequestHandler):
    def answer(self, status, headers, body=b""):
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _ConnectHandler(_Handler):
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        login = base64.b64encode(f"staff:{self.server.password}".encode()).decode()
        if self.headers["Proxy-Authorization"] != f"Basic {login}":
            self.answer(407, {"Proxy-Authenticate": 'Basic realm="company"'})
        elif self.path.rpartition(":")[0] not in self.server.sites:
            self.answer(403, {})
        else:
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            # The client hangs up if it does not trust the certificate.
            with suppress(OSError), ThreadPoolExecutor(1) as thread:
                near, far = socket.socketpair()  # `ssl` cannot put one of its sockets inside another
                thread.submit(self._serve_inside, near)
                with far:
                    _relay(self.connection, far)

    def _serve_inside(self, end):
        with end, self.server.tls.wrap_socket(end, server_side=True) as inner:
            _TunnelHandler(inner, self.client_address, self.server)


def _relay(one, other):
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (other if source is one else one).sendall(data)


class _TunnelHandler(_Handler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.seen.append(f"{self.headers['Host']} {self.command} {self.path}")
        self.answer(*self.server.sites[self.headers["Host"]](self))

    do_POST = do_PATCH = do_PUT = do_DELETE = do_GET
