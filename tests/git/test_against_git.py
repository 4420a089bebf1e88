"""Random histories: whatever we read from git must turn the old files into the new ones."""

import asyncio
import contextlib

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from pullwright.errors import UsageError
from pullwright.git.patch import parse_patch
from pullwright.git.paths import decode_path, encode_path
from tests.git.helpers import command_output, scratch_repository
from tests.support.awkward import ODD_NAMES, import_commits
from tests.support.repos import git

SETTINGS = settings(
    phases=[Phase.generate],
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
LINES = st.sampled_from(
    [
        *"abcdefgh",
        "",
        " ",
        "-",
        "- ",
        "-- a/x",
        "++ b/x",
        "@@ -1 +1 @@",
        "diff --git a/x b/x",
        "\\ x",
        "é\f\u2028",
    ]
)
NAMES = st.sampled_from([*(name.encode() for name in ODD_NAMES), b"x", b"b/x", b"\xff", b"x b/x b", b"end "])
COMMANDS = [
    "diff first last",
    "diff --no-prefix -U0 --color=always first last",
    "format-patch --stdout first..last",
    "format-patch --stdout -U1 first..last",
    "log --patch first..last",
    "log --patch --oneline -U0 first..last",
]


@st.composite
def histories(draw):
    """Four versions of a tree, as lists of lines by name."""
    versions = [draw(st.dictionaries(NAMES, st.lists(LINES, max_size=30), min_size=1, max_size=3))]
    for _ in range(3):
        version = {}
        for name, lines in versions[-1].items():
            action = draw(st.sampled_from(["edit", "edit", "edit", "keep", "rename", "remove"]))
            lines = list(lines)
            for _ in range(draw(st.integers(1, 3)) if action == "edit" else 0):
                start = draw(st.integers(0, len(lines)))
                lines[start : start + draw(st.integers(0, 3))] = draw(st.lists(LINES, max_size=3))
            if action != "remove":
                version[draw(NAMES) if action == "rename" else name] = lines
        versions.append(version | draw(st.dictionaries(NAMES, st.lists(LINES, max_size=5), max_size=1)))
    return versions


def replay(files, before):
    after = {
        name: lines
        for name, lines in before.items()
        if decode_path(name) not in {f.old_path or f.path for f in files}
    }
    for file in files:
        old = [] if file.status == "added" else before[encode_path(file.old_path or file.path)]
        shown = [line for hunk in file.hunks for line in hunk.lines]
        assert all(old[line.old - 1] == line.text for line in shown if line.old)
        removed = {line.old for line in shown if line.sign == "-"}
        new = [text for number, text in enumerate(old, 1) if number not in removed]
        for line in file.added():
            new.insert(line.new - 1, line.text)
        assert all(new[line.new - 1] == line.text for line in shown if line.new)
        if file.status != "removed":
            assert file.old_path or encode_path(file.path) not in after
            after[encode_path(file.path)] = new
    return after


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("histories")
    git(folder, "init", "--quiet")
    return folder


@seed(1)
@SETTINGS
@given(versions=histories(), ending=st.sampled_from(["\n", "\r\n"]))
def test_diffs_and_patches_replay_the_change(clone, versions, ending):
    trees = [
        {name: "".join(line + ending for line in lines).encode() for name, lines in version.items()}
        for version in versions
    ]
    first, *_, last = import_commits(
        clone, dict(zip(["first", "second", "third", "last"], trees, strict=True))
    )

    async def compare():
        repo = await scratch_repository(clone, clone / "own.git")
        assert await repo.apply(first, await repo.patch(first, last)) == await repo.tree(last)
        return await repo.diff(first, last)

    assert replay(asyncio.run(compare()), versions[0]) == versions[-1]
    for command in COMMANDS:
        patch = command_output(clone, "git", *command.split())
        if b"diff --git" in patch:
            assert replay(parse_patch(patch), versions[0]) == versions[-1], command


@seed(1)
@settings(SETTINGS, max_examples=150)
@given(data=st.data())
def test_a_damaged_patch_is_read_or_refused_but_never_crashes(mail, data):
    start = data.draw(st.integers(0, len(mail)))
    end = start + data.draw(st.sampled_from([0, 1, 5, 30, 200, len(mail)]))
    with contextlib.suppress(UsageError):
        files = parse_patch(mail[:start] + data.draw(st.binary(max_size=3)) + mail[end:])
        assert all(file.path.encode() for file in files)


@pytest.fixture(scope="module")
def mail(awkward):
    return command_output(awkward.folder, "git", "format-patch", "--stdout", "main")


@seed(1)
@SETTINGS
@given(st.lists(st.sampled_from([b"\\", b"x", b"5c", b"e9", b"\xe9", b"\xc3", b"\xa9", b"2d"])).map(b"".join))
def test_every_file_name_decodes_to_a_distinct_path(name):
    assert encode_path(decode_path(name).encode().decode()) == name
