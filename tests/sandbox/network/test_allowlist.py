"""Which hosts a lock file, or the config, adds to those that setup may reach."""

import json

import pytest
from packageurl.contrib.purl2url import get_download_url

from pullwright.config.loader import parse_config
from pullwright.network.addresses import Endpoint
from pullwright.sandbox.network.allowlist import DEFAULT_HOSTS, hosts_in_lock_file

FILES, OTHER = "https://files.test", "https://other.test"
NPM = {"resolved": f"{FILES}/a.tgz", "funding": {"url": OTHER}, "deprecated": f"{OTHER} has a successor"}
LOCKS = [
    ("package-lock.json", json.dumps({"packages": {"node_modules/a": NPM}})),
    ("web/npm-shrinkwrap.json", json.dumps({"dependencies": {"a": {"version": f"git+{FILES}/a.git#1"}}})),
    ("yarn.lock", f'# {OTHER}\na@1:\r\n  resolved "{FILES}/a.tgz#1"\r\n'),
    ("yarn.lock", '"a@1":\n  resolution: "a@npm:1::__archiveUrl=https%3A%2F%2Ffiles.test%2Fa.tgz"\n'),
    ("yarn.lock", f'"@s/a@1":\n  resolution: "@s/a@{FILES}/a.git#commit=1"\n'),
    (
        "pnpm-lock.yaml",
        f"  a:\n    resolution: {{integrity: x, tarball: {FILES}/a}}\n    deprecated: {OTHER}\n",
    ),
    ("bun.lock", f'{{\n    "a": ["a@1.0.0", "{FILES}/a.tgz", {{}}, "sha512-x"],\n}}'),
    ("uv.lock", f'source = {{ registry = "{FILES}/simple" }}\nwheels = [\n  {{ url = "{FILES}/a.whl" }},\n]'),
    ("poetry.lock", f'description = "See {OTHER}"\n[package.source]\nurl = "{FILES}/simple"\n'),
    ("pylock.dev.toml", f"[[packages]]\nindex = '{FILES}/simple'\n"),
    ("Pipfile.lock", json.dumps({"_meta": {"sources": [{"url": "https://${USER}:${WORD}@files.test/s"}]}})),
    ("requirements/dev.txt", f"--extra-index-url {FILES}\n-i https://${{HOST}}/s\na==1  # {OTHER}\n"),
    ("Cargo.lock", f'[[package]]\nsource = "sparse+{FILES}/index/"\n'),
    ("Gemfile.lock", f"GEM\n  remote: {FILES}/\n"),
    ("composer.lock", json.dumps({"packages": [{"dist": {"url": FILES}, "funding": [{"url": OTHER}]}]})),
    ("deno.lock", json.dumps({"remote": {f"{FILES}/a.ts": "1"}})),
]


@pytest.mark.parametrize(("path", "text"), LOCKS, ids=[path for path, _ in LOCKS])
def test_only_the_hosts_that_packages_come_from_count(path, text):
    assert hosts_in_lock_file(path, text) == {"files.test:443"}


def test_go_modules_name_their_hosts_and_need_the_proxys_storage():
    hosts = hosts_in_lock_file(
        "go.sum", "files.test/team/a v1.0.0 h1:x=\nfiles.test/team/a v1.0.0/go.mod h1:y=\n"
    )
    assert hosts == {"files.test:443", "storage.googleapis.com:443"}


@pytest.mark.parametrize(
    ("path", "text"),
    [("README.md", FILES), ("package-lock.json", "<<<<<<< " + FILES), ("package-lock.json", "[" * 100_000)],
    ids=["other", "broken", "deep"],
)
def test_another_file_or_a_broken_lock_file_allows_no_host(path, text):
    assert hosts_in_lock_file(path, text) == set()


def setup_hosts(written):
    return parse_config(f"agent:\n  setup_hosts: {written}\n".encode(), "c.yml")


@pytest.mark.parametrize(
    "written", ["[a.test, 'b.test:443']", "A.test, b.test:443", "|\n    a.test.\n    https://b.test/files/"]
)
def test_setup_hosts_are_read_from_a_list_a_line_or_a_block(written):
    assert setup_hosts(written).config.agent.setup_hosts == ["a.test", "b.test:443"]


@pytest.mark.parametrize(
    "host",
    ["*", "*.a.test", "a b.test", "localhost", "nexus", "db.internal", "10.0.0.1", "127.1", "[::1]:80"],
)
def test_setup_hosts_are_public_and_have_no_wildcard(host):
    (error,) = setup_hosts(f"[a.test, '{host}']").errors
    assert error.startswith("c.yml, line 2: agent.setup_hosts.1: should be")


@pytest.mark.parametrize(
    ("package", "with_subdomains"),
    [("npm/a", False), ("maven/a/b", False), ("cargo/a", True), ("gem/a", True)],
)
def test_a_public_registry_is_allowed_by_default_and_a_look_alike_is_not(package, with_subdomains):
    host = Endpoint.parse(get_download_url(f"pkg:{package}@1.0")).host
    targets = [f"{host}:443", f"static.{host}:443", f"{host}:22", f"not{host}:443", f"{host}.example.com:443"]
    allowed = [any(each.covers(Endpoint.parse(target)) for each in DEFAULT_HOSTS) for target in targets]
    assert allowed == [True, with_subdomains, False, False, False]
