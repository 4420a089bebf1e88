"""The agent copes with signed commits, formatters, merging the base, and a base that fails CI."""

import shutil

import pytest

from tests.scenarios.helpers import (
    BRANCH,
    CONFIG,
    FAST_FILES,
    agent_requests,
    bot_comments,
    git_pushes,
    kill_worker,
    prepare_for_agent,
)
from tests.support.calculator import FILES, FIX, FIXED, GIVE_UP, PLAN, finish
from tests.support.model_server import call, calls, text_of
from tests.support.needs import need_program
from tests.support.openapi import validate
from tests.support.polling import until
from tests.support.repos import commit, git


@pytest.fixture(autouse=True)
def _prepare(app):
    prepare_for_agent(app)


def agent_pull(app, shop, *script):
    """Have the agent solve an issue, and return its pull request."""
    app.model.script(*script or [calls(PLAN, FIX, finish())])
    shop.label_issue()
    prepare_for_agent(app)
    return shop.repo.pulls[0]


def push(shop, branch, files):
    """Commit `files` on top of a branch of the simulator's repository, and push."""
    git(shop.clone, "fetch", "--quiet", str(shop.repo.git_dir), branch)
    git(shop.clone, "checkout", "--quiet", "--detach", "FETCH_HEAD")
    return shop.repo.push(shop.clone, commit(shop.clone, files), branch)


@pytest.mark.slow
def test_a_required_signature_gives_one_signed_commit_of_the_verified_tree_despite_a_crash(app, project):
    shop = project(
        FAST_FILES | {"old.txt": "x\n", "run.sh": "true\n", "notes": "A file.\n", "dos.txt": "a\r\n"}
    )
    (shop.clone / "link").symlink_to("calc.py")
    main = shop.repo.push(shop.clone, commit(shop.clone, {"more.txt": "x\n"}), "main")
    shop.repo.signing.require("main")
    shell = (
        r"rm old.txt notes; mkdir notes; echo é >notes/é.md; chmod +x run.sh; printf 'b\r\n' >>dos.txt; "
        r"printf '\211PNG\0\377' >logo.png; : >empty.txt"
    )

    def then_fail(_):
        app.github.fail("POST", "/git/commits$", 502, after_effect=True)
        app.github.fail("POST", "git-receive-pack$", 502, after_effect=True)
        app.github.fail("POST", "/pulls$", 502, times=2)  # so that it is still at work when it is killed
        return calls(PLAN, FIX, call("run_command", command=shell), finish(), finish())

    app.model.respond = then_fail
    shop.repo.open_issue("Adding is wrong", author="alice").label("agent", by="alice")
    until(lambda: any(sent.method == "POST" for sent in git_pushes(app)), 120)
    kill_worker(app)
    app.wait_until_idle()
    (pull,) = shop.repo.pulls
    assert (list(shop.repo.branches()), pull.assignees) == ([BRANCH, "main"], ["alice"])
    assert shop.git("rev-list", f"main..{BRANCH}").split() == shop.repo.signing.signed[-1:]
    assert shop.git("log", "-1", "--format=%s", BRANCH) == pull.title
    summary = shop.git("-c", "core.quotePath=false", "diff", "--no-renames", "--summary", main, BRANCH)
    assert [line.strip() for line in summary.split("\n")] == [
        "create mode 100644 empty.txt",
        "create mode 100644 logo.png",
        "delete mode 100644 notes",
        "create mode 100644 notes/é.md",
        "delete mode 100644 old.txt",
        "mode change 100644 => 100755 run.sh",
    ]
    assert shop.repo.git.run("show", f"{BRANCH}:logo.png") == b"\x89PNG\0\xff"
    assert shop.repo.git.run("show", f"{BRANCH}:dos.txt") == b"a\r\nb\r\n"
    assert shop.git("ls-tree", BRANCH, "link").startswith("120000")
    pull.merge("alice")


