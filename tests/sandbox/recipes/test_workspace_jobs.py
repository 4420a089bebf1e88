"""What a workspace and its members take from the jobs that test them."""

import json
from functools import partial

import pytest

from pullwright.sandbox.recipes.workflows import workflow_checks, workflow_recipes, workspace_recipe
from pullwright.sandbox.tree import SourceTree
from tests.sandbox.recipes.test_workflows import AVAILABLE, CI, job, setup_action, workflow
from tests.support.repos import write

MEMBERS = ["api", "web"]
NODE = {"package.json": json.dumps({"workspaces": MEMBERS})} | {
    f"{name}/package.json": json.dumps({"name": f"@x/{name}", "scripts": {"test": "mocha"}})
    for name in MEMBERS
}
UV = {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["api", "web"]\n'} | {
    f"{name}/pyproject.toml": f'[project]\nname = "{name}"\n' for name in MEMBERS
}
POSTGRES = {"db": {"image": "postgres:16", "env": {"POSTGRES_DB": "shop"}}}


@pytest.fixture
def read(tmp_path):
    def read(files, reader, **jobs):
        write(tmp_path, files | {CI: workflow(**jobs)})
        return reader(SourceTree(tmp_path), SourceTree(tmp_path), AVAILABLE)

    return read


def for_workspace(toolchain):
    return partial(workspace_recipe, toolchain=toolchain, members=MEMBERS)


@pytest.mark.parametrize(
    "test",
    [
        "cd api && npm test",
        "npm test -w api",
        "npm run test --workspace=@x/api",
        "pnpm --filter ./api test",
        "pnpm --filter @x/api... test",
        "yarn workspace @x/api test",
    ],
)
def test_a_member_gets_what_its_own_job_provides(read, test):
    steps = [setup_action("node", "22"), "npm ci", "cd api && npx prisma migrate deploy", test]
    files = NODE | {"package-lock.json": '{"packages": {"node_modules/prisma": {}}}'}
    recipe = read(files, for_workspace("node"), api=job(*steps, services=POSTGRES, env={"MODE": "api"}))
    assert ([each.name for each in recipe.services], recipe.versions) == (["postgres"], {"node": "22"})
    assert (recipe.env, [*recipe.members]) == ({}, ["api"])
    assert recipe.members["api"].env == {"MODE": "api", "POSTGRES_DB": "shop"}
    assert recipe.members["api"].before_tests == "npx prisma migrate deploy"


def test_the_workspaces_migrations_run_before_the_tests_of_each_member(read):
    test = job("psql -f schema.sql", "npm test --workspaces", services=POSTGRES)
    recipe = read(NODE, for_workspace("node"), test=test)
    assert [each.before_tests for each in recipe.members.values()] == ["cd .. && psql -f schema.sql"] * 2


def test_a_uv_workspace_installs_what_the_jobs_of_its_members_do(read):
    jobs = {name: job(f"cd {name} && uv run --extra {name} pytest") for name in MEMBERS}
    assert read(UV, for_workspace("python"), **jobs).setup.splitlines() == [
        "( cd api && uv sync --extra api --inexact )",
        "( cd web && uv sync --extra web --inexact )",
    ]


def test_a_member_may_call_the_poe_tasks_of_the_root(read):
    tasks = '[tool.poe.tasks]\ntest = "pytest"\nlint = "ruff check"\n'
    files = UV | {"pyproject.toml": UV["pyproject.toml"] + tasks}
    test = job("cd api && uv run poe lint && uv run poe test", services=POSTGRES)
    assert [*read(files, for_workspace("python"), test=test).members] == ["api"]
    (check,) = read(files, partial(workflow_checks, members=MEMBERS), test=test)
    assert check.command == "cd api && poe lint"


def test_a_workspace_takes_nothing_from_the_job_of_another_language(read):
    test = job("uv run pytest", services=POSTGRES)
    assert read(NODE | UV, for_workspace("python"), test=test).services
    assert read(NODE | UV, for_workspace("node"), test=test) is None


def test_a_check_in_a_members_folder_is_the_workspaces(read):
    lint = job("cd api && npm ci && npx eslint .")
    files = NODE | {"package-lock.json": '{"packages": {"node_modules/eslint": {}}}'}
    (check,) = read(files, partial(workflow_checks, members=MEMBERS), lint=lint)
    assert (check.command, check.setup) == ("cd api && npx eslint .", None)


def test_the_version_in_pnpms_action_is_used(read):
    test = job({"uses": "pnpm/setup@v1", "with": {"runtime": "node@24"}}, "pnpm -r test")
    assert read(NODE, for_workspace("node"), test=test).versions == {"node": "24"}


def test_a_second_server_of_one_kind_is_reported_as_missing(read):
    services = {"a": {"image": "redis"}, "b": {"image": "x/redis-cluster", "ports": ["7000:6379"]}}
    (recipe,) = read(NODE, workflow_recipes, test=job("npm test --workspaces", services=services))
    assert [each.port for each in recipe.services] == [6379]
    assert "`x/redis-cluster` is not started" in recipe.notes[0]
