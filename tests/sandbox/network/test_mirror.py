"""Lock files that name the public indexes are installed from the operator's mirror, and stay as they are."""

import asyncio
import base64
import hashlib
import io
import json
import secrets
import subprocess
import sys
import tarfile
import zipfile

import pytest

from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.base import CommandRequest
from pullwright.sandbox.network import simple_index
from pullwright.sandbox.network.mirror import NPM_REGISTRY_HOST, PYTHON_INDEX_HOST, MirrorRoutes
from pullwright.sandbox.settings import SandboxSettings, parse_registries
from tests.support.needs import need_program
from tests.support.repos import write

INDEX = f"https://{PYTHON_INDEX_HOST}/simple"
FILES = "https://files.test"  # stands for the public index's download server


def wheel(name):
    files = {
        f"{name}.py": "ANSWER = 42",
        f"{name}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{name}-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{name}-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return data.getvalue()


def tarball(name):
    files = {"package.json": json.dumps({"name": name, "version": "1.0.0"}), "index.js": "console.log(42)"}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def integrity(data):
    return f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}"


def public_path(filename, data):
    digest = hashlib.blake2b(data, digest_size=32).hexdigest()
    return f"/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/{filename}"


WHEEL, TARBALL = wheel("tiny"), tarball("tiny")
WHEEL_NAME = "tiny-1-py3-none-any.whl"
WHEEL_URL = FILES + public_path(WHEEL_NAME, WHEEL)
TARBALL_URL = f"https://{NPM_REGISTRY_HOST}/tiny/-/tiny-1.0.0.tgz"


class Mirror:
    """A mirror on loopback that has only what a test adds, and only in HTML. The host's tools use it."""

    def __init__(self, server, folder):
        class Handler(server.RequestHandlerClass):
            def do_HEAD(self):
                self.send_response(200 if self.path in server.pages else 404)
                self.end_headers()

        self.server, self.folder, server.RequestHandlerClass = server, folder, Handler
        self.add_wheel(WHEEL_NAME, WHEEL)
        self.add_tarball("tiny", "1.0.0", TARBALL)

    def select(self):
        settings = {
            "pip.conf": f"[global]\nindex-url = {self.server.url}/python/simple\n",
            "npmrc": f"registry={self.server.url}/npm/\n",
        }
        write(self.folder, settings)

    def add_wheel(self, filename, data):
        path, page = (
            public_path(filename, data),
            f"/python/simple/{next(simple_index.project_names(filename))}/",
        )
        self.server.pages[f"/python{path}"] = data
        self.server.pages[page] = f'<a href="../..{path}#sha256={sha256(data)}">{filename}</a>'.encode()

    def add_tarball(self, name, version, data, **manifest):
        path = f"/npm/{name}/-/{name}-{version}.tgz"
        download = {"tarball": self.server.url + path, "integrity": integrity(data)}
        release = {**manifest, "name": name, "version": version, "dist": download}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: release}}
        self.server.pages.update({path: data, f"/npm/{name}": json.dumps(listing).encode()})

    def add_python_program(self, name):
        download = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--quiet",
            "--dest",
            self.folder / "wheels",
            name,
        ]
        subprocess.run(download, check=True)
        for file in (self.folder / "wheels").iterdir():
            self.add_wheel(file.name, file.read_bytes())

    def add_node_program(self, package):
        pack = [need_program("npm"), "pack", "--silent", f"--cache={self.folder}/cache", package]
        file = self.folder / subprocess.check_output(pack, cwd=self.folder, text=True).strip()
        with tarfile.open(file) as archive:
            manifest = json.load(archive.extractfile("package/package.json"))
        self.add_tarball(manifest["name"], manifest["version"], file.read_bytes(), bin=manifest["bin"])

    def has_served(self, filename):
        return any(path.endswith(filename) for path, _ in self.server.requests)


@pytest.fixture
def mirror(serve, host_config):
    return Mirror(serve({}), host_config)


@pytest.fixture
def install(mirror, prepare):
    async def install(files, **config):
        mirror.select()
        return await prepare(files, await open_sandbox(SandboxSettings()), **config)

    return install


async def fetch_all(sandbox, tree, *urls, **options):
    """Return the status and the size of each URL's answer, as setup gets them."""
    script = (
        "import sys, urllib.request as r\nfor url in sys.argv[1:]:\n"
        "    try: print(200, len(r.urlopen(url).read()))\n"
        "    except OSError as error: print(getattr(error, 'code', 0))"
    )
    write(tree, {"fetch.py": script, "requirements.txt": f"tiny @ {WHEEL_URL}\n"})
    return await sandbox.run(
        CommandRequest(tree, f"python3 fetch.py {' '.join(urls)}", network=True, **options)
    )


