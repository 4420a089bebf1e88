"""Reads the proxy and CA settings that every outgoing connection shares.

Git, httpx and urllib each interpret NO_PROXY differently, so all of them are given the answer from here.
"""

import os
import re
import ssl
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from pullwright.errors import UsageError

PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
_DEFAULT_PORTS = {"http": 80, "https": 443}
# The CA bundles of Debian, Red Hat, SUSE and the BSDs. A Python that was built elsewhere looks in none.
_SYSTEM_CA_FILES = (
    Path("/etc/ssl/certs/ca-certificates.crt"),
    Path("/etc/pki/tls/certs/ca-bundle.crt"),
    Path("/etc/ssl/ca-bundle.pem"),
    Path("/etc/ssl/cert.pem"),
)


def proxy_for(url: str) -> str | None:
    """Return the URL of the proxy for a request, which may hold a login, or None to connect directly."""
    target = urlsplit(url)
    if target.scheme not in _DEFAULT_PORTS:
        return None
    variable = next(filter(_getenv, (f"{target.scheme.upper()}_PROXY", "ALL_PROXY")), None)
    exemptions = re.findall(r"[^,\s]+", _getenv("NO_PROXY"))
    if not variable or any(_matches_no_proxy(entry, target) for entry in exemptions):
        return None
    with suppress(ValueError):
        proxy = urlsplit(_proxy_url(variable))
        has_unescaped_login = "@" in proxy.path + proxy.query + proxy.fragment
        if proxy.scheme in _DEFAULT_PORTS and proxy.hostname and not has_unescaped_login:
            # With no port, git would try 1080.
            port = "" if proxy.port else f":{_DEFAULT_PORTS[proxy.scheme]}"
            return f"{proxy.scheme}://{proxy.netloc.removesuffix(':')}{port}"
    raise UsageError(
        f"{variable} is not the address of an HTTP proxy. Write it as http://HOST:PORT, with any login "
        "before the host, and / ? # in a password as %2F %3F %23."
    )


def has_proxy() -> bool:
    return any(map(_getenv, PROXY_VARIABLES))


def without_login(proxy: str) -> str:
    """Return a proxy's host and port, which are safe to show."""
    return urlsplit(proxy).netloc.rpartition("@")[2]


def proxy_passwords() -> list[str]:
    """Return each proxy password as written and as sent, for masking, even if its address is not valid."""
    forms: list[str] = []
    for name in PROXY_VARIABLES:
        login = _proxy_url(name).partition("://")[2].rpartition("@")[0]
        if password := login.partition(":")[2]:
            forms += {password, unquote(password), b64encode(unquote(login).encode()).decode()}
    return forms


def _getenv(name: str) -> str:
    return (os.environ.get(name.lower()) or os.environ.get(name, "")).strip()


def _proxy_url(name: str) -> str:
    value = _getenv(name)
    return value if "://" in value else f"http://{value}"


def _matches_no_proxy(entry: str, target: SplitResult) -> bool:
    """A name covers its subdomains, and may have a port. A range matches only a URL that has an address."""
    host = (target.hostname or "").rstrip(".")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with suppress(ValueError):
        listed = urlsplit(entry if "://" in entry else f"//{entry}")
        default_port = _DEFAULT_PORTS[target.scheme]
        if "/" not in listed.path.rstrip("/") and listed.port in (None, target.port or default_port):
            name = (listed.hostname or "").lstrip("*").strip(".")
            return entry == "*" or bool(name and f".{host}".endswith(f".{name}"))
    return False


def private_ca() -> Path | None:
    """Return the file that SSL_CERT_FILE names, unless that is only the system's own bundle."""
    named = os.environ.get("SSL_CERT_FILE")
    return Path(named) if named and Path(named) not in _SYSTEM_CA_FILES else None


def create_tls_context() -> ssl.SSLContext:
    """Return a TLS context that trusts the public CAs and any private one. This blocks.

    Both are needed, because a company's GitHub may be inside its network and its model outside.
    """
    import certifi

    public = next(filter(Path.is_file, _SYSTEM_CA_FILES), certifi.where())
    context = ssl.create_default_context(cafile=public, capath=os.environ.get("SSL_CERT_DIR") or None)
    # From Python 3.13 on, this refuses many companies' CAs for their form. Git and older Pythons take them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if path := private_ca():
        try:
            context.load_verify_locations(path)
        except ssl.SSLError:
            raise UsageError(
                f"SSL_CERT_FILE: {path} holds no PEM certificate. "
                "Convert a binary one with `openssl x509 -inform der`."
            ) from None
        except OSError as error:
            raise UsageError(
                f"SSL_CERT_FILE: cannot read {path} ({error.strerror}). Name a file that this user can read."
            ) from None
    return context
