"""Looks up the scripts that a command calls by name: those of package.json, Hatch, PDM and Poe."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pullwright.sandbox.languages.node import package_scripts
from pullwright.sandbox.recipes.workflows.words import split_options, unquote
from pullwright.sandbox.tree import SourceTree, get_strings, get_table

FOLDER_OPTIONS = ("--prefix", "--dir", "--cwd", "-C")
MEMBER_OPTIONS = ("--filter", "-F", "--workspace", "-w", "--scope", "--projects")
_ALL_MEMBERS = {"-r", "--recursive", "--workspaces", "-ws", "--ws"}
_MAX_HATCH_LINES = 50


@dataclass(frozen=True)
class ScriptCall:
    """A command's call of named scripts."""

    name: str
    texts: Sequence[str] = ()  # none if they are in other packages, or missing
    is_partial: bool = False  # it selects some members of a workspace


@dataclass(frozen=True)
class HatchCall:
    """The script, install and variables that do the work of a call of Hatch, without Hatch."""

    script: str
    install: list[str]
    env: Mapping[str, str] = field(default_factory=dict)


def read_script_call(values: Sequence[str], tree: SourceTree) -> ScriptCall | None:
    """Return the scripts that a command calls, or None if it calls none."""
    match values:
        case ["npm" | "pnpm" | "yarn" | "bun", *rest]:
            return _package_manager_call(values[0], rest, tree)
        case ["node", "--run", name, *_]:
            return _package_call([name], tree)
        case ["run-s" | "run-p" | "npm-run-all" | "npm-run-all2" | "concurrently", *rest]:
            return _package_call(
                [re.sub(r"^p?npm[: ](?:run )?", "", word) for word in rest if word[:1] != "-"], tree
            )
        case ["turbo" | "lerna" | "nx", *rest]:
            names = [word for word in rest if word[:1] != "-" and word not in ("run", "run-many", "affected")]
            return ScriptCall("test" if "test" in names else " ".join(names))
        case ["pdm", "run", name, *_] | ["pdm", name, *_] | ["poe", name, *_]:
            table = ("pdm", "scripts") if values[0] == "pdm" else ("poe", "tasks")
            script = get_table(tree.toml("pyproject.toml"), "tool", *table).get(name)
            texts = get_strings([script, *map(get_table(script).get, ("cmd", "shell"))])
            return ScriptCall(name, texts) if script else None
    return None


def _package_manager_call(manager: str, arguments: list[str], tree: SourceTree) -> ScriptCall | None:
    with_value = {*FOLDER_OPTIONS, *MEMBER_OPTIONS} - ({"-w"} if manager == "pnpm" else set())
    _, words = split_options(arguments, with_value)
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    named = {word.partition("=")[0] for word in own}
    is_partial = bool(named & with_value & {*MEMBER_OPTIONS}) or words[:1] == ["workspace"]
    if words[:1] in (["workspace"], ["workspaces"]):
        return ScriptCall(words[-1], is_partial=is_partial)
    says_run = words[:1] in (["run"], ["run-script"])
    if says_run:
        _, words = split_options(words[1:], with_value)
    if not words or (manager == "bun" and not says_run and words[0] == "test"):
        return None
    name = "test" if words[0] == "t" else words[0]
    if is_partial or named & _ALL_MEMBERS:
        return ScriptCall(name, is_partial=is_partial)
    if name in package_scripts(tree):
        return _package_call([name], tree)
    return ScriptCall("") if "--if-present" in named else None


def _package_call(patterns: Sequence[str], tree: SourceTree) -> ScriptCall:
    scripts = package_scripts(tree)
    names = [name for name in scripts if any(fnmatchcase(name, pattern) for pattern in patterns[:20])]
    hooked = (prefix + name for name in names for prefix in ("pre", "", "post"))
    return ScriptCall(" ".join(patterns), [scripts[name] for name in hooked if name in scripts])


def poe_home(repository: SourceTree, folder: str) -> SourceTree:
    """Return the nearest folder that has Poe's settings, which a workspace may keep at its root."""
    trees = [repository.subtree(str(each)) for each in (folder, *PurePosixPath(folder).parents)]
    return next((each for each in trees if get_table(each.toml("pyproject.toml"), "tool", "poe")), trees[0])


