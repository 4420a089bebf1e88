"""Reads recipes and checks from a repository's GitHub workflows."""

from collections.abc import Mapping

from pullwright.sandbox.recipe import Check, Recipe
from pullwright.sandbox.tree import SourceTree


def workflow_recipes(definitions: SourceTree, tree: SourceTree, available: Mapping[str, str]) -> list[Recipe]:
    """Return a recipe for each Linux job that tests the project in `tree`, the most promising first.

    Workflows and local actions are read from `definitions`, the root of the default branch. `available` has
    the sandbox's own version of each toolchain, which decides between the entries of a matrix.
    """
    return []


def workflow_checks(definitions: SourceTree, tree: SourceTree, available: Mapping[str, str]) -> list[Check]:
    """Return the lint, format and type checks that any job runs on the project in `tree`."""
    return []
