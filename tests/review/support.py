from pullwright.config.models import RepoConfig
from pullwright.git.local import LocalRepository
from pullwright.model.client import Model
from pullwright.model.settings import ModelSettings
from pullwright.review.inputs import Change, ReviewOptions
from pullwright.review.pipeline import review
from tests.support.model_server import say, text_of
from tests.support.repos import commit, git, make_repo


async def change_of(folder, before, after, **about):
    """A real commit's change. `after` may be a function that edits the clone and returns more edits."""
    clone = make_repo(folder / "clone", before)
    base = git(clone, "rev-parse", "HEAD")
    head = commit(clone, after(clone) if callable(after) else after)
    repo = await (await LocalRepository.open(clone)).borrow(folder / "git")
    return await Change.between(repo, base, head, **about)


def whole_files(contents):
    return Change.from_files({path: text.encode() for path, text in contents.items()})


async def run_review(change, server=None, config=None, context=128_000, **options):
    config = RepoConfig.model_validate(config or {})
    if not server:
        return await review(change, config, None, ReviewOptions(**options))
    async with Model(ModelSettings("scripted", server.url, context=context)) as model:
        return await review(change, config, model, ReviewOptions(**options))


def raw_finding(path, line, **details):
    usual = {"start_line": None, "side": "RIGHT", "title": "Off by one", "body": "The last item is lost."}
    usual |= {"severity": "high", "category": "bug", "confidence": 0.9, "suggestion": None}
    return {"path": path, "line": line} | usual | details


def answer(*remarks, summary="Adds a thing.", **more):
    return say({"findings": list(remarks), "summary": summary} | more)


def rulings(*refutations):
    """For each claim in turn, None if it stands, or the line that refutes it."""
    each = [
        {"id": id, "reason": "The code says so.", "refuted": quote is not None, "quote": quote}
        for id, quote in enumerate(refutations, 1)
    ]
    return lambda _: say({"rulings": each})


def reproduction_reply(test, path="test_shown.py", name="test_shown", fails_with=None, fix=None):
    """The answer to a request for a reproduction."""
    return say({"test": test, "path": path, "name": name, "fails_with": fails_with, "fix": fix})


def prompts(server):
    return "\n".join(map(text_of, server.requests))


def numbered(count, name="value"):
    return "".join(f"{name}_{number} = {number}\n" for number in range(1, count + 1))


def places(review):
    return [(finding.path, finding.line) for finding in review.findings]


def skip_reasons(review):
    return {file.path: file.reason for file in review.skipped}
