"""Plans a test run: narrows the command to the selected tests, splits it into steps, and instruments each.

Steps are also found in the package scripts, shell scripts and make targets that the command calls. Such a
file is not changed: the sandbox sees a rewritten copy mounted in its place.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from pullwright.sandbox.languages import RUNNERS
from pullwright.sandbox.languages.node import package_scripts, reached_scripts
from pullwright.sandbox.languages.runner import REPORTS, Invocation, Selection
from pullwright.sandbox.testing.checks import is_audit, is_check, is_check_name
from pullwright.sandbox.testing.narrow import Narrowing, narrow
from pullwright.sandbox.testing.shell import ShellStep, rewrite_script
from pullwright.sandbox.tree import MAKEFILE_NAMES, ROOT, SourceTree, get_table

PNPM_RECURSIVE = r"(?:-r|--recursive) (?:run|test)\b"

_SOURCE_STEP_FUNCTIONS = f". {REPORTS}/steps.sh"
_ARGUMENTS = ' "$@"'
_HOOK_SETTING = re.compile(r"ignore-scripts\s*=\s*true|enable-pre-post-scripts\s*=\s*false")
_SHEBANG = re.compile(r"#!.*\b(?:ba|da)?sh\b.*\n")
# Programs that run several scripts or targets, and the option that keeps them going after a failure.
_KEEP_GOING_OPTIONS = {
    r"(?:g?make|\$[({]MAKE[)}])": "-k",
    r"(?:run-s|run-p|npm-run-all2?)": "--continue-on-error",
    r"(?:\./)?mvnw?": "--fail-at-end",
    r"(?:\./)?gradlew?": "--continue",
    rf"pnpm(?= {PNPM_RECURSIVE})": "--no-bail",
}
# A quoted script that holds nothing for the outer shell to expand.
_INLINE_SCRIPT = re.compile(r"""(?<!\S)(?:ba|da)?sh\s+(?:-\w+\s+)*-\w*c\s+('[^']*'|"[^"$`\\]*")(?!\S)""")
_LAUNCHER = re.compile(r"(?:(?:env|time|timeout \S+|(?:uv|poetry|pdm|pipenv) run|bundle exec|\w+=\S*) )*")
_MAKE_PROGRAMS = ("make", "gmake", "$(MAKE)", "${MAKE}")
_MAKE_RULE = re.compile(
    r"(?m)^([^\s:=#][^:=#\n]*)::?(?!=)((?:\\\n|[^\n])*)\n((?:\t(?:\\\n|[^\n])*\n|#.*\n|\n)*)"
)
_MAKE_REFERENCE = re.compile(r"\$\$|\$\((?:[^()\n]|\([^()\n]*\))*\)|\$\{[^{}\n]*\}|\$.")


@dataclass
class TestPlan:
    """All that is needed to run a test command in the sandbox, and to read its steps' results."""

    __test__ = False  # not a test, whatever pytest makes of the name

    invocation: Invocation
    steps: list[ShellStep] = field(default_factory=list)  # by id; none if the command is a single step
    overlays: dict[str, str] = field(default_factory=dict)  # texts to mount over the project's files, by path
    skipped: set[int] = field(default_factory=set)  # the ids of audits, and of a narrowed run's checks
    has_narrowed_step: bool = False  # one step of several was rewritten to run only the selected tests


def plan_tests(tree: SourceTree, command: str, selection: Selection, *, skip_checks: bool = True) -> TestPlan:
    """Plan a run of the test command. Raises UsageError if it cannot be narrowed to the selection.

    A narrowed run leaves out the steps that are only checks, unless `skip_checks` is off.
    """
    narrowing = Narrowing(Invocation.of(command))
    if selection:
        survey = _StepFinder(tree, TestPlan(Invocation.of(command)), {}, skip_checks=False)
        survey.rewrite_command()
        narrowing = narrow(tree, command, survey.innermost, selection)
    invocation = narrowing.invocation
    plan = TestPlan(invocation, has_narrowed_step=bool(narrowing.replacements))
    finder = _StepFinder(tree, plan, narrowing.replacements, skip_checks=skip_checks and bool(selection))
    rewritten = finder.rewrite_command()

    # Environment variables are set once for all steps, so the runners are also shown all commands together.
    all_commands = "\n".join([invocation.command, *finder.called])
    _instrument(tree, Invocation(invocation.shown, all_commands, invocation.options, invocation.files))

    is_single_step = [step.text for step in plan.steps] in ([], [invocation.command.strip()])
    if rewritten is None or is_single_step:
        single = Invocation(invocation.shown, _with_keep_going(invocation.command), files=invocation.files)
        _instrument(tree, single)
        return TestPlan(replace(invocation, command=single.command))
    invocation.add_script("steps.sh")
    invocation.command = _standalone_script(f"pw_share_output; {rewritten}")
    return plan


