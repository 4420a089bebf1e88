"""Divides a job's operations into a recipe's setup, build and test."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pullwright.sandbox.languages.node import package_scripts
from pullwright.sandbox.recipe import Recipe
from pullwright.sandbox.recipes.roles import Role, program_line
from pullwright.sandbox.recipes.workflows.installs import is_project_install
from pullwright.sandbox.recipes.workflows.limits import TooComplex
from pullwright.sandbox.recipes.workflows.operations import Operation
from pullwright.sandbox.recipes.workflows.project import ProjectView, usable_env
from pullwright.sandbox.recipes.workflows.script import Command, resolve_path
from pullwright.sandbox.recipes.workflows.steps import RUNNER_VARIABLES, JobRun, quoted
from pullwright.sandbox.recipes.workflows.words import unquote
from pullwright.sandbox.tree import ROOT, is_under

_MAX_NOTES = 8
AFFECTS_INSTALL = re.compile(r"NODE_ENV|NODE_OPTIONS|PYTHON(?:WARNINGS|PATH)|(?:NPM|PIP|UV|YARN)_\w+", re.I)
# Words for what is not a project's main suite.
SIDE_SUITE = re.compile(
    r"(?<![a-z])(?:docs?|documentation|e2e|end.to.end|browser\w*|playwright|cypress|bench\w*|codspeed|perf"
    r"|performance|fuzz\w*|smoke|examples?|downstream|ecosystem|third.party|external|wasm|emscripten|pyodide"
    r"|miri|deno|bun|workerd|cloudflare|lambda|fastly|electron|website|memory|mutation)(?![a-z])"
)
_SCRIPT_CALL = r"(?:npm|pnpm|yarn|bun|make)(?: run)? "
_MAIN_SCRIPT = re.compile(rf"{_SCRIPT_CALL}test(?!\S)")
_COVERAGE_SCRIPT = re.compile(rf"{_SCRIPT_CALL}(?:test[:-])?cov(?:er|erage)?")
# These languages' tools download on first use. The conventional setup does that in advance.
_DOWNLOADS_ON_USE = {"go", "rust", "java", "dotnet"}
# These download plugins as they run, or need a program that an action installs.
_NEEDS_DOWNLOADS = re.compile(
    r"(?:mvnw?|gradlew?|dotnet|gotestsum|ginkgo|cargo (?:nextest|llvm-cov|tarpaulin))\b"
)


def job_tests(run: JobRun, project: ProjectView) -> list[Operation]:
    """Return the operations that test the project, up to the first that needs other dependencies."""
    tests: list[Operation] = []
    for each in run.operations:
        if each.role is Role.INSTALL and tests:
            break
        belongs_to = project.is_selected_by if each.is_partial else project.owns
        if each.role is Role.TEST and belongs_to(each.command):
            tests.append(each)
    main = [each for each in tests if not _is_secondary(each)] or tests
    if any(_MAIN_SCRIPT.match(each.command.text) for each in main):  # these would run the suite again
        main = [each for each in main if not _COVERAGE_SCRIPT.fullmatch(each.command.text)]
    # Without one of its commands, the rest would pass for the whole suite.
    return main if all(each.command.is_known for each in main) else []


def _is_secondary(test: Operation) -> bool:
    return test.is_doubtful or runs_side_suite(test) or test.command.fallback == " || true"


def runs_side_suite(test: Operation) -> bool:
    """Return whether the name of a test script says that it is not the main suite."""
    call = re.match(rf"{_SCRIPT_CALL}(\S+)", test.command.text)
    return bool(call and SIDE_SUITE.search(call[1]))


def needs_downloads(operation: Operation) -> bool:
    return bool(_NEEDS_DOWNLOADS.match(program_line(operation.command.values)))


@dataclass
class Stages:
    """The operations that come before a job's tests or checks, by when they run here."""

    project: ProjectView
    setup: list[Operation] = field(default_factory=list)
    build: list[Operation] = field(default_factory=list)
    before_tests: list[Operation] = field(default_factory=list)  # since every command gets new services
    left_out: list[Operation] = field(default_factory=list)

    @classmethod
    def divide(cls, operations: Sequence[Operation], project: ProjectView) -> "Stages":
        stages = cls(project)
        for each in operations:
            stage = stages._stage(each)
            if stage is not None and project.may_need(each.command):
                # Nothing says that the tests need it. If they do, they show its failure.
                is_optional = each.role is Role.UNKNOWN and not each.command.fallback
                stage.append(
                    replace(each, command=replace(each.command, fallback=" || true")) if is_optional else each
                )
        return stages

    def setup_commands(self, then: Sequence[Operation]) -> list[Command]:
        """Return the commands of setup, with the installs that later stages and `then` need."""
        later = [*self.build, *self.before_tests, *then]
        is_isolated = all(each.is_isolated for each in later)
        own = [each for each in self.setup if not (is_isolated and each.language == "python")]
        # An install above the project's folder may be a workspace's, unless it is for another language.
        languages = {None, *(each.language or self.project.lead.name for each in later)}
        own = [
            each
            for each in own
            if each.language in languages or is_under(each.command.folder or ROOT, self.project.tree.folder)
        ]
        commands = [command for each in own for command in (*each.installs, each.command)]
        return _without_needless_syncs([*commands, *(install for each in later for install in each.installs)])

    def _stage(self, operation: Operation) -> list[Operation] | None:
        role = operation.role
        if role in (Role.TEST, Role.CHECK, Role.FORMAT, Role.DIFF, Role.IRRELEVANT):
            return None
        if role in (Role.UNAVAILABLE, Role.BROWSER_TEST) or not operation.command.is_known:
            return self.left_out
        if role is Role.FILES:
            return self._stage_of_file_command(operation.command)
        if role is Role.DATABASE or (role is Role.UNKNOWN and self.before_tests):  # which may add data
            return self.before_tests
        # What may compile the project's code must run on each tree, even if CI runs it before an install.
        return self.setup if role is Role.INSTALL else self.build

    def _stage_of_file_command(self, command: Command) -> list[Operation]:
        if not all(map(self._only_adds_files, command.parts or [command])):
            return self.left_out
        program, *arguments = command.values
        sources = (resolve_path(command.folder, name) for name in arguments[:-1])
        copies_folder = program == "cp" and any(
            path and self.project.repository.has_folder(path) for path in sources
        )
        # What setup changes is laid over every tree, so it must hold no copy of the base's code.
        return self.build if self.build or copies_folder or program == "chmod" else self.setup

    def _only_adds_files(self, command: Command) -> bool:
        """Return whether a command leaves the committed files, and all outside the tree, as they are."""
        repository = self.project.repository
        program, *arguments = command.values or [""]
        names = [word for word in arguments if not word.startswith("-")]
        if program in ("echo", "printf", "cat"):
            names = [
                unquote(name) for name in re.findall(r">\s*([^\s&>]+)", command.suffix.partition("\n")[0])
            ]
        targets = [
            resolve_path(command.folder, name) for name in (names[-1:] if program in ("cp", "ln") else names)
        ]
        if program in ("sed", "perl", "patch") or None in targets:
            return False
        existing = [path for path in targets if path and (repository.has(path) or path == ROOT)]
        into_folder = program == "cp" and all(map(repository.has_folder, existing))
        return not existing or into_folder or program in ("mkdir", "chmod", "touch")


