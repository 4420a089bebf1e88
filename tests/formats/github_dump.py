"""Saves and restores the simulator's state, so that the jobs in a sample can resume."""

from dataclasses import fields, is_dataclass

from pydantic import TypeAdapter

from app.simulator.base import SimAccount, SimReaction
from app.simulator.ci import SimCheckRun, SimStatus
from app.simulator.git import GitDir, install_hook
from app.simulator.issues import SimComment, SimIssue
from app.simulator.pulls import PullSize, SimPull, SimReview, SimReviewComment, SimThread
from app.simulator.world import SimRepo

_OWNERS = ("repo", "head_repo", "issue", "pull")
_FACTS = ("id", "owner", "name", "default_branch", "private", "installation_id", "roles", "labels")


def dump_github(github):
    world = github._world
    repos = [
        {name: _plain(getattr(repo, name)) for name in (*_FACTS, "issues", "pulls", "check_runs")}
        | {"statuses": _plain(repo.ci.statuses), "git": repo.git.run("fast-export", "--all").decode()}
        for repo in world.repos.values()
    ]
    return {
        "time": world.clock.seconds(),
        "last_id": world.next_id(),
        "accounts": _plain(list(world.accounts.values())),
        "installations": world.installations,
        "repos": repos,
    }


def _plain(value):
    if is_dataclass(value):
        named = ((field.name, getattr(value, field.name)) for field in fields(value))
        return {name: _plain(its) for name, its in named if name not in _OWNERS}
    return list(map(_plain, value)) if isinstance(value, list) else value


def load_github(github, stored, folder):
    """Restore the state from `dump_github`, and return the repositories by name."""
    world = github._world
    github.advance_clock(max(0, stored["time"] + 1 - world.clock.seconds()))
    while world.next_id() < stored["last_id"]:
        pass
    world.accounts |= {each["login"].lower(): SimAccount(**each) for each in stored["accounts"]}
    world.installations |= stored["installations"]
    for its in stored["repos"]:
        (path := folder / f"{its['name']}.git").mkdir()
        repo = SimRepo(world, git=GitDir(path, its["default_branch"]), **{name: its[name] for name in _FACTS})
        install_hook(path)
        repo.git.run("fast-import", "--quiet", stdin=its["git"].encode())
        repo.issues += [_commented(SimIssue(repo=repo, **each)) for each in its["issues"]]
        repo.pulls += [_pull(repo, each) for each in its["pulls"]]
        repo.check_runs += _made(SimCheckRun, its["check_runs"])
        repo.ci.statuses += _made(SimStatus, its["statuses"])
        world.repos[repo.full_name] = repo
    return {repo.name: repo for repo in world.repos.values()}


def _made(shape, stored):
    return TypeAdapter(list[shape]).validate_python(stored)


def _commented(issue):
    issue.comments = [
        SimComment(issue, **each | {"reactions": _made(SimReaction, each["reactions"])})
        for each in issue.comments
    ]
    return issue


def _pull(repo, stored):
    pull = _commented(SimPull(repo=repo, head_repo=repo, **stored))
    pull.size, pull.reviews = PullSize(**stored["size"]), _made(SimReview, stored["reviews"])
    shared = {comment.id: comment for review in pull.reviews for comment in review.comments}
    pull.threads = [
        SimThread(
            pull,
            [shared.get(one.id, one) for one in _made(SimReviewComment, its["comments"])],
            its["resolved_by"],
        )
        for its in stored["threads"]
    ]
    return pull
