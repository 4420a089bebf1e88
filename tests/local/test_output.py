"""What `pullwright review` shows at a terminal."""

from tests.review.support import answer, numbered, raw_finding
from tests.support.calculator import fake_token
from tests.support.cli import pullwright
from tests.support.repos import make_repo, write


def test_a_code_frame_marks_the_findings_lines_among_their_neighbours(tmp_path, server):
    make_repo(tmp_path, {"a.py": numbered(40), "b.py": "a = 1\ncheck()\nb = 2\n"})
    write(tmp_path, {"a.py": numbered(40, "new").replace("\n", "\r\n"), "b.py": "a = 1\nb = 2\n"})
    server.script(
        answer(
            raw_finding("a.py", 9, start_line=8, suggestion="new_8 = 0"),
            raw_finding("a.py", 35, start_line=20, title="Far too long", severity="medium"),
            raw_finding("b.py", 2, side="LEFT", title="The check is gone"),
        )
    )
    shown = pullwright("review", "--no-reproduce", cwd=tmp_path, env=server.env).stdout
    assert shown.startswith(
        "a.py:9: high Off by one [bug, 90% sure]\n"
        "     6 | new_6 = 6\n"
        "     7 | new_7 = 7\n"
        "  >  8 | new_8 = 8\n"
        "  >  9 | new_9 = 9\n"
        "    10 | new_10 = 10\n"
        "    11 | new_11 = 11\n"
        "  The last item is lost.\n"
        "  Replace lines 8-9 with:\n"
        "    new_8 = 0\n"
    )
    assert "  > 24 | new_24 = 24\n       | ...\n  > 31 | new_31 = 31\n" in shown
    assert "b.py:2 (old file)" in shown and "  > 2 | check()\n" in shown
    assert "\nNeeds changes\n" in shown


def test_a_code_frame_shows_no_secret_and_nothing_of_a_private_file(tmp_path):
    token = fake_token()
    write(tmp_path, {"a.py": f"key = '{token}'\neval(x)\n", ".env": f"PIN=neighbour\nKEY={token}\n"})
    shown = pullwright("review", "a.py", ".env", cwd=tmp_path).stdout
    assert "  > 1 | key = '[masked]'" in shown and ".env:2: " in shown
    assert token not in shown and "neighbour" not in shown


def test_a_code_frame_of_a_patch_shows_the_lines_that_the_patch_has(tmp_path):
    patch = b"--- a/a.py\n+++ b/a.py\n@@ -6 +6,2 @@\n x = input()\n+eval(x)\n"
    shown = pullwright("review", "--diff", "-", cwd=tmp_path, stdin=patch).stdout
    assert shown.split("\n")[1:3] == ["    6 | x = input()", "  > 7 | eval(x)"]
