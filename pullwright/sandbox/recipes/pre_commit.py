"""Turns a call of pre-commit into a check that needs no network."""

import shlex
from collections.abc import Sequence

from pullwright.sandbox.languages.base import DEPENDENCIES
from pullwright.sandbox.recipe import Check

_HOME = f"PRE_COMMIT_HOME={DEPENDENCIES}/pre-commit"
_KEPT_OPTIONS = ("-c", "--config", "--hook-stage")
_OTHER_VALUE_OPTIONS = ("--color", "--from-ref", "--to-ref", "--source", "--origin", "-s", "-o")


def pre_commit_check(arguments: Sequence[str], source: str) -> Check:
    """Return a run on all files, with hooks that setup installs. `arguments` follow the program's name."""
    hooks, options = [], {}
    remaining = iter(arguments)
    for word in remaining:
        name, has_value, value = word.partition("=")
        if name == "--files":  # all that follows is a file
            break
        if name in (*_KEPT_OPTIONS, *_OTHER_VALUE_OPTIONS):
            options[name] = value if has_value else next(remaining, "")
        elif not word.startswith("-") and word != "run":
            hooks.append(word)
    path = options.get("--config", options.get("-c"))
    config = [f"--config={path}"] if path else []
    stage = [f"--hook-stage={options['--hook-stage']}"] if "--hook-stage" in options else []
    run = shlex.join(["pre-commit", "run", *hooks[:1], "--all-files", *config, *stage])
    install = shlex.join(["pre-commit", "install-hooks", *config])
    return Check(
        command=f"{_HOME} {run}", source=source, setup=f"uv tool install pre-commit && {_HOME} {install}"
    )
