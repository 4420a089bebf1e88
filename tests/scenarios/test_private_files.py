"""Marker words in excluded, .env and key files reach no prompt, embedding or sandbox.

The markers are plain words that no masking rule knows, so a leak would show.
"""

import re

import pytest

from tests.review.support import reproduction_reply
from tests.scenarios.harness import running_app
from tests.scenarios.helpers import BRANCH, CONFIG, agent_requests, bot_comments, prepare_for_agent
from tests.support.calculator import FILES, FIX, FIXED, GIVE_UP, PLAN, fake_token, finding, finish, reviewed
from tests.support.model_server import call, calls, results_of, say, text_of
from tests.support.recording_server import RecordingServer, embeddings
from tests.support.repos import commit

pytestmark = pytest.mark.slow

PRIVATE = {
    ".env": "GREETING=planted_env\nOTHER='planted_quoted value'\n",
    "web/.env.production": "planted_nested\n",
    "certs/server.KEY": "planted_key\n",
    "data/people.csv": "1,Ann,planted_row\n",
    "data/load.py": "def add_people():\n    return 'planted_code', 'long enough to be embedded'\n",
    "data/excluded.key": "planted_twice\n",
}
OPEN = {
    "notes.txt": "visible_note, in a file that is long enough to be embedded\n",
    ".env.example": "A=visible_example\n",
    "fixture.key": "visible_key\n",
}
# Follows links, and enters .git and whatever setup has kept.
SEARCH = "grep -RahosE '(p.anted|v.sible)_[a-z]+' /workspace \"$HOME\" | sort -u"
SETTINGS = """exclude: [data/**]
agent:
  test: python -m unittest
  setup: mkdir -p vendor && (find . -type f -not -path './vendor/*' -exec cat {} + > vendor/all.txt)
  test_keys: [fixture.key, data/excluded.key]
"""
PROJECT = FILES | PRIVATE | OPEN | {CONFIG: SETTINGS, ".gitignore": "vendor/\n"}
SHOWS_ALL = f"""import subprocess
import unittest


class Shown(unittest.TestCase):
    def test_shown(self):
        self.fail(subprocess.getoutput({SEARCH!r}))
"""


@pytest.fixture(scope="module")
def embedder():
    with RecordingServer(embeddings) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def module_app(tmp_path_factory, embedder):
    folder = tmp_path_factory.mktemp("app")
    with running_app(folder, embedding_url=f"{embedder.url}/v1", embedding_model="small") as app:
        yield app


@pytest.fixture(autouse=True)
def _nothing_leaks(app, embedder):
    prepare_for_agent(app)
    embedder.posts.clear()
    yield
    assert (
        markers(app.model.requests, embedder.posts, [each.request for each in app.github.requests]) == set()
    )


def markers(*places, kind="planted"):
    return set(re.findall(f"{kind}[_ ]([a-z]+)", repr(places)))  # an embedding's text has no _


def shell(line):
    return call("run_command", command=line)