def _stages_before(last: Operation, run: JobRun, project: ProjectView) -> Stages:
    index = next(index for index, each in enumerate(run.operations) if each is last)
    return Stages.divide(run.operations[:index], project)


def service_preparation(run: JobRun, project: ProjectView) -> list[Command]:
    """Return the commands that prepare the services of a job that has tests, such as its migrations."""
    stages = _stages_before(job_tests(run, project)[-1], run, project)
    return [_on_localhost(each.command, run) for each in stages.before_tests] if run.services else []


def job_recipe(run: JobRun, other_parts: Sequence[JobRun], project: ProjectView) -> Recipe:
    """Return the recipe of a job that has tests. `other_parts` run the rest of a suite that is split."""
    tests = job_tests(run, project)
    stages = _stages_before(tests[-1], run, project)
    tests += [each for part in other_parts for each in job_tests(part, project)]
    languages = list(dict.fromkeys(each.language or project.lead.name for each in tests))
    commands = [_on_localhost(each.command, run) for each in (*stages.before_tests, *tests)]
    setup = stages.setup_commands(tests)
    env = _shared_env(commands, setup)
    runner_env = {name: RUNNER_VARIABLES[name] for name in sorted(run.resolver.needed_variables)}
    task_versions = {name: each for task in run.resolver.task_recipes for name, each in task.versions.items()}
    recipe = Recipe(
        source=run.source,
        env=env | usable_env(run.service_env) | runner_env,
        services=list({service.name: service for service in run.services.values()}.values()),
        versions=run.versions | task_versions,
        files=sorted(
            {posixpath.normpath(path) for each in (run, *other_parts) for path in each.resolver.files}
        ),
        notes=_notes(run, stages, tests),
    )
    if replaced := next(filter(needs_downloads, tests), None):
        recipe.notes.insert(0, f"The usual commands stand in for CI's {quoted(replaced.command.text)}.")
        return recipe
    own_setup = project.script(setup, env, fallbacks=True)
    conventional = _conventional_setups(run, stages, tests, languages)
    if own_setup or conventional not in ([], [project.lead.commands.setup]):
        recipe.setup = " && ".join(filter(None, [*conventional, own_setup]))
    if build := _build_commands(run, stages, languages):
        recipe.build = project.script(build, env, fallbacks=True)
    elif not run.has_installing_action and not _DOWNLOADS_ON_USE.intersection(languages):
        recipe.build = ""
    recipe.test = project.script(commands, env)
    return recipe


