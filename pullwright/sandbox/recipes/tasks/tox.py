"""Translates what tox would do into direct commands, which run in the sandbox's own venv.

tox itself would test an installed copy of the project, in a venv that the agent's commands do not see.
"""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.base import parse_version
from pullwright.sandbox.languages.python.install import PIP_INSTALL, VENV
from pullwright.sandbox.recipe import Check, Recipe
from pullwright.sandbox.recipes.pre_commit import pre_commit_check
from pullwright.sandbox.recipes.roles import Role
from pullwright.sandbox.recipes.tasks.commands import (
    PREPARING,
    pre_commit_arguments,
    read_options,
    task_role,
    words_of,
)
from pullwright.sandbox.recipes.tasks.tox_config import (
    ToxConfig,
    ToxConfigError,
    ToxEnv,
    expand_names,
    find_config,
    has_factors,
)
from pullwright.sandbox.tree import SourceTree, folder_prefix, get_table
from pullwright.text import count

_OPTIONS = {"-e": "-e", "-f": "-f", "-m": "-m", "-c": "-c", "--conf": "-c", "-n": "--notest"}
_RUN_COMMANDS = ("run", "r", "run-parallel", "p", "legacy", "le")
_ONLY_PRINTING = {"-l", "-a", "--listenvs", "--listenvs-all", "--showconfig", "--version", "--help", "-h"}
_SKIPS_SYNC = {"--no-sync", "--no-project", "--script"}  # options of `uv run`
_MAX_TRANSLATED = 200  # environments for one call
_PYTHON_FACTOR = re.compile(r"(?:py|cpython|python)(\d)\.?(\d+)|([23])\.(\d+)")
_OTHER_PYTHON = re.compile(r"(?:pypy|jython|graalpy|ironpython|rustpython)[\d.]*|(?:py)?3\.?\d+[td]")
_UNRELEASED_FACTOR = re.compile(r".*(?:main|master|dev|devel|nightly|upstream|trunk|tip|head)|pre|next|beta")
_UNUSUAL_FACTOR = re.compile(
    r"(?:postgre|pg|psycopg|mysql|maria|oracle|mongo|redis|min|old|low|win|mac|darwin|integration|e2e|no).*"
)
_FROM_REPOSITORY = re.compile(r"git\+|https?://\S+(?:\.tar\.gz|\.zip|/(?:tar|zip)ball/)")
# These would replace the sandbox's own venv and package index.
_IGNORED_VARIABLE = re.compile(
    r"PATH|HOME|VIRTUAL_?ENV.*|(?:PIP|UV)_.*|(?![A-Za-z_]\w*$).*", re.ASCII | re.DOTALL
)
# These change how Python itself runs, so they are kept from pip and the other tools.
_INTERPRETER_VARIABLE = re.compile(r"PYTHON(?!PATH).*|COVERAGE_PROCESS_START")


@dataclass
class _Translation:
    """The shell commands that stand for one environment."""

    name: str
    folder: str  # where the commands run, from the project's folder
    variables: dict[str, str]
    installs: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)  # with what prepares them; none if it has no tests
    checks: list[str] = field(default_factory=list)
    passes_ci: bool = True
    is_doubtful: bool = False  # it may fail, or installs unreleased code

    def script(self, commands: Sequence[str], variables: Mapping[str, str]) -> str:
        """Return the commands as one line, which runs them in the folder and with these variables."""
        assignments = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        if len(commands) == 1 and not commands[0].startswith(("{", "!")):
            steps = [" ".join([*assignments, *commands])]
        else:
            steps = [*([" ".join(["export", *assignments])] if assignments else []), *commands]
        return " && ".join([*([f"cd {shlex.quote(self.folder)}"] if self.folder != "." else []), *steps])


def tox_recipe(
    tree: SourceTree, arguments: Sequence[str], env: Mapping[str, str], python: str
) -> Recipe | None:
    """Return what tox does when it is called with these arguments, or None if it has no readable config.

    `python` is the series in use, such as "3.12".
    """
    options = read_options(arguments, _OPTIONS)
    location = next(iter(options.get("-c", [])), ".")
    path = find_config(tree, location)
    if not path:
        return None
    try:
        return _recipe(ToxEnv(ToxConfig.read(tree, path), "", python, options.get("--", []), env), options)
    except (ToxConfigError, RecursionError) as error:
        reason = error if isinstance(error, ToxConfigError) else "its references form a cycle"
        tree.parse_errors[path] = str(reason)
        return None


