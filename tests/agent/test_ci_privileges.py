"""Which CI a push starts, and with which privileges, read from real commits."""

import asyncio

import pytest

from pullwright.agent.ci.privileges import PlannedPush, find_privileged_ci
from pullwright.git.repository import DEFAULT_AUTHOR, EMPTY_TREE, Repository
from pullwright.workflows.expressions import UNKNOWN, PartialObject, interpolate
from pullwright.workflows.files import TriggerEvent, Workflow

CI = ".github/workflows/ci.yml"
OTHER = ".github/workflows/other.yml"
SECRET = 'env: {KEY: "${{ secrets.DEPLOY_KEY }}"}'


def workflow(on="push", *job, top="", runs_on="ubuntu-latest"):
    keys = [*([f"runs-on: {runs_on}", "steps: [{run: make}]"] if runs_on else []), *job]
    return f"on: {on}\n{top}\njobs:\n  test:\n" + "".join(f"    {key}\n" for key in keys)


def with_steps(on, steps):
    return workflow(on, SECRET, "runs-on: ubuntu-latest", f"steps: {steps}", runs_on=None)


def calling(*job):
    return workflow("push", f"uses: ./{OTHER}", *job, runs_on=None)


def matrix(values, runs_on="${{ matrix.os }}"):
    return workflow("push", f"strategy: {{matrix: {values}}}", runs_on=runs_on)


def only_if(condition, on="[push, pull_request]"):
    return workflow(on, SECRET, f"if: {condition}")


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return asyncio.run(Repository.create(tmp_path_factory.mktemp("ci") / "git"))


@pytest.fixture
def reasons(repo):
    """Returns why a push is privileged, for a base with these files or this one workflow."""

    async def commit(parent, files):
        entries = {
            path: text and ("100644", await repo.write_blob(text.encode() if isinstance(text, str) else text))
            for path, text in files.items()
        }
        return await repo.commit(
            await repo.with_entries(parent or EMPTY_TREE, entries), parent, "c", DEFAULT_AUTHOR
        )

    async def reasons(files, change=None, earlier=None, on_main=None, **options):
        base = await commit(None, files if isinstance(files, dict) else {CI: files})
        parent = await commit(base, earlier) if earlier else base
        main = await commit(base, on_main) if on_main else base
        pushed = await commit(parent, change or {"src/calc.py": "x\n"})
        place = "agent/1-fix", not earlier, "main", main, "main", main
        return "\n".join(
            await find_privileged_ci(
                repo, PlannedPush("acme/shop", "pw[bot]", pushed, parent, *place, **options)
            )
        )

    return reasons


