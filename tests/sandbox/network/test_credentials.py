"""Which of setup's requests get a registry's credential, and what comes back."""

import json
import secrets

import pytest

from pullwright.errors import UsageError
from pullwright.masking import mask
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandRequest
from pullwright.sandbox.settings import SandboxSettings, parse_registries
from pullwright.settings import load_settings
from tests.support.needs import need_program
from tests.support.registry import certificate, protect, serving

CLIENT = """import json, urllib.error, urllib.request

for method, url, headers in json.load(open("requests.json")):
    try:
        answer = urllib.request.urlopen(urllib.request.Request(url, method=method, headers=headers))
        print(json.dumps([answer.status, answer.read().decode(), answer.headers["Set-Cookie"]]))
    except Exception as error:
        print(json.dumps([getattr(error, "code", "broken")]))
"""


@pytest.fixture
def request_from_setup(tree, no_host_proxy):
    """Makes requests from a setup command. Returns the answers, and the gateway's notes."""

    async def request_from_setup(setting, requests, hosts=()):
        need_program("bwrap", "bubblewrap")
        sandbox = await open_sandbox(
            SandboxSettings("bubblewrap", hosts, registries=parse_registries(setting))
        )
        (tree / "requests.json").write_text(json.dumps(requests))
        (tree / "client.py").write_text(CLIENT)
        result = await sandbox.run(CommandRequest(tree, "python3 client.py", network=True, only_hosts=[]))
        lines = result.output.splitlines()
        return [json.loads(line) for line in lines[: len(requests)]], "\n".join(lines[len(requests) :])

    return request_from_setup


@pytest.mark.parametrize(
    "secure", [pytest.param(True, marks=pytest.mark.heavy), False], ids=["https", "http"]
)
async def test_only_a_read_under_the_registrys_url_gets_the_credential(
    request_from_setup, tmp_path, monkeypatch, secure
):
    tls = None
    if secure:
        tls, ca_file = certificate(tmp_path)
        monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    with serving(tls, "localhost") as index, serving(tls) as other:
        setting, token = protect(index), index.secrets[-1]
        other.pages = {"/npm/file": b"stored"}
        index.pages = {
            "/npm/a": b"package",
            "/npm/away": f"{other.url}/npm/file",
            "/npm/aside": f"{index.url}/npm-admin",
            "/npm-admin": b"open",
            "/npm/whoami": f"token = {token}".encode(),
            "/npm/signed": f"{other.url}/npm/file?token={token}",
        }
        own = {"Authorization": "Bearer stand-in", "X-HTTP-Method-Override": "DELETE", "Host": "other.test"}
        requests = [
            ("GET", "/npm/a", own),
            ("HEAD", "/npm/a", {}),
            *((method, "/npm/a", {}) for method in ("PUT", "POST", "DELETE")),
            *(("GET", f"/npm/{page}", {}) for page in ("away", "aside", "whoami", "signed")),
        ]
        answers, notes = await request_from_setup(
            setting, [(m, index.url + path, h) for m, path, h in requests], [other.address]
        )

    assert answers == [
        [200, "package", None],
        [200, "", None],
        *[[401]] * 3,
        [200, "stored", "session=1"],
        [200, "open", "session=1"],
        ["broken"],
        [502],
    ]
    anonymous = [(seen.method, seen.path) for seen in index.seen if seen.login != f"Bearer {token}"]
    assert anonymous == [("PUT", "/npm/a"), ("POST", "/npm/a"), ("DELETE", "/npm/a"), ("GET", "/npm-admin")]
    assert [seen.login for seen in other.seen] == [None]
    first = index.seen[0].headers
    assert (first["Host"], first["X-HTTP-Method-Override"]) == (index.address, None)
    assert "answered 401 to PUT /npm/a. Only reads under a URL in PULLWRIGHT_REGISTRY_CREDENTIALS" in notes
    assert "its answer holds the credential" in notes and token not in notes


@pytest.mark.heavy
async def test_a_wrong_credential_and_an_unknown_certificate_are_named(request_from_setup, tmp_path):
    with serving() as index, serving(certificate(tmp_path)[0]) as unknown:
        protect(index)
        setting = f"{index.url}={secrets.token_hex()},{unknown.url}={secrets.token_hex()}"
        answers, notes = await request_from_setup(
            setting, [("GET", f"{each.url}/npm/a", {}) for each in (index, unknown)]
        )
    assert (answers, unknown.seen) == ([[401], [502]], [])
    assert "401 to GET /npm/a, which had the credential from PULLWRIGHT_REGISTRY_CREDENTIALS" in notes
    assert "certificate verify failed" in notes


def test_a_path_that_could_lead_out_of_the_registry_is_not_in_it():
    (registry,) = parse_registries("https://packages.test/npm=stand-in")
    inside = ["/npm", "/npm/@a%2fb", "/npm/a..b", "/npm/a?from=../b"]
    outside = [
        "/npmx",
        "/?/npm/",
        "/npm/../x",
        "/npm/%2e%2E%2fx",
        "/npm/%252e%252e/x",
        "/npm/..;/x",
        "/npm/..\\x",
    ]
    assert list(filter(registry.contains, inside + outside)) == inside


def test_the_setting_comes_from_a_file_and_each_form_of_a_credential_is_masked(monkeypatch, tmp_path):
    with serving() as index:
        (tmp_path / "registries").write_text(protect(index), newline="\r\n")
    monkeypatch.setenv("PULLWRIGHT_REGISTRY_CREDENTIALS_FILE", str(tmp_path / "registries"))
    settings = load_settings()
    given = settings.sandbox_settings(private=True)
    assert {each.path: each.authorization for each in given.registries} == index.logins
    assert mask(" ".join(index.secrets), settings.secrets()) == "[masked] [masked] [masked]"
    assert not any(secret in f"{settings!r} {given!r}" for secret in index.secrets)


@pytest.mark.parametrize(
    "entry",
    [
        "{}",
        "https://b.test",
        "b.test={}",
        "https://me:{}@b.test/simple",
        "https://b.test/?key={}",
        "https://b.test:{}=x",
        "https://b.test=me:x https://c.test={}",
        "https://a.test:443/={}",
    ],
)
def test_a_bad_entry_is_named_and_not_quoted(monkeypatch, entry):
    token = secrets.token_hex()
    monkeypatch.setenv("PULLWRIGHT_REGISTRY_CREDENTIALS", f"https://a.test={token},{entry.format(token)}")
    with pytest.raises(UsageError, match="PULLWRIGHT_REGISTRY_CREDENTIALS: entry 2") as error:
        load_settings()
    assert token not in str(error.value)
