"""Reads recipes from the config of task runners: tox, nox and make."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import partial

from pullwright.sandbox.languages import python
from pullwright.sandbox.languages.base import parse_version
from pullwright.sandbox.languages.python.detection import required_version
from pullwright.sandbox.recipe import Recipe
from pullwright.sandbox.recipes.tasks.commands import split_commands, without_launcher, words_of
from pullwright.sandbox.recipes.tasks.make import make_recipes
from pullwright.sandbox.recipes.tasks.makefile import make_lines
from pullwright.sandbox.recipes.tasks.nox import nox_recipe
from pullwright.sandbox.recipes.tasks.tox import tox_recipe
from pullwright.sandbox.tree import ROOT, SourceTree, display_command

__all__ = ["expand_task_call", "expand_task_calls", "make_lines", "task_recipes"]

_TASK_RUNNER = re.compile(r"\b[tn]ox\b")
_MAX_CALLS = 10  # in one script


def task_recipes(tree: SourceTree, versions: Mapping[str, str]) -> list[Recipe]:
    """Return the recipes of the project in `tree`, the best first. `versions` are those in use."""
    recipes = [
        tox_recipe(tree, [], {}, _python_series(tree, versions)),
        nox_recipe(tree, None, {}),
        *make_recipes(tree, partial(_expand_script, tree, env={}, versions=versions)),
    ]
    return [recipe for recipe in recipes if recipe and recipe.test]


def expand_task_call(
    tree: SourceTree, words: Sequence[str], env: Mapping[str, str], versions: Mapping[str, str]
) -> Recipe | None:
    """Return what a call of tox or nox does, or None if the words are no such call.

    The call's installs, which need the network, are in `setup`. Its tests are in `test`, and its lint,
    format and type checks in `checks`.
    """
    call = without_launcher(words)
    assignments = (word.partition("=") for word in words[: len(words) - len(call)] if re.match(r"\w+=", word))
    own = {name: value for name, _, value in assignments}
    if call[1:2] == ["-m"] and "python" in call[0]:
        call = call[2:]
    program = re.split("[@=<>]", posixpath.basename(call[0]))[0] if call else ""  # as in `uvx tox@4`
    if program == "tox":
        recipe = tox_recipe(tree, call[1:], {**env, **own}, _python_series(tree, versions))
    else:
        recipe = nox_recipe(tree, call[1:], {**env, **own}) if program == "nox" else None
    return recipe and recipe.model_copy(update={"env": own | recipe.env})


def expand_task_calls(
    tree: SourceTree, command: str, env: Mapping[str, str], versions: Mapping[str, str]
) -> Recipe | None:
    """Return a recipe for a test command that calls tox or nox, itself or through make, or else None.

    Its `test` is the command with each such call replaced by what can run offline.
    """
    expand = partial(_expand_script, tree, env=env, versions=versions)
    match words_of(command):
        case ["make", target] if any(map(_TASK_RUNNER.search, make_lines(tree, [target]))):
            return next(iter(make_recipes(tree, expand, target)), None)
    recipe = expand(command)
    return recipe if recipe and recipe.test else None


def _expand_script(
    tree: SourceTree, script: str, env: Mapping[str, str], versions: Mapping[str, str]
) -> Recipe | None:
    """Return a recipe whose `test` is the script with its calls replaced, or None if it has no such call."""
    parts, folder = split_commands(script), ROOT
    recipes: list[Recipe] = []
    for index in range(0, len(parts), 2):
        words = words_of(parts[index])
        if len(words) == 2 and words[0] == "cd" and re.fullmatch(r"\w[\w/-]{0,200}", words[1]):
            folder = posixpath.normpath(f"{folder}/{words[1]}")
        may_call = len(recipes) < _MAX_CALLS and _TASK_RUNNER.search(parts[index])
        if may_call and (recipe := expand_task_call(tree.subtree(folder), words, env, versions)):
            text = f"({recipe.test})" if len(parts) > 1 and "&&" in (recipe.test or "") else recipe.test
            parts[index] = f" {text or 'true'} "
            if recipe.setup and folder != ROOT:
                recipe.setup = f"({display_command(folder, recipe.setup)})"
            for check in recipe.checks:
                check.command = display_command(folder, check.command)
                check.setup = check.setup and display_command(folder, check.setup)
            recipes.append(recipe)
    if not recipes:
        return None
    return Recipe(
        source=recipes[0].source,
        setup=" && ".join(dict.fromkeys(each.setup for each in recipes if each.setup)) or None,
        test="".join(parts).strip() if any(each.test for each in recipes) else None,
        checks=[check for each in recipes for check in each.checks],
        env={name: value for each in recipes for name, value in each.env.items()},
        versions=recipes[0].versions,
        files=[file for each in recipes for file in each.files],
        notes=[note for each in recipes for note in each.notes],
    )


def _python_series(tree: SourceTree, versions: Mapping[str, str]) -> str:
    """Return the series of the Python that is available, or of the one that the project needs instead."""
    known, wanted = python.LANGUAGE.releases.series, required_version(tree)
    series = ".".join(map(str, parse_version(versions.get("python", ""))[:2]))
    if "." in series and (not wanted or wanted.fits(series)):
        return series
    return (wanted.pick(known) if wanted else None) or known[0]
