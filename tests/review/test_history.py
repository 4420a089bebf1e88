"""Findings are tracked across pushes. Git and the rules are real; the tests supply the model's findings."""

import asyncio
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pullwright.config import RepoConfig, ReviewConfig
from pullwright.git.local import LocalRepository
from pullwright.review.findings import Finding, Judgement
from pullwright.review.history.fingerprints import LineMap, hash_lines, hunks_to_review, is_same_patch
from pullwright.review.history.rebase import HeadSnapshot, RebasedHistory
from pullwright.review.history.state import ReviewHistory, choose_review_event
from pullwright.review.history.update import update_history
from pullwright.review.inputs import Change
from pullwright.review.pipeline import review
from tests.review.support import numbered, raw_finding
from tests.support.repos import commit, git, make_repo
from worker.store.codec import decode, encode

BASE = numbered(60)
RUN = "def {}(text):\n    return eval(text)\n"


def with_lines(text=BASE, **lines):
    """Replace lines of the text: `_10="x = 1"` replaces line 10."""
    for name, line in lines.items():
        text = text.replace(f"value_{name[1:]} = {name[1:]}\n", line + "\n")
    return text


BUGGY = with_lines(_10="mean = total / count", _40="last = items[size]")
DIVISION = raw_finding("a.py", 10, title="Division by zero", body="The count can be zero.")
INDEX = raw_finding("a.py", 40, title="Index out of range", body="The size is one too many.")


class PullRequest:
    """A branch whose every push is reviewed and added to a history, which is stored and read back."""

    def __init__(self, folder):
        self.clone = make_repo(folder / "clone", {"a.py": BASE})
        self.base = git(self.clone, "rev-parse", "HEAD")
        self.history = ReviewHistory()
        self._folders = (folder / f"git-{number}" for number in itertools.count())

    def rebase(self, files):
        git(self.clone, "reset", "--hard", self.base)
        self.base = commit(self.clone, files)

    def push(self, files, *findings, **review_fields):
        return asyncio.run(self._review(commit(self.clone, files), findings, review_fields))

    async def _review(self, head, findings, review_fields):
        repo = await (await LocalRepository.open(self.clone)).borrow(next(self._folders))
        change = await Change.between(repo, self.base, head)
        snapshot = HeadSnapshot(change)
        self.to_review = hunks_to_review(self.history.patch, snapshot.patch)
        self.has_same_patch = is_same_patch(self.history.patch, snapshot.patch)
        result = await review(change, RepoConfig(), None)
        found = result.findings + [Finding(source="model", **each) for each in findings]
        result = result.model_copy(update={"model": "m", "findings": found, **review_fields})
        hunks_read = self.to_review if self.history.last else None
        update = update_history(self.history, RebasedHistory(self.history, snapshot), result, hunks_read)
        self.history = decode(encode(update.history), ReviewHistory)
        return update

    @property
    def states(self):
        return [
            (tracked.finding.path, tracked.finding.line, tracked.state) for tracked in self.history.findings
        ]


@pytest.fixture
def pull(tmp_path):
    return PullRequest(tmp_path)


@pytest.fixture
def buggy(pull):
    assert len(pull.push({"a.py": BUGGY}, DIVISION, INDEX).new) == 2
    return pull


def test_a_base_that_shifts_and_joins_hunks_leaves_nothing_to_read(pull):
    change = {"_10": "ten = 1", "_20": "twenty = 2"}
    pull.push({"a.py": with_lines(**change)})
    base = "import os\n" + with_lines(_12="other = 0").replace(numbered(17)[len(numbered(12)) :], "")
    pull.rebase({"a.py": base})
    pull.push({"a.py": with_lines(base, **change)})
    assert (pull.to_review, pull.has_same_patch) == ({}, True)
    pull.rebase({"a.py": BASE})
    pull.push({"a.py": with_lines(**change | {"_20": "twenty = 3"})})
    assert (pull.to_review, pull.has_same_patch) == ({"a.py": {1}}, False)


