"""Setup's network: the filter, and the package indexes that it takes from the host's tools."""

import io
import json
import os
import secrets
import ssl
import subprocess
import zipfile

import pytest

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.network.gateway import find_indexes
from pullwright.sandbox.settings import SandboxSettings
from tests.support.needs import need_program
from tests.support.repos import write


def fetch(url):
    return f"python -c \"import urllib.request as r; print(r.urlopen('{url}').read().decode())\""


async def test_only_setup_has_network_and_a_refused_host_is_named(prepare, tree, serve):
    listed, other = serve({"/": b"hello"}), serve({"/": b"private"})
    sandbox = await open_sandbox(SandboxSettings("auto", [listed.address]))
    environment = await prepare({}, sandbox, setup=f"{fetch(listed.url)}\n{fetch(other.url)} 2>/dev/null")
    assert not environment.setup.ok
    assert environment.setup.output.startswith("hello\n")
    assert f"refused {other.address}" in environment.setup.output
    assert "PULLWRIGHT_SANDBOX_HOSTS" in environment.setup.output
    assert not (await environment.run(tree, fetch(listed.url))).ok
    assert (len(listed.requests), other.requests) == (1, [])


def wheel():
    files = {
        "tiny.py": "ANSWER = 42",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def private_ca(folder):
    """A server's TLS context, and a file with its certificate and its key."""
    key, certificate, both = folder / "key.pem", folder / "certificate.pem", folder / "both.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need_program("openssl"), *request.split(), *options], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(both)
    return context, both


@pytest.mark.heavy
async def test_pip_installs_from_the_hosts_index_with_its_ca_and_without_its_password(
    prepare, tree, serve, host_config
):
    tls, ca_file = private_ca(host_config)
    downloads = serve({"/tiny-1-py3-none-any.whl": wheel()}, tls)
    link = f'<!DOCTYPE html><a href="{downloads.url}/{{0}}-1-py3-none-any.whl">{{0}}</a>'
    index = serve({f"/simple/{name}/": link.format(name).encode() for name in ("pip", "tiny")}, tls)
    password = secrets.token_hex()
    settings = f"[global]\nindex-url = https://me:{password}@{index.address}/simple\ncert = {ca_file}\n"
    write(host_config, {"pip.conf": settings})
    setup = "pip install tiny; env; cat /pullwright/network/npmrc; echo keys: $(grep -c KEY- $SSL_CERT_FILE)"
    environment = await prepare({}, await open_sandbox(SandboxSettings()), setup=setup)
    assert environment.setup.ok, environment.setup.output
    assert password not in environment.setup.output
    assert "keys: 0" in environment.setup.output
    assert not any("Authorization" in headers for _, headers in index.requests)
    assert (await environment.run(tree, "python -c 'import tiny; print(tiny.ANSWER)'")).output == "42\n"


async def test_indexes_come_from_each_tools_files_and_variables(host_config, monkeypatch):
    need_program("npm")
    token = secrets.token_hex()
    files = {
        "pip.conf": "[install]\nextra-index-url =\n  https://extra.test/a\n  file:///wheels\n",
        "uv.toml": f'[[index]]\nurl = "https://{token}@uv.test/simple?key={token}"\ndefault = true\n',
        "npmrc": f"registry=https://npm.test/r\n@org:registry=https://org.test\n//npm.test/r/:_authToken={token}\n",
    }
    write(host_config, files)
    monkeypatch.setenv("UV_INDEX", "named=http://named.test:8080/s")
    indexes = await find_indexes()
    assert indexes.python == ["https://uv.test/simple/", "https://extra.test/a/", "http://named.test:8080/s/"]
    assert indexes.npm == {"registry": "https://npm.test/r/", "@org:registry": "https://org.test/"}


async def test_with_no_settings_the_tools_name_their_defaults(host_config, monkeypatch):
    need_program("npm")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    indexes = await find_indexes()
    [python] = indexes.python
    assert python.startswith("https://") and python.endswith("/simple/")
    assert indexes.npm["registry"].startswith("https://")


async def test_a_change_to_the_tools_settings_is_seen(host_config):
    need_program("npm")
    for url in ("https://one.test/", "https://two.test/"):
        write(host_config, {"pip.conf": f"[global]\nindex-url = {url}\n", "npmrc": f"registry={url}\n"})
        found = await find_indexes()
        assert (found.python[0], found.npm["registry"]) == (url, url)


async def test_a_switch_of_npm_behind_a_version_managers_shim_is_seen(host_config, monkeypatch):
    write(host_config, {"bin/npm": f"#!/bin/sh\ncat {host_config}/chosen\n"})
    (host_config / "bin/npm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{host_config}/bin:{os.environ['PATH']}")
    for release in ("one", "two"):
        files = {"userconfig": f"{host_config}/npmrc", "globalconfig": f"{host_config}/{release}/etc/npmrc"}
        write(host_config, {"chosen": json.dumps({"registry": f"https://{release}.test/", **files})})
        assert (await find_indexes()).npm == {"registry": f"https://{release}.test/"}
