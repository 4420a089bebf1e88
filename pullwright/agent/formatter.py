"""Which formatter a repository uses for a file. The nearest folder that shows one decides.

Keeps a formatter's work on the lines that a change wrote, and drops the rest of it.

Formats a change with the repository's own formatter, and leaves the code around it as it was.
"""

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
from pullwright.sandbox.projects.model import Subproject
from pullwright.sandbox.projects.selection import owning_projects
from pullwright.sandbox.setup.checkouts import SetupFailed
from pullwright.text import decode

_CHORES = (
    *(".pre-commit-config.yaml", "Makefile", "justfile", "tox.ini", "noxfile.py", "pyproject.toml"),
    ".github/workflows/*",
)
_SCRIPTS = ".js .jsx .mjs .cjs .ts .tsx .mts .cts .css .json"
# Given a file, rustfmt also rewrites the modules that it declares.
_RUSTFMT = (
    'for file; do rustfmt --edition {} <"$file" >/tmp/formatted || exit; cat /tmp/formatted >"$file"; done'
)


@dataclass(frozen=True)
class Formatter:
    name: str
    script: str  # shell, which gets the files as its arguments
    folder: str = "."
    toolchain: str | None = None  # whose set-up has it

    def command(self, paths: Iterable[str]) -> str:
        here = PurePosixPath(self.folder)
        files = shlex.join(f"./{PurePosixPath(path).relative_to(here)}" for path in paths)
        # A workspace keeps its tools at its root.
        tools = ":".join(f"$PWD/{'../' * up}node_modules/.bin" for up in range(len(here.parts) + 1))
        folder = shlex.quote(f"{WORKSPACE}/{here}")
        return f'cd {folder} && PATH="{tools}:$PATH" && set -- {files} && {self.script}'


@dataclass(frozen=True)
class _Known:
    name: str
    toolchain: str
    suffixes: str
    script: str
    signs: dict[tuple[str, ...], str]  # files, and a pattern that one of them holds


_KNOWN = (
    _Known(
        "ruff",
        "python",
        ".py .pyi",
        'python -m ruff format --force-exclude "$@"',
        {_CHORES: r"\bruff[ .-]format\b", ("ruff.toml", ".ruff.toml"): r"^\[format\]"},
    ),
    _Known(
        "black",
        "python",
        ".py .pyi",
        'python -m black "$@"',
        {_CHORES: r"^\[tool\.black\]|\bid: black\b|\bblack (?:--check|\.)"},
    ),
    _Known(
        "biome",
        "node",
        _SCRIPTS,
        'biome format --write --no-errors-on-unmatched "$@"',
        {("biome.json", "biome.jsonc"): ""},
    ),
    _Known(
        "prettier",
        "node",
        f"{_SCRIPTS} .scss .less .vue .html .md .yml .yaml",
        'prettier --write --ignore-unknown "$@"',
        {(".prettierrc*", "prettier.config.*"): "", ("package.json",): r'"prettier"\s*:'},
    ),
    _Known("gofmt", "go", ".go", 'gofmt -w "$@"', {("go.mod",): ""}),
    _Known("rustfmt", "rust", ".rs", _RUSTFMT, {("Cargo.toml",): r'^edition\s*=\s*"(\d{4})"'}),
)


async def detect_formatters(
    repo: Repository, rev: str, paths: Iterable[str], configured: str | None
) -> dict[Formatter, list[str]]:
    """`configured` is `agent.format`: a command that is given every file, or empty for none."""
    if configured is not None:
        command = configured.strip()
        return {Formatter(command, f'{command} "$@"'): list(paths)} if command else {}
    settings = _Settings(repo, rev, [entry.path for entry in await repo.entries(rev)], {})
    found: dict[Formatter, list[str]] = {}
    for path in paths:
        if formatter := await settings.formatter(PurePosixPath(path)):
            found.setdefault(formatter, []).append(path)
    return found


@dataclass(frozen=True)
class _Settings:
    repo: Repository
    rev: str
    files: list[str]
    asked: dict[tuple[str, str], Formatter | None]

    async def formatter(self, path: PurePosixPath) -> Formatter | None:
        for folder in map(str, path.parents):
            for known in (known for known in _KNOWN if path.suffix in known.suffixes.split()):
                if (key := (folder, known.name)) not in self.asked:
                    self.asked[key] = await self._shown(known, folder)
                if formatter := self.asked[key]:
                    return formatter
        return None

    async def _shown(self, known: _Known, folder: str) -> Formatter | None:
        prefix = "" if folder == "." else f"{folder}/"
        below = (path.removeprefix(prefix) for path in self.files if path.startswith(prefix))
        near = [name for name in below if "/" not in name or name.startswith(".github/workflows/")]
        for globs, pattern in known.signs.items():
            for name in (name for name in near if matches(name, [f"/{glob}" for glob in globs])):
                text = decode(await self.repo.read(self.rev, prefix + name) or b"")
                if found := re.search(pattern, text, re.MULTILINE):
                    return Formatter(
                        known.name, known.script.format(*found.groups()), folder, known.toolchain
                    )
        return None


_LAYOUT = re.compile(rb"""[\s"';,]+""")


def format_changed_lines(old: bytes, old_formatted: bytes | None, new: bytes, formatted: bytes) -> bytes:
    """`old_formatted` is None if it is not known. Then no line of `old` is touched."""
    if old_formatted == old:
        return formatted
    before, lines, wanted = (text.splitlines(keepends=True) for text in (old, new, formatted))
    kept = _same_lines(lines, before)
    tidy = _same_lines(before, (old_formatted or b"").splitlines(keepends=True))
    result: list[bytes] = []
    for span, replacement in _edits(lines, wanted):
        # An insertion belongs to the lines around it.
        touched = span or range(max(span.start - 1, 0), min(span.start + 1, len(lines)))
        ours = any(at not in kept for at in touched) and all(kept[at] in tidy for at in span if at in kept)
        result += replacement if ours else lines[span.start : span.stop]
    return b"".join(result)