async def test_the_public_addresses_lead_to_the_mirror_and_a_missing_file_is_named(mirror, tree):
    need_program("npm")
    mirror.select()
    sandbox, missing = await open_sandbox(SandboxSettings()), WHEEL_URL.replace("tiny-1", "tiny-2")
    result = await fetch_all(sandbox, tree, WHEEL_URL, TARBALL_URL, missing)
    assert result.output.splitlines()[:3] == [f"200 {len(WHEEL)}", f"200 {len(TARBALL)}", "404"]
    assert "the package mirror does not have 'tiny-2-py3-none-any.whl'" in result.output
    assert result.hosts == [mirror.server.address]

    # A change reaches the mirror only if the base's setup did.
    assert (await fetch_all(sandbox, tree, WHEEL_URL, only_hosts=result.hosts)).output.startswith("200")
    assert "refused files.test" in (await fetch_all(sandbox, tree, WHEEL_URL, only_hosts=[])).output


async def test_a_link_from_the_mirror_back_to_the_public_server_is_no_loop(mirror, tree):
    mirror.select()
    mirror.server.pages["/python/simple/tiny/"] = f'<a href="{WHEEL_URL}">tiny</a>'.encode()
    result = await fetch_all(await open_sandbox(SandboxSettings()), tree, WHEEL_URL)
    assert "refused files.test:443: it is not an allowed host" in result.output


async def test_a_mirror_that_needs_a_login_gets_the_operators(mirror, tree):
    mirror.select()
    token = secrets.token_hex()
    registries = parse_registries(f"{mirror.server.url}/python/={token}")
    result = await fetch_all(await open_sandbox(SandboxSettings(registries=registries)), tree, WHEEL_URL)
    assert result.output == f"200 {len(WHEEL)}\n"
    logins = [
        headers.get("Authorization") or headers.get("authorization")
        for path, headers in mirror.server.requests
        if "tiny" in path
    ]
    assert logins == [f"Bearer {token}"] * 2


def test_nothing_is_redirected_on_a_host_that_uses_the_public_indexes(tree):
    npm = {"registry": f"https://{NPM_REGISTRY_HOST}/", "@org:registry": "https://own.test/"}
    assert MirrorRoutes.find(tree, ["https://own.test/simple/", f"{INDEX}/"], npm) is None


@pytest.mark.parametrize("index, is_hidden", [(INDEX, True), ("https://own.test/simple", False)])
def test_uv_is_told_of_the_mirror_only_if_its_lock_file_names_it(tree, index, is_hidden):
    write(tree, {"uv.lock": f'source = {{ registry = "{index}" }}'})
    assert MirrorRoutes.find(tree, ["https://own.test/simple/"], {}).hide_from_uv is is_hidden


def test_a_page_gives_the_same_files_in_html_and_in_json():
    link = (
        '<a href="//me:pw@cdn.test/a_b-1.0.tar.gz#sha256=00" data-requires-python="&gt;=3" data-yanked>x</a>'
    )
    file = {
        "filename": "a_b-1.0.tar.gz",
        "url": "https://cdn.test/a_b-1.0.tar.gz",
        "hashes": {"sha256": "00"},
    }
    file |= {"requires-python": ">=3", "yanked": True}
    for text in (f'<a href="..">up</a>{link}', json.dumps({"files": [file]})):
        assert simple_index.parse_page("https://own.test/simple/a-b/", text) == [file]
    assert simple_index.release_page("a-b", "1.0.0", [file])["urls"][0]["filename"] == file["filename"]
    assert simple_index.release_page("a-b", "1.0.1", [file]) is None
    with pytest.raises(ValueError):
        simple_index.parse_page("https://own.test/", '{"files": [1]}')


PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["tiny"]\n'
UV_LOCK = f"""version = 1
revision = 3
requires-python = ">=3.9"

[[package]]
name = "app"
version = "1"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "tiny" }},
]

[package.metadata]
requires-dist = [{{ name = "tiny" }}]

[[package]]
name = "tiny"
version = "1"
source = {{ registry = "{INDEX}" }}
wheels = [
    {{ url = "{WHEEL_URL}", hash = "sha256:{sha256(WHEEL)}" }},
]
"""
PYLOCK = f"""lock-version = "1.0"
created-by = "test"

[[packages]]
name = "tiny"
version = "1"
index = "{INDEX}"
wheels = [{{ url = "{WHEEL_URL}", hashes = {{ sha256 = "{sha256(WHEEL)}" }} }}]
"""


