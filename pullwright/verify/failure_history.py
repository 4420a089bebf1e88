"""Remembers the test failures seen so far, so that a lucky retry cannot erase them."""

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
    code: str  # the tree's `code_digest`
    failed: list[str] = []  # in a fresh sandbox
    intermittent: list[str] = []  # those of `failed` that also passed
    failed_in_workspace: list[str] = []  # in the author's own copy, where a leftover file may be the cause


class FailureHistory(BaseModel):
    """The failures of all attempts at one change. The caller stores it between attempts."""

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
        """Add these failures to what is known about a tree."""
        known = (entry for entry in self.trees if (entry.project, entry.tree) == (project, tree))
        entry = next(known, None) or TreeFailures(project=project, tree=tree, code=code)
        entry.failed = _union(entry.failed, failed)
        entry.intermittent = _union(entry.intermittent, intermittent)
        entry.failed_in_workspace = _union(entry.failed_in_workspace, failed_in_workspace)
        if entry.failed or entry.failed_in_workspace:
            others = [other for other in self.trees if other is not entry]
            # Failures in verification are evicted last, after the many failures of ordinary debugging.
            others.sort(key=lambda other: bool(other.failed))
            self.trees = [*others, entry][-_MAX_TREES:]

    def record_flaky_on_base(self, project: str, names: Iterable[str]) -> None:
        if flaky := _union(self.flaky_on_base.get(project, []), names):
            self.flaky_on_base[project] = flaky

    def failures(self, project: str, tree: str, code: str) -> set[str]:
        """Return the tests that count as having failed on this tree.

        From another tree with the same code, only intermittent failures carry over. A consistent one does
        not, since editing a comment or a document can fix a test.
        """
        names: set[str] = set()
        for entry in self.trees:
            if entry.project == project and entry.code == code:
                names.update(entry.failed if entry.tree == tree else entry.intermittent)
        return names

    def suspects(self, project: str, code: str) -> dict[str, bool]:
        """Return the tests that failed earlier, each with whether it is likely to be flaky."""
        failed: set[str] = set()
        likely_flaky: set[str] = set()
        for entry in self.trees:
            if entry.project != project:
                continue
            failed.update(entry.failed)
            if entry.code == code:  # no code has changed since, so only chance could make them pass
                likely_flaky.update(entry.failed, entry.failed_in_workspace)
            else:
                likely_flaky.update(entry.intermittent)
        return {name: name in likely_flaky for name in failed | likely_flaky}


def code_digest(texts: Mapping[str, tuple[str, str]]) -> str:
    """Return a digest of a change that ignores comments, layout and documents. `texts` are old and new."""
    digest = hashlib.sha256()
    for path, (old, new) in sorted(texts.items()):
        if is_documentation(path):
            continue
        tokens = _tokens(path, new)
        if tokens != _tokens(path, old):
            digest.update(repr((path, tokens)).encode(errors="replace"))
    return digest.hexdigest()[:32]


def _tokens(path: str, text: str) -> list[object]:
    """Return a file's tokens without its comments, or the whole text if it cannot be parsed."""
    language, source = language_of(path), text.encode(errors="replace")
    if not language or not (root := language.parse_with_timeout(source)):
        return [text]
    tokens: list[object] = []
    stack = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        if "comment" in node.type:
            continue
        if node.children and "string" not in node.type:
            stack += [(child, depth + 1) for child in reversed(node.children)]
        elif node != root:
            tokens.append((depth, source[node.start_byte : node.end_byte]))  # depth stands for indentation
    return tokens


def _union(names: list[str], more: Iterable[str]) -> list[str]:
    return [*dict.fromkeys([*names, *more])][:_MAX_NAMES]
