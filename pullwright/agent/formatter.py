"""Formats a change with the repository's own formatter, and leaves the code around it as it was."""

import asyncio
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from pullwright.agent.state import AgentState
from pullwright.agent.workspace import Workspace
from pullwright.code.file_kinds import skip_reason
from pullwright.errors import PullwrightError
from pullwright.git.paths import with_folders
from pullwright.git.repository import Repository
from pullwright.git.worktree import snapshot
from pullwright.gitignore import matches
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.projects import Subproject, owning_projects
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.text import decode

_TIMEOUT_SECONDS = 120
_LAYOUT_CHARACTERS = re.compile(rb"""[\s"';,]+""")  # those that a formatter may add, remove or swap
_PYTHON_TASK_FILES = (
    *(".pre-commit-config.yaml", "Makefile", "justfile", "tox.ini", "noxfile.py", "pyproject.toml"),
    ".github/workflows/*",
)
_WEB_SUFFIXES = ".js .jsx .mjs .cjs .ts .tsx .mts .cts .css .json"
# This uses standard input because, given a file, rustfmt also rewrites the modules that the file declares.
_RUSTFMT = (
    'for file; do rustfmt --edition {} <"$file" >/tmp/formatted || exit; cat /tmp/formatted >"$file"; done'
)


@dataclass(frozen=True)
class _KnownFormatter:
    name: str
    toolchain: str
    suffixes: str
    script: str  # `{}` stands for a group of the pattern that matched
    evidence: dict[tuple[str, ...], str]  # file globs, and a pattern that one such file must contain


_KNOWN_FORMATTERS = (
    _KnownFormatter(
        "ruff",
        "python",
        ".py .pyi",
        'python -m ruff format --force-exclude "$@"',
        {_PYTHON_TASK_FILES: r"\bruff[ .-]format\b", ("ruff.toml", ".ruff.toml"): r"^\[format\]"},
    ),
    _KnownFormatter(
        "black",
        "python",
        ".py .pyi",
        'python -m black "$@"',
        {_PYTHON_TASK_FILES: r"^\[tool\.black\]|\bid: black\b|\bblack (?:--check|\.)"},
    ),
    _KnownFormatter(
        "biome",
        "node",
        _WEB_SUFFIXES,
        'biome format --write --no-errors-on-unmatched "$@"',
        {("biome.json", "biome.jsonc"): ""},
    ),
    _KnownFormatter(
        "prettier",
        "node",
        f"{_WEB_SUFFIXES} .scss .less .vue .html .md .yml .yaml",
        'prettier --write --ignore-unknown "$@"',
        {(".prettierrc*", "prettier.config.*"): "", ("package.json",): r'"prettier"\s*:'},
    ),
    _KnownFormatter("gofmt", "go", ".go", 'gofmt -w "$@"', {("go.mod",): ""}),
    _KnownFormatter("rustfmt", "rust", ".rs", _RUSTFMT, {("Cargo.toml",): r'^edition\s*=\s*"(\d{4})"'}),
)


@dataclass(frozen=True)
class Formatter:
    """A formatter as one folder of a repository uses it."""

    name: str
    script: str  # a shell script, which gets the files as its arguments
    folder: str = "."
    toolchain: str | None = None  # the toolchain whose setup installs it

    def command(self, paths: Iterable[str]) -> str:
        """Return the shell command that formats these files in place."""
        folder = PurePosixPath(self.folder)
        files = shlex.join(f"./{PurePosixPath(path).relative_to(folder)}" for path in paths)
        # A Node workspace keeps its tools at its root.
        tools = ":".join(f"$PWD/{'../' * up}node_modules/.bin" for up in range(len(folder.parts) + 1))
        directory = shlex.quote(f"{WORKSPACE}/{folder}")
        return f'cd {directory} && PATH="{tools}:$PATH" && set -- {files} && {self.script}'


class _FormatterFailed(PullwrightError):
    """The formatter could not do its work. The message continues a sentence that starts with its name."""


