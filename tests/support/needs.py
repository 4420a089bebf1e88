"""What a test needs from the machine."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(reason):
    """Skip, except under .ci/run, which installs everything and so must not pass by skipping."""
    if os.environ.get("REQUIRE_PROGRAMS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_program(program, package=None):
    path = shutil.which(program)
    if not path:
        missing(f"needs {program}: sudo apt-get install {package or program}")
    return path


def need_shared(path):
    """Outside data, kept beside the checkout and never in it."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"needs ../shared/{path}")
    return found
