"""The agent solves an issue in a uv plus pnpm workspace. Setup installs the real uv and pnpm."""

import pytest

from tests.scenarios.helpers import agent_requests, prepare_for_agent
from tests.support.calculator import finish
from tests.support.model_server import call, calls, results_of, text_of
from tests.support.monorepo import CONFIG, WORKSPACE, node_test
from tests.support.needs import need_program
from tests.support.polling import until

MONEY, FORMAT = "libs/money/src/shop_money/__init__.py", "web/format/index.js"
ROUNDS = "from shop_money import cents\n\n\ndef test_rounds():\n    assert cents(0.29) == 29\n"
SHOWS_CENTS = node_test("shows cents", "require('@shop/format')(150)", "1.50")
API = "services/api/src/shop_api/__init__.py"


def lines_of(body, start):
    return [line for line in body.splitlines() if line.startswith(start)]


@pytest.mark.heavy
@pytest.mark.thorough  # agent/test_monorepo.py has projects that are quick to set up
def test_the_changed_projects_and_their_dependents_are_verified(app, project):
    need_program("npm")
    prepare_for_agent(app)
    shop = project(WORKSPACE | {CONFIG: "agent:\n  approval: never\n"})
    app.model.script(
        calls(
            call("plan", goal="Round and show cents.", edits=[MONEY, FORMAT]),
            call("run_command", command="uv --version; pwd", project="libs/tax"),
            call("run_command", command="pnpm --version; pwd"),
            # Right for its own tests, and wrong for a project two steps away.
            call("replace_text", path=MONEY, old="int(euros * 100)", new="-int(-euros * 100 // 1)"),
            finish(),
        ),
        calls(
            call("replace_text", path=MONEY, old="-int(-euros * 100 // 1)", new="round(euros * 100)"),
            call("create_file", path="libs/money/tests/test_round.py", content=ROUNDS),
            call("run_tests", paths=["libs/money/tests/test_round.py"]),
            call("create_file", path="web/site/cents.test.js", content=SHOWS_CENTS),
            call("replace_text", path=FORMAT, old="cents / 100", new="(cents / 100).toFixed(2)"),
        ),
        calls(
            finish(),
        ),
    )
    shop.repo.open_issue("Cents are wrong", "0.29 gives 28.", "alice").label("agent", by="alice")
    until(lambda: any(run.finished for run in shop.runs("agent")), 280)  # two real installs
    app.wait_until_idle()

    assert "- web/site: Build: `(cd ../format && pnpm run build)`. Test: `pnpm test`." in text_of(
        agent_requests(app)[0]
    )
    _, uv, pnpm, _, refused = results_of(agent_requests(app)[1])
    assert results_of(agent_requests(app)[2])[-3].startswith("1 passed (exit status 0)")
    assert "\nuv 0." in uv and uv.endswith("\n/workspace/libs/tax")
    assert pnpm.endswith("\n9.15.9\n/workspace")
    assert (
        "In services/api: services/api/tests/test_it.py::test_it passed on the base and now fails." in refused
    )
    (pull,) = shop.repo.pulls
    changed = shop.git("diff", "--name-only", "main", pull.head_sha).split()
    assert changed == [MONEY, "libs/money/tests/test_round.py", FORMAT, "web/site/cents.test.js"]
    assert "**Proven:** 2 tests failed without this change and passed with it.\n" in pull.body
    assert lines_of(pull.body, "| `") == [
        "| `libs/money/tests/test_round.py::test_rounds` (new) | fails | passes | proof |",
        "| `web/site/cents.test.js > shows cents` (new) | fails | passes | proof |",
    ]
    assert [
        line.partition(": verified. ")[0] for line in lines_of(pull.body, "- `") if "verified" in line
    ] == [
        "- `libs/money` (changed)",
        "- `libs/tax` (depends on `libs/money`)",
        "- `services/api` (depends on `libs/tax`)",
        "- `web/format` (changed)",
        "- `web/site` (changed)",
    ]
    assert "Left out, as the change does not affect them: `services/mail`, `web/icons`." in pull.body
    assert "cached" not in pull.body

    note = call("replace_text", path=API, old="import gross", new="import gross  # for callers")
    app.model.script(calls(call("plan", goal="Explain.", edits=[API]), note, finish(type="docs")))
    shop.label_issue("Explain the import")
    body = shop.repo.pulls[-1].body
    assert "`cd services/api && python -m pytest`: 1 passed (on the base: 1 passed, cached)" in body
    assert ": `libs/money`, `libs/tax`, `services/mail`, `web/format`, `web/icons`, `web/site`." in body