@pytest.mark.parametrize(
    ("after", "to_review"),
    [
        (with_lines(BUGGY, _25="new = 1"), {1}),
        (BUGGY.replace("mean =", "    mean ="), {0}),
        (BUGGY.replace("last = items[size]\nvalue_41 = 41", "value_41 = 41\nlast = items[size]"), {1}),
    ],
    ids=["a new hunk", "indentation", "order"],
)
def test_only_changed_hunks_need_a_review(buggy, after, to_review):
    buggy.push({"a.py": after})
    assert buggy.to_review == {"a.py": to_review}


def test_a_hunk_that_the_model_failed_to_read_stays_unread_and_its_finding_open(buggy):
    edit = {"a.py": BUGGY.replace("/ count", "/ (count or 1)")}
    assert not buggy.push(edit, unread=["a.py"], status="failed").fixed
    assert buggy.history.last.status == "partial"
    assert [tracked.finding.title for tracked in buggy.push(edit).fixed] == [DIVISION["title"]]
    assert buggy.to_review == {"a.py": {0}}


@pytest.mark.parametrize(
    ("again", "is_new"),
    [
        ({"title": "Crashes for no data", "body": "Guard it."}, False),
        ({"title": "Crashes for no data", "body": "Guard it.", "category": "security"}, False),
        ({"title": "Crashes for no data", "body": "Guard it.", "start_line": 11, "line": 13}, False),
        ({"title": "Possible division by zero", "line": 14}, False),
        ({"title": "Computed on each call", "body": "Cache it.", "category": "performance"}, True),
        ({"line": 1}, True),
    ],
    ids=["reworded", "recategorised", "a range", "placed nearby", "another fault", "a second place"],
)
def test_a_finding_is_recognised_after_it_moves_and_is_reworded(buggy, again, is_new):
    update = buggy.push({"a.py": "ratio = a / b\n\n" + BUGGY}, DIVISION | {"line": 12} | again)
    assert (len(update.new), update.fixed, buggy.states[1]) == (is_new, [], ("a.py", 42, "open"))


def test_the_model_can_name_a_repeat_or_a_fix_on_other_lines(buggy):
    division, index = (tracked.id for tracked in buggy.history.findings)
    update = buggy.push({"b.py": "count = 1\n"}, raw_finding("a.py", 30, repeats=index), fixed=[division])
    assert (update.new, buggy.states) == ([], [("a.py", 10, "fixed"), ("a.py", 30, "open")])


def test_an_edited_line_keeps_a_repeated_finding_and_can_get_a_new_one(buggy):
    other = raw_finding("a.py", 40, title="Shadows a built-in", body="Call it something else.")
    update = buggy.push(
        {"a.py": BUGGY.replace("mean", "average").replace("last = items[size]", "max = 1")}, DIVISION, other
    )
    assert [state for *_, state in buggy.states] == ["open", "fixed", "open"]
    assert [tracked.finding.title for tracked in update.new] == [other["title"]]


@pytest.mark.parametrize(
    ("line", "is_same"),
    [
        ("mean = total / count  # per head", True),
        ("mean = total / \n    count", True),
        ("mean = total / count if count else 0", False),
        ("mean = total / count // 1", False),
        ("# mean = total / count", False),
    ],
)
def test_adding_a_comment_or_reformatting_does_not_fix_a_finding(buggy, line, is_same):
    update = buggy.push({"a.py": BUGGY.replace("mean = total / count", line)})
    assert len(update.fixed) == (not is_same)


def test_a_dismissed_finding_stays_dismissed_when_reformatted_and_reworded(pull):
    pull.push({"a.py": with_lines(_10="mean = divide(row['sum'], count)")}, DIVISION)
    pull.history.findings[0].dismiss("thumbed down", "alice")
    formatted = with_lines(_10='mean = divide(\n    row["sum"],\n    count,\n)')
    update = pull.push(
        {"a.py": formatted}, raw_finding("a.py", 12, title="Crashes for no data", body="Guard it.")
    )
    assert (update.new, pull.states) == ([], [("a.py", 12, "dismissed")])


@pytest.mark.parametrize(("code", "is_new"), [("mean = total / count", False), ("other = 1", True)])
def test_the_model_can_name_a_repeat_in_another_file_only_if_its_lines_went_there(buggy, code, is_new):
    again = raw_finding("b.py", 1, title="Crashes", body="Guard it.", repeats=buggy.history.findings[0].id)
    update = buggy.push({"a.py": BUGGY.replace("mean = total / count\n", ""), "b.py": code + "\n"}, again)
    assert (len(update.new), len(update.fixed)) == (is_new, is_new)