def _instrument(tree: SourceTree, invocation: Invocation, *, keep_output_format: bool = False) -> None:
    """Let each runner that the command calls arrange for a report."""
    for runner in RUNNERS:
        if runner.instrument and (runner.keeps_output_format or not keep_output_format):
            runner.instrument(tree, invocation)


class _StepFinder:
    """Adds steps to a plan, and follows them into the scripts and make targets that they call."""

    def __init__(
        self,
        tree: SourceTree,
        plan: TestPlan,
        replacements: Mapping[tuple[str | None, str], str],
        *,
        skip_checks: bool,
    ) -> None:
        self.innermost: list[ShellStep] = []  # the steps that call no script
        self._replacements = replacements
        self._skip_checks = skip_checks
        self.called: list[str] = []  # the steps in shell scripts and make recipes
        self._tree = tree
        self._plan = plan
        self._seen: set[tuple[str, str]] = set()  # files, each with a make target

    def rewrite_command(self) -> str | None:
        """Find all steps. Return the rewritten test command, or None if it does not parse."""
        rewritten = rewrite_script(self._plan.invocation.command, partial(self.register, ROOT, nested=False))
        self._rewrite_package_scripts()
        return rewritten

    def register(
        self, start: str | None, step: ShellStep, *, nested: bool, owner: str = ""
    ) -> tuple[int, str]:
        """Add a step of a script that starts in the folder `start`. Return its id, and the text to run.

        A `nested` step is in one of the repository's files, and not in the test command itself. `owner` is
        the name of its package script or make target.
        """
        number = len(self._plan.steps)
        folder = posixpath.normpath(f"{start}/{step.folder}") if start and step.folder else None
        planned = replace(step, text=step.text.removesuffix(_ARGUMENTS), folder=folder)
        self._plan.steps.append(planned)
        is_left_out = is_audit(step.words) or (self._skip_checks and self._is_check(planned, owner))
        if is_left_out and "<<" not in step.text:
            self._plan.skipped.add(number)
            return number, ":"
        if inline := _INLINE_SCRIPT.search(step.text):
            rewritten = rewrite_script(inline[1][1:-1], partial(self.register, folder, nested=nested))
            if rewritten and len(self._plan.steps) > number + 1:
                return number, step.text.replace(inline[1], shlex.quote(_standalone_script(rewritten)), 1)
        launcher = _LAUNCHER.match(" ".join(step.words))
        words = step.words[len(launcher[0].split()) :] if launcher else []
        if folder and words:
            self._follow_call(folder, words)
        if len(self._plan.steps) == number + 1:
            self.innermost.append(planned)
        text = self._replacements.get((folder, planned.text), planned.text)
        text += step.text.removeprefix(planned.text)
        invocation = Invocation(step.text, _with_keep_going(text), files=self._plan.invocation.files)
        # A script may pipe a runner's output into a program that expects the usual format.
        _instrument(self._tree, invocation, keep_output_format=nested and not step.is_simple)
        return number, invocation.command

    def _is_check(self, step: ShellStep, owner: str) -> bool:
        is_inside = step.folder and not step.folder.startswith(("/", ".."))
        tree = self._tree.subtree(step.folder) if step.folder and is_inside else self._tree
        return is_check_name(owner) or is_check(tree, step.words)

    def _follow_call(self, folder: str, words: list[str]) -> None:
        program, *arguments = words
        if program in _MAKE_PROGRAMS:
            self._rewrite_makefile(folder, arguments)
        elif program in ("sh", "bash", "dash"):
            if path := next((word for word in arguments if not word.startswith("-")), None):
                self._rewrite_shell_script(folder, path, needs_shebang=False)
        elif "/" in program:
            self._rewrite_shell_script(folder, program, needs_shebang=True)

    def _read_file(self, folder: str, name: str) -> tuple[str, str]:
        """Return a file's path in the project, and its text if it can be rewritten without loss."""
        path = posixpath.normpath(posixpath.join(folder, name))
        is_inside = not path.startswith(("/", "..")) and len(path) < 250 and self._tree.has(path)
        text = self._plan.overlays.get(path) or (self._tree.text(path) if is_inside else "")
        return path, "" if "\0" in text else text

    def _rewrite_shell_script(self, folder: str, name: str, *, needs_shebang: bool) -> None:
        path, text = self._read_file(folder, name)
        found = _SHEBANG.match(text)
        shebang = found[0] if found else ""
        if not text or (needs_shebang and not shebang) or (path, "") in self._seen:
            return
        self._seen.add((path, ""))
        # An installed program is one step, and so is a script that prints TAP: it is a test runner itself.
        if "node_modules" in path.split("/") or "not ok" in text:
            return
        if rewritten := rewrite_script(text.removeprefix(shebang), partial(self._register_called, folder)):
            self._plan.overlays[path] = shebang + _standalone_script(rewritten)

    def _register_called(self, folder: str, step: ShellStep, owner: str = "") -> tuple[int, str]:
        self.called.append(step.text)
        # Scripts mostly go to the project's root, by a path that only the shell can work out.
        if step.folder is None:
            return self.register(ROOT, replace(step, folder=ROOT), nested=True, owner=owner)
        return self.register(folder, step, nested=True, owner=owner)

    def _rewrite_makefile(self, folder: str, arguments: list[str]) -> None:
        options = dict(pairwise(arguments))
        folder = posixpath.join(folder, options.get("-C", "."))
        names = [options["-f"]] if "-f" in options else MAKEFILE_NAMES
        candidates = (self._read_file(folder, name) for name in names)
        path, text = next(((path, text) for path, text in candidates if text), ("", ""))
        if not text or ".ONESHELL" in text or ".RECIPEPREFIX" in text:
            return
        targets = [word for word in arguments if re.fullmatch(r"\w[\w./-]*", word)]
        targets = [word for word in targets if word not in (options.get("-C"), options.get("-f"))]
        if not targets:
            rules = (rule[1] for rule in _MAKE_RULE.finditer(text) if not rule[1].startswith("."))
            targets = next(rules, "").split()[:1] or [""]  # make's default target is the first
        for target in targets:
            self._rewrite_make_target(folder, path, target)

    def _rewrite_make_target(self, folder: str, path: str, target: str) -> None:
        if (path, target) in self._seen:
            return
        self._seen.add((path, target))
        makefile = f"{self._read_file('.', path)[1]}\n"
        for rule in _MAKE_RULE.finditer(makefile):
            targets, prerequisites, old_recipe = rule.groups()
            if target not in targets.split():
                continue
            for prerequisite in prerequisites.partition("#")[0].split():
                self._rewrite_make_target(folder, path, prerequisite)
            # A conditional may hold more of the recipe.
            may_continue = re.match(r" *(?:ifn?eq|ifn?def|else)\b", makefile[rule.end() :])
            if may_continue or _SOURCE_STEP_FUNCTIONS in old_recipe:
                continue
            if new_recipe := self._rewrite_recipe(folder, target, old_recipe, makefile):
                current = f"{self._read_file('.', path)[1]}\n"
                new_rule = rule[0].removesuffix(old_recipe) + new_recipe
                self._plan.overlays[path] = current.replace(rule[0], new_rule, 1)

    def _rewrite_recipe(self, folder: str, target: str, recipe: str, makefile: str) -> str | None:
        """Join a recipe's lines into one, each in a subshell. Return None if make would misread that."""
        commands = []
        for flags, line in re.findall(r"(?m)^\t[ \t]*([@+-]*)[ \t]*((?:\\\n|[^\n])*)", recipe):
            variables = "|".join(re.findall(r"\$[({](?:call )?(\w+)", line))
            has_flags_or_lines = rf"(?m)^\s*(?:define\s+(?:{variables})\b|(?:{variables})\s*[:?]?=\s*@)"
            if variables and re.search(has_flags_or_lines, makefile):
                return None
            if line.strip() and not line.startswith("#"):
                commands.append(f"( ( {line} ) || true )" if "-" in flags else f"( {line} )")
        script = " && ".join(commands)
        if not script or "<<" in script:
            return None

        def register(step: ShellStep) -> tuple[int, str]:
            number, text = self._register_called(folder, step, target)
            if any(step.text == original for _, original in self._replacements):
                # Make would expand the `$` in a pattern of test names.
                text = re.sub(r"\$(?=['|)])", "$$", text)
            # A recipe's command must stay on one line.
            return number, step.text if text.count("\n") > step.text.count("\n") else text

        # Make's own references are not shell syntax, so the parser gets placeholders of the same length.
        masked = _MAKE_REFERENCE.sub(_placeholder, script)
        rewritten = rewrite_script(script, register, masked)
        return f"\t@{_SOURCE_STEP_FUNCTIONS}; {rewritten}; pw_end_recipe\n" if rewritten else None

    def _rewrite_package_scripts(self) -> None:
        """Rewrite each script in a package.json that the command may reach, together with its hooks."""
        command = "\n".join([self._plan.invocation.command, *self.called])
        reached = reached_scripts(self._tree, command)
        hooks = [
            package_scripts(self._tree, path).get(prefix + name, "")
            for path, name in reached
            for prefix in ("pre", "post")
        ]
        reached |= reached_scripts(self._tree, "\n".join([command, *hooks]))
        named = set(re.findall(r"[\w:.-]+", " ".join([command, *hooks, *reached.values()])))
        for (path, name), script in reached.items():
            self._rewrite_package_script(path, name, script, named)

    def _rewrite_package_script(self, path: str, name: str, script: str, named: set[str]) -> None:
        """Rewrite one script, if it needs that. `named` are the words of all that the command reaches."""
        manifest = json.loads(self._plan.overlays.get(path, "{}")) or self._tree.json(path)
        scripts = get_table(manifest, "scripts")
        is_berry = self._tree.has(".yarnrc.yml")  # Yarn 2 or later, which runs no hooks
        pre, post = f"pre{name}", f"post{name}"
        # Where hooks may be turned off, it is left to the package manager whether they run.
        may_skip_hooks = "--ignore-scripts" in named or _HOOK_SETTING.search(self._tree.text(".npmrc"))
        hook_names = () if is_berry or may_skip_hooks else (pre, post)
        hooks = {hook: scripts[hook] for hook in hook_names if scripts.get(hook) and hook not in named}
        if not re.search(r"(?:[;&)}]|\b(?:done|fi|esac))\s*$", script):
            script += _ARGUMENTS  # the package manager appends its arguments to the script's text
        if hooks:
            script = " && ".join(f"( {part}\n)" for part in (hooks.get(pre), script, hooks.get(post)) if part)
        first_step, is_changed = len(self._plan.steps), False

        def register(step: ShellStep) -> tuple[int, str]:
            nonlocal is_changed
            number, text = self.register(posixpath.dirname(path) or ROOT, step, nested=True, owner=name)
            is_changed |= text != step.text
            return number, text

        rewritten = rewrite_script(script, register)
        has_several_steps = len(self._plan.steps) > first_step + 1
        if not rewritten or not (is_changed or has_several_steps):
            del self._plan.steps[first_step:]
            return
        file = f"script{first_step}.sh"
        self._plan.invocation.files[file] = _standalone_script(rewritten)
        scripts |= dict.fromkeys(hooks, "true")
        scripts[name] = f"{self._script_shell(is_berry=is_berry)} {REPORTS}/{file}"
        self._plan.overlays[path] = json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"

    def _script_shell(self, *, is_berry: bool) -> str:
        """Return the shell that comes nearest to the one in which the package manager runs scripts."""
        if is_berry:
            return "bash -O globstar"  # its own shell expands `**`
        return "bash" if "script-shell" in self._tree.text(".npmrc") else "sh"


def _placeholder(reference: re.Match[str]) -> str:
    # Make turns `$$` into the shell's own `$`.
    return "_$" if reference[0] == "$$" else "_" * len(reference[0].encode())


def _standalone_script(rewritten: str) -> str:
    return f"{_SOURCE_STEP_FUNCTIONS}; {rewritten}\npw_exit\n"


def _with_keep_going(command: str) -> str:
    """Give make, Maven and the like the option that keeps them going after a failure."""
    for program, option in _KEEP_GOING_OPTIONS.items():
        if not re.search(r"\s(?:-c|-fae|--continue(?:-on-error)?|--fail-at-end|--no-bail)(?!\S)", command):
            command = re.sub(rf"^({_LAUNCHER.pattern}(?:npx )?{program})(?!\S)", rf"\1 {option}", command)
    return command
