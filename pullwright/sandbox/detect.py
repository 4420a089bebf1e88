"""A repository's toolchains, and its set-up, build, lint and test commands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pullwright.config.models import AgentConfig, ProjectConfig
from pullwright.sandbox.base import Versions
from pullwright.sandbox.projects.model import ROOT, WHOLE, Site, in_folder, prefix
from pullwright.sandbox.toolchains import dotnet, go, java, make, node, node_scripts, python, ruby, rust
from pullwright.sandbox.toolchains.project import Commands, Project
from pullwright.sandbox.toolchains.toolchain import Detector, Toolchain

# The series to choose from where a repository allows several, the best supported first.
_SERIES = {
    "python": ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9"),
    "node": ("22", "24", "20", "18"),
    "go": ("1.25",),
    "rust": ("1.90",),
    "java": ("17", "21", "25", "11", "8"),
    "ruby": ("3.3", "3.4", "3.2", "3.1"),
    "dotnet": ("8.0", "9.0", "10.0"),
}


@dataclass(frozen=True)
class Detection:
    commands: Commands
    toolchains: Sequence[Toolchain]  # the one whose tests run comes first
    scripts: dict[str, dict[str, str]]
    relock: str | None = None  # set-up, for a tree whose manifests are ahead of their lock files
    warnings: Sequence[str] = ()  # a manifest could not be read
    image: str | None = None  # the repository's own choice
    folder: str = ROOT  # where the manifests lie, and set-up runs

    @property
    def files(self) -> list[str]:
        """Those that declare or lock dependencies."""
        return sorted({prefix(self.folder) + path for each in self.toolchains for path in each.files})

    @property
    def outputs(self) -> list[str]:
        patterns = [pattern for toolchain in self.toolchains for pattern in toolchain.outputs]
        below = "/" + re.sub(r"[^\w/.-]", "?", self.folder)
        return patterns + [below + each for each in patterns if each[0] == "/" and self.folder != ROOT]

    @property
    def builds_own_code(self) -> bool:
        return self.toolchains[0].builds_own_code

    @property
    def test_advice(self) -> str:
        return self.toolchains[0].test_advice

    @property
    def versions(self) -> Versions:
        return {
            each.name: each.wanted.pick(_SERIES[each.name]) if each.wanted else None
            for each in self.toolchains
        }

    def setup_script(self, relock: bool = False) -> str:
        """Fills DEPENDENCIES, which starts empty. It needs network only if there is a set-up command."""
        return in_folder(self.folder, self._setup_steps(relock))

    def _setup_steps(self, relock: bool) -> str:
        steps = [step for toolchain in self.toolchains for step in toolchain.groundwork]
        command = self.relock if relock and self.relock else self.commands.setup
        if not command:
            return "\n".join(f"{step} || exit" for step in steps) or "true"
        steps += [step for toolchain in self.toolchains for step in toolchain.before_setup]
        after = [step for toolchain in self.toolchains for step in toolchain.after_setup]
        return "\n".join([*(f"{step} || exit" for step in steps), "set -e", "(", command, ")", *after])

    def pin_commands(self, tree: Path) -> None:
        """Make `npm test` and the like mean in another tree what they meant in this one."""
        node_scripts.restore_scripts(Project(tree).inside(self.folder), self.scripts)


def detect(tree: Path, config: AgentConfig, site: Site = WHOLE.site) -> Detection:
    """The first toolchain with tests leads. Config replaces a command, or turns it off with an empty one."""
    project = Project(tree).inside(site.folder)
    given = given_commands(config)
    toolchains = _toolchains(project, given, site.toolchain)
    lead = toolchains[0]
    detected = lead.commands.model_dump()
    if make.has_tests(project) and not lead.commands.test and not site.toolchain:
        detected["test"] = make.TEST
    commands = Commands(**detected | {name: text.strip() or None for name, text in given.items()})
    relock = None if "setup" in given else lead.relock
    scripts = node_scripts.all_scripts(project, "\n".join(given.values()))
    warnings = [
        f"{prefix(site.folder)}{path} could not be read, so detection left it out: {why}"
        for path, why in project.broken.items()
    ]
    return Detection(commands, toolchains, scripts, relock, warnings, config.image, site.folder)


def given_commands(config: AgentConfig | ProjectConfig) -> dict[str, str]:
    return {name: text for name in Commands.model_fields if (text := getattr(config, name)) is not None}


def _toolchains(project: Project, given: dict[str, str], only: str | None) -> list[Toolchain]:
    configured = "\n".join(given.values())
    # A package.json often holds only the tools or the front end of a project in another language.
    order: list[Detector] = [go, rust, java, ruby, node, dotnet]
    order = [python, *order] if python.leads(project) else [*order, python]
    found: list[tuple[Detector, Toolchain]] = []
    for detector in order:
        if detector.is_present(project):
            found.append((detector, detector.describe(project, configured)))
        elif _calls(configured, detector):
            found.append((detector, _bare(detector, project, configured)))
    found = [pair for pair in found if only in (None, pair[1].name)]
    if make.has_tests(project) and not python.leads(project):
        # A tested script does not stand for the project's own tests.
        found = [(each, _bare(each, project, configured) if each is python else it) for each, it in found]
    test = given.get("test", "")
    found.sort(key=lambda pair: (not _calls(test, pair[0]), not pair[1].commands.test, pair[1].untested))
    lead, *others = [toolchain for _, toolchain in found] or [_bare(python, project, configured)]
    # Only what the commands use is prepared: the image may hold no other toolchain.
    called = {toolchain.name for detector, toolchain in found if _calls(configured, detector)}
    return [lead, *(each if each.name in called else _idle(each) for each in others)]


def _idle(toolchain: Toolchain) -> Toolchain:
    return replace(toolchain, groundwork=(), before_setup=(), after_setup=())


def _bare(detector: Detector, project: Project, configured: str) -> Toolchain:
    return replace(detector.describe(project, configured), commands=Commands(), relock=None)


def _calls(command: str, detector: Detector) -> bool:
    return bool(re.search(rf"(?<![\w.-])(?:{detector.COMMANDS})(?![\w./-])", command))
