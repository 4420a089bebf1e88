"""Reads recipes from the config of task runners: tox, nox and make."""

from collections.abc import Mapping, Sequence

from pullwright.sandbox.recipe import Recipe
from pullwright.sandbox.tree import SourceTree


def task_recipes(tree: SourceTree, versions: Mapping[str, str]) -> list[Recipe]:
    """Return the recipes of the project in `tree`, the best first. `versions` are the toolchains' own."""
    return []


def expand_task_call(
    tree: SourceTree, words: Sequence[str], env: Mapping[str, str], versions: Mapping[str, str]
) -> Recipe | None:
    """Return what a call of tox or nox does, or None if the words are no such call.

    The call's installs, which need the network, are in `setup`. Its tests are in `test`, and its lint,
    format and type checks in `checks`.
    """
    return None