def _recipe(call: ToxEnv, options: dict[str, list[str]]) -> Recipe:
    tree = call.config.tree
    path = folder_prefix(tree.folder) + call.config.path
    recipe = Recipe(source=path, files=[path])
    if _ONLY_PRINTING & set(options) or any(word not in _RUN_COMMANDS for word in options[""][:1]):
        return recipe
    named = _named_environments(options, call.outer)
    selected = named or _filtered_environments(call, options)
    ranked = sorted(selected, key=lambda name: _rank(name, call.python), reverse=True)[:_MAX_TRANSLATED]
    translations = [_translate(_environment(call, name)) for name in ranked if call.config.can_read_more]
    chosen = _choose_tests(call, translations, all_kinds=bool(named))
    if "--notest" in options:
        return recipe.model_copy(update={"setup": " && ".join(chosen[0].installs) if chosen else None})
    recipe.checks = _checks(path, [*chosen, *(each for each in translations if not each.tests)], chosen)
    if not chosen:
        return recipe
    first = chosen[0]
    shared = {
        name: value for name, value in first.variables.items() if not _INTERPRETER_VARIABLE.fullmatch(name)
    }
    recipe.env = shared if len(chosen) == 1 else {}
    scripts = [
        each.script(
            each.tests, {name: value for name, value in each.variables.items() if name not in recipe.env}
        )
        for each in chosen
    ]
    if not first.passes_ci:
        recipe.env.setdefault("CI", "")
    recipe.test = scripts[0] if len(scripts) == 1 else " && ".join(f"({script})" for script in scripts)
    recipe.setup = " && ".join(dict.fromkeys(command for each in chosen for command in each.installs)) or None
    recipe.source = f"{path}, environment {', '.join(each.name for each in chosen)}"
    if (series := _series(first.name)) and series != parse_version(call.python):
        recipe.versions = {"python": ".".join(map(str, series))}
    if others := sum(bool(each.tests) for each in translations) - len(chosen):
        recipe.notes.append(f"This leaves out {count(others, 'other test environment')} of tox.")
    return recipe


def _environment(call: ToxEnv, name: str) -> ToxEnv:
    return ToxEnv(call.config, name, call.python, call.posargs, call.outer)


# Choosing environments


def _named_environments(options: dict[str, list[str]], env: Mapping[str, str]) -> list[str]:
    listed = ",".join(options.get("-e", [])) or env.get("TOXENV") or env.get("TOX_ENV") or ""
    # What only a shell could work out names no environment here.
    names = [] if "$" in listed else expand_names(listed)
    return [name for name in names if name != "ALL" and name not in _RUN_COMMANDS]


def _filtered_environments(call: ToxEnv, options: dict[str, list[str]]) -> list[str]:
    """Return the environments of a call that names none: by labels, by factors, or the defaults."""
    config = call.config
    if labels := options.get("-m"):
        listed = [name for label in labels for name in config.mapping("tox", "labels").get(label, [])]
        return listed + [
            name for name in config.names if {*labels} & {*_environment(call, name).names("labels")}
        ]
    if (factors := options.get("-f")) and not any("$" in each for each in factors):
        return [name for name in config.names if all(has_factors(name, each) for each in factors)]
    names = config.defaults or ["py", *(name for name in config.names if re.fullmatch("tests?|unit", name))]
    # The plugins for GitHub Actions choose by the Python in use, and by variables of the job.
    by_python = config.mapping("gh-actions", "python") | config.mapping("gh", "python")
    conditions = [by_python.get(call.python, [])]
    for variable, value in call.outer.items():
        conditions.append(config.mapping("gh-actions:env", variable.lower()).get(value, []))
    fitting = list(dict.fromkeys([*names, *config.mapping("gh", "python").get(call.python, [])]))
    for condition in filter(None, conditions):
        fitting = [name for name in fitting if has_factors(name, ",".join(condition))]
    # Checks count whichever Python's job runs them.
    return (
        list(dict.fromkeys([*fitting, *(name for name in names if not _series(name))])) if fitting else names
    )


def _series(name: str) -> tuple[int, ...]:
    """Return the series of Python that an environment's name asks for, or nothing."""
    found = next(filter(None, map(_PYTHON_FACTOR.fullmatch, name.split("-"))), None)
    return tuple(int(number[:4]) for number in found.groups() if number) if found else ()


def _rank(name: str, python: str) -> tuple[object, ...]:
    """Return how well an environment suits the Python in use, and how usual it is. Higher is better."""
    series, wanted = _series(name), parse_version(python)
    factors = [each for each in name.split("-") if not re.fullmatch(r"py3?", each) and not _series(each)]
    is_plain_python = bool(series) or len(factors) < len(name.split("-"))
    versions = [_factor_version(each) for each in factors if re.search(r"\d$", each)]
    return (
        not any(map(_OTHER_PYTHON.fullmatch, factors)),
        not any(map(_UNRELEASED_FACTOR.fullmatch, factors)),
        is_plain_python or bool({"test", "tests", "unit"} & set(factors)),
        series in ((), wanted),
        series > wanted,  # a newer Python can be installed, and the nearest is taken
        -abs(series[1] - wanted[-1]) - 100 * (series[0] < 3) if series else 0,
        not any(map(_UNUSUAL_FACTOR.fullmatch, factors)),
        not versions,  # with no version named, the newest is installed
        versions,
        -len([each for each in factors if each not in ("test", "tests", "unit")]),
    )


