"""Narrows a test command to the selected tests, wherever in its steps the runner is called."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pullwright.errors import UsageError
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages import RUNNERS
from pullwright.sandbox.languages.runner import Invocation, Selection, TestRunner, workspace_path
from pullwright.sandbox.results import strip_dedup_suffixes
from pullwright.sandbox.testing.checks import is_check
from pullwright.sandbox.testing.shell import ShellStep
from pullwright.sandbox.tree import ROOT, SourceTree


@dataclass
class Narrowing:
    """How to run only the selected tests."""

    invocation: Invocation
    # The text to run in place of a step, by the step's folder and its own text.
    replacements: dict[tuple[str | None, str], str] = field(default_factory=dict)


def narrow(tree: SourceTree, command: str, steps: Sequence[ShellStep], selection: Selection) -> Narrowing:
    """Narrow a command, which has these steps. Raises UsageError if that cannot be done."""
    chosen = _relative_selection(selection, tree.folder)
    whole = _offer(tree, command, chosen)
    if whole and whole[0].command != command:
        return Narrowing(whole[0])

    tests = [step for step in steps if not is_check(tree, step.words, by_name=False)]
    offers = [
        (runner, step, offer)
        for runner in RUNNERS
        for step in tests
        if (offer := _narrow_step(runner, tree, step, selection))
    ]
    if not whole and offers and all(step is offers[0][1] for _, step, _ in offers):
        _, step, narrowed = offers[0]
        shown = command.replace(step.text, narrowed.shown) if step.text in command else narrowed.shown
        invocation = replace(narrowed, shown=shown, command=command)
        return Narrowing(invocation, {(step.folder, step.text): narrowed.command})

    # Of several steps, it is not known which has the tests, so none is rewritten. But some runners can read
    # the selection from a file, and do so when they are offered a script and not a single command.
    scripts = ["".join(f"{step.text}\n" for each, step, _ in offers if each is runner) for runner in RUNNERS]
    scripts.append("".join(f"{step.text}\n" for step in tests))
    unchanged = [each for each in whole if each.command == command]
    for script in filter(None, scripts):
        unchanged += [each for each in _offer(tree, script, chosen) if each.command == script]
    if not unchanged:
        raise UsageError(
            f"The test command ({command}) cannot be narrowed. Run all tests, or call the runner itself."
        )
    invocation = Invocation(whole[0].shown if whole else command, command)
    for each in unchanged:
        invocation.files |= each.files
        invocation.options |= each.options
    return Narrowing(invocation)


def _offer(tree: SourceTree, command: str, selection: Selection) -> list[Invocation]:
    """Return what each runner that can narrow this command makes of it."""
    offers = (runner.narrow(tree, command, selection) for runner in RUNNERS if runner.narrow)
    return [offer for offer in offers if offer]


def _narrow_step(
    runner: TestRunner, tree: SourceTree, step: ShellStep, selection: Selection
) -> Invocation | None:
    if not runner.narrow or not step.folder or step.folder.startswith(("/", "..")):
        return None
    subtree = tree.subtree(step.folder)
    chosen = _relative_selection(selection, subtree.folder)
    if step.folder != ROOT and any(path.startswith("..") for path in chosen.paths):
        return None
    return runner.narrow(subtree, step.text, chosen)


def _relative_selection(selection: Selection, folder: str) -> Selection:
    """Check a selection, and make its paths and names relative to the folder in which the runner starts."""
    for path in selection.paths:
        if path.startswith("-") or not workspace_path(path).startswith(f"{WORKSPACE}/"):
            raise UsageError(f"{path!r} is not a path in the repository.")
    paths = [posixpath.relpath(workspace_path(path), workspace_path(folder)) for path in selection.paths]
    names = dict.fromkeys(strip_dedup_suffixes(name).removeprefix(f"{folder}/") for name in selection.names)
    for name in (*paths, *names, selection.name or ""):
        if name.startswith("-") or "\0" in name:
            raise UsageError(f"{name!r} is not the name of a test.")
    return replace(selection, paths=paths, names=[*names])