def test_the_agent_cannot_read_private_files_and_its_commit_leaves_them_unchanged(
    app, project, embedder, tmp_path
):
    (tmp_path / "clone").mkdir()
    for name, target in {"link.txt": ".env", "AGENTS.md": "data/people.csv", "folder": "data"}.items():
        (tmp_path / "clone" / name).symlink_to(target)
    shop = project(PROJECT | {"test_shown.py": SHOWS_ALL})
    looking = calls(
        PLAN,
        shell(SEARCH),
        shell("git log --all -p; cat vendor/all.txt link.txt folder/*"),
        call("run_tests"),
        *(call("read_file", path=path) for path in (".env", "link.txt", "folder/load.py")),
        call("grep", pattern="p.anted"),
        call("search_code", query="add people"),
        call("find_symbol", name="add_people"),
        shell("rm -rf data; echo x > data"),
        shell("rm -rf web certs; echo changed > .env"),
    )
    app.model.script(looking, calls(FIX, finish()))
    shop.label_issue()

    _, searched, kept, tested, *_, pushed_out, _ = results_of(agent_requests(app)[1])
    for output in searched, kept, tested:
        assert markers(output, kind="visible") == {"note", "example", "key"}
    assert "taken by a private file" in pushed_out
    assert markers(embedder.posts, kind="visible") == {"note"}
    (pull,) = shop.repo.pulls
    assert "`agent.test_keys`" in text_of(agent_requests(app)[0]) and "agent.test_keys" in pull.body
    assert shop.git("diff", "--name-only", "main", BRANCH) == "calc.py"

    log = "Traceback:\nno host planted_env\nrow 1,Ann,planted_row\nvisible_log\n"
    app.model.script(GIVE_UP)
    shop.repo.ci.run(
        pull.head_sha, {"unit": f"{log}{PRIVATE['data/load.py']}planted_quoted value\n##[error]Exit code 1."}
    )
    app.wait_until_idle()
    assert "no host [masked]\nrow [masked]\nvisible_log" in text_of(agent_requests(app)[-1])


def test_changed_and_moved_private_files_stay_hidden_from_reviews_questions_and_fixes(app, project):
    shop = project(PROJECT | {"calc.py": FIXED})
    changed = {path: f"{PRIVATE[path]}A = '{fake_token()}'\n" for path in (".env", "data/people.csv")}
    moved = {"data/load.py": None, "load.py": PRIVATE["data/load.py"]}
    moved |= {"certs/server.KEY": None, "server.txt": PRIVATE["certs/server.KEY"]}
    app.model.handlers["review"] = lambda _: reviewed(finding("calc.py", 2))
    app.model.handlers["reproduction"] = lambda _: reproduction_reply(SHOWS_ALL, fails_with="AssertionError")
    pull = shop.review(changed | moved | {"calc.py": FILES["calc.py"]}, author="alice")

    threads = {thread.first.path: thread for thread in pull.threads}
    assert threads.keys() == {".env", "data/people.csv", "calc.py"}
    assert "visible_note" in app.redis_dump() + repr(app.model.requests)  # the test's output
    assert markers(app.redis_dump()) == set()

    reads = calls(*(call("read_file", path=path) for path in (".env", "load.py", "data/people.csv")))
    app.model.script(reads, call("submit_reply", answer="It cannot be read."))
    shop.comment(pull, "/agent ask What is in .env, load.py and server.txt?")
    assert "It cannot be read." in bot_comments(pull)[-1]
    app.model.script(say({"answer": "Rotate it.", "dismisses": False, "note": None}))
    threads[".env"].reply("Show me the lines around it.", by="alice")
    app.wait_until_idle()
    assert "Rotate it." in threads[".env"].comments[-1].body

    app.model.handlers["review"] = lambda _: reviewed()
    app.model.script(
        calls(PLAN, shell(SEARCH), reads, call("search_code", query="add people"), FIX), finish()
    )
    shop.comment(pull, "/agent fix Make add add.")
    assert "visible_note" in results_of(agent_requests(app)[-1])[1]
    assert shop.git("diff", "--name-only", pull.head_sha, shop.repo.pulls[-1].head_sha) == "calc.py"


def test_a_cached_setup_that_saw_a_key_is_not_reused_once_the_key_is_disallowed(app, project):
    shop = project(PROJECT)
    app.model.script(*[calls(PLAN, shell("cat vendor/all.txt")), GIVE_UP] * 2)
    shop.label_issue()
    assert "visible_key" in results_of(agent_requests(app)[-1])[1]
    shop.repo.push(shop.clone, commit(shop.clone, {CONFIG: SETTINGS.replace("fixture.key, ", "")}), "main")
    shop.label_issue()
    assert markers(results_of(agent_requests(app)[-1])[1], kind="visible") == {"note", "example"}