def _factor_version(factor: str) -> tuple[int, ...]:
    """Return the version in a factor such as `django4.2`, `django42` or `drf315`."""
    version = parse_version(factor)
    digits = str(version[0])
    return (int(digits[0]), int(digits[1:] or 0)) if len(version) == 1 else version


def _choose_tests(call: ToxEnv, ranked: list[_Translation], *, all_kinds: bool) -> list[_Translation]:
    """Return the best environment with tests. With `all_kinds`, add those that run other tests."""
    usable = [
        each for each in ranked if each.tests and not any(map(_OTHER_PYTHON.fullmatch, each.name.split("-")))
    ]
    if not usable:
        return []
    fitting = [each for each in usable if _series(each.name) == _series(usable[0].name)]
    fitting.sort(key=lambda each: each.is_doubtful)
    # Tests of an optional dependency skip themselves where it is missing.
    fuller = [each for each in fitting if _adds_dependencies(each, fitting[0], call.python)]
    fitting.sort(key=lambda each: each not in fuller)
    best, series = fitting[0], _series(fitting[0].name)
    if series and series < parse_version(call.python) and not all_kinds:
        # The list is older than the Python in use, which would take the same factors.
        factor = f"py{call.python.replace('.', '')}"
        renamed = "-".join(factor if _series(each) else each for each in best.name.split("-"))
        current = _translate(_environment(call, renamed))
        return [current if current.tests else best]
    kinds = {(each.folder, *each.tests): each for each in reversed(fitting) if not each.is_doubtful}
    return [each for each in fitting if each is best or (all_kinds and each in kinds.values())]


def _adds_dependencies(other: _Translation, plain: _Translation, python: str) -> bool:
    """Return whether an environment is as usual as `plain`, and differs from it only by installing more."""

    def installed(each: _Translation) -> set[str]:
        return set(re.findall(r"[^\s,'\[\]]+", " ".join(each.installs)))

    def kind(each: _Translation) -> tuple[object, ...]:
        # The last part of a rank only counts the factors.
        return _rank(each.name, python)[:-1], each.is_doubtful, each.folder, each.tests

    return kind(other) == kind(plain) and installed(other) > installed(plain)


def _checks(path: str, translations: list[_Translation], tested: list[_Translation]) -> list[Check]:
    """Return each check once. Of the environments for one Python each, only the best gives its checks."""
    checks: dict[str, Check] = {}
    installed = {command for each in tested for command in each.installs}
    kinds = set()
    for each in translations:
        kind = tuple(factor for factor in each.name.split("-") if not _series(factor))
        if kind in kinds:
            continue
        kinds.add(kind)
        setup = " && ".join(command for command in each.installs if command not in installed) or None
        for command in each.checks:
            source = f"{path}, environment {each.name}"
            check = Check(command=each.script([command], each.variables), source=source, setup=setup)
            if (arguments := pre_commit_arguments(words_of(command))) is not None:
                check = pre_commit_check(arguments, source)
            checks.setdefault(check.command, check)
    return list(checks.values())


# Translating one environment


def _translate(env: ToxEnv) -> _Translation:
    tree = env.config.tree
    home = posixpath.dirname(env.config.path) or "."
    folder = posixpath.join(tree.sandbox_path(home), *env.values("change_dir")[:1])[:200]
    is_in_repository = f"{posixpath.normpath(folder)}/".startswith(f"{WORKSPACE}/")
    folder = posixpath.relpath(folder, tree.sandbox_path())
    variables = {
        name: value for name, value in env.variables().items() if not _IGNORED_VARIABLE.fullmatch(name)
    }
    # tox keeps this variable from the tests, and pytest's output depends on it.
    passes_ci = any(fnmatchcase("CI", pattern) for pattern in env.names("pass_env"))
    # A folder that tox would create only keeps the source off the import path, so any empty one will do.
    is_created = not is_in_repository or not (folder.startswith("..") or tree.has_folder(folder))
    result = _Translation(env.name, "/tmp" if is_created else folder, variables, passes_ci=passes_ci)
    if not all(
        re.search(pattern, "linux") for pattern in env.values("platform") if re.fullmatch(r"[\w|]+", pattern)
    ):
        return result
    installs = (
        _locked_installs(env) if "uv-venv-lock-runner" in env.values("runner") else _installs(env, home)
    )
    calls = [words for key in ("commands_pre", "commands") for words in env.commands(key)]
    syncs = any(words[:2] == ["uv", "run"] and _SKIPS_SYNC.isdisjoint(words) for words in calls)
    if syncs and tree.subtree(home).has("pyproject.toml"):
        installs.append(_uv_sync(tree.subtree(home), []))  # which `uv run` cannot do without the network
    result.installs = [each if home == "." else f"(cd {shlex.quote(home)} && {each})" for each in installs]
    result.is_doubtful = env.is_on("ignore_outcome") or any(map(_FROM_REPOSITORY.search, installs))
    roles = set()
    for key in ("commands_pre", "commands", "commands_post"):
        for words in env.commands(key):
            roles.add(_add_command(result, words, is_cleanup=key == "commands_post"))
    # The environment for a version of Python runs the tests, whatever its commands are called.
    is_for_python = env.name == "py" or bool(_series(env.name))
    if Role.TEST not in roles and (Role.CHECK in roles or not is_for_python):
        result.tests = []
    return result


