"""Reads the sessions of a noxfile without running it, and gives the commands that set them up and run them.

A noxfile is a program, so nox itself runs it. `inside/nox_launcher.py` keeps it in the sandbox's venv.
"""

import ast
import re
import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pullwright.sandbox.recipe import Check, Recipe
from pullwright.sandbox.recipes.pre_commit import pre_commit_check
from pullwright.sandbox.recipes.roles import Role
from pullwright.sandbox.recipes.tasks.commands import pre_commit_arguments, read_options, task_role
from pullwright.sandbox.tree import SourceTree, folder_prefix

_NOXFILE = "noxfile.py"
_MAX_CHARACTERS = 200_000
_OPTIONS = {
    **dict.fromkeys(("-s", "-e", "--session", "--sessions"), "-s"),
    **dict.fromkeys(("-t", "--tags"), "-t"),
    **dict.fromkeys(("-k", "--keywords"), "-k"),
    **dict.fromkeys(("-f", "--noxfile"), "-f"),
    **dict.fromkeys(("-l", "--list", "--list-sessions", "--version", "--help"), "-l"),
}
_TEST_NAMES = ("tests", "test", "unit", "unit_tests", "pytest")  # the most usual first


@dataclass(frozen=True)
class _Session:
    """What a session's source shows of it."""

    name: str
    commands: Sequence[list[str]]  # the constant words of each that it runs
    tags: Sequence[str]
    is_default: bool

    @property
    def has_tests(self) -> bool:
        return self.name in _TEST_NAMES or any(
            "pytest" in words or task_role(words) is Role.TEST for words in self.commands
        )


def nox_recipe(tree: SourceTree, arguments: Sequence[str] | None, env: Mapping[str, str]) -> Recipe | None:
    """Return what nox does with these arguments. If they are None, its main test session is chosen."""
    options = read_options(arguments or [], _OPTIONS)
    path = next(iter(options.get("-f", [])), _NOXFILE)
    if not re.fullmatch(r"\w[\w.-]{0,50}(?:/\w[\w.-]{0,50})*", path) or not tree.has(path):
        return None
    source = folder_prefix(tree.folder) + path
    recipe = Recipe(source=source, files=[source])
    if "-l" in options:
        return recipe
    sessions = _read_sessions(tree, path)
    selected = _selected(sessions, options, env)
    tests = [name for name, session in selected.items() if session is None or session.has_tests]
    if arguments is None:
        # The main session need not be among the defaults.
        usual = [name for name in _TEST_NAMES if name in sessions]
        tests = [*usual, *tests][:1]
    nox = ["nox", *(["-f", path] if path != _NOXFILE else [])]
    for name, session in selected.items():
        if session and not session.has_tests:
            recipe.checks += _checks(session, shlex.join([*nox, "-s", name]), f"{source}, session {name}")
    if not tests:
        return recipe
    command = shlex.join([*nox, "-s", *tests, *(["--", *options["--"]] if options.get("--") else [])])
    recipe.source = f"{source}, session {', '.join(tests)}"
    recipe.setup, recipe.test = _install_only(command), None if "--install-only" in options else command
    return recipe


def _checks(session: _Session, command: str, source: str) -> list[Check]:
    checks = [words for words in session.commands if task_role(words) is Role.CHECK]
    # The session would have pre-commit download its hooks, so pre-commit is set up and called directly.
    calls = [arguments for arguments in map(pre_commit_arguments, checks) if arguments is not None]
    if calls or not checks:
        return [pre_commit_check(arguments, source) for arguments in calls]
    return [Check(command=command, source=source, setup=_install_only(command))]


def _install_only(command: str) -> str:
    return command.replace("nox", "nox --install-only", 1)


def _selected(
    sessions: dict[str, _Session], options: dict[str, list[str]], env: Mapping[str, str]
) -> dict[str, _Session | None]:
    """Return the sessions that a call selects, by the names to call them with. An unknown one is None."""
    if names := options.get("-s") or list(filter(None, env.get("NOXSESSION", "").split(","))):
        # The Python is already chosen, so `tests-3.12` is called as `tests`, unless it has parameters.
        plain = (re.sub(r"-(?:pypy)?(?:\d[\d.]*t?|\$.*)$", "", name) for name in names)
        called = [
            each if each in sessions and name not in sessions else name
            for name, each in zip(names, plain, strict=True)
        ]
        return {name: sessions.get(re.sub(r"(?:-[\d.]+)?\(.*", "", name)) for name in called}
    if tags := options.get("-t"):
        return {name: session for name, session in sessions.items() if {*tags} & {*session.tags}}
    if keywords := options.get("-k"):
        text = " ".join(keywords)
        unwanted = re.findall(r"\bnot +([\w-]+)", text)
        wanted = {*re.findall(r"[\w-]+", text)} - {*unwanted, "and", "or", "not"} or {""}
        return {
            name: session
            for name, session in sessions.items()
            if any(word in name for word in wanted) and not any(word in name for word in unwanted)
        }
    return {name: session for name, session in sessions.items() if session.is_default}


def _read_sessions(tree: SourceTree, path: str) -> dict[str, _Session]:
    text = tree.text(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # about the file's own escapes
            module = ast.parse(text if len(text) <= _MAX_CHARACTERS else "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # It may be written for a newer Python than ours, so the usual sessions are still looked for.
        found = re.findall(rf"(?m)^def ({'|'.join(_TEST_NAMES)})\(", text)
        return {name: _Session(name, (), (), is_default=True) for name in found}
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    direct = {name: _commands(function) for name, function in functions.items()}
    defaults = _default_names(module)
    sessions = {}
    for function in functions.values():
        settings = _session_settings(function)
        if settings is None:
            continue
        name = next(iter(_strings(settings.get("name"))), function.name)
        helpers = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)} & direct.keys()
        commands = [words for each in sorted({function.name, *helpers}) for words in direct[each]]
        is_default = name in defaults if defaults else getattr(settings.get("default"), "value", True)
        sessions[name] = _Session(name, commands[:100], _strings(settings.get("tags")), bool(is_default))
    return sessions


def _session_settings(function: ast.FunctionDef) -> dict[str | None, ast.expr] | None:
    """Return the keywords of a function's `session` decorator, or None if it is no session."""
    for decorator in function.decorator_list:
        called = decorator.func if isinstance(decorator, ast.Call) else decorator
        if getattr(called, "attr", getattr(called, "id", "")) == "session":
            return {keyword.arg: keyword.value for keyword in getattr(decorator, "keywords", [])}
    return None


def _default_names(module: ast.Module) -> list[str]:
    """Return the names in `nox.options.sessions`."""
    assignments = (node for node in module.body if isinstance(node, ast.Assign))
    values = [node.value for node in assignments if getattr(node.targets[0], "attr", "") == "sessions"]
    return [re.sub(r"-\d.*|\(.*", "", name) for value in values for name in _strings(value)]


def _commands(function: ast.FunctionDef) -> list[list[str]]:
    """Return the constant words of each command that a function runs."""
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
    runs = [call for call in calls if getattr(call.func, "attr", "") == "run"]
    return [[word for argument in call.args for word in _strings(argument)] for call in runs]


def _strings(node: ast.expr | None) -> list[str]:
    """Return the text of a string, or the strings in a list."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    return [each.value for each in items if isinstance(each, ast.Constant) and isinstance(each.value, str)]