@dataclass
class ChangeFormatter:
    """Formats the change in a workspace. This is idempotent, so nothing here is saved with the run."""

    caveats: list[str] = field(default_factory=list)  # what the last `apply` could not format
    _formatted_tree: str = ""

    async def apply(self, workspace: Workspace, state: AgentState) -> list[str]:
        """Format the changed lines in the workspace, and return the files that this altered."""
        if workspace.tree == self._formatted_tree:
            return []
        repo, self.caveats = workspace.repo, []
        # In a merge, what either side wrote is not the agent's to format.
        origin = state.merge.marked if state.merge else workspace.base
        old_paths = {
            file.path: file.old_path or file.path
            for file in await repo.diff(origin, workspace.tree)
            if file.kind == "text" and file.status != "removed" and file.hunks and not skip_reason(file.path)
        }
        formatters = await detect_formatters(repo, workspace.base, old_paths, workspace.config.agent.format)
        formatted: dict[str, bytes] = {}
        for job in _plan_jobs(workspace, formatters):
            old = {path: await repo.read(origin, old_paths[path]) for path in job.paths}
            try:
                formatted |= await self._format_files(job, old, is_merge=bool(state.merge))
            except _FormatterFailed as failure:
                self.caveats.append(f"The change was not formatted: {job.formatter.name} {failure}.")
        if formatted:
            tree = await repo.with_files(workspace.tree, formatted)
            await workspace.restore(await repo.patch(workspace.base, tree))
        self._formatted_tree = workspace.tree
        return sorted(formatted)

    async def _format_files(
        self, job: "_FormatJob", old: Mapping[str, bytes | None], *, is_merge: bool
    ) -> dict[str, bytes]:
        """Return the new contents of the files whose changed lines need formatting."""
        workspace = job.workspace
        new = {path: await workspace.repo.read(workspace.tree, path) or b"" for path in old}
        fully_formatted = {path: text for path, text in (await job.run(new)).items() if text != new[path]}
        existing = {path: text for path in fully_formatted if (text := old[path]) is not None}
        # The old version may not format, since the change may have fixed a syntax error.
        old_formatted = {} if is_merge else await job.try_run(existing)
        partly_formatted = {}
        for path, old_text in existing.items():
            text = await asyncio.to_thread(
                format_changed_lines, old_text, old_formatted.get(path), new[path], fully_formatted[path]
            )
            if text != fully_formatted[path]:
                partly_formatted[path] = text

        # Half of a formatter's work can change what code means. If the other half gives the same file as the
        # whole did, it has not.
        to_check = {path: text for path, text in partly_formatted.items() if text != new[path]}
        completed = await job.try_run(to_check)
        unsafe = [path for path in to_check if completed.get(path) != fully_formatted[path]]
        self.caveats += [
            f"{path} was not formatted, as that would change unrelated lines." for path in unsafe
        ]
        results = fully_formatted | partly_formatted
        return {path: text for path, text in results.items() if path not in unsafe and text != new[path]}