def _add_command(result: _Translation, words: list[str], *, is_cleanup: bool) -> Role:
    """Add a command to the list that its role calls for, and return that role."""
    mark = words[0][:1] if words[0].startswith(("-", "!")) else ""
    words = [words[0].removeprefix(mark), *words[1:]][words[0] == mark :]
    words = [re.sub(r"^/tmp/bin/", f"{VENV}/bin/", word) for word in words]
    # pytest would try to delete the whole scratch folder.
    command = re.sub(r" --basetemp[= ]/tmp(?!\S)", "", shlex.join(words)).removeprefix(f"{VENV}/bin/")
    role = task_role(words)
    command = {"-": f"{{ {command} || true; }}", "!": f"! {command}"}.get(mark, command)
    if role is Role.INSTALL:
        result.installs.append(command if result.folder == "." else f"({result.script([command], {})})")
    elif role is Role.CHECK and not mark:
        result.checks.append(command)
    elif role is Role.TEST or (role in PREPARING and words and not is_cleanup):
        result.tests.append(command)
    return role


def _installs(env: ToxEnv, home: str) -> list[str]:
    """Return the commands that install an environment's dependencies, and then the project."""
    arguments = [word for line in env.values("deps") for word in _requirement_words(line)]
    arguments += [word for group in env.names("dependency_groups") for word in ("--group", group)]
    constraints = [
        word for path in env.values("constraints") for word in ("-c", path.removeprefix("-c").strip())
    ]
    commands = [f"{PIP_INSTALL} {shlex.join([*arguments, *constraints])}"] if arguments else []
    extras = ",".join(env.names("extras"))
    if _installs_project(env, home):
        commands.append(f"{PIP_INSTALL} -e {shlex.quote(f'.[{extras}]' if extras else '.')}")
    return commands


def _requirement_words(line: str) -> list[str]:
    """Return pip's arguments for one line of `deps`, which is written as in a requirements file."""
    if option := re.fullmatch(r"(-[rcef]|--[\w-]+)[ =]*(.*)", line):
        return list(filter(None, option.groups()))
    return [line]


def _installs_project(env: ToxEnv, home: str) -> bool:
    tree = env.config.tree.subtree(home)
    pyproject = tree.toml("pyproject.toml")
    is_package = (
        tree.has("setup.py")
        or {"project", "build-system"} & {*pyproject}
        or get_table(pyproject, "tool", "poetry")
    )
    is_editable = env.is_on("use_develop") or env.values("package") == ["editable"]
    has_no_package = env.is_on("skipsdist", "tox") or env.is_on("no_package", "tox")
    is_skipped = (
        env.is_on("skip_install") or env.values("package") == ["skip"] or (has_no_package and not is_editable)
    )
    return bool(is_package) and not is_skipped


def _locked_installs(env: ToxEnv) -> list[str]:
    """Return the command that stands for tox-uv's lock runner."""
    groups = env.names("dependency_groups")
    options = [f"--extra={name}" for name in env.names("extras")] + [f"--group={name}" for name in groups]
    options += [f"--only-group={name}" for name in env.names("only_groups")]
    if groups or env.is_on("no_default_groups"):
        options.append("--no-default-groups")
    if env.is_on("skip_install") or env.values("package") == ["skip"]:
        options.append("--no-install-project")
    options += [
        flag for flag in env.names("uv_sync_flags") if flag not in ("--locked", "--frozen", "--no-editable")
    ]
    return [_uv_sync(env.config.tree, options)]


def _uv_sync(tree: SourceTree, options: Sequence[str]) -> str:
    frozen = ["--frozen"] if tree.has("uv.lock") else []
    return shlex.join(["uv", "sync", "--inexact", *frozen, *options])
