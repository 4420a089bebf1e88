"""Works out what each command of a job does, by following it into the scripts that it calls."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.recipe import Recipe
from pullwright.sandbox.recipes.pre_commit import pre_commit_check
from pullwright.sandbox.recipes.roles import Role, program_line, role_by_name, role_of
from pullwright.sandbox.recipes.tasks import expand_task_call, makefile
from pullwright.sandbox.recipes.workflows.installs import (
    adapt_install,
    names_built_package,
    read_launcher,
)
from pullwright.sandbox.recipes.workflows.limits import Budget
from pullwright.sandbox.recipes.workflows.named_scripts import (
    FOLDER_OPTIONS,
    poe_home,
    read_hatch_call,
    read_poe_sequence,
    read_script_call,
)
from pullwright.sandbox.recipes.workflows.script import Command, ScriptReader, resolve_path
from pullwright.sandbox.recipes.workflows.words import UNKNOWN_TEXT, Variables, split_options, without_options
from pullwright.sandbox.tree import MAKEFILE_NAMES, SourceTree

_MAX_DEPTH = 20
_VENV_PROGRAM = re.compile(r"""^["']?(?:\S*/)?\.?v?env[\w.-]*/bin/([\w.-]+)["']?$""")
# Options that run a part of the suite, or color the output.
_UNWANTED_TEST_OPTIONS = (
    *("--shard", "--shard-id", "--num-shards", "--splits", "--partition", "--test-shard", "--test-group"),
    *("--test-group-count", "--changedSince"),
)
_UNWANTED_TEST_FLAGS = (
    *("--onlyChanged", "--changed", "--testmon"),
    *("--color=yes", "--color=always", "--colors"),
)
# Where several roles meet in one command, the first of these is the command's.
_PRECEDENCE = (
    *(Role.TEST, Role.BROWSER_TEST, Role.UNAVAILABLE, Role.INSTALL, Role.DATABASE, Role.BUILD, Role.CHECK),
    *(Role.FORMAT, Role.UNKNOWN, Role.DIFF, Role.FILES, Role.IRRELEVANT),
)
# The program to which `xargs` or `find` hands its files, if its exit status is the command's.
_FED_PROGRAM = re.compile(r"(?:\| ?xargs(?> -\S+| \d+| \{\})*| -exec) (?:npx )?([^|;]{1,1000})$")
_RUNNER_VARIABLE = re.compile(r"\b(?:GITHUB|RUNNER)_[A-Z_]+")


@dataclass(frozen=True)
class Operation:
    """A command in the form in which it runs in the sandbox, with its role."""

    role: Role
    command: Command
    installs: tuple[Command, ...] = ()  # what it would install on its first use
    language: str | None = None
    is_adapted: bool = False  # it does not work here as it was written
    is_partial: bool = False  # it tests only what has changed, or some members of a workspace
    is_isolated: bool = False  # it has an environment of its own, so `installs` are all that it needs
    # It is a test only by its step's name, or reaches an install. Any other test of the job is preferred.
    is_doubtful: bool = False


@dataclass
class CommandResolver:
    """Turns the commands of one job into operations."""

    repository: SourceTree
    versions: dict[str, str]  # those that the job has set up so far, over the sandbox's
    runner_variables: Mapping[str, str]
    budget: Budget
    files: set[str] = field(default_factory=set)  # those that it has read
    task_recipes: list[Recipe] = field(default_factory=list)  # of the calls of tox and nox that run tests
    needed_variables: set[str] = field(default_factory=set)  # those of the runner that scripts read
    _depth: int = 0

    def resolve(self, command: Command, step_name: str = "") -> list[Operation]:
        """Return a command's operations. The name of its step gives the role where nothing else does."""
        self.budget.spend()
        if self._depth > _MAX_DEPTH or not command.words:
            return []
        self._depth += 1
        operations = self._resolve(command)
        self._depth -= 1
        hint = role_by_name(step_name, checks=Role.IRRELEVANT)
        return [_with_hint(each, hint) for each in operations]

    def _resolve(self, command: Command) -> list[Operation]:
        if command.parts is not None:
            return [self._compound(command)]
        if command.folder is None:
            return [Operation(role_of(command.values), command)]
        if (plain := _in_plain_form(command)) != command:
            is_adapted = bool(_VENV_PROGRAM.match(command.words[0]))
            return [replace(each, is_adapted=each.is_adapted or is_adapted) for each in self.resolve(plain)]
        tree = self.repository.subtree(command.folder)
        task_runners = (self._task_call, self._hatch_call, self._poe_call)
        for reader in (*task_runners, self._launch, self._make_call, self._shell_script):
            if (operations := reader(command, tree)) is not None:
                return operations
        return self._known_program(command, tree)

    def _compound(self, command: Command) -> Operation:
        inner = [each for part in command.parts or () for each in self.resolve(part)]
        role = _main_role(inner)
        if role is Role.IRRELEVANT and re.search(r"\$\(git (?:status|diff)", command.text):
            role = Role.DIFF
        if re.match(r"! +(?:git )?grep ", command.text):  # it forbids a pattern
            role = Role.CHECK
        if any(each.is_adapted for each in inner):
            role = Role.UNAVAILABLE
        # An `exit` must end only this command, and not the script that it is put in.
        if any(part.values[:1] == ["exit"] for part in command.parts or ()):
            is_guard = role is Role.UNKNOWN and re.match(r"if|test|\[", command.text)
            role = Role.IRRELEVANT if is_guard else role
            command = command.with_words(f"( {command.text}\n)")
        return _summary(role, command, inner)

    def _known_program(self, command: Command, tree: SourceTree) -> list[Operation]:
        fed = _FED_PROGRAM.search(command.text) if command.words[0] in ("find", "git", "ls") else None
        if fed and role_of(fed[1].split()) is Role.CHECK:
            whole = replace(command, words=(command.text,), assignments=(), suffix="", parts=())
            return [Operation(Role.CHECK, whole, language=_language(fed[1]))]
        values = _without_node_launcher(command.values)
        role, line = role_of(values), program_line(values)
        if role is Role.INSTALL:
            return self._install(command, tree)
        if line.startswith("poe "):
            tree = poe_home(self.repository, tree.folder)
        if role is not Role.IRRELEVANT and (call := read_script_call(line.split(" "), tree)):
            self.files.update(f"{command.folder}/{name}" for name in tree.existing("package.json"))
            inner = [each for text in call.texts for each in self._script(text, command, ()) or ()]
            operation = _summary(_named_role(call.name, inner), command, inner)
            if operation.role is Role.INSTALL and any(each.role is Role.BUILD for each in inner):
                return inner
            return [_for_whole_suite(replace(operation, is_partial=call.is_partial))]
        if role is Role.UNKNOWN and values[0] in ("yarn", "pnpm", "bun", "pdm"):  # they run programs too
            values = values[2:] if values[1:2] == ["run"] else values[1:]
            role, line = role_of(values), program_line(values)
        if role is Role.UNKNOWN:
            role = _role_of_script(line)
        if (
            role is Role.IRRELEVANT
            and re.match(r"(?:echo|printf|cat)\b", line)
            and re.search(r">\s*(?!/dev/|&)[\w.\"'/]", command.suffix)
        ):
            role = Role.FILES
        if re.search(r"\|\s*(?:sudo|(?:ba)?sh)\b", command.suffix):
            role = Role.UNAVAILABLE
        if re.match(r"(?:pre-commit|prek)\b", line) and role is Role.CHECK:
            return [_pre_commit(command, line.split(" ")[1:])]
        return [_for_whole_suite(Operation(role, command, language=_language(command.values[0], line)))]

    def _install(self, command: Command, tree: SourceTree) -> list[Operation]:
        language = _language(command.values[0], program_line(command.values))
        if language == "node" and names_built_package(command.words):
            return [Operation(Role.UNAVAILABLE, command, language=language)]
        adapted = [command.with_words(*words) for words in adapt_install(list(command.words), tree)]
        operations = [
            Operation(Role.INSTALL, each, language=language, is_adapted=each != command) for each in adapted
        ]
        return operations or [Operation(Role.IRRELEVANT, command, is_adapted=True)]

    def _launch(self, command: Command, tree: SourceTree) -> list[Operation] | None:
        if not (launch := read_launcher(list(command.words), tree, self.repository)):
            return None
        inner = replace(
            command, words=tuple(launch.words), folder=resolve_path(command.folder, launch.folder)
        )
        skips_sync = command.variables.get("UV_NO_SYNC", "0").lower() not in ("0", "false", "")
        installs = [
            inner.beside(*words) for words in launch.installs if not (skips_sync and words[1] == "sync")
        ]
        calls_task_runner = program_line(inner.values).partition(" ")[0] in ("tox", "nox")
        operations = self._with_installs(self.resolve(inner), [] if calls_task_runner else installs)
        works_offline = not launch.installs or command.words[:2] == ("uv", "run")
        return operations if works_offline else [replace(each, is_adapted=True) for each in operations]

    def _with_installs(self, operations: list[Operation], installs: Sequence[Command]) -> list[Operation]:
        resolved = [each for install in installs for each in self.resolve(install)]
        needed = tuple(each.command for each in resolved if each.role is Role.INSTALL)
        return [replace(each, installs=(*needed, *each.installs)) for each in operations]

    def _hatch_call(self, command: Command, tree: SourceTree) -> list[Operation] | None:
        if not (call := read_hatch_call(command.words, tree)):
            return None
        self.files.update(
            f"{command.folder}/{name}" for name in tree.existing("pyproject.toml", "hatch.toml")
        )
        operations = self._script(call.script, replace(command, env={**command.env, **call.env}), ())
        isolated = [replace(each, is_adapted=True, is_isolated=True) for each in operations or ()]
        return self._with_installs(isolated, [command.beside(*call.install)])

    def _poe_call(self, command: Command, tree: SourceTree) -> list[Operation] | None:
        lines = read_poe_sequence(command.values, tree)
        hint = role_by_name(command.values[-1]) if lines else Role.IRRELEVANT
        if not lines or hint is Role.IRRELEVANT:
            return None
        self.files.add(f"{command.folder}/pyproject.toml")
        return [_with_hint(each, hint) for each in self._script("\n".join(lines), command, ()) or ()]

    def _task_call(self, command: Command, tree: SourceTree) -> list[Operation] | None:
        if program_line(command.values).partition(" ")[0] not in ("tox", "nox"):
            return None
        if role_of(command.values) is Role.IRRELEVANT or {"--notest", "--install-only"} & {*command.words}:
            return [Operation(Role.IRRELEVANT, command, is_adapted=True)]
        words = without_options(command.values, ["--skip-pkg-install", "--no-install"], ["--installpkg"])
        is_known = not any(UNKNOWN_TEXT in word for word in words)
        env = {name: value for name, value in command.variables.items() if UNKNOWN_TEXT not in value}
        recipe = expand_task_call(tree, words, env, self.versions) if is_known else None
        if not recipe:
            return [Operation(Role.UNAVAILABLE, command, is_adapted=True)]
        self.files.update(recipe.files)

        def operation(role: Role, text: str, setup: str | None, env: Mapping[str, str]) -> Operation:
            whole = Command((text,), command.folder, env, parts=())
            installs = (replace(whole, words=(setup,)),) if setup else ()
            return Operation(role, whole, installs, "python", is_adapted=True, is_isolated=True)

        # A check beside the call's tests relies on their setup, though another job's tests may be chosen.
        operations = [
            operation(Role.CHECK, check.command, check.setup or recipe.setup, {}) for check in recipe.checks
        ]
        if recipe.test:
            self.task_recipes.append(recipe)
            stages = ((Role.BUILD, recipe.build), (Role.TEST, recipe.test))
            operations += [
                operation(role, text, recipe.setup, env | recipe.env) for role, text in stages if text
            ]
        return operations or [Operation(Role.IRRELEVANT, command, is_adapted=True)]

    def _make_call(self, command: Command, tree: SourceTree) -> list[Operation] | None:
        program, *arguments = command.values
        if program not in ("make", "gmake"):
            return None
        self.files.update(f"{command.folder}/{name}" for name in tree.existing(*MAKEFILE_NAMES))
        lines = (
            line.replace(makefile.UNKNOWN, UNKNOWN_TEXT) for line in makefile.make_lines(tree, arguments)
        )
        caller = replace(command, env={**command.env, **makefile.Makefile.read(tree).exported_variables()})
        inner = [each for line in lines for each in self._script(line, caller, ()) or ()]
        return _call_or_contents(" ".join(word for word in arguments if "=" not in word), command, inner)

    def _shell_script(self, command: Command, tree: SourceTree) -> list[Operation] | None:
        values = command.values
        if has_shell := values[0] in ("sh", "bash"):
            options, values = split_options(command.words[1:], ("-o",))
            values = command.with_words(*values).values
            if values and any(re.fullmatch(r"-\w*c", name) for name, _ in options):
                return _call_or_contents("", command, self._script(values[0], command, ()) or [])
        path = resolve_path(command.folder, values[0]) if values and (has_shell or "/" in values[0]) else None
        text = self.repository.text(path) if path else ""
        if not path or not text or path.endswith(("mvnw", "gradlew")):
            return None
        if not (has_shell or path.endswith(".sh") or re.match(r"#!.*\b(?:ba|da|z)?sh\b", text)):
            return None
        self.files.add(path)
        inner = self._script(text, command, values[1:], path)
        return _call_or_contents(posixpath.basename(path), command, inner or [])

    def _script(
        self, text: str, caller: Command, arguments: Sequence[str], path: str = ""
    ) -> list[Operation] | None:
        """Return the operations of a script that a command calls, or None if it does not parse."""
        self.needed_variables |= self.runner_variables.keys() & _RUNNER_VARIABLE.findall(text)
        own = dict.fromkeys(("0", "BASH_SOURCE"), f"{WORKSPACE}/{path}")
        variables = Variables(caller.variables, {**self.runner_variables, **own}, arguments)
        commands = ScriptReader(self.repository, caller.folder, variables, self.budget).read(text)
        return None if commands is None else [each for command in commands for each in self.resolve(command)]


def _in_plain_form(command: Command) -> Command:
    """Call programs as the sandbox's PATH has them, and follow an option that names a folder."""
    program, *rest = command.words
    if program == "sudo":  # which neither an install nor a test needs here
        options, called = split_options(rest, ("-u",))
        inner = command.with_words(*called)
        if ("-u", "postgres") in options and role_of(inner.values) is Role.DATABASE:
            return replace(inner, assignments=(*inner.assignments, "PGHOST=localhost", "PGUSER=postgres"))
        return inner if role_of(inner.values) in (Role.INSTALL, Role.TEST) else command
    program = re.sub(r"^(python|pip)3\.\d+$", r"\1", _VENV_PROGRAM.sub(r"\1", program))
    if program in ("npm", "pnpm", "yarn", "make") and not {"-g", "--global"} & {*rest}:
        own = command.values[1 : command.words.index("--") if "--" in rest else None]
        for word, following in zip(own, [*own[1:], ""], strict=False):
            name, _, value = word.partition("=")
            if name in FOLDER_OPTIONS:
                words = (program, *without_options(rest, (), [name]))
                return replace(command, words=words, folder=resolve_path(command.folder, value or following))
    return command.with_words(program, *rest)


def _without_node_launcher(values: list[str]) -> list[str]:
    match values:
        case ["npx" | "bunx" | "pnpx", *rest] | ["npm" | "pnpm" | "yarn", "exec" | "dlx", *rest]:
            return split_options(list(map(shlex.quote, rest)), ("-p", "--package"))[1] or values
    return values


def _role_of_script(line: str) -> Role:
    """Return the role that the name of an unknown program suggests, or that of the file that it is given."""
    words = [word for word in line.removeprefix("go run ").split(" ") if not word.startswith("-")]
    if line.startswith(("-c ", "node -e ", "node -p", "node --eval")) or words in ([], ["node"], ["python"]):
        return Role.IRRELEVANT
    is_interpreter = words[0] in ("node", "tsx", "ts-node", "ruby", "rake", "rails") and len(words) > 1
    folder, name = posixpath.split(words[1] if is_interpreter else words[0])
    if re.search(r"^test_.*\.py$|[._]test\.\w+$", name):
        return Role.TEST
    role = role_by_name(name, checks=Role.IRRELEVANT)
    return Role.TEST if role is Role.UNKNOWN and re.fullmatch(r"(?:\./)?tests?", folder) else role


def _language(*lines: str) -> str | None:
    programs = [posixpath.basename(line.partition(" ")[0]) for line in lines]
    programs = ["node" if each in ("bun", "bunx") else each for each in programs]
    fitting = (
        name for each in programs for name in LANGUAGES if re.fullmatch(LANGUAGES[name].programs, each)
    )
    return next(fitting, None)


def _main_role(operations: Iterable[Operation]) -> Role:
    return min((each.role for each in operations), key=_PRECEDENCE.index, default=Role.IRRELEVANT)


def _named_role(name: str, inner: Sequence[Operation]) -> Role:
    """Return the role of a script, by what it reaches and, where that is not plain, by its name."""
    hint, role, roles = role_by_name(name), _main_role(inner), {each.role for each in inner}
    if not name and not inner:
        return Role.IRRELEVANT
    if role is Role.TEST and hint is Role.IRRELEVANT and re.search("test|cov", name):
        return role
    if not inner or (hint in (Role.IRRELEVANT, Role.BROWSER_TEST, Role.FORMAT) and role is not Role.INSTALL):
        return hint
    if hint is Role.BUILD and hint in roles and role is Role.UNAVAILABLE:
        return hint
    if role in (Role.TEST, Role.BROWSER_TEST, Role.UNAVAILABLE, Role.INSTALL, Role.DATABASE):
        return role
    if Role.DIFF in roles and len(roles - {Role.IRRELEVANT}) > 1:
        return Role.CHECK
    if hint is Role.CHECK and roles & {Role.CHECK, Role.BUILD, Role.UNKNOWN}:
        return hint
    if hint is not Role.UNKNOWN and Role.UNKNOWN in roles:
        return hint
    if hint is Role.TEST and role is Role.BUILD:  # it tests that something compiles
        return Role.CHECK
    return Role.BUILD if hint is Role.BUILD and role is Role.FILES else role


def _with_hint(operation: Operation, hint: Role) -> Operation:
    """Give an operation the role that a name suggests, where its own words leave that open."""
    is_compiler = operation.role is Role.BUILD and re.search(
        r"\b(?:tsc|cargo check)\b", operation.command.text
    )
    if operation.role is Role.UNKNOWN or (is_compiler and hint is Role.CHECK):
        return _for_whole_suite(replace(operation, role=hint, is_doubtful=hint is Role.TEST))
    return operation


def _summary(role: Role, command: Command, inner: Sequence[Operation]) -> Operation:
    """Return one operation for a command that reaches several."""
    languages = (each.language for each in inner if each.role is role and each.language)
    # npx does not look on the PATH, so a script that calls it gains nothing from a global install.
    installs = tuple(
        install for each in inner for install in each.installs if "--global" not in install.words
    )
    language = next(languages, None) or _language(command.values[0])
    is_doubtful = any(each.role is Role.INSTALL or each.is_doubtful for each in inner)
    return Operation(role, command, installs, language, is_doubtful=is_doubtful)


def _call_or_contents(name: str, command: Command, inner: list[Operation]) -> list[Operation]:
    """Return the call of a script, or else its commands, if they must be divided or adapted to run here."""
    role = _named_role(name, inner)
    must_divide = any(each.is_adapted or each.role in (Role.INSTALL, Role.UNAVAILABLE) for each in inner)
    can_divide = all(each.command.is_known or each.role is Role.IRRELEVANT for each in inner)
    if must_divide and can_divide and role not in (Role.IRRELEVANT, Role.BROWSER_TEST):
        hint = role_by_name(name, checks=Role.IRRELEVANT)
        return [replace(_with_hint(each, hint), is_adapted=True) for each in inner]
    return [_for_whole_suite(_summary(role, command, inner))]


def _for_whole_suite(operation: Operation) -> Operation:
    """Make a test command run the whole suite, without what only GitHub knows."""
    if operation.role is not Role.TEST:
        return operation
    words = operation.command.words
    unwanted = (
        *_UNWANTED_TEST_OPTIONS,
        *(["--group"] if any(w.startswith("--splits") for w in words) else []),
    )
    kept = [
        word
        for word in without_options(words, _UNWANTED_TEST_FLAGS, unwanted)
        if not re.match(rf"\W?--[\w-]+=.*{UNKNOWN_TEXT}", word)
    ]
    if kept[-1:] == ["--"]:
        kept.pop()
    selects_changed = bool(re.search(r"\$\(git diff| --since\b| (?:--)?affected\b", operation.command.text))
    is_partial = operation.is_partial or selects_changed
    return replace(operation, command=operation.command.with_words(*kept), is_partial=is_partial)


def _pre_commit(command: Command, arguments: Sequence[str]) -> Operation:
    check = pre_commit_check(arguments, "")
    installs = (command.beside(check.setup),) if check.setup else ()
    return Operation(Role.CHECK, command.with_words(check.command), installs, "python", is_adapted=True)
