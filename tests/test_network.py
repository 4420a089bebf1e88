import os
import ssl

import pytest

from pullwright.errors import UsageError
from pullwright.network import PROXY_VARIABLES, create_tls_context, proxy_for
from pullwright.settings import load_settings
from tests.support.corporate_proxy import CertificateAuthority

PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    for name in (*PROXY_VARIABLES, "NO_PROXY", "SSL_CERT_FILE"):
        monkeypatch.setenv(name, "")
        monkeypatch.setenv(name.lower(), "")


@pytest.mark.parametrize(
    ("entry", "direct", "proxied"),
    [
        ("corp.test", ["corp.test", "git.CORP.test:8443"], ["mycorp.test", "corp.test.other.test"]),
        (".corp.test", ["corp.test", "git.corp.test"], ["mycorp.test"]),
        ("a.test, *.corp.test", ["a.test", "git.corp.test"], ["b.test"]),
        ("corp.test:443", ["corp.test"], ["corp.test:8443"]),
        ("10.0.0.0/8,fd00::/8", ["10.1.2.3", "[fd00::1]"], ["11.0.0.1", "corp.test"]),
        ("::1 [::2]", ["[::1]:8443", "[::2]"], ["[::3]"]),
        ("*", ["corp.test", "10.1.2.3"], []),
        (",.,[,a:b,<local>", [], ["corp.test"]),
    ],
)
def test_no_proxy_exempts_matching_hosts(monkeypatch, entry, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", entry)
    routes = [proxy_for(f"https://{host}/path") for host in direct + proxied]
    assert routes == [None] * len(direct) + [PROXY] * len(proxied)


def test_a_proxy_needs_no_scheme_or_port_and_applies_to_its_own_url_scheme(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test")
    assert (proxy_for("https://a.test"), proxy_for("http://a.test")) == ("http://proxy.test:80", None)


@pytest.mark.parametrize("address", ["socks5://{}@p.test", "http://{}/x@p.test", "{}@p.test:port", "{}@"])
def test_a_bad_proxy_is_named_and_its_password_is_not(monkeypatch, address):
    monkeypatch.setenv("HTTPS_PROXY", address.format(":".join(["me", "12345678"])))
    with pytest.raises(UsageError, match="HTTPS_PROXY is not the address") as raised:
        proxy_for("https://a.test")
    assert "12345678" not in str(raised.value)
    assert any(secret.startswith("12345678") for secret in load_settings().secrets())


def test_the_environment_overrides_the_env_file_which_overrides_saved_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    (tmp_path / "given").write_text("https_proxy=file.test\nNO_PROXY=given.test\n")
    load_settings().saved_file.write_text("NO_PROXY=saved.test\nHTTP_PROXY=saved.test:1\n")
    child = load_settings(tmp_path / "given").environment()
    monkeypatch.setattr(os, "environ", child)
    urls = ["https://saved.test", "https://given.test", "http://a.test"]
    assert list(map(proxy_for, urls)) == [PROXY, None, "http://saved.test:1"]


def test_a_private_ca_adds_to_the_public_ones(monkeypatch, tmp_path):
    public = set(create_tls_context().get_ca_certs(binary_form=True))
    ours = CertificateAuthority(tmp_path).file
    monkeypatch.setenv("SSL_CERT_FILE", str(ours))
    assert len(public) > 20
    assert set(create_tls_context().get_ca_certs(binary_form=True)) == public | {
        ssl.PEM_cert_to_DER_cert(ours.read_text())
    }