def _same_lines(these: Sequence[bytes], those: Sequence[bytes]) -> dict[int, int]:
    blocks = SequenceMatcher(None, these, those).get_matching_blocks()
    return {here + step: there + step for here, there, size in blocks for step in range(size)}


def _edits(lines: Sequence[bytes], wanted: Sequence[bytes]) -> Iterator[tuple[range, Sequence[bytes]]]:
    """Lines are paired whatever their spacing and quotes, so that neighbours are judged one by one."""
    before, after = ([_LAYOUT.sub(b"", line) for line in text] for text in (lines, wanted))
    for kind, start, end, first, last in SequenceMatcher(None, before, after).get_opcodes():
        if kind == "equal":
            yield from ((range(at, at + 1), [wanted[first + at - start]]) for at in range(start, end))
        else:
            yield range(start, end), wanted[first:last]


_SECONDS = 120


class _Failed(PullwrightError):
    pass


@dataclass
class Formatting:
    """Formatting twice changes nothing more, so none of this is saved with the run."""

    caveats: list[str] = field(default_factory=list)  # as of the last time
    _tree: str = ""

    async def apply(self, workspace: Workspace, state: AgentState) -> list[str]:
        """Changes the workspace's tree, and gives the files that differ for it."""
        if workspace.tree == self._tree:
            return []
        repo, self.caveats = workspace.repo, []
        # In a merge, what either side wrote is not the agent's.
        origin = state.merge.marked if state.merge else workspace.base
        former = {
            file.path: file.old_path or file.path
            for file in await repo.diff(origin, workspace.tree)
            if file.kind == "text" and file.status != "removed" and file.hunks and not skip_reason(file.path)
        }
        formatters = await detect_formatters(repo, workspace.base, former, workspace.config.agent.format)
        done: dict[str, bytes] = {}
        for job in _jobs(workspace, formatters):
            old = {path: await repo.read(origin, former[path]) for path in job.paths}
            try:
                done |= await self._format(job, old, merging=bool(state.merge))
            except _Failed as failure:
                self.caveats.append(f"The change was not formatted: {job.formatter.name} {failure}.")
        if done:
            tree = await repo.with_files(workspace.tree, done)
            await workspace.restore(await repo.patch(workspace.base, tree))
        self._tree = workspace.tree
        return sorted(done)

    async def _format(self, job: "_Job", old: Mapping[str, bytes | None], merging: bool) -> dict[str, bytes]:
        workspace = job.workspace
        new = {path: await workspace.repo.read(workspace.tree, path) or b"" for path in old}
        whole = {path: text for path, text in (await job.run(new)).items() if text != new[path]}
        existing = {path: text for path in whole if (text := old[path]) is not None}
        try:
            tidied = {} if merging else await job.run(existing)
        except _Failed:  # the change may have mended a syntax error
            tidied = {}
        partly = {}
        for path, text in existing.items():
            own = await asyncio.to_thread(
                format_changed_lines, text, tidied.get(path), new[path], whole[path]
            )
            if own != whole[path]:
                partly[path] = own
        # Half of a formatter's work can change what code means. If the rest gives the same file, it has not.
        trying = {path: text for path, text in partly.items() if text != new[path]}
        try:
            again = await job.run(trying)
        except _Failed:
            again = {}
        unsafe = [path for path in trying if again.get(path) != whole[path]]
        self.caveats += [
            f"{path} was not formatted, as that would change unrelated lines." for path in unsafe
        ]
        return {
            path: text for path, text in (whole | partly).items() if path not in unsafe and text != new[path]
        }


@dataclass(frozen=True)
class _Job:
    workspace: Workspace
    project: Subproject
    formatter: Formatter
    paths: list[str]

    async def run(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """On a throwaway copy, from which only these files are read."""
        if not files:
            return {}
        repo, wanted = self.workspace.repo, with_folders(files)
        tree, command = await repo.with_files(self.workspace.tree, files), self.formatter.command(files)
        try:
            async with self.workspace.build_envs.fresh_copy(self.project, tree) as copy:
                result = await copy.environment.run(copy.root, command, _SECONDS, services=False)
                after = (await snapshot(repo, tree, copy.root, lambda path: path not in wanted)).tree
        except SetupFailed:
            raise _Failed("could not run, as set-up fails") from None
        if result.not_found or f"No module named {self.formatter.name}" in result.output:
            raise _Failed("is not installed by the repository's set-up")
        if not result.ok:
            raise _Failed(f"failed ({result.describe()})")
        return {path: await repo.read(after, path) or text for path, text in files.items()}


def _jobs(workspace: Workspace, formatters: Mapping[Formatter, list[str]]) -> Iterable[_Job]:
    """In a monorepo, a file is formatted with its own project's set-up, if that can have the formatter."""
    jobs: dict[tuple[Subproject, Formatter], _Job] = {}
    for formatter, paths in formatters.items():
        for path in paths:
            nearest = [*owning_projects(workspace.projects, path), *workspace.projects]
            fitting = (
                each
                for each in nearest
                if formatter.toolchain in (None, each.build_env.toolchain) or not each.build_env.toolchain
            )
            project = next(fitting, nearest[0])
            jobs.setdefault((project, formatter), _Job(workspace, project, formatter, [])).paths.append(path)
    return jobs.values()
