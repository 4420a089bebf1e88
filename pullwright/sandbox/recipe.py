"""Defines a recipe, which says how a project is set up, built, tested and checked."""

from pydantic import BaseModel

from pullwright.config import Service

CONFIG_SOURCE = "the config"
CONVENTION_SOURCE = "convention"
MODEL_SOURCE = "the model"


class Check(BaseModel):
    """A lint, format or type check that a change must not make worse."""

    command: str  # runs in the project's folder, with no network
    source: str  # where it comes from, such as ".github/workflows/lint.yml, job mypy"
    setup: str | None = None  # installs its tools, after the project's setup. A failure here is tolerated


class MemberSettings(BaseModel):
    """What CI gives the tests of one member of a workspace."""

    env: dict[str, str] = {}  # over the workspace's
    before_tests: str = ""  # prepares the services, and runs in the member's folder


class Recipe(BaseModel):
    """The commands that one source gives for a project. They run in the project's folder.

    A command that is None is left to convention, and an empty one means that there is no such step.
    """

    source: str  # such as ".github/workflows/ci.yml, job test" or "tox.ini"
    setup: str | None = None  # the only command that has network access
    build: str | None = None
    test: str | None = None
    test_report: str | None = None
    checks: list[Check] = []
    env: dict[str, str] = {}
    services: list[Service] = []
    members: dict[str, MemberSettings] = {}  # of a workspace, by their paths in the repository
    versions: dict[str, str] = {}  # by toolchain, such as {"python": "3.12"}
    versions_source: str | None = None  # if they were taken over from another recipe
    files: list[str] = []  # the files that it was read from, by their paths in the repository
    notes: list[str] = []  # sentences on what was left out of it, and why

    @property
    def commands(self) -> dict[str, str]:
        """The commands that it gives, by name."""
        return self.model_dump(include={"setup", "build", "test"}, exclude_none=True)