def test_a_commit_that_github_makes_with_another_tree_is_not_pushed(app, project):
    shop = project()
    shop.repo.signing.require("main", "protection")
    other = {"sha": shop.repo.branches()["main"], "verification": {"verified": True}}
    app.github.fail("POST", "/git/commits$", 201, body=other)
    app.model.script(calls(PLAN, FIX, finish()))
    issue = shop.label_issue()
    assert "does not have the tree that was verified" in bot_comments(issue)[-1]
    assert (git_pushes(app), shop.repo.pulls) == ([], [])


def test_ci_failures_shared_with_the_base_are_not_fixed_and_commit_statuses_count_as_ci(app, project):
    shop = project()
    pull = agent_pull(app, shop)
    ci, head, fork = shop.repo.ci, pull.head_sha, shop.repo.branches()["main"]
    tip = push(shop, "main", {"later.txt": "x\n"})
    ci.check(fork, "Audit", "An old advisory.")
    for sha in tip, head:
        ci.run(sha, {"docs": "##[error]A dead link.", "unit": "All is well."})
        ci.status(sha, "ci/deploy", "error", "No runner.")
    ci.check(head, "Audit", "An old advisory.")
    app.wait_until_idle()
    assert agent_requests(app) == []
    (said,) = [post for post in bot_comments(pull) if "- `Audit`\n- `CI / docs`\n- `ci/deploy`" in post]
    assert "**Left alone.** These fail on `main` too" in said

    app.model.script(GIVE_UP, GIVE_UP)
    ci.status(tip, "ci/unit", "failure")
    ci.status(tip, "ci/unit", "success")
    ci.status(head, "ci/unit", "failure", "No module named tax")
    app.wait_until_idle()
    (prompt,) = map(text_of, agent_requests(app))
    assert "ci/unit\nNo module named tax" in prompt
    assert not [text for text in ("dead link", "No runner", "advisory") if text in prompt]
    assert bot_comments(pull).count(said) == 1 and f"CI failed on {head}" in bot_comments(pull)[-1]

    ci.status(head, "ci/unit", "success")
    shop.comment(pull, "/agent fix")
    assert all(text in text_of(agent_requests(app)[1]) for text in ("dead link", "No runner", "advisory"))


def test_update_merges_the_base_without_the_model_and_never_pushes_a_broken_merge(app, project):
    shop = project(FILES)
    pull = agent_pull(app, shop)
    first = pull.head_sha
    shop.comment(pull, "/agent help")
    assert "/agent update" in bot_comments(pull)[-1]
    shop.comment(pull, "/agent update")
    assert "**Up to date.**" in bot_comments(pull)[-1]

    tip = push(
        shop, "main", {".github/workflows/ci.yml": "on: push\n", "test_more.py": unit_test("1 + 1", 2)}
    )
    shop.comment(pull, "/agent update")
    assert shop.git("rev-parse", f"{BRANCH}^@").split() == [first, tip]
    assert (
        "**Verified:** the merge breaks no test." in bot_comments(pull)[-1]
        and "2 passed" in bot_comments(pull)[-1]
    )
    assert "with no model" in bot_comments(pull)[-1]

    merged = pull.head_sha
    push(shop, "main", {"test_more.py": unit_test("add(5, 3)", 2)})
    shop.comment(pull, "/agent update")
    assert "**Not updated.**" in bot_comments(pull)[-1]
    assert "test_more.T.test_it fails after the merge, and on neither side." in bot_comments(pull)[-1]
    push(shop, BRANCH, {"logo.png": "\0ours"})
    push(shop, "main", {"logo.png": "\0theirs"})
    shop.comment(pull, "/agent retry")
    assert "`logo.png` (binary)" in bot_comments(pull)[-1]
    assert (shop.git("rev-parse", f"{BRANCH}^"), agent_requests(app)) == (merged, [])


def unit_test(expression, value):
    return (
        "import unittest\n\nfrom calc import *\n\n\nclass T(unittest.TestCase):\n"
        f"    def test_it(self):\n        self.assertEqual({expression}, {value})\n"
    )


