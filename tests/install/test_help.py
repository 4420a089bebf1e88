"""The command line's help, and what it costs to start."""

import re
import subprocess
import sys

from tests.support.cli import pullwright


def test_help_shows_a_flag_without_a_value_and_truncates_no_summary():
    shown = pullwright("--help").stdout
    assert re.search(r"--version +Print the version", shown)
    assert "with no Redis URL set, a Redis of its own." in " ".join(shown.split())


def test_help_imports_every_command_but_no_heavy_library():
    command = [sys.executable, "-P", "-X", "importtime", "-m", "app.cli", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"openai", "githubkit", "tree_sitter", "redis", "starlette", "httpx", "rich"}