REUSABLE = workflow(
    "{workflow_call: {inputs: {runner: {default: ubuntu-latest}}}}", SECRET, runs_on="${{ inputs.runner }}"
)
FOLLOWER = "{workflow_run: {workflows: [%s], types: [completed]%s}}"
SAFE = {
    "no CI": {"README.md": "x"},
    "no permissions key": workflow("[push, pull_request]"),
    "the job's own token": workflow("push", 'env: {T: "${{ secrets.github_token }}"}'),
    "read-all": workflow(top="permissions: read-all"),
    "the job narrows the token": workflow("push", "permissions: {}", top="permissions: write-all"),
    "the word in text": workflow(
        "push", "name: secrets.A ${{ steps.secrets.outputs.a }} ${{ 'secrets.B' }}", "# ${{ secrets.C }}"
    ),
    "release on a tag": workflow("{push: {tags: ['v*']}, release: {}, workflow_dispatch: {}}", SECRET),
    "labels": workflow("{issues: {types: [labeled]}, pull_request: {types: [labeled, closed]}}", SECRET),
    "read-only pull_request_target": workflow("pull_request_target", top="permissions: {contents: read}"),
    "only on main": only_if("github.ref == 'refs/heads/main' && needs.a.outputs.b"),
    "only on tags": only_if("${{ always() && startsWith(github.ref, 'refs/tags/') }}"),
    "only for Dependabot": only_if("github.event.pull_request.user.login == 'dependabot[bot]'"),
    "only upstream": only_if("github.repository_owner == 'other'"),
    "only on the default branch": only_if(
        "github.ref == format('refs/heads/{0}', github.event.repository.default_branch)"
    ),
    "needs a skipped job": workflow("push", SECRET, "needs: gate") + "  gate: {if: false}\n",
    "hosted matrix": matrix("{os: [ubuntu-24.04-arm, macOS-14], include: [{os: windows-2022}]}"),
    "matrix of objects": matrix("{job: [{os: ubuntu}, {os: macos}]}", "${{ matrix.job.os }}-latest"),
    "matrix with a fallback": matrix("{include: [{a: 1}]}", "${{ matrix.os || 'ubuntu-latest' }}"),
    "either runner is hosted": workflow(runs_on="${{ vars.MAC && 'macos-14' || 'ubuntu-latest' }}"),
    "reusable, given no secret": {CI: calling(), OTHER: REUSABLE},
    "follows another workflow": {CI: workflow(), OTHER: workflow(FOLLOWER % ("Release", ""), SECRET)},
    "follows only on main": {
        CI: workflow(top="name: CI"),
        OTHER: workflow(FOLLOWER % ("CI", ", branches: [main]"), SECRET),
    },
    "comment bot": with_steps("issue_comment", "[{uses: actions/checkout@v4}]"),
    "no review of a draft": workflow("pull_request_review", SECRET),
    "commented out": "# on: push\n",
    "not where GitHub looks": {f"{CI}.off": workflow("push", SECRET), f"a/{CI}": workflow("push", SECRET)},
}
PRIVILEGED = {
    "secret": (workflow("push", SECRET), f"`{CI}`, job `test`, runs on `push` with the secret `DEPLOY_KEY`."),
    "workflow env": (workflow(top=SECRET), "DEPLOY_KEY"),
    "quoted on": (workflow("create", SECRET).replace("on:", '"on":', 1), "`create`"),
    "index": (workflow("push", "name: ${{SECRETS [ 'npm_token' ]}}"), "`NPM_TOKEN`"),
    "after braces in a string": (workflow("push", "name: ${{ format('}}{0}', secrets.A) }}"), "`A`"),
    "computed name": (workflow("push", "name: ${{ secrets[matrix.key] }}"), "all secrets"),
    "toJSON": (workflow("push", "name: ${{ toJSON(secrets) }}"), "all secrets"),
    "skipped step": (with_steps("push", "[{if: false}]"), "DEPLOY_KEY"),
    "anchor": (
        workflow("push", "if: false", 'env: &e {A: "${{ secrets.A }}"}') + "  second: {env: *e}\n",
        "job `second`",
    ),
    "merge key": (workflow("push", "<<: *x", top="x: &x {permissions: write-all}"), "`write-all`"),
    "UTF-16 and CRLF": (workflow("push", SECRET).replace("\n", "\r\n").encode("utf-16"), "DEPLOY_KEY"),
    "write token": (workflow(top="permissions: {contents: write, issues: read}"), "write token (`contents`)"),
    "OIDC": (workflow("pull_request", "permissions: {id-token: write}"), "with OIDC"),
    "pull_request_target": (workflow("pull_request_target"), "write token (the default"),
    "environment": (workflow("push", "environment: {name: staging}"), "environment `staging`"),
    "self-hosted": (workflow(runs_on="[self-hosted, linux]"), "a self-hosted runner"),
    "custom label": (workflow(runs_on="ubuntu-latest-gpu"), "may be self-hosted (`ubuntu-latest-gpu`)"),
    "group": (workflow(runs_on="{group: build, labels: ubuntu-latest}"), "group `build`"),
    "variable": (workflow(runs_on="${{ vars.RUNNER || 'ubuntu-latest' }}"), "chosen at run time"),
    "included runner": (matrix("{os: [macos-14], include: [{os: [self-hosted, arm]}]}"), "a self-hosted"),
    "fallback runner": (
        matrix("{a: [1, 2], include: [{a: 1, os: macos-14}]}", "${{ matrix.os || 'rack' }}"),
        "`rack`",
    ),
    "computed matrix": (matrix('"${{ fromJSON(needs.a.outputs.m) }}"'), "chosen at run time"),
    "computed include": (matrix('{os: [macos-14], include: "${{ fromJSON(vars.M) }}"}'), "at run time"),
    "unknown condition": (only_if("github.ref == 'refs/heads/main' || vars.ALWAYS"), "DEPLOY_KEY"),
    "broken condition": (only_if("github.ref === 'x' ("), "DEPLOY_KEY"),
    "condition that is text": (only_if("${{ false }} && ${{ false }}"), "DEPLOY_KEY"),
    "true for one event": (only_if("github.event_name != 'PUSH'"), "runs on `pull_request` with"),
    "not from a fork": (
        only_if("github.event.pull_request.head.repo.full_name == github.repository"),
        "runs on `pull_request` with",
    ),
    "always, after a skipped job": (
        workflow("push", SECRET, "needs: [gate]", "if: always()") + "  gate: {if: false}\n",
        "DEPLOY_KEY",
    ),
    "inherit": ({CI: calling("secrets: inherit"), OTHER: REUSABLE}, "`secrets: inherit`"),
    "runner as input": ({CI: calling("with: {runner: self-hosted}"), OTHER: REUSABLE}, "a self-hosted"),
    "remote": (workflow("push", "uses: a/b/.github/workflows/c.yml@v1", runs_on=None), "cannot be read"),
    "calls itself": ({OTHER: calling()}, "cannot be read"),
    "chain": (
        {
            CI: workflow(top="name: C++ tests"),
            OTHER: workflow(FOLLOWER % ("C++ tests", ""), top="name: Second"),
            ".github/workflows/z.yaml": workflow(FOLLOWER % ("Second", ", branches: [main]"), SECRET),
        },
        "z.yaml`, job `test`, runs on `workflow_run`",
    ),
    "comment that checks out": (with_steps("issue_comment", "[{run: gh pr checkout 1}]"), "`issue_comment`"),
    "invalid": ("on: push\njobs:\n\ta: b\n", "invalid YAML on line 3"),
    "not a workflow": ("../shared.yml", "cannot be read"),
    "endless alias": ("on: push\na: &a [*a]\n", "too many values"),
    "CircleCI": ({".circleci/config.yml": "x"}, "CircleCI"),
    "GitLab": ({".gitlab-ci.yml": "x"}, "GitLab CI"),
    "Jenkins": ({"ci/Jenkinsfile.release": "x"}, "Jenkins"),
    "Buildkite": ({".buildkite/pipeline.yml": "x"}, "Buildkite"),
    "Travis": ({".travis.yml": "x"}, "Travis CI"),
    "Azure": ({"azure-pipelines.yml": "x"}, "Azure Pipelines"),
    "Drone": ({".drone.star": "x"}, "Drone"),
}


