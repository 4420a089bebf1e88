"""Helpers that build changes, run reviews and script the model's answers."""

from pullwright.config import RepoConfig
from pullwright.git.local import LocalRepository
from pullwright.model.client import Model
from pullwright.model.settings import ModelSettings
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.pipeline import review
from tests.support.model_server import say, text_of
from tests.support.repos import commit, git, make_repo


async def change_of(folder, before, after, **about):
    """Commit `before` and then `after`, and return the change between them.

    `after` may be a function that edits the clone and returns more edits.
    """
    clone = make_repo(folder / "clone", before)
    base = git(clone, "rev-parse", "HEAD")
    head = commit(clone, after(clone) if callable(after) else after)
    repo = await (await LocalRepository.open(clone)).borrow(folder / "git")
    return await Change.between(repo, base, head, **about)


def whole_files(contents):
    """Return a change that consists of these whole files, with no repository."""
    return Change.from_files({path: text.encode() for path, text in contents.items()})


async def run_review(change, server=None, config=None, context=128_000, **options):
    """Review the change with the scripted model, or with only the rules if there is no `server`."""
    config = RepoConfig.model_validate(config or {})
    if not server:
        return await review(change, config, None, ReviewOptions(**options))
    async with Model(ModelSettings("scripted", server.url, context=context)) as model:
        return await review(change, config, model, ReviewOptions(**options))


def raw_finding(path, line, **details):
    """Return a finding as the model writes it: by default a high-severity bug."""
    defaults = {"start_line": None, "side": "RIGHT", "title": "Off by one", "body": "The last item is lost."}
    defaults |= {"severity": "high", "category": "bug", "confidence": 0.9, "suggestion": None}
    return {"path": path, "line": line} | defaults | details


def answer(*findings, summary="Adds a thing.", **more):
    """Return the model's reply to a batch, with these findings."""
    return say({"findings": list(findings), "summary": summary} | more)


def rulings(*quotes):
    """Return a script for the second pass. For each claim, give None if it stands, or the line that refutes
    it.
    """
    each = [
        {"id": id, "reason": "The code says so.", "refuted": quote is not None, "quote": quote}
        for id, quote in enumerate(quotes, 1)
    ]
    return lambda _: say({"rulings": each})


def reproduction_reply(test, path="test_shown.py", name="test_shown", fails_with=None, fix=None):
    """Return the model's reply when it is asked for a test."""
    return say({"test": test, "path": path, "name": name, "fails_with": fails_with, "fix": fix})


def prompts(server):
    """Return the text of every request that the model has received."""
    return "\n".join(map(text_of, server.requests))


def numbered(count, name="value"):
    """Return `count` distinct lines of Python, such as `value_1 = 1`."""
    return "".join(f"{name}_{number} = {number}\n" for number in range(1, count + 1))


def locations(review):
    return [(finding.path, finding.line) for finding in review.findings]


def skip_reasons(review):
    return {file.path: file.reason for file in review.skipped}
