"""Remembers the test failures that a run has seen, so that a lucky retry cannot erase them."""

import hashlib
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from pullwright.code.file_kinds import is_documentation
from pullwright.code.languages import language_of

_MAX_TREES = 20
_MAX_NAMES = 500


class TreeFailures(BaseModel):
    """The failures seen on one tree of one project."""

    project: str
    tree: str
    code: str  # see `code_digest`
    failed: list[str] = []  # in a fresh sandbox
    intermittent: list[str] = []  # those of them that also passed
    failed_in_workspace: list[str] = []  # under `run_tests`, where a leftover file may be the cause


class FailureHistory(BaseModel):
    trees: list[TreeFailures] = []
    flaky_on_base: dict[str, list[str]] = {}  # by project

    def record(
        self,
        project: str,
        tree: str,
        code: str,
        *,
        failed: Iterable[str] = (),
        intermittent: Iterable[str] = (),
        failed_in_workspace: Iterable[str] = (),
    ) -> None:
        known = (each for each in self.trees if (each.project, each.tree) == (project, tree))
        entry = next(known, None) or TreeFailures(project=project, tree=tree, code=code)
        entry.failed = _united(entry.failed, failed)
        entry.intermittent = _united(entry.intermittent, intermittent)
        entry.failed_in_workspace = _united(entry.failed_in_workspace, failed_in_workspace)
        if entry.failed or entry.failed_in_workspace:
            others = [each for each in self.trees if each is not entry]
            # What `finish` saw outlasts the many failures of ordinary debugging.
            others.sort(key=lambda each: bool(each.failed))
            self.trees = [*others, entry][-_MAX_TREES:]

    def record_flaky_on_base(self, project: str, names: Iterable[str]) -> None:
        if united := _united(self.flaky_on_base.get(project, []), names):
            self.flaky_on_base[project] = united

    def failures(self, project: str, tree: str, code: str) -> set[str]:
        """Return the tests that count as having failed on this tree.

        A steady failure does not carry over to the same code, since a comment or a document can fix a test.
        """
        return {
            name
            for each in self.trees
            if each.project == project and each.code == code
            for name in (each.failed if each.tree == tree else each.intermittent)
        }

    def suspects(self, project: str, code: str) -> dict[str, bool]:
        """Return the tests that failed earlier, each with whether chance is a likely cause."""
        suspects: dict[str, bool] = {}
        for each in self.trees:
            if each.project == project:
                by_chance = each.failed + each.failed_in_workspace if each.code == code else each.intermittent
                suspects = dict.fromkeys(each.failed, False) | suspects | dict.fromkeys(by_chance, True)
        return suspects


def code_digest(texts: Mapping[str, tuple[str, str]]) -> str:
    """Return a digest of a change that ignores comments, layout and documents. `texts` are old and new."""
    digest = hashlib.sha256()
    for path, (old, new) in sorted(texts.items()):
        if not is_documentation(path) and (tokens := _tokens(path, new)) != _tokens(path, old):
            digest.update(repr((path, tokens)).encode(errors="replace"))
    return digest.hexdigest()[:32]


def _tokens(path: str, text: str) -> list[object]:
    language, source = language_of(path), text.encode(errors="replace")
    if not language or not (root := language.parse_with_timeout(source)):
        return [text]
    tokens: list[object] = []
    waiting = [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        if "comment" in node.type:
            continue
        if node.children and "string" not in node.type:
            waiting += [(child, depth + 1) for child in reversed(node.children)]
        elif node != root:
            tokens.append((depth, source[node.start_byte : node.end_byte]))  # depth stands for indentation
    return tokens


def _united(names: list[str], more: Iterable[str]) -> list[str]:
    return [*dict.fromkeys([*names, *more])][:_MAX_NAMES]