@pytest.mark.parametrize("case", SAFE)
async def test_unprivileged_ci_gives_no_reason(reasons, case):
    assert await reasons(SAFE[case]) == ""


@pytest.mark.parametrize("case", PRIVILEGED)
async def test_privileged_ci_is_named(reasons, case):
    files, expected = PRIVILEGED[case]
    assert expected in await reasons(files)


async def test_a_later_push_is_filtered_by_its_own_paths_and_its_pull_request_by_all(reasons):
    files = workflow("{push: {paths: [infra/**]}, pull_request: {paths: [infra/**]}, create: {}}", SECRET)
    assert await reasons(files) == await reasons(workflow("create", SECRET))
    assert "runs on `pull_request` with" in await reasons(files, earlier={"infra/a.tf": "x"})
    assert not await reasons(workflow("{pull_request: {types: [opened]}}", SECRET), earlier={"a": "x"})


async def test_each_event_takes_its_workflows_from_the_commit_that_github_uses(reasons):
    added = {OTHER: workflow("[push, pull_request]", SECRET)}
    assert "runs on `pull_request` with" in await reasons(workflow(), on_main=added)
    assert "runs on `push`" in await reasons(added, on_main={OTHER: None})


async def test_a_change_cannot_hide_or_bring_another_ci_system_unnoticed(reasons):
    assert "Travis" in await reasons({".travis.yml": "x"}, change={".travis.yml": None})
    assert "Travis" in await reasons(workflow(), change={".travis.yml": "x"})


async def test_the_apps_own_assignment_and_review_count(reasons):
    assigned = workflow("{pull_request: {types: assigned}}", SECRET)
    assert (await reasons(assigned), bool(await reasons(assigned, assigns=True))) == ("", True)
    assert await reasons(workflow("pull_request_review", SECRET), is_reviewed=True)


@pytest.mark.parametrize(
    ("filters", "starts"),
    [
        ("branches: [main]", False),
        ("branches: ['*']", False),
        ("branches: ['**']", True),
        ("branches: agent/*", True),
        ("branches: ['agent/[0-9]+-*']", True),
        ("branches: ['**', '!agent/**']", False),
        ("branches: ['**', '!agent/**', '*/12-*']", True),
        ("branches: ['[z-a]']", True),
        ("branches-ignore: [agent/**]", False),
        ("branches-ignore: [agent]", True),
        ("tags-ignore: ['**']", False),
        ("tags: [v*], branches: ['**']", True),
        ("paths: ['*.js']", False),
        ("paths: ['**.jsx?']", True),
        ("paths: ['**/README.md']", True),
        ("paths: ['src/**/a.js']", True),
        ("paths: [src/**, '!**.js']", False),
        ("paths-ignore: ['**.md']", True),
        ("paths-ignore: ['**.md', src/**]", False),
        ("paths: ['**'], branches: [main]", False),
    ],
)
def test_filters_follow_githubs_pattern_syntax(filters, starts):
    event = TriggerEvent("push", PartialObject(), branch="agent/12-fix", paths=["README.md", "src/a.js"])
    assert Workflow.parse(CI, f"on: {{push: {{{filters}}}}}".encode()).starts_on(event) == starts


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("'It''s' == 'IT''S'", [True]),
        ("null == false && '1' == 1 && 'a' != 0", [True]),
        ("!known || 'x'", ["x"]),
        ("other && false", [False]),
        ("other || 'x'", [UNKNOWN, "x"]),
        ("""contains(fromJSON('["a", "b"]'), KNOWN)""", [True]),
        ("contains(other.*.name, 'a')", [True, False]),
        ("case(other, 'a', 'b')", ["a", "b"]),
        ("fromJSON('{')", [UNKNOWN]),
        ("(" * 2000, [UNKNOWN]),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, str) else "",
)
def test_an_expression_gives_every_value_that_it_may_have(expression, values):
    assert interpolate(f"${{{{ {expression} }}}}", PartialObject(known="a")) == values
