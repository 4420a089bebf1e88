"""What people do on the simulator during a demo: the sample's story, or a change from the user's clone."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml

from pullwright.errors import UsageError
from pullwright.git.local import LocalRepository, find_base
from pullwright.git.repository import EMPTY_TREE, Author, Repository
from pullwright.git.worktree import snapshot

_AUTHOR = Author("Demo", "demo@example.invalid")


@dataclass(frozen=True)
class Scene:
    source: Path  # a git repository that holds both commits
    base: str
    head: str
    title: str
    body: str = ""
    issue: tuple[str, str] | None = None  # title and body


async def sample_scene(folder: Path) -> Scene:
    sample = yaml.safe_load(files("app.demo").joinpath("sample.yml").read_bytes())
    pull, issue = sample["pull_request"], sample["issue"]
    repo = await Repository.create(folder / "sample.git")
    base = await _commit(repo, folder / "sample", sample["files"], None, "Open the shop")
    head = await _commit(repo, folder / "sample", pull["files"], base, pull["title"])
    return Scene(repo.git_dir, base, head, pull["title"], pull["body"], (issue["title"], issue["body"]))


async def own_scene(path: Path, base: str | None, head: str | None, folder: Path) -> Scene:
    clone = await LocalRepository.open(path)
    head, repo = head or "HEAD", await clone.borrow(folder / "own.git")
    base_commit = await find_base(clone, repo, base, head, needs_commits=True)
    assert base_commit  # with `needs_commits`, a missing base is an error
    base, head_commit = base or await clone.default_branch(), await clone.resolve(head)
    if await repo.merge_base(base_commit, head_commit) == head_commit:
        raise UsageError(f"{head} has no commits that {base} lacks. Choose a change with --base and --head.")
    subject = await repo.git("log", "-1", "--format=%s", head_commit)
    return Scene(clone.root, base_commit, head_commit, subject.decode(errors="replace").strip()[:200] or head)


async def _commit(
    repo: Repository, folder: Path, texts: dict[str, str], parent: str | None, message: str
) -> str:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    tree = (await snapshot(repo, parent or EMPTY_TREE, folder)).tree
    return await repo.commit(tree, parent, message, _AUTHOR)