def test_a_nit_does_not_hide_a_serious_bug_on_its_line(pull):
    pull.push({"a.py": BUGGY}, raw_finding("a.py", 10, title="Rounds oddly", body="Slight.", severity="low"))
    assert len(pull.push({"a.py": with_lines(BUGGY, _9="count = 0")}, DIVISION).new) == 1


def test_a_wide_finding_does_not_hide_a_bug_in_new_lines_inside_it(pull):
    pull.push({"a.py": BUGGY}, raw_finding("a.py", 13, start_line=7))
    assert len(pull.push({"a.py": with_lines(BUGGY, _9="count = 0")}, DIVISION | {"line": 9}).new) == 1


def test_findings_on_identical_lines_are_told_apart(pull):
    pull.push({"b.py": RUN.format("one") + RUN.format("two")})
    update = pull.push({"b.py": RUN.format("zero") + RUN.format("one") + RUN.format("two")})
    assert [tracked.finding.line for tracked in update.new] == [2]
    update = pull.push(
        {"b.py": RUN.format("zero") + RUN.format("one").replace("eval", "int") + RUN.format("two")}
    )
    assert (update.new, [state for *_, state in pull.states]) == ([], ["fixed", "open", "open"])


def test_a_dismissed_finding_stays_dismissed_through_edits_renames_and_moves(pull):
    text = numbered(8, "b") + RUN.format("run")
    pull.push({"b.py": text}, raw_finding("b.py", 3))
    pull.history.findings[0].dismiss("thumbed down", "alice")
    pull.history.findings[0].reopen()
    text = text.replace("text", "source")
    for files in (
        {"b.py": text},
        {"b.py": None, "c.py": text},
        {"c.py": numbered(8, "b"), "d.py": text[len(numbered(8, "b")) :]},
    ):
        assert not pull.push(files).new
    assert pull.states == [("d.py", 2, "dismissed"), ("c.py", 3, "open")]


def test_reverting_or_deleting_fixes_findings_on_context_and_removed_lines(pull):
    removed = raw_finding("a.py", 30, side="LEFT", title="The check is gone")
    text = BUGGY.replace("value_30 = 30\n", "")
    pull.push({"a.py": text, "b.py": "b = 1\n"}, raw_finding("a.py", 11), removed, raw_finding("b.py", 1))
    assert not pull.push({"a.py": text + "end = 1\n"}).fixed
    assert len(pull.push({"a.py": BASE + "end = 1\n", "b.py": None}).fixed) == 3


def test_a_minor_finding_in_reviewed_code_is_suppressed_and_a_serious_one_is_posted(pull):
    pull.push({"b.py": BASE})
    minor = [raw_finding("b.py", line, severity="medium") for line in (5, 48)]
    update = pull.push({"b.py": with_lines(_50="new = 1")}, *minor, raw_finding("b.py", 20))
    assert (
        [tracked.finding.line for tracked in update.new],
        [each.finding.line for each in update.suppressed],
    ) == (
        [48, 20],
        [5],
    )


def test_a_finding_that_was_not_reproduced_counts_again_once_any_code_changes(pull):
    disproved = Finding(source="model", reproduction="not reproduced", **DIVISION)
    assert len(pull.push({"a.py": BUGGY}, not_reproduced=[disproved]).not_reproduced) == 1
    update = pull.push({}, DIVISION)
    assert (update.new, update.not_reproduced, pull.history.open_findings()) == ([], [], [])
    update = pull.push({"b.py": "x = 1\n"}, not_reproduced=[disproved])
    assert (update.new, update.not_reproduced, pull.history.open_findings()) == ([], [], [])
    update = pull.push({"b.py": "count = 0\n"}, DIVISION)
    assert [tracked.finding.title for tracked in update.new] == [DIVISION["title"]]


def test_suppressed_findings_are_counted_as_dropped(pull):
    pull.push({"b.py": BASE})
    pull.push({"b.py": with_lines(_50="new = 1")}, raw_finding("b.py", 5, severity="medium"))
    assert (
        pull.history.current_review().describe_dropped()
        == "1 below high severity in code that was reviewed before"
    )


