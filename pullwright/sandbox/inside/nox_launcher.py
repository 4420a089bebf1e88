"""Runs nox with the sandbox's venv as the environment of every session.

A session installs only during setup, runs for one Python and one set of parameters, and goes on after a
command has failed.
"""

from __future__ import annotations

import importlib
import os
import re
import site
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

VENV = Path("/pullwright/dependencies/venv")
SELECTION = Path("/pullwright/reports/selection.json")
IS_SETUP = os.access(VENV, os.W_OK)
INSTALLS = re.compile(
    r"(?:python\S* -\w*m )?"
    r"(?:(?:uv )?pip3? (?:un)?install|(?:uv|poetry|pdm|pipenv) (?:sync|install)|flit install)\b"
)
COVERAGE_REPORT = re.compile(r"(?:python\S* -\w*m )?coverage (?!run\b)")
UNRELEASED = re.compile(r"main|master|dev|nightly|git\+|https?:|\d(?:a|b|rc)\d")
PLUGINS = ("nox_uv", "nox_poetry")

sessions: Any = importlib.import_module("nox.sessions")
tasks: Any = importlib.import_module("nox.tasks")
virtualenv: Any = importlib.import_module("nox.virtualenv")
failed_commands: list[BaseException] = []


class OurVenv(virtualenv.VirtualEnv):  # type: ignore[misc]
    """The sandbox's venv, as a session's environment."""

    bin_paths = (f"{VENV}/bin",)


def install_noxfile_imports() -> None:
    """Install beside nox what the noxfile needs: the dependencies that it declares, and plugins."""
    noxfile = Path("noxfile.py")
    text = noxfile.read_text(encoding="utf-8", errors="replace") if noxfile.is_file() else ""
    packages = [name for name in PLUGINS if re.search(rf"(?m)^\s*(?:from|import) {name}\b", text)]
    if "# /// script" in text:
        packages += importlib.import_module("nox.project").load_toml(noxfile).get("dependencies", [])
    if packages:
        pip = [f"{VENV}/bin/python", "-m", "pip", "--python", sys.executable]
        subprocess.run([*pip, "install", "--quiet", *packages], check=True)
        importlib.invalidate_caches()


def use_our_venv(runner: Any) -> None:
    config = runner.global_config
    wanted = config.force_venv_backend or runner.func.venv_backend or config.default_venv_backend
    backend = "uv" if wanted == "uv" and (VENV.parent / "uv").exists() else "venv"
    runner.venv = OurVenv(str(VENV), venv_backend=backend)
    if not IS_SETUP:
        # Sessions keep reports in their environment's folder, so they get one that can be written.
        runner.venv.location = tempfile.mkdtemp()
        for name in ("bin", "lib", "pyvenv.cfg"):
            Path(runner.venv.location, name).symlink_to(VENV / name)
    runner.venv._reused = True
    config.no_install = not IS_SETUP


def rank(runner: Any) -> tuple[object, ...]:
    """Return how well one variant of a session suits: by its Python, then its newest released parameters."""
    python = re.fullmatch(r"(?:python)?3\.(\d+)(?:\.\d+)?", str(runner.func.python))
    distance = abs(int(python[1]) - sys.version_info[1]) if python else 99
    values = [str(value) for value in getattr(runner.func, "call_spec", {}).values()]
    versions = [[int(number) for number in re.findall(r"\d+", value)] for value in values]
    return -distance, not any(map(UNRELEASED.search, values)), "latest" in values, versions


def identity(runner: Any) -> tuple[str, ...]:
    """Return what tells sessions with different tests apart: the name, and parameters that are paths."""
    values = getattr(runner.func, "call_spec", {}).values()
    return runner.name, *(str(each) for each in values if each and os.path.lexists(str(each)))


def patch_nox() -> None:
    run_manifest, execute = tasks.run_manifest, sessions.SessionRunner.execute
    run, run_any = sessions.Session.run, sessions.Session._run
    command_failed = importlib.import_module("nox.command").CommandFailed

    def run_best_variants(manifest: Any, global_config: Any) -> Any:
        queue = manifest._queue
        best = [max((each for each in queue if identity(each) == identity(one)), key=rank) for one in queue]
        manifest._queue = [each for each in queue if each in best]
        global_config.stop_on_first_error, global_config.parallel = False, None
        return run_manifest(manifest, global_config)

    def execute_to_the_end(runner: Any) -> Any:
        failed_commands.clear()
        result = execute(runner)
        return sessions.Result(runner, sessions.Status.FAILED) if failed_commands else result

    def run_command(session: Any, *words: Any, **options: Any) -> Any:
        command = " ".join(map(str, words))
        if INSTALLS.match(command):
            return session.run_always(*words, **options)
        if COVERAGE_REPORT.match(command) and SELECTION.exists():
            return None  # only the whole suite can reach a threshold
        try:
            return run(session, *words, **options)
        except command_failed as failure:
            if sys._getframe(1).f_code.co_names.count("CommandFailed"):  # the session handles it
                raise
            failed_commands.append(failure)
            return ""

    def run_from_anywhere(session: Any, *words: Any, **options: Any) -> Any:
        return run_any(session, *words, **{**options, "external": True})

    tasks.run_manifest = run_best_variants
    sessions.SessionRunner._create_venv, sessions.SessionRunner.execute = use_our_venv, execute_to_the_end
    sessions.Session.run, sessions.Session._run = run_command, run_from_anywhere


def main() -> None:
    if IS_SETUP:
        install_noxfile_imports()
    # A noxfile may import what CI installs before it calls nox.
    for folder in VENV.glob("lib/python*/site-packages"):
        site.addsitedir(str(folder))
    os.environ["NOX_SCRIPT_MODE"] = "none"
    patch_nox()
    importlib.import_module("nox.__main__").main()


if __name__ == "__main__":
    main()