def _notes(run: JobRun, stages: Stages, tests: Sequence[Operation]) -> list[str]:
    kept = {each.command.words for each in tests}
    other_tests = [each for each in run.operations if each.role in (Role.TEST, Role.BROWSER_TEST)]
    left_out = [each.command for each in (*other_tests, *stages.left_out) if each.command.words not in kept]
    notes = [
        *(
            f"CI's command {quoted(each.text)} is left out."
            for each in left_out
            if not re.search(r"\bapt\S* (?:-\S+ )*update$", each.text.removesuffix(" -qq"))
        ),
        *run.notes,
        *(note for task in run.resolver.task_recipes for note in task.notes),
    ]
    return list(dict.fromkeys(notes))[:_MAX_NOTES]


def _on_localhost(command: Command, run: JobRun) -> Command:
    """Replace the host names by which a job in a container reaches its services."""
    env = dict(command.env)
    for host in run.services:
        in_address = re.compile(rf"(?:(?<=@)|(?<=://)){re.escape(host)}(?=(?::\d+)?(?:/|$))")
        for name, value in env.items():
            is_host = value == host and "HOST" in name.upper()
            env[name] = "localhost" if is_host else in_address.sub("localhost", value)
    return replace(command, env=env)


def _shared_env(tests: Sequence[Command], setup: Sequence[Command]) -> dict[str, str]:
    """Return the variables that every command gets: those of the tests, unless they would change setup."""
    shared = {}
    for name, value in usable_env(tests[-1].env).items():
        affected = (*tests, *setup) if AFFECTS_INSTALL.fullmatch(name) else tests
        is_for_tests_only = name == "NODE_ENV" and not setup  # convention's setup must not get it either
        if all(each.env.get(name) == value for each in affected) and not is_for_tests_only:
            shared[name] = value
    return shared


def _conventional_setups(
    run: JobRun, stages: Stages, tests: Sequence[Operation], languages: Sequence[str]
) -> list[str]:
    """Return convention's setup for each language whose dependencies the job does not install."""
    setups = []
    for name in languages:
        installs = [
            each.command for each in stages.setup if each.role is Role.INSTALL and each.language == name
        ]
        if name == "python" and not run.has_installing_action:  # which has no one way to install a project
            is_installed = bool(installs) or any(each.installs for each in tests)
        else:
            is_installed = any(is_project_install(each.values) for each in installs)
            is_installed |= all(each.is_isolated for each in tests)
        toolchain = stages.project.toolchains.get(name)
        if toolchain and toolchain.commands.setup and not is_installed:
            setups.append(toolchain.commands.setup)
    return setups


def _without_needless_syncs(commands: Sequence[Command]) -> list[Command]:
    """Drop the plain sync of `uv run` where an earlier one has installed the default groups."""
    kept: list[Command] = []
    synced = set()  # folders
    for command in commands:
        if not (command.folder in synced and re.fullmatch(r"uv sync --inexact(?: --frozen)?", command.text)):
            kept.append(command)
        if command.words[:2] == ("uv", "sync") and not re.search("--(?:no|only)-", command.text):
            synced.add(command.folder)
    return kept


def _build_commands(run: JobRun, stages: Stages, languages: Sequence[str]) -> list[Command]:
    """Return the job's builds. An install runs `prepare` on the base, so what that builds is built again."""
    commands = [each.command for each in stages.build]
    if "node" not in languages or any("--ignore-scripts" in each.command.words for each in stages.setup):
        return commands
    scripts = package_scripts(stages.project.tree)
    for hook in ("prepare", "prepublish"):
        call = Command(("npm", "run", hook), stages.project.tree.folder)
        is_repeated = any(scripts.get(hook, "").endswith(f"run {each.values[-1]}") for each in commands)
        if hook in scripts and not is_repeated and _builds(call, run):
            commands.insert(0, call)
    return commands


def _builds(command: Command, run: JobRun) -> bool:
    try:
        return any(each.role is Role.BUILD for each in run.resolver.resolve(command))
    except (TooComplex, RecursionError):
        return True