@pytest.mark.thorough  # signing and merging each have a test of their own
def test_the_model_resolves_conflicts_and_the_merge_is_signed_if_an_unsigned_push_is_refused(app, project):
    shop = project(FILES)
    shop.repo.signing.require("agent/*", "protection")  # which cannot be read before the branch exists
    pull = agent_pull(app, shop)
    git(shop.clone, "checkout", "--quiet", "main")
    (shop.clone / "link").symlink_to("calc.py")
    theirs = "def add(a, b, c=0):\n    return a - b + c\n"
    files = {"calc.py": theirs, "test_more.py": unit_test("add(1, 0, 1)", 2)}
    tip = shop.repo.push(shop.clone, commit(shop.clone, files), "main")
    plan = call("plan", goal="Keep both.", edits=["calc.py"])
    late = []

    def write(body):
        return call("run_command", command=f"printf 'def add(a, b, c=0):\\n    return {body}\\n' >calc.py")

    def meanwhile(_):
        late.append(push(shop, BRANCH, {"late.txt": "x\n"}))
        app.model.script(call("ask", question="Keep c?"))
        return calls(plan, write("a + b + c"), finish())

    app.model.respond = meanwhile
    shop.comment(pull, "/agent update")
    shutil.rmtree(app.folder / "data" / "git")  # as if another worker went on
    app.model.script(calls(plan, finish(), write("a + b"), finish(), write("a + b + c")), finish())
    shop.comment(pull, "/agent revise Yes.")
    prompt = text_of(agent_requests(app)[-1])
    assert "- calc.py" in prompt and "calc.py still has conflict markers." in prompt
    assert "test_more.T.test_it fails after the merge" in prompt
    assert shop.git("rev-parse", f"{BRANCH}^@").split() == [*late, tip]
    assert shop.git("show", f"{BRANCH}:calc.py").endswith("a + b + c")
    assert shop.git("ls-tree", BRANCH, "link").startswith("120000")
    assert shop.git("log", "-1", "--format=%s", BRANCH) == f"chore: merge main into {BRANCH}"
    assert (len(shop.repo.signing.signed), shop.repo.signing.unsigned(tip, pull.head_sha)) == (2, [])


def test_update_on_a_branch_that_is_not_the_agents_opens_a_pull_request_into_it(app, project):
    shop = project(FILES | {"calc.py": FIXED})
    pull = shop.open_pull({"notes.txt": "x\n"}, draft=True)
    head, tip = pull.head_sha, push(shop, "main", {"later.txt": "x\n"})
    shop.repo.signing.require("main", "protection")
    shop.comment(pull, "/agent update")
    _, offer = shop.repo.pulls
    assert (offer.base, offer.assignees, pull.head_sha) == ("feature", ["alice"], head)
    assert shop.git("rev-parse", f"{offer.head}^@").split() == [head, tip]
    assert shop.repo.signing.signed == [offer.head_sha] and "with a merge commit" in offer.body


@pytest.mark.heavy
def test_only_the_changed_lines_are_formatted_and_before_verification(app, project):
    need_program("gofmt", "golang-go")
    old = "package calc\n\nvar  Untidy=1\n\nfunc Add(a, b int) int {\n\treturn a - b\n}\n"
    look = "! grep -q 'a+b' calc.go"
    files = {"go.mod": "module calc\n", "calc.go": old, "other.go": "package  calc\n"}
    shop = project(files | {CONFIG: f'agent:\n  setup: ""\n  lint: ""\n  build: "{look}"\n  test: "true"\n'})
    shop.repo.signing.require("main")
    pull = agent_pull(
        app,
        shop,
        calls(
            call("plan", goal="Make Add add.", edits=["calc.go", "new.go"]),
            call("replace_text", path="calc.go", old="a - b", new="a+b"),
            call("create_file", path="new.go", content="package calc\nvar New=2\n"),
            finish(),
        ),
    )
    assert shop.git("diff", "--name-only", "main", pull.head).split() == ["calc.go", "new.go"]
    assert shop.git("show", f"{pull.head}:calc.go") == old.replace("a - b", "a + b").strip()
    assert shop.git("show", f"{pull.head}:new.go") == "package calc\n\nvar New = 2"
    assert shop.repo.signing.signed == [pull.head_sha]
    validate(app.github.requests)