@dataclass(frozen=True)
class _FormatJob:
    """Files that one formatter formats in one project's build environment."""

    workspace: Workspace
    project: Subproject
    formatter: Formatter
    paths: list[str]

    async def run(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """Format these contents in a throwaway copy of the tree, and read only these files back."""
        if not files:
            return {}
        repo, wanted = self.workspace.repo, with_folders(files)
        tree, command = await repo.with_files(self.workspace.tree, files), self.formatter.command(files)
        try:
            async with self.workspace.build_envs.fresh_copy(self.project, tree) as copy:
                result = await copy.environment.run(copy.root, command, _TIMEOUT_SECONDS, services=False)
                after = (await snapshot(repo, tree, copy.root, lambda path: path not in wanted)).tree
        except SetupFailed:
            raise _FormatterFailed("could not run, as the setup fails") from None
        if result.not_found or f"No module named {self.formatter.name}" in result.output:
            raise _FormatterFailed("is not installed by the repository's setup")
        if not result.ok:
            raise _FormatterFailed(f"failed ({result.describe()})")
        return {path: await repo.read(after, path) or text for path, text in files.items()}

    async def try_run(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        try:
            return await self.run(files)
        except _FormatterFailed:
            return {}


def _plan_jobs(workspace: Workspace, formatters: Mapping[Formatter, list[str]]) -> Iterable[_FormatJob]:
    """Group the files into jobs. In a monorepo, a file's own project is used if it can have the formatter."""
    jobs: dict[tuple[Subproject, Formatter], _FormatJob] = {}
    for formatter, paths in formatters.items():
        for path in paths:
            candidates = [*owning_projects(workspace.projects, path), *workspace.projects]
            suitable = (
                project
                for project in candidates
                if not project.build_env.toolchain
                or formatter.toolchain in (None, project.build_env.toolchain)
            )
            project = next(suitable, candidates[0])
            job = jobs.setdefault((project, formatter), _FormatJob(workspace, project, formatter, []))
            job.paths.append(path)
    return jobs.values()


async def detect_formatters(
    repo: Repository, rev: str, paths: Iterable[str], configured: str | None
) -> dict[Formatter, list[str]]:
    """Group the paths by their formatter. The nearest folder that shows signs of one decides.

    `configured` is `agent.format`: a command that is given every file, or an empty string for none.
    """
    if configured is not None:
        command = configured.strip()
        return {Formatter(command, f'{command} "$@"'): list(paths)} if command else {}
    detector = _FormatterDetector(repo, rev, [entry.path for entry in await repo.entries(rev)])
    groups: dict[Formatter, list[str]] = {}
    for path in paths:
        if formatter := await detector.formatter_for(PurePosixPath(path)):
            groups.setdefault(formatter, []).append(path)
    return groups


@dataclass(frozen=True)
class _FormatterDetector:
    repo: Repository
    rev: str
    files: list[str]
    _cache: dict[tuple[str, str], Formatter | None] = field(default_factory=dict)  # by folder and name

    async def formatter_for(self, path: PurePosixPath) -> Formatter | None:
        candidates = [known for known in _KNOWN_FORMATTERS if path.suffix in known.suffixes.split()]
        for folder in map(str, path.parents):
            for known in candidates:
                key = folder, known.name
                if key not in self._cache:
                    self._cache[key] = await self._detect_in_folder(known, folder)
                if formatter := self._cache[key]:
                    return formatter
        return None

    async def _detect_in_folder(self, known: _KnownFormatter, folder: str) -> Formatter | None:
        prefix = "" if folder == "." else f"{folder}/"
        below = (path.removeprefix(prefix) for path in self.files if path.startswith(prefix))
        names = [name for name in below if "/" not in name or name.startswith(".github/workflows/")]
        for globs, pattern in known.evidence.items():
            for name in names:
                if not matches(name, [f"/{glob}" for glob in globs]):
                    continue
                text = decode(await self.repo.read(self.rev, prefix + name) or b"")
                if found := re.search(pattern, text, re.MULTILINE):
                    script = known.script.format(*found.groups())
                    return Formatter(known.name, script, folder, known.toolchain)
        return None


def format_changed_lines(old: bytes, old_formatted: bytes | None, new: bytes, new_formatted: bytes) -> bytes:
    """Return `new` with only those of the formatter's edits that concern the lines which the change wrote.

    `old_formatted` is None if it is not known. Then no line of `old` is touched.
    """
    if old_formatted == old:
        return new_formatted
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    unchanged = _matching_lines(new_lines, old_lines)
    already_formatted = _matching_lines(old_lines, (old_formatted or b"").splitlines(keepends=True))
    result: list[bytes] = []
    for span, replacement in _formatter_edits(new_lines, new_formatted.splitlines(keepends=True)):
        # An insertion belongs to the lines around it.
        touched = span or range(max(span.start - 1, 0), min(span.start + 1, len(new_lines)))
        touches_change = any(row not in unchanged for row in touched)
        reformats_old_code = any(unchanged[row] not in already_formatted for row in span if row in unchanged)
        is_wanted = touches_change and not reformats_old_code
        result += replacement if is_wanted else new_lines[span.start : span.stop]
    return b"".join(result)


def _matching_lines(left: Sequence[bytes], right: Sequence[bytes]) -> dict[int, int]:
    """Map the index of each line of `left` that `right` also has to its index there."""
    blocks = SequenceMatcher(None, left, right).get_matching_blocks()
    return {here + offset: there + offset for here, there, size in blocks for offset in range(size)}


def _formatter_edits(
    lines: Sequence[bytes], formatted: Sequence[bytes]
) -> Iterator[tuple[range, Sequence[bytes]]]:
    """Yield each span of `lines` with its formatted version.

    Lines are paired whatever their spacing and quotes, so that neighbouring lines are judged one by one.
    """
    before, after = ([_LAYOUT_CHARACTERS.sub(b"", line) for line in text] for text in (lines, formatted))
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if kind == "equal":
            for row, line in enumerate(formatted[new_start:new_end], old_start):
                yield range(row, row + 1), [line]
        else:
            yield range(old_start, old_end), formatted[new_start:new_end]
