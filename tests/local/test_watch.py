"""`--watch`, with a real process and real saves."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.cli.review.output import line_after_change
from app.cli.review.watch import diff_between_saves
from pullwright.review.inputs import Change
from tests.review.support import answer, numbered, raw_finding
from tests.support.cli import PULLWRIGHT
from tests.support.model_server import no_credit, text_of
from tests.support.repos import make_repo, write

BAD = "eval(x)\n"


class Watcher:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder

    def save(self, name, text):
        """Replace the file in one step, as many editors do, so that no half-written file is seen."""
        (swap := self.folder.parent / "swap").write_text(text)
        swap.replace(self.folder / name)

    def review(self):
        return json.loads(self.process.stdout.readline())

    def locations(self):
        return [(finding["path"], finding["line"]) for finding in self.review()["findings"]]

    def notes_until(self, text):
        lines = []
        for line in self.process.stderr:
            lines.append(line)
            if text in line:
                return "".join(lines)
        raise AssertionError("".join(lines))


@contextmanager
def watching(folder, *arguments, env=None, stop=signal.SIGINT):
    (temporary := folder.parent / "tmp").mkdir()
    with subprocess.Popen(
        [*PULLWRIGHT, "review", "--watch", "--format", "json", *arguments],
        cwd=folder,
        env=os.environ | (env or {}) | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Watcher(process, folder)
        finally:
            process.send_signal(stop)
        assert (process.stdout.read(), process.wait()) == ("", 0)
        assert "Traceback" not in process.stderr.read()
    assert list(temporary.iterdir()) == []


def test_each_save_is_reviewed_alone_and_earlier_findings_are_listed_as_still_open(tmp_path):
    folder = make_repo(tmp_path / "repo", {"a.py": "", "old.py": "exec(z)\n", ".gitignore": "out.py\n"})
    write(folder, {"a.py": BAD, "old.py": ""})
    with watching(folder) as watcher:
        assert watcher.locations() == [("a.py", 1)]
        watcher.save("a.py", BAD)  # unchanged
        watcher.save("out.py", BAD)  # ignored by git
        watcher.save("old.py", "exec(z)\n")  # back to the base
        watcher.save("a.py", f"import os\n{BAD}eval(y)\n")
        assert watcher.locations() == [("a.py", 3)]
        assert "Changed: a.py\nStill open from earlier saves:\n  a.py:2: high" in watcher.notes_until("a.py:")
        watcher.save("a.py", "import os\neval(y)\n")
        assert watcher.locations() == []
        assert "Changed: a.py\nStill open from earlier saves:\n  a.py:2: high" in watcher.notes_until("a.py:")
        watcher.save("a.py", "import os\nif y:\n    eval(y)\n")
        assert watcher.locations() == []
        assert "Still open from earlier saves:\n  a.py:3: high" in watcher.notes_until("a.py:")
        watcher.save("a.py", "")
        assert watcher.notes_until("1 finding").count("a.py") == 0
        watcher.save("a.py", BAD)
        assert watcher.locations() == [("a.py", 1)]


def test_the_model_reads_only_the_save_and_a_failed_save_is_retried(tmp_path, server):
    folder = make_repo(tmp_path / "repo", {"README.md": ""})
    write(folder, {"a.py": numbered(400), "b.py": "other_file = 1\n"})
    with watching(folder, env=server.env, stop=signal.SIGTERM) as watcher:
        assert watcher.review()["reviewed"] == 2
        server.respond = lambda request: no_credit()
        watcher.save("a.py", f"{numbered(400)}first_save = 1\n")
        assert watcher.review()["status"] == "failed"
        server.respond = lambda request: answer()
        watcher.save("c.py", "second_save = 1\n")
        assert watcher.review()["reviewed"] == 2
    prompt = text_of(server.requests[-1])
    assert "first_save" in prompt and "second_save" in prompt
    assert "value_200 =" not in prompt and "other_file" not in prompt


def test_a_rule_finding_ends_with_an_ignore_comment_and_follows_a_renamed_file(tmp_path):
    folder = make_repo(tmp_path / "repo", {"README.md": ""})
    write(folder, {"a.py": f"{numbered(5)}{BAD}", "b.py": "exec(y)\n"})
    with watching(folder) as watcher:
        assert watcher.locations() == [("a.py", 6), ("b.py", 1)]
        watcher.save("a.py", f"{numbered(5)}eval(x)  # pullwright: ignore[python-eval]\n")
        assert watcher.locations() == []
        assert "Still open from earlier saves:\n  b.py:1: high" in watcher.notes_until("py:")
        (folder / "b.py").rename(folder / "c.py")
        assert watcher.locations() == [("c.py", 1)]
        watcher.save("d.py", "d = 1\n")
        assert watcher.locations() == []
        assert "Changed: d.py\nStill open from earlier saves:\n  c.py:1: high" in watcher.notes_until("py:")


def test_a_model_finding_stays_open_until_its_line_is_edited(tmp_path, server):
    folder = make_repo(tmp_path / "repo", {"README.md": ""})
    write(folder, {"a.py": numbered(20)})
    server.script(answer(raw_finding("a.py", 10), raw_finding("a.py", 18, title="Never used")))
    with watching(folder, env=server.env) as watcher:
        assert watcher.locations() == [("a.py", 10), ("a.py", 18)]
        watcher.save("a.py", f"import os\n{numbered(20)}")
        assert watcher.locations() == []
        assert "  a.py:11: high Off by one\n  a.py:19: high Never used\n" in watcher.notes_until("Never used")
        assert "E1 (open) a.py:11 Off by one" in text_of(server.asked("review")[-1])
        watcher.save("a.py", f"import os\n{numbered(20)}".replace("value_10 = 10", "value_10 = 11"))
        assert watcher.locations() == []
        assert "Off by one" not in watcher.notes_until("a.py:19: high Never used")


CODE = "def f(items):\n    for item in items:\n        total = item\n        return total\n    close()\n"


@pytest.mark.parametrize(
    ("start_line", "fixed_code"),
    [
        pytest.param(None, CODE.replace("        return total\n", ""), id="deleted"),
        pytest.param(2, CODE.replace("return total", "yield total"), id="end of a range rewritten"),
        pytest.param(None, CODE.replace("        return", "    return"), id="reindented"),
        pytest.param(None, CODE.replace("        return total\n", "") + "    return total\n", id="moved"),
    ],
)
def test_a_save_that_changes_the_line_of_a_finding_fixes_it(tmp_path, server, start_line, fixed_code):
    write(folder := tmp_path / "plain", {"a.py": CODE, "b.py": BAD})
    server.script(answer(raw_finding("a.py", 4, start_line=start_line)))
    with watching(folder, ".", env=server.env) as watcher:
        assert sorted(watcher.locations()) == [("a.py", 4), ("b.py", 1)]
        watcher.save("a.py", fixed_code)
        assert watcher.locations() == []
        watcher.save("c.py", "c = 1\n")
        assert watcher.locations() == []
        assert "Off by one" not in watcher.notes_until("Changed: c.py")


def test_a_finding_about_a_removed_line_ends_with_the_next_save_of_its_file(tmp_path, server):
    write(folder := tmp_path / "plain", {"a.py": CODE})
    server.script(answer(), answer(raw_finding("a.py", 5, side="LEFT")))
    with watching(folder, ".", env=server.env) as watcher:
        assert watcher.locations() == []
        watcher.save("a.py", CODE.replace("    close()\n", ""))
        assert watcher.locations() == [("a.py", 5)]
        watcher.save("b.py", "b = 1\n")
        assert watcher.locations() == []
        assert "  a.py:5 (old file): high" in watcher.notes_until("Off by one")
        watcher.save("a.py", CODE)
        assert watcher.locations() == []
        watcher.save("c.py", "c = 1\n")
        assert watcher.locations() == []
        assert "Off by one" not in watcher.notes_until("Changed: c.py")


def test_a_similar_finding_nearby_does_not_replace_an_open_one(tmp_path, server):
    write(folder := tmp_path / "plain", {"a.py": numbered(9)})
    server.script(answer(raw_finding("a.py", 6)), answer(raw_finding("a.py", 8)))
    with watching(folder, ".", env=server.env) as watcher:
        assert watcher.locations() == [("a.py", 6)]
        watcher.save("a.py", numbered(10))
        assert watcher.locations() == [("a.py", 8)]
        watcher.save("b.py", "b = 1\n")
        assert watcher.locations() == []
        assert watcher.notes_until("a.py:8").count("a.py:6: high") == 2


def test_watching_survives_a_file_that_is_gone_for_a_moment(tmp_path):
    write(folder := tmp_path / "plain", {"a.py": BAD})
    with watching(folder, "a.py") as watcher:
        assert watcher.locations() == [("a.py", 1)]
        (folder / "a.py").unlink()
        watcher.notes_until("This save was not reviewed")
        watcher.save("a.py", f"{BAD}eval(y)\n")
        assert watcher.locations() == [("a.py", 2)]


@settings(deadline=None, database=None, derandomize=True)
@given(*[st.lists(st.integers(0, 40), min_size=1, max_size=30, unique=True).map(sorted)] * 2)
def test_the_diff_between_saves_maps_each_old_line_to_its_new_number(old, new):
    changes = (Change.from_files({"a": "".join(f"{n}\n" for n in lines).encode()}) for lines in (old, new))
    for file in diff_between_saves(*changes).files:
        assert [int(line.text) for line in file.added()] == [n for n in new if n not in old]
        for number, value in enumerate(old, 1):
            line = line_after_change(file, number)
            if value in new:
                assert new[line - 1] == value
            else:
                assert 0 <= line <= len(new)
