"""A Makefile's `test` target."""

import re

from pullwright.sandbox.toolchains.project import Commands, Project

_TEST_TARGET = re.compile(r"^(?:[\w.-]+ +)*test(?: +[\w.-]+)* *:(?!:?=)", re.MULTILINE)


def detect(project: Project) -> Commands | None:
    found = any(_TEST_TARGET.search(project.text(name)) for name in ("GNUmakefile", "makefile", "Makefile"))
    return Commands(test="make test") if found else None
