"""Setup is denied unlisted hosts and credentials, and GitHub shows why. The servers are on loopback."""

import pytest

from tests.review.support import reproduction_reply
from tests.scenarios.harness import running_app
from tests.scenarios.helpers import CONFIG, bot_comments, prepare_for_agent
from tests.support.calculator import finding, reviewed
from tests.support.model_server import text_of
from tests.support.registry import protect, serving

pytestmark = pytest.mark.heavy

PRICE = "def gross(net):\n    return net + 19\n"
TEST = """import unittest

from price import gross


class T(unittest.TestCase):
    def test_shown(self):
        self.assertEqual(gross(100), 119)
"""


@pytest.fixture(scope="module")
def index():
    with serving() as index:
        index.setting, index.pages = protect(index), {"/npm/rates": b"19"}
        yield index


@pytest.fixture(scope="module")
def module_app(tmp_path_factory, index):
    with running_app(
        tmp_path_factory.mktemp("app"),
        sandbox_hosts=[index.address],
        registry_credentials=index.setting,
        registry_public_repositories="acme/listed",
    ) as app:
        yield app


@pytest.fixture(autouse=True)
def _prepare(app, index):
    prepare_for_agent(app)
    app.model.handlers["review"] = lambda _: reviewed(finding("price.py", 2))
    app.model.handlers["reproduction"] = lambda _: reproduction_reply(TEST, fails_with="AssertionError")
    index.seen.clear()


def downloading(url):
    return {
        CONFIG: "agent:\n  test: python -m unittest\n  setup: python fetch.py\n",
        "fetch.py": f"import urllib.request\nurllib.request.urlopen('{url}')\n",
        "price.py": PRICE,
    }


def review_of_a_bug(shop, branch):
    return shop.review_branch(branch, {"price.py": PRICE.replace("+", "-")}).reviews[0]


def test_a_refused_host_is_named_in_the_review_and_on_the_issue(app, project):
    with serving() as other:
        shop = project(downloading(f"{other.url}/tool.zip"))
        review, issue = review_of_a_bug(shop, "one"), shop.label_issue()
        assert other.seen == []
    for text in review.body, bot_comments(issue)[-1]:
        assert f"PULLWRIGHT_SANDBOX_HOSTS={other.address}" in text.replace("\\", "")


def test_a_public_repository_gets_neither_credentials_nor_their_cache_until_it_is_listed(app, project, index):
    shop = project(downloading(f"{index.url}/npm/rates"))
    assert "**Reproduced.**" in review_of_a_bug(shop, "private").comments[0].body
    assert {seen.login for seen in index.seen} == {index.logins["/npm/"]}

    index.seen.clear()
    shop.repo.private = False
    review, issue = review_of_a_bug(shop, "public"), shop.label_issue()
    for text in review.body, bot_comments(issue)[-1]:
        assert f"{shop.repo.full_name} to PULLWRIGHT_REGISTRY_PUBLIC_REPOSITORIES" in text.replace("\\", "")
    assert {seen.login for seen in index.seen} == {None}

    shop.repo = app.github.create_repo("acme/listed", shop.clone, shop.repo.default_branch, private=False)
    shop.repo.grant("alice", "write")
    assert "**Reproduced.**" in review_of_a_bug(shop, "listed").comments[0].body


def test_an_invalid_exclude_keeps_every_file_from_the_model(app, project):
    shop = project({CONFIG: "exclude: data/** keys/**\n", "price.py": PRICE})
    shop.review({"data/people.csv": "Ann,private-row\n", "price.py": PRICE + "# changed\n"})
    assert "line 1: exclude" in shop.check.output.summary.replace("\\", "")
    assert shop.check.conclusion != "success"
    assert not any("private-row" in text_of(request) for request in app.model.requests)
