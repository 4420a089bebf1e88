"""A project's tests get real PostgreSQL and Redis servers in an agent run, a review and a local command."""

import json

import pytest

from tests.review.support import reproduction_reply
from tests.scenarios.helpers import CONFIG, agent_requests, bot_comments, prepare_for_agent
from tests.support.calculator import FILES, FIX, PLAN, finding, finish, reviewed
from tests.support.cli import pullwright
from tests.support.model_server import call, calls, results_of, text_of
from tests.support.needs import need_program
from tests.support.repos import make_repo

pytestmark = pytest.mark.heavy

SHOP = {
    CONFIG: """agent:
  test: python -m unittest
  services: [postgres, redis]
  env:
    POSTGRES_DB: shop
    DATABASE_URL: postgres://postgres@localhost/shop
    REDIS_URL: redis://localhost
""",
    "stores.py": """import os
from subprocess import check_output


def sql(query):
    return check_output(["psql", os.environ["DATABASE_URL"], "-qAtc", query], text=True).strip()


def redis(*words):
    return check_output(["redis-cli", "-u", os.environ["REDIS_URL"], *words], text=True).strip()
""",
    "calc.py": 'from stores import sql\n\n\ndef add(a, b):\n    return int(sql(f"select {a} - {b}"))\n',
}
# It can pass only once on the same servers.
TEST = """import unittest

from calc import add
from stores import redis, sql


class T(unittest.TestCase):
    def test_shown(self):
        sql("create table once (n int)")
        self.assertEqual(redis("incr", "runs"), "1")
        self.assertEqual(add(2, 3), 5)
"""


@pytest.fixture(autouse=True)
def _prepare(app):
    need_program("pg_ctlcluster", "postgresql")
    need_program("redis-cli", "redis-tools")
    prepare_for_agent(app)


def test_a_fix_is_proven_against_servers_that_are_new_for_each_run(app, project):
    shop = project(SHOP)
    spoil = 'psql $DATABASE_URL -c "create table once (n int)"; redis-cli set runs 9'
    app.model.script(
        calls(call("run_command", command=spoil)),
        calls(
            call("plan", goal="Add.", edits=["test_sum.py", "calc.py"]),
            call("create_file", path="test_sum.py", content=TEST),
            call("replace_text", path="calc.py", old="{a} - {b}", new="{a} + {b}"),
            finish(),
        ),
    )
    shop.label_issue()
    assert "postgres (port 5432), redis (port 6379)" in text_of(agent_requests(app)[0])
    assert "CREATE TABLE\nOK" in results_of(agent_requests(app)[1])[-1]
    (pull,) = shop.repo.pulls
    assert "| `test_sum.T.test_shown` (new) | fails | passes | proof |" in pull.body
    assert "/pullwright/services" not in pull.body


def test_a_review_reproduces_a_bug_with_the_servers(app, project):
    right = SHOP["calc.py"].replace("{a} - {b}", "{a} + {b}")
    app.model.handlers["review"] = lambda _: reviewed(finding("calc.py", 5))
    app.model.handlers["reproduction"] = lambda _: reproduction_reply(TEST, fails_with="AssertionError")
    pull = project(SHOP | {"calc.py": right}).review({"calc.py": SHOP["calc.py"]})
    (comment,) = pull.reviews[0].comments
    assert "**Reproduced.**" in comment.body and "-1 != 5" in comment.body


def test_a_service_with_no_program_stops_the_run_before_the_model_is_asked(app, project):
    missing = "  services: {name: search, command: no-such-engine, port: 9200}\n"
    shop = project(FILES | {CONFIG: FILES[CONFIG] + missing})
    said = bot_comments(shop.label_issue())[-1]
    assert "The service search in agent.services did not start: the sandbox lacks its program" in said
    assert (agent_requests(app), shop.repo.pulls) == ([], [])

    done = pullwright("sandbox", "--test", "--repo", shop.clone)
    assert done.returncode == 3 and "no-such-engine: command not found" in done.stderr


def test_solve_tells_the_model_when_its_change_breaks_a_service(app, tmp_path):
    api = "  services: {name: api, command: python api.py, port: 8000}\n"
    server = "import socket, time\nlistener = socket.create_server(('', 8000))\ntime.sleep(99)\n"
    clone = make_repo(tmp_path / "clone", FILES | {CONFIG: FILES[CONFIG] + api, "api.py": server})
    spoil = call("replace_text", path="api.py", old="import socket, ", new="import ")
    app.model.script(calls(PLAN, FIX, spoil, call("run_tests")), finish(), calls(call("undo"), finish()))
    model = {"OPENAI_BASE_URL": app.model.url, "PULLWRIGHT_MODEL": "scripted"}
    done = pullwright("solve", "Fix add.", "--repo", clone, "--format", "json", env=model)
    for turn in agent_requests(app)[1:3]:
        assert "The service api" in results_of(turn)[-1] and "NameError" in results_of(turn)[-1]
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "solved")
