"""Input at the real size limits. Each is rejected before the work that would be slow."""

import json

import pytest

from app.cli.review.reviewer import collect_files
from pullwright import input_limits
from pullwright.code.languages import parse_with_timeout
from pullwright.config.loader import parse_config
from pullwright.git.patch import parse_patch
from pullwright.git.repository import EMPTY_TREE, Repository
from pullwright.review.inputs import Change
from tests.review.support import change_of, locations, run_review, skip_reasons, whole_files
from tests.support.cli import pullwright
from tests.support.repos import write

EVAL = "def run(text):\n    return eval(text)\n"
LARGE = "x" * input_limits.MAX_FILE_BYTES + "\n"


async def copies(repo, count, content):
    """A tree of `count` files that share one blob."""
    blob = (await repo.git("hash-object", "-w", "--stdin", stdin=content)).decode().strip()
    listing = "".join(f"100644 blob {blob}\t{number}.py\n" for number in range(count))
    return (await repo.git("mktree", stdin=listing.encode())).decode().strip()


async def test_a_file_that_is_too_large_is_named_and_the_rest_is_reviewed(tmp_path):
    before = {
        "gone.py": "0123456789" * (input_limits.MAX_FILE_BYTES // 10 + 1),
        "grown.py": "a = 1\n",
        "old.py": "y" + LARGE,
    }
    after = dict.fromkeys(["grown.py", "vendor/lib.js", "data/rows.csv", "film.mp4"], "z" + LARGE)
    after |= {"gone.py": None, "old.py": None, "moved.py": "y" + LARGE, "run.py": EVAL}
    change = await change_of(tmp_path, before, after)
    result = await run_review(change, config={"review": {"ignore": ["data/**"]}})

    assert (result.status, result.unread) == ("partial", ["grown.py", "vendor/lib.js"])
    assert locations(result) == [("run.py", 2)]
    assert skip_reasons(result).pop("moved.py") == "renamed only"
    assert {why for path, why in skip_reasons(result).items() if path != "moved.py"} == {"larger than 10 MB"}
    assert list(change.blobs.values()) == [EVAL.encode()]
    assert await change.read("moved.py") is None


@pytest.mark.parametrize(
    ("count", "before", "after", "excess"),
    [
        (20_001, None, b"", "it has more than 20,000 files"),
        (11, None, b"\n" * 100_000, "its diff has more than 1,000,000 lines"),
        (2000, None, b"x" * 5_000_000, "its diff has more than 50 MB"),  # 10 GB, were git not stopped
        (21, b"\0" + b"x" * 5_000_000, b"\0" + b"y" * 5_000_000, "hold more than 200 MB"),
        (3, b"\0" + b"\n" * 1_000_000, b"\0\0" + b"\n" * 1_000_000, "hold more than 5,000,000 lines"),
    ],
    ids=["files", "lines", "bytes", "content bytes", "content lines"],
)
async def test_a_change_past_a_limit_is_refused(tmp_path, count, before, after, excess):
    repo = await Repository.create(tmp_path / "git")
    base = await copies(repo, count, before) if before else EMPTY_TREE
    with pytest.raises(input_limits.TooLarge, match=excess):
        await Change.between(repo, base, await copies(repo, count, after))


async def test_a_thousand_files_are_reviewed_whole(tmp_path):
    repo = await Repository.create(tmp_path / "git")
    result = await run_review(await Change.between(repo, EMPTY_TREE, await copies(repo, 1000, EVAL.encode())))
    assert (result.status, result.reviewed, len(result.findings)) == ("complete", 1000, 1000)


async def test_the_rules_still_read_a_file_that_is_too_large_to_parse_whole():
    text = f"# {'x ' * (input_limits.MAX_PARSED_BYTES // 2)}\n{EVAL}"
    assert parse_with_timeout("tree_sitter_python", text.encode()) is None
    assert locations(await run_review(whole_files({"run.py": "a = 1\n" * 10_000 + text}))) == [
        ("run.py", 10_003)
    ]


def test_more_patterns_than_can_be_compiled_hide_every_file():
    listed = "".join(f"- {number}{'*a' * 400}\n" for number in range(100))
    loaded = parse_config(f"exclude:\n{listed}".encode(), "c.yml")
    assert loaded.errors == ["c.yml, line 1: exclude: too many path patterns, or too long a one"]
    assert loaded.config.exclude == ["**"]


def test_a_patch_past_a_limit_is_refused(monkeypatch):
    with pytest.raises(input_limits.TooLarge, match="1,000,000 lines"):
        parse_patch(b"\n" * 1_000_001)
    with pytest.raises(input_limits.TooLarge, match="20,000 files"):
        parse_patch(b"diff --git a/a b/a\nold mode 100644\n" * 20_001)
    monkeypatch.setattr("pullwright.git.patch.MAX_SERIES_LINES", 40)  # the real one takes seconds to reach
    commits = [b"commit\n--- a/a\n+++ b/a\n@@ -%d,0 +%d @@\n+a\n" % (n, n + 1) for n in range(10)]
    assert len(list(parse_patch(b"".join(commits[:9]))[0].added())) == 9
    with pytest.raises(input_limits.TooLarge, match="too many of its commits"):
        parse_patch(b"".join(commits))


def test_whole_files_have_the_same_limits(tmp_path):
    write(tmp_path, {"src/large.py": LARGE, "src/run.py": EVAL, "rows/a.txt": "\n" * 1_000_001})
    done = pullwright("review", "src", "--no-model", "--format", "json", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], len(result["findings"])) == (3, "partial", 1)
    assert result["skipped"] == [{"path": "src/large.py", "reason": "larger than 10 MB"}]
    with pytest.raises(input_limits.TooLarge, match="1,000,000 lines"):
        collect_files([tmp_path / "rows"], tmp_path)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("review --no-model --diff", "The change is too large: its diff has more than 50 MB."),
        ("check-config", "larger than 100 KB"),
        ("solve --file", "The task is longer than 300,000 characters."),
        ("search --file", "The query is longer than 300,000 characters."),
    ],
)
def test_an_endless_file_is_refused(tmp_path, command, message):
    done = pullwright(*command.split(), "/dev/zero", cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
