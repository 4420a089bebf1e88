"""Reads recipes from the config of task runners: tox, nox and make."""

from collections.abc import Mapping, Sequence

from pullwright.sandbox.languages import python
from pullwright.sandbox.languages.base import parse_version
from pullwright.sandbox.languages.python.detection import required_version
from pullwright.sandbox.recipe import Recipe
from pullwright.sandbox.recipes.tasks.commands import program_and_arguments
from pullwright.sandbox.recipes.tasks.tox import tox_recipe
from pullwright.sandbox.tree import SourceTree


def task_recipes(tree: SourceTree, versions: Mapping[str, str]) -> list[Recipe]:
    """Return the recipes of the project in `tree`, the best first. `versions` are the toolchains' own."""
    recipes = [tox_recipe(tree, [], {}, _python_series(tree, versions))]
    return [recipe for recipe in recipes if recipe and recipe.test]


def expand_task_call(
    tree: SourceTree, words: Sequence[str], env: Mapping[str, str], versions: Mapping[str, str]
) -> Recipe | None:
    """Return what a call of tox or nox does, or None if the words are no such call.

    The call's installs, which need the network, are in `setup`. Its tests are in `test`, and its lint,
    format and type checks in `checks`.
    """
    match program_and_arguments(words):
        case ["tox", *arguments]:
            return tox_recipe(tree, arguments, env, _python_series(tree, versions))
    return None


def _python_series(tree: SourceTree, versions: Mapping[str, str]) -> str:
    """Return the series of the Python that is available, or of the one that the project needs instead."""
    known, wanted = python.LANGUAGE.releases.series, required_version(tree)
    series = ".".join(map(str, parse_version(versions.get("python", ""))[:2]))
    if "." in series and (not wanted or wanted.fits(series)):
        return series
    return (wanted.pick(known) if wanted else None) or known[0]
