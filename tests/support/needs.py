"""Skips a test when the machine lacks a program or data that it needs."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(reason):
    """Skip the test. Under .ci/run, which installs everything, fail it instead."""
    if os.environ.get("REQUIRE_PROGRAMS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_program(program, package=None):
    path = shutil.which(program)
    if not path:
        missing(f"needs {program}: sudo apt-get install {package or program}")
    return path


def need_shared(path):
    """Return a path in the `shared` folder beside the checkout, or skip the test if it is absent."""
    found = ROOT.parent / "shared" / path
    if not found.exists():
        pytest.skip(f"needs ../shared/{path}")
    return found
