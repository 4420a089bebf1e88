"""The base's test results, which are cached between runs."""

import json
from contextlib import closing

import pytest

from pullwright.config import AgentConfig, RepoConfig
from pullwright.git.local import LocalRepository
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.projects import WHOLE_REPO
from pullwright.sandbox.setup.checkouts import Checkouts
from pullwright.verify.prover import Prover
from pullwright.verify.trials import baseline_key
from tests.support.calculator import FILES, FIXED
from tests.support.monorepo import unit_test
from tests.support.repos import commit, make_repo


@pytest.fixture
def baseline(open_build_envs):
    async def baseline(files):
        async with open_build_envs(files) as build_envs:
            return await Prover(build_envs, build_envs.base).baseline(build_envs.projects)

    return baseline


def falsify_cached_result(cache_folder, was, now):
    """Move one test to another list of the cached results, and return their file."""
    (file,) = (cache_folder / "results").glob("*/trial.json")
    trial = json.loads(file.read_text())
    trial["tests"][now].append(trial["tests"][was].pop())
    file.write_text(json.dumps(trial))
    return file


async def test_base_results_are_cached_for_the_same_commit(baseline, prove, cache_folder, tmp_path):
    files = FILES | {"test_date.py": unit_test("os", "False")}

    async def is_cached():
        trial = await baseline(files)
        assert trial.tests.tally() == "2 failed"
        return trial.cached

    assert [await is_cached(), await is_cached()] == [False, True]
    # The base did better on another day. That must not block a change.
    file = falsify_cached_result(cache_folder, was="failed", now="passed")
    proof = (await prove(files, {"calc.py": FIXED})).proof
    assert (proof.verdict, proof.names_with("already failing")) == ("proven", ["test_date.T.test_it"])
    assert await is_cached()
    file.write_text("{")
    assert not await is_cached()
    commit(tmp_path / "clone", {"README.md": "More."})
    assert not await is_cached()


async def test_a_cached_failure_of_the_base_excuses_no_regression(baseline, prove, cache_folder):
    files = FILES | {"test_sign.py": unit_test("calc", "add(0, 1) == -1")}
    await baseline(files)
    falsify_cached_result(cache_folder, was="passed", now="failed")  # as if it had failed by chance
    result = await prove(files, {"calc.py": FIXED})
    assert "test_sign.T.test_it passed on the base and now fails." in result.problems


async def test_other_settings_on_the_same_commit_have_another_cache_key(real_sandbox, tmp_path):
    """The config is the default branch's, so it can change while `agent.base` stands still."""
    clone = await LocalRepository.open(make_repo(tmp_path / "clone", FILES))
    base = await clone.resolve("HEAD")

    async def key(**settings):
        config = RepoConfig(agent=AgentConfig(**settings))
        async with scratch_folder(tmp_path) as folder:
            repo = await clone.borrow(folder / "git")
            with closing(await Checkouts.open(repo, base, config, real_sandbox, folder)) as checkouts:
                return baseline_key(base, WHOLE_REPO, checkouts.installed)

    changes = [{}, {"test": "true"}, {"build": "true"}, {"env": {"A": "1"}}, {"services": ["redis"]}]
    keys = [await key(**settings) for settings in changes]
    assert len(set(keys)) == len(changes)
    assert await key(max_steps=3) == keys[0]
