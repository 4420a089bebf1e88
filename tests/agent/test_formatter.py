"""Detecting a repository's formatter, and applying it to the changed lines only."""

import subprocess
import sys

import pytest

from pullwright.agent.formatter import detect_formatters, format_changed_lines
from pullwright.git.local import LocalRepository
from tests.agent.helpers import CONFIG
from tests.support.calculator import FILES, FIX, FIXED, PLAN, finish
from tests.support.model_server import calls
from tests.support.repos import make_repo


def ruff(text):
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "-"]
    return subprocess.run(command, input=text, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        (b"a = 1\n", b"a = 1\nb=[1,\n2]\n", b"a = 1\nb = [1, 2]\n"),
        (b"a='x'\nc=3\n", b"a='x'\nb=['y',\n2]\nc=3\n", b"a='x'\nb = [\"y\", 2]\nc=3\n"),
        (b"a=1\nb=2\n", b"a=1\nb=3\n", b"a=1\nb = 3\n"),
        (b"a=1\n", b"a=1\ndef f(): pass\n", b"a=1\n\n\ndef f():\n    pass\n"),
        (
            b"a=1\ndef f():\n    pass\n",
            b"b=2\na=1\ndef f():\n    pass\n",
            b"b = 2\na=1\ndef f():\n    pass\n",
        ),
    ],
)
def test_only_the_lines_of_the_change_are_formatted(old, new, wanted):
    assert format_changed_lines(old, ruff(old), new, ruff(new)) == wanted


async def test_the_nearest_folder_that_configures_a_formatter_decides(tmp_path):
    files = {
        "pyproject.toml": "[tool.ruff]\nline-length = 100\n",  # only a linter
        "api/pyproject.toml": "[tool.black]\n",
        "jobs/.pre-commit-config.yaml": "- id: ruff-format\n",
        "web/package.json": '{"devDependencies": {"prettier": "3"}}',
        "web/admin/biome.json": "{}",
        "core/Cargo.toml": '[workspace.package]\nedition = "2021"\n',
        "core/cli/Cargo.toml": "[package]\nedition.workspace = true\n",
    }
    clone = await LocalRepository.open(make_repo(tmp_path / "clone", files))
    repo, head = await clone.borrow(tmp_path / "git"), await clone.resolve("HEAD")
    paths = ["a.py", "api/x/a.py", "api/a.md", "jobs/a.py", "web/a.ts", "web/admin/a.ts", "core/cli/a.rs"]
    found = await detect_formatters(repo, head, paths, None)
    assert {(each.name, each.folder): files for each, files in found.items()} == {
        ("black", "api"): ["api/x/a.py"],
        ("ruff", "jobs"): ["jobs/a.py"],
        ("prettier", "web"): ["web/a.ts"],
        ("biome", "web/admin"): ["web/admin/a.ts"],
        ("rustfmt", "core"): ["core/cli/a.rs"],
    }
    assert "--edition 2021 " in [*found][-1].script
    assert await detect_formatters(repo, head, paths, "") == {}


@pytest.mark.parametrize(
    ("command", "caveat"),
    [
        ("no-such-formatter", "no-such-formatter is not installed"),
        ("echo x >>test_calc.py; sed -i 's/a + b/b - a/' calc.py; false", "failed (exit"),
        # It fails on the old line, and so cannot tell that the file was tidy.
        ("grep -q + calc.py && echo x >>test_calc.py && sed -i 's/def /def  /'", None),
        # Half of its work is not a step towards all of it.
        ("sed -i 's/$/ /'", "calc.py was not formatted, as that would change unrelated lines."),
    ],
)
async def test_a_formatter_that_fails_or_overreaches_changes_nothing(solve_in_sandbox, command, caveat):
    files = FILES | {CONFIG: f"{FILES[CONFIG]}  format: |\n    {command}\n"}
    run = await solve_in_sandbox(calls(PLAN, FIX, finish()), files=files)
    assert run.state.ending.status == "solved"
    assert (run.files["calc.py"].decode(), run.files["test_calc.py"].decode()) == (
        FIXED,
        FILES["test_calc.py"],
    )
    assert [caveat in text for text in run.state.verification.caveats] == ([True] if caveat else [])