def test_a_minor_finding_in_a_hunk_that_the_model_was_not_given_is_posted(buggy):
    caller = raw_finding(
        "a.py", 10, severity="medium", category="performance", title="Slow", body="It loops."
    )
    assert len(buggy.push({"b.py": "count = slow()\n"}, caller).new) == 1


@pytest.mark.parametrize(
    ("first", "again", "severities"),
    [("medium", "high", ["high"]), ("low", "critical", ["critical", "low"]), ("high", "low", ["high"])],
)
def test_a_repeat_that_has_become_serious_counts_as_serious(pull, first, again, severities):
    (tracked,) = pull.push({"a.py": BUGGY}, DIVISION | {"severity": first}).new
    pull.push({"b.py": "count = 0\n"}, DIVISION | {"severity": again, "repeats": tracked.id})
    assert [each.finding.severity for each in pull.history.open_findings()] == severities


def test_file_level_findings_are_matched_by_wording_and_survive_edits(pull):
    division, index = (each | {"line": 10, "file_level": True} for each in (DIVISION, INDEX))
    pull.push({"a.py": BUGGY}, division)
    update = pull.push({"a.py": with_lines(_10="other = 1")}, index)
    assert ([tracked.finding.title for tracked in update.new], update.fixed) == ([INDEX["title"]], [])
    update = pull.push({"a.py": BUGGY}, INDEX, division)
    assert (update.new, [tracked.finding.place for tracked in pull.history.open_findings()]) == (
        [],
        ["a.py", "a.py:40"],
    )
    assert len(pull.push({"a.py": BASE, "b.py": "b = 1\n"}).fixed) == 2


def test_only_a_complete_review_of_a_trusted_author_with_no_objection_approves(pull):
    pull.push({"a.py": BUGGY}, raw_finding("a.py", 10, severity="low"))

    def event(trusted=True, last=None, **config):
        history = pull.history.model_copy(update={"last": pull.history.last.model_copy(update=last)})
        return choose_review_event(
            history, ReviewConfig(**{"verdicts": True} | config), author_can_write=trusted
        )

    assert (event(), event(fail_on="low"), event(False, fail_on="low")) == (
        "APPROVE",
        *["REQUEST_CHANGES"] * 2,
    )
    doubts = [{"status": "partial"}, {"status": "failed"}, {"model": None}, {"reviewed": 0}]
    doubts.append({"judgement": Judgement(as_described={"ok": False, "note": ""})})
    others = [event(False), event(verdicts=False), event(min_severity="low")]
    assert {*others, *(event(last=doubt) for doubt in doubts)} == {"COMMENT"}


LINES = st.lists(st.sampled_from(["", "}", "a", " a", "b", "c", "d"]), max_size=15)


@settings(deadline=None)
@given(LINES, LINES)
def test_the_line_map_pairs_equal_lines_one_to_one(old, new):
    line_map = LineMap(hash_lines(old), hash_lines(new))
    pairs = {
        number: line_map.new_number(number)
        for number in range(1, len(old) + 1)
        if line_map.new_number(number)
    }
    assert len(set(pairs.values())) == len(pairs)
    assert all(old[was - 1].strip() == new[now - 1].strip() for was, now in pairs.items())
    assert all(line_map.new_range(number) for number in range(1, len(old) + 5))
    assert old != new or list(pairs.values()) == list(range(1, len(old) + 1))


def test_findings_are_found_by_their_text_after_the_fingerprints_are_dropped(pull):
    padding = "".join(f"new_{n} = {n}\n" for n in range(25))
    third = raw_finding("a.py", 50, title="Never closed", body="The file stays open.")
    pull.push({"a.py": (text := with_lines(BUGGY, _50="file = open(name)"))}, DIVISION, INDEX, third)
    pull.history.findings[0].dismiss("thumbed down", "alice")
    assert pull.history.drop_fingerprints() and not pull.history.drop_fingerprints()
    update = pull.push({"a.py": padding + text.replace("open(name)", "None")}, DIVISION | {"line": 35})
    assert (update.new, len(update.repeats), pull.to_review) == ([], 1, {"a.py": {0, 1, 2, 3}})
    assert pull.states[:2] == [("a.py", 35, "dismissed"), ("a.py", 65, "open")]
    assert [tracked.finding.title for tracked in update.fixed] == ["Never closed"]
