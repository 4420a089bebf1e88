"""Real pip and npm install from a private index, whose credentials only the gateway has."""

import json

import pytest

from tests.review.support import reproduction_reply
from tests.scenarios.harness import running_app
from tests.scenarios.helpers import CONFIG, prepare_for_agent
from tests.support.calculator import finding, finish, reviewed
from tests.support.model_server import call, calls, text_of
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
def module_app(tmp_path_factory, index):
    with running_app(
        tmp_path_factory.mktemp("app"),
        env={"SSL_CERT_FILE": str(index.ca_file)},
        # The index is listed too, so that a fork lacks only the credential.
        sandbox_hosts=[index.address, index.storage.address],
        registry_credentials=index.setting,
    ) as app:
        yield app


@pytest.fixture(autouse=True)
def _prepare(app, index):
    prepare_for_agent(app)
    index.seen.clear()


def assert_no_credential(app, index, *posted):
    """Check the worker's disk (cache and log), Redis, every prompt, and the texts in `posted`."""
    files = [path for path in app.folder.rglob("*") if path.is_file() and not path.is_symlink()]
    texts = [app.redis_dump(), *map(text_of, app.model.requests), *posted]
    for data in [*(path.read_bytes() for path in files), *(text.encode() for text in texts)]:
        assert not any(secret.encode() in data for secret in index.secrets)


def test_pip_installs_for_a_branch_and_a_fork_gets_neither_the_login_nor_the_cache(app, project, index):
    publish_wheel(index, index.storage, "acme_rates", "VAT = 19\n")
    # What setup could see of a credential goes into the cache, where it is looked for.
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

    # Even a maintainer's own fork, whose tests run unasked, and with the base's setup in the cache.
    index.seen.clear()
    head = commit(shop.clone, {"price.py": PRICE.replace("+", "*")})
    forked = shop.repo.open_pull(shop.clone, head, branch="other", fork=True)
    app.wait_until_idle()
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
    shop.label_issue()
    (pull,) = shop.repo.pulls
    assert "gross` (new) | fails | passes | proof |" in pull.body
    new_lock = shop.git("show", f"{pull.head_sha}:package-lock.json")
    assert json.loads(new_lock)["packages"]["node_modules/@acme/vat"] == added
    assert {seen.login for seen in index.seen} == {index.logins["/npm/"]}
    assert_no_credential(app, index, pull.body, new_lock)