@pytest.mark.heavy
async def test_uv_installs_checks_and_updates_a_public_lock_file(mirror, install, tree):
    await asyncio.to_thread(mirror.add_python_program, "uv")
    mirror.add_wheel("other-1-py3-none-any.whl", wheel("other"))
    files = {
        "pyproject.toml": PYPROJECT,
        "uv.lock": UV_LOCK,
        "pylock.toml": PYLOCK,
        "bad/pylock.toml": PYLOCK.replace(sha256(WHEEL), "0" * 64),
        "hashed.txt": f"--index-url {INDEX}\ntiny==1 --hash=sha256:{sha256(WHEEL)}\n",
    }
    setup = """export UV_NO_CACHE=1
        uv sync --frozen --inexact
        uv sync --locked --inexact --reinstall
        uv pip install --reinstall -r pylock.toml
        pip install --force-reinstall --require-hashes -r hashed.txt
        uv pip install --reinstall -r bad/pylock.toml || true
        mkdir new && cp pyproject.toml uv.lock new && cd new && uv add --no-sync other"""
    environment = await install(files, setup=setup)
    assert environment.setup.ok, environment.setup.output
    assert environment.setup.output.count("Hash mismatch") == 1
    assert sum(path.endswith(WHEEL_NAME) for path, _ in mirror.server.requests) >= 5
    assert (tree / "uv.lock").read_text() == UV_LOCK
    updated = (tree / "new/uv.lock").read_text()
    assert FILES + public_path("other-1-py3-none-any.whl", wheel("other")) in updated
    assert mirror.server.address not in updated


@pytest.mark.heavy
@pytest.mark.thorough
async def test_poetry_locks_and_installs(mirror, install, tree):
    await asyncio.to_thread(mirror.add_python_program, "poetry")
    environment = await install({"pyproject.toml": f"{PYPROJECT}[tool.poetry]\n"})
    assert environment.setup.ok, environment.setup.output
    assert (await environment.run(tree, "python -c 'import tiny; print(tiny.ANSWER)'")).output == "42\n"
    lock = (tree / "poetry.lock").read_text()
    assert sha256(WHEEL) in lock and mirror.server.address not in lock


NPM_PACKAGES = {
    "": {"dependencies": {"tiny": "1.0.0"}},
    "node_modules/tiny": {"version": "1.0.0", "resolved": TARBALL_URL, "integrity": integrity(TARBALL)},
}
NODE_LOCKS = {
    "yarn.lock": f'tiny@1.0.0:\n  version "1.0.0"\n  resolved "{TARBALL_URL}"\n'
    f"  integrity {integrity(TARBALL)}\n",
    "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": NPM_PACKAGES}),
    "pnpm-lock.yaml": (
        "lockfileVersion: '9.0'\nsettings: {autoInstallPeers: true, excludeLinksFromLockfile: false}\n"
        "importers:\n  .:\n    dependencies:\n      tiny: {specifier: 1.0.0, version: 1.0.0}\n"
        "packages:\n  tiny@1.0.0:\n"
        f"    resolution: {{integrity: {integrity(TARBALL)}, tarball: {TARBALL_URL}}}\n"
        "snapshots:\n  tiny@1.0.0: {}\n"
    ),
}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "lock, program",
    [
        ("yarn.lock", "yarn@1"),
        pytest.param("package-lock.json", None, marks=pytest.mark.thorough),
        pytest.param("pnpm-lock.yaml", "pnpm@10", marks=pytest.mark.thorough),
    ],
)
async def test_a_node_lock_file_is_installed_from_the_mirror(mirror, install, tree, lock, program):
    if program:
        await asyncio.to_thread(mirror.add_node_program, program)
    environment = await install({"package.json": json.dumps(NPM_PACKAGES[""]), lock: NODE_LOCKS[lock]})
    assert environment.setup.ok, environment.setup.output
    assert mirror.has_served("tiny-1.0.0.tgz")
    assert (await environment.run(tree, "node -e 'require(\"tiny\")'")).output == "42\n"
    assert (tree / lock).read_text() == NODE_LOCKS[lock]


@pytest.mark.parametrize(("address", "is_cache"), [("10.0.0.1", True), ("93.184.216.34", False)])
def test_a_cache_in_the_public_registrys_name_serves_yarns_addresses(tree, monkeypatch, address, is_cache):
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (address, 0))])
    registry, alias = f"https://{NPM_REGISTRY_HOST}/", "nodejs.org"  # stands for any other allowed host
    write(tree, {"yarn.lock": f'tiny@1:\n  resolved "https://{alias}/tiny/-/tiny-1.tgz"\n'})
    routes = MirrorRoutes.find(tree, [], {"registry": registry})
    assert (routes and routes.mirror_by_host[alias]) == (registry if is_cache else None)