def read_poe_sequence(values: Sequence[str], tree: SourceTree) -> list[str] | None:
    """Return a command for each step of the Poe task that is called, if that is only a list of steps."""
    if len(values) != 2 or values[0] != "poe":
        return None
    task = get_table(tree.toml("pyproject.toml"), "tool", "poe", "tasks").get(values[1])
    steps = task.get("sequence") if isinstance(task, dict) and {*task} <= {"sequence", "help"} else task
    if not isinstance(steps, list):
        return None
    lines = []
    for step in steps:
        match {"ref": step} if isinstance(step, str) else step:
            case {"ref": str(name), **settings} if not settings and not name.startswith("_"):  # or private
                lines.append(f"poe {name}")
            case {"cmd": str(text), **settings} if not settings:
                lines.append(" ".join(text.splitlines()))
            case _:
                return None
    return lines


def read_hatch_call(words: Sequence[str], tree: SourceTree) -> HatchCall | None:
    """Return what `hatch run` or `hatch test` does, or None for any other command."""
    options, rest = split_options(words[1:], ("-e", "--env"))
    if words[0] != "hatch" or rest[:1] not in (["run"], ["test"]):
        return None
    arguments = [word for word in rest[1:] if not word.startswith("+")]
    if rest[0] == "test":
        # These are the dependencies that Hatch gives this environment unless it lists its own.
        defaults = ["pytest", "pytest-mock", "pytest-rerunfailures", "pytest-xdist"]
        settings = {"dependencies": defaults} | _hatch_environment(tree, "hatch-test")
        lines = [shlex.join(["pytest", *get_strings(settings.get("default-args"))])]
    elif arguments:
        name, _, program = unquote(arguments[0]).rpartition(":")
        settings = _hatch_environment(
            tree, name.partition(".")[0] or (options[0][1] if options else "") or "default"
        )
        lines = _hatch_lines(" ".join([program, *arguments[1:]]), get_table(settings, "scripts"))
    else:
        return None
    features = ",".join(get_strings(settings.get("features")))
    skips_project = settings.get("skip-install") or settings.get("detached")
    packages = [
        *([] if skips_project else ["-e", f".[{features}]" if features else "."]),
        *(word for group in get_strings(settings.get("dependency-groups")) for word in ("--group", group)),
        *get_strings(settings.get("dependencies")),
        *get_strings(settings.get("extra-dependencies")),
    ]
    variables = get_table(settings, "env-vars")
    env = {name: value for name, value in variables.items() if isinstance(value, str) and "{" not in value}
    return HatchCall("\n".join(lines), ["python", "-m", "pip", "install", *map(shlex.quote, packages)], env)


def _hatch_environment(tree: SourceTree, name: str) -> dict[str, object]:
    """Return an environment's settings, with those that it inherits."""
    listed = get_table(tree.toml("pyproject.toml"), "tool", "hatch", "envs") | get_table(
        tree.toml("hatch.toml"), "envs"
    )
    own = get_table(listed, name)
    stands_alone = own.get("detached") or name == "hatch-test"
    template = {} if stands_alone else get_table(listed, str(own.get("template", "default")))
    return template | own | {"scripts": get_table(template, "scripts") | get_table(own, "scripts")}


def _hatch_lines(call: str, scripts: Mapping[str, object]) -> list[str]:
    pending, lines = [(call, frozenset[str]())], list[str]()
    for _ in range(_MAX_HATCH_LINES):
        if not pending:
            break
        line, callers = pending.pop(0)
        name, _, arguments = line.removeprefix("- ").partition(" ")
        if name not in scripts or name in callers:
            lines.append(line.removeprefix("- "))
            continue
        texts = get_strings(scripts[name]) or get_strings([scripts[name]])
        pending[:0] = [(_with_arguments(text, arguments[:1000]), callers | {name}) for text in texts]
    return lines


def _with_arguments(script: str, arguments: str) -> str:
    filled, count = re.subn(r"\{args(?::([^{}]*))?\}", lambda found: arguments or found[1] or "", script)
    return filled if count else f"{script} {arguments}".strip()
