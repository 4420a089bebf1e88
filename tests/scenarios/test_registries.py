"""Real pip and npm install from a private index, whose credentials only the gateway has."""

import json

import pytest

from app.demo import installed_app
from pullwright.settings import Settings
from tests.review.support import reproduction_reply
from tests.scenarios.agent import CONFIG, prepare
from tests.scenarios.conftest import App
from tests.support.calculator import finding, finish, reviewed
from tests.support.model_server import ModelServer, call, calls, text_of
from tests.support.needs import need_program
from tests.support.registry import certificate, protect, publish_npm, publish_wheel, serving
from tests.support.repos import commit

pytestmark = pytest.mark.heavy

PRICE = "from acme_rates import VAT\n\n\ndef gross(net):\n    return net + VAT\n"
TEST = """import unittest

from price import gross


class T(unittest.TestCase):
    def test_shown(self):
        self.assertEqual(gross(100), 119)
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    tls, ca_file = certificate(tmp_path_factory.mktemp("ca"))
    with serving(tls) as index, serving(tls) as storage:
        index.storage, index.ca_file, index.setting = storage, ca_file, protect(index)
        yield index


@pytest.fixture(scope="module")
def running(tmp_path_factory, index):
    folder = tmp_path_factory.mktemp("app")
    with ModelServer() as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("SSL_CERT_FILE", str(index.ca_file))
        # The index is listed too, so that all that a fork lacks is the credential.
        settings = Settings(
            openai_base_url=model.url,
            model="scripted",
            sandbox_hosts=[index.address, index.storage.address],
            registry_credentials=index.setting,
        )
        with installed_app(settings, folder) as (github, stack):
            yield App(github, stack, model, folder)


@pytest.fixture(autouse=True)
def _prepared(app, index):
    prepare(app)
    index.seen.clear()


def assert_no_credential(app, index, *posted):
    """On the worker's disk, which holds the cache and the log; in Redis; in a prompt; in what was posted."""
    files = [path for path in app.folder.rglob("*") if path.is_file() and not path.is_symlink()]
    texts = [app.everything_stored(), *map(text_of, app.model.requests), *posted]
    for data in [*(path.read_bytes() for path in files), *(text.encode() for text in texts)]:
        assert not any(secret.encode() in data for secret in index.secrets)


def test_pip_installs_for_a_branch_and_a_fork_gets_neither_the_login_nor_the_cache(app, project, index):
    publish_wheel(index, index.storage, "acme_rates", "VAT = 19\n")
    # What set-up could see of a credential goes into the cache, where it is looked for.
    setup = "pip install -r requirements.txt && { env; cat /pullwright/network/*.pem; } >$VIRTUAL_ENV/seen"
    files = {
        CONFIG: f"agent:\n  test: python -m unittest\n  setup: '{setup}'\n",
        "requirements.txt": f"--index-url {index.url}/pypi/simple\nacme_rates\n",
        "price.py": PRICE,
    }
    shop = project(files)
    app.model.handlers["review"] = lambda _: reviewed(finding("price.py", 5))
    app.model.handlers["reproduction"] = lambda _: reproduction_reply(TEST, fails_with="AssertionError")

    own = shop.review({"price.py": PRICE.replace("+", "-")})
    (comment,) = own.reviews[0].comments
    assert "**Reproduced.**" in comment.body and "81 != 119" in comment.body
    assert {seen.login for seen in index.seen} == {index.logins["/pypi/"]}
    assert [seen.login for seen in index.storage.seen] == [None]
    assert list(app.folder.glob("data/cache/*/dependencies/*/dependencies/*/seen"))

    # Even a maintainer's own fork, whose tests run unasked, and with the base's set-up in the cache.
    index.seen.clear()
    head = commit(shop.clone, {"price.py": PRICE.replace("+", "*")})
    forked = shop.repo.open_pull(shop.clone, head, branch="other", fork=True)
    app.settle()
    (review,) = forked.reviews
    assert "a fork's code gets no credentials for private registries" in review.body
    assert "Reproduced" not in review.comments[0].body
    assert {seen.login for seen in index.seen} == {None}
    assert_no_credential(app, index, comment.body, review.body)


def test_npm_installs_and_locks_a_private_package_that_the_agent_adds(app, project, index):
    need_program("npm")
    locked = publish_npm(index, "@acme/net", "module.exports = 100\n")
    added = publish_npm(index, "@acme/vat", "module.exports = 19\n")
    needs = {"name": "shop", "dependencies": {"@acme/net": "1.0.0"}}
    lock = {"name": "shop", "lockfileVersion": 3, "packages": {"": needs, "node_modules/@acme/net": locked}}
    files = {
        CONFIG: "agent:\n  approval: never\n",
        ".npmrc": f"@acme:registry={index.url}/npm/\n",
        "package.json": json.dumps(needs | {"scripts": {"test": "node --test"}}),
        "package-lock.json": json.dumps(lock, indent=2),
        "index.js": "module.exports = require('@acme/net') + 0\n",
    }
    shop = project(files)
    test = "require('node:test')('gross', () => require('node:assert').equal(require('.'), 119))\n"
    app.model.script(
        calls(
            call("plan", goal="Add the tax.", edits=["index.test.js", "package.json", "index.js"]),
            call("create_file", path="index.test.js", content=test),
            call("replace_text", path="package.json", old='"1.0.0"', new='"1.0.0", "@acme/vat": "1.0.0"'),
            call("replace_text", path="index.js", old="+ 0", new="+ require('@acme/vat')"),
            finish(),
        )
    )
    shop.ask()
    (pull,) = shop.repo.pulls
    assert "gross` (new) | fails | passes | proof |" in pull.body
    new_lock = shop.show("show", f"{pull.head_sha}:package-lock.json")
    assert json.loads(new_lock)["packages"]["node_modules/@acme/vat"] == added
    assert {seen.login for seen in index.seen} == {index.logins["/npm/"]}
    assert_no_credential(app, index, pull.body, new_lock)
