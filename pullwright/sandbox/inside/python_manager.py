"""Stands in front of uv, Poetry, PDM, Pipenv and Hatch, so that commands written for CI use the one venv.

In CI each job has an environment of its own, which its commands create, replace or empty. Here the tests and
all checks share one, whose Python is already chosen and which only setup can change.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DEPENDENCIES = Path("/pullwright/dependencies")
VENV = DEPENDENCIES / "venv"
# Commands that choose a Python, or that compare a lock file with an index which may be a mirror here.
SKIPPED = (
    "uv python install",
    "uv python pin",
    "uv lock --check",
    "uv lock --locked",
    "poetry env use",
    "pdm use",
)
SYNCING = ("sync", "install")
# These would remove packages, install a copy of the project, or leave the venv.
DROPPED_FLAGS = {
    *("--exact", "--sync", "--remove-untracked", "--clean", "--no-editable", "--system", "--isolated"),
    *("--managed-python", "--no-managed-python"),
}
PIP_OPTIONS = {"--with": [], "-w": [], "--with-requirements": ["-r"], "--with-editable": ["-e"]}
UV_VALUE_OPTIONS = {
    *("--python", "-p", "--extra", "--no-extra", "--group", "--no-group", "--only-group", "--package"),
    *("--env-file", "--directory", "--project", "--config-file", "--cache-dir", "--color", "--link-mode"),
    *("--index", "--default-index", "--index-url", "-i", "--extra-index-url", "--find-links", "-f"),
    *("--resolution", "--prerelease", "--exclude-newer", "--upgrade-package", "-P", "--reinstall-package"),
    *("--index-strategy", "--config-setting", "-C", "--prompt", *PIP_OPTIONS),
}


def is_setup() -> bool:
    return os.access(VENV, os.W_OK)


def split_options(arguments: list[str]) -> tuple[list[list[str]], list[str]]:
    """Return uv's leading options, each with its value, and the words after them."""
    options, rest = [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0] not in ("--", "-m", "--module"):
        option = rest.pop(0).split("=", 1)
        if len(option) == 1 and option[0] in UV_VALUE_OPTIONS and rest:
            option.append(rest.pop(0))
        options.append(option)
    return options, rest


def without_other_environments(arguments: list[str]) -> list[str]:
    pairs = zip(["", *arguments], arguments)  # noqa: B905 (Python 3.9 has no `strict`)
    return [
        word
        for before, word in pairs
        if word not in DROPPED_FLAGS and not {before, word.partition("=")[0]} & {"--python", "-p"}
    ]


def uv_arguments(program: str, arguments: list[str]) -> list[str] | None:
    """Return the arguments to call uv with, or None if there is nothing left to do."""
    general, (command, *rest) = split_options([*arguments, ""])
    leading, rest = ["=".join(option) for option in general], rest[:-1]
    options, program_words = split_options(rest)
    if command == "venv":
        link = Path(program_words[0] if program_words else ".venv")
        if not os.path.lexists(link):
            link.symlink_to(VENV)
        return None
    if command == "pip":
        return [*leading, command, *without_other_environments(rest)]
    if command not in ("run", "sync"):
        return arguments
    added = [[*PIP_OPTIONS[name], *value] for name, *value in options if name in PIP_OPTIONS]
    if added and is_setup():
        subprocess.run([program, "pip", "install", *(word for each in added for word in each)], check=True)
    kept = without_other_environments(["=".join(each) for each in options if each[0] not in PIP_OPTIONS])
    # With a mirror as its index, uv takes every lock file for outdated.
    if os.environ.pop("UV_LOCKED", "") or "--locked" in kept:
        kept = [*(word for word in kept if word not in ("--locked", "--frozen")), "--frozen"]
    if command == "sync" and "--inexact" not in kept:
        kept.append("--inexact")
    return [*leading, command, *kept, *program_words]


def set_variables() -> None:
    for name in (
        "UV_SYSTEM_PYTHON",
        "UV_NO_EDITABLE",
        "UV_MANAGED_PYTHON",
        "UV_PYTHON_PREFERENCE",
        "UV_ISOLATED",
    ):
        os.environ.pop(name, None)
    os.environ.update(
        VIRTUAL_ENV=str(VENV),
        UV_PROJECT_ENVIRONMENT=str(VENV),
        UV_PYTHON=f"{VENV}/bin/python",  # or uv would look for the exact release in .python-version
        UV_NO_SYNC="0" if is_setup() else "1",
        UV_TOOL_DIR=f"{DEPENDENCIES}/uv-tools",
        UV_TOOL_BIN_DIR=f"{DEPENDENCIES}/bin",
        HATCH_ENV_TYPE_VIRTUAL_PATH=str(VENV),
        PDM_CHECK_UPDATE="false",
        PDM_IGNORE_SAVED_PYTHON="1",
        PIPENV_VERBOSITY="-1",
    )
    if index := os.environ.get("PIP_INDEX_URL"):
        os.environ.update(PDM_PYPI_URL=index, PIPENV_PYPI_MIRROR=index)


def hatch_data_folder() -> str:
    """Return the folder in which Hatch notes what it has installed. After setup, that is a writable copy."""
    kept = DEPENDENCIES / "hatch-data"
    if is_setup():
        return str(kept)
    copy = tempfile.mkdtemp()
    if kept.is_dir():
        shutil.copytree(kept, copy, symlinks=True, dirs_exist_ok=True)
    return copy


def main(name: str, arguments: list[str]) -> None:
    program = str(DEPENDENCIES / name / "bin" / name)
    command = next((word for word in arguments if not word.startswith("-")), "")
    if " ".join([name, *arguments]).startswith(SKIPPED):
        return
    if command in SYNCING and not is_setup():
        print(f"Skipped `{name} {command}`: only setup installs dependencies.", file=sys.stderr)
        return
    set_variables()
    if name == "hatch":
        os.environ["HATCH_DATA_DIR"] = hatch_data_folder()
    if name == "uv":
        changed = uv_arguments(program, arguments)
        if changed is None:
            return
        arguments = changed
    elif command in SYNCING:
        arguments = without_other_environments(arguments)
        if name == "poetry":
            arguments[arguments.index(command)] = "install"
    os.execv(program, [program, *arguments])


if __name__ == "__main__":
    main(Path(sys.argv[0]).name, sys.argv[1:])
