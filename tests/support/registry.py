"""A private package index for pip and npm, on loopback, that can require a login."""

import base64
import hashlib
import io
import json
import secrets
import ssl
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.needs import need_program


@dataclass
class SeenRequest:
    """A request that the index received."""

    method: str
    path: str
    headers: object

    @property
    def login(self):
        return self.headers["Authorization"]


class _Handler(BaseHTTPRequestHandler):
    """Serves `server.pages` (bytes, or a URL to redirect to). `server.logins` is keyed by path prefix."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.seen.append(seen := SeenRequest(self.command, self.path, self.headers))
        page = self.server.pages.get(self.path.replace("%2f", "/").replace("%2F", "/"))
        if any(self.path.startswith(start) and seen.login != it for start, it in self.server.logins.items()):
            status, body, headers = 401, b"", {"WWW-Authenticate": 'Basic realm="packages"'}
        elif isinstance(page, str):
            status, body, headers = 302, b"", {"Location": page}
        else:
            status, body, headers = 404 if page is None else 200, page or b"", {"Set-Cookie": "session=1"}
        self.send_response(status)
        kind = "application/json" if body.startswith(b"{") else "text/html"
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


def certificate(folder):
    """Make a certificate for loopback. Return a server's TLS context and the file that clients must trust."""
    key, public = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry"
    options = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-keyout", key, "-out", public]
    subprocess.run([need_program("openssl"), *request.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public, key)
    return context, public


@contextmanager
def serving(tls=None, host="127.0.0.1"):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.pages, server.logins, server.seen = {}, {}, []
        server.address = f"{host}:{server.server_port}"
        server.url = f"{'https' if tls else 'http'}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def protect(server):
    """Require a password for /pypi/ and a token for /npm/. Return the matching credentials setting."""
    password, token = f"{secrets.token_hex()}@/=", secrets.token_hex()
    basic = base64.b64encode(f"robot:{password}".encode()).decode()
    server.logins = {"/pypi/": f"Basic {basic}", "/npm/": f"Bearer {token}"}
    server.secrets = [password, basic, token]
    return f"{server.url}/pypi=robot:{password}\n{server.url}/npm/={token}\n"


def publish_wheel(index, storage, name, source):
    """Add a wheel to the index. Its download redirects to `storage`."""
    info, file = f"{name}-1.dist-info", f"{name}-1-py3-none-any.whl"
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(f"{name}.py", source)
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    link = f'<!DOCTYPE html><a href="/pypi/files/{file}">{file}</a>'
    index.pages[f"/pypi/simple/{name.replace('_', '-')}/"] = link.encode()
    index.pages[f"/pypi/files/{file}"] = f"{storage.url}/{file}"
    storage.pages[f"/{file}"] = data.getvalue()


def publish_npm(index, name, source):
    """Add an npm package to the index, and return its entry for a lock file."""
    manifest = {"name": name, "version": "1.0.0"}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for file, text in {"package.json": json.dumps(manifest), "index.js": source}.items():
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    path = f"/npm/{name}/-/{name.rpartition('/')[2]}-1.0.0.tgz"
    integrity = f"sha512-{base64.b64encode(hashlib.sha512(data.getvalue()).digest()).decode()}"
    version = manifest | {"dist": {"tarball": index.url + path, "integrity": integrity}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    index.pages |= {f"/npm/{name}": json.dumps(listing).encode(), path: data.getvalue()}
    return {"version": "1.0.0", "resolved": index.url + path, "integrity": integrity}
