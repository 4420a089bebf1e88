"""A repository's set-up, build, lint and test commands."""

from pathlib import Path

from pullwright.config import AgentConfig
from pullwright.sandbox.toolchains import make, node, python
from pullwright.sandbox.toolchains.project import Commands, Project
from pullwright.sandbox.toolchains.python_tests import find_tests

__all__ = ["Commands", "detect_commands"]


def detect_commands(tree: Path, config: AgentConfig) -> Commands:
    """The first toolchain with tests wins. Config replaces a command, or turns it off with an empty one."""
    project = Project(tree)
    tests = find_tests(project)
    own, others = python.detect(project, tests), [node.detect(project), make.detect(project)]
    found = list(filter(None, [own, *others] if python.leads(project, tests) else [*others, own]))
    tested = next((commands for commands in found if commands.test), None)
    chosen: dict[str, str | None] = {}
    for name in Commands.model_fields:
        detected = (getattr(commands, name) for commands in (tested, *found) if commands)
        configured = getattr(config, name)
        chosen[name] = (
            next(filter(None, detected), None) if configured is None else configured.strip() or None
        )
    return Commands(**chosen)
