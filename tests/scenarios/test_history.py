"""The App gives its sandboxes the history and the tags that GitHub has."""

import pytest

from tests.scenarios.helpers import agent_requests, prepare_for_agent
from tests.support.calculator import GIVE_UP, PLAN
from tests.support.model_server import call, calls, results_of

pytestmark = pytest.mark.slow


def test_the_agent_sees_the_history_and_the_current_tags_but_no_other_branch(app, project):
    prepare_for_agent(app)
    shop = project()
    shop.git("tag", "--annotate", "--message", "First", "v1", "main")
    shop.push_to_main({"notes.txt": "second\n"})
    other = shop.git("commit-tree", "-p", "main", "-m", "Elsewhere", "main^{tree}")
    shop.git("tag", "v9", other)

    def look():
        command = "echo seen: $(git describe --tags --dirty) $(git rev-list --all --count) $(git tag) end"
        app.model.script(calls(PLAN, call("run_command", command=command)), GIVE_UP)
        shop.label_issue()
        return results_of(agent_requests(app)[-1])[1]

    count = shop.git("rev-list", "--count", "main")
    assert f"seen: {shop.git('describe', 'main')} {count} v1 end" in look()
    shop.git("tag", "--delete", "v1")
    shop.git("tag", "v2", "main")
    assert f"seen: v2 {count} v2 end" in look()
