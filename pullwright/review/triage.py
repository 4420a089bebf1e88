"""Decides which files the model reads, and keeps track of the coverage: what was and was not reviewed.

A change must not be able to hide code by making it look generated, vendored or binary. So a file is skipped
only if it could also be skipped before the change. If the model cannot read it, the review is partial.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pullwright.code.changed_files import (
    ChangedFile,
    LineBlock,
    first_lines,
    load_changed_file,
    looks_minified,
)
from pullwright.code.file_kinds import is_example, is_prose, is_source, is_test, linguist_marks, skip_reason
from pullwright.code.notebooks import is_notebook, is_output, shown_rows
from pullwright.config import RepoConfig
from pullwright.git.diff import FileDiff
from pullwright.gitignore import matches
from pullwright.input_limits import MAX_FILE_BYTES, MB
from pullwright.patterns import compile_re2, to_ascii_bytes
from pullwright.privacy import is_credential_file, is_private, is_private_change
from pullwright.review.findings import ChangedFileCounts, Review, SkippedFile
from pullwright.review.inputs import Change, ReviewOptions, is_text, may_be_text
from pullwright.text import count, elide

_MAX_CAUSES = 10
_MAX_PATHS_PER_CAUSE = 3

# Long added lines are wrapped to this width for the model.
WRAP_WIDTH = 2000
# How much of one file's long lines the model is shown. That is six requests, and most minified libraries fit.
MAX_WRAPPED_CHARS = 200_000

_SETTINGS_SUFFIXES = (".yml", ".yaml", ".toml")
_DATA_SUFFIX = re.compile(r"\.(?:json|jsonl|ndjson|geojson|har|csv|tsv|txt|xml|svg|map)\Z")
_HEADER_LINES = 10
_GENERATED_HEADER = compile_re2(
    r"(?i)^\s*(?:#|//|/\*|\*|--|<!--|;|\"\"\"|''')\W*(?:.*@generated\b"
    r"|auto-?generated(?: by| file| code|\W*$)"
    r"|.*generated.*do not (?:edit|modify)|.*do not (?:edit|modify).*generated"
    r"|this (?:file|code) (?:is|was) (?:auto(?:matically)?[- ]?)?generated)"
)


@dataclass
class Coverage:
    """What a review has read so far. A skipped file leaves it complete; a missed file makes it partial."""

    read: set[str] = field(default_factory=set)  # the paths that were read, in whole or in part
    model_failed: bool = False
    limit_reached: bool = False  # the model failed only because the operator allows no more calls
    _reason_by_path: dict[str, str] = field(default_factory=dict)
    _missed_by_cause: dict[str, list[str]] = field(default_factory=dict)

    def skip(self, path: str, reason: str) -> None:
        """Record a file that needs no review."""
        self._reason_by_path[path] = reason

    def miss(self, path: str, reason: str, cause: str) -> None:
        """Record a file that needed a review and did not get a full one.

        `reason` is a few words to show beside the path. `cause` is a sentence that several files can share.
        """
        self._reason_by_path[path] = reason
        self._missed_by_cause.setdefault(cause, []).append(path)

    def mark_finding_lost(self, paths: Iterable[str], cause: str) -> None:
        """Count files as missed because a finding in them was lost, so the next review reads them again."""
        self.model_failed = True
        for path in paths:
            self.miss(path, "partly reviewed: the model failed", cause)

    @property
    def failure_reason(self) -> str:
        return "a limit was reached" if self.limit_reached else "the model failed"

    def report_in(self, review: Review) -> None:
        """Set the review's status, summary and lists of files. Its findings must be final."""
        by_cause = self._missed_by_cause
        missed = {path for paths in by_cause.values() for path in paths}
        review.status = "partial" if missed else "complete"
        if self.model_failed and not self.read:
            review.status = "failed"
        review.interrupted = self.model_failed
        review.reviewed = len(self.read - self._reason_by_path.keys())
        review.unread = sorted(missed)
        # Missed files come before skipped ones, since readers may see only the first few.
        paths = sorted(self._reason_by_path, key=lambda path: (path not in missed, path))
        review.skipped = [SkippedFile(path=path, reason=self._reason_by_path[path]) for path in paths]
        review.causes = [
            f"{cause.rstrip('.')} ({list_paths(sorted(set(by_cause[cause])), _MAX_PATHS_PER_CAUSE)})."
            for cause in sorted(by_cause, key=lambda cause: (-len(by_cause[cause]), cause))[:_MAX_CAUSES]
        ]
        review.summary = self._summary(review)

    def _summary(self, review: Review) -> str:
        findings = count(len(review.findings), "finding")
        found = findings if review.findings else "nothing"
        if review.status == "failed":
            return f"Not reviewed: {self.failure_reason}. Only the rules ran, and they found {found}."
        if review.model is None:
            text = f"Only the rules ran, with no model. They found {found}."
            return text if review.status == "complete" else f"Partly reviewed. {text}"
        if review.status == "partial":
            text = f"Partly reviewed: the review of {count(len(review.unread), 'file')} is incomplete."
            return f"{text} What was read gave {found}." if review.findings else text
        if not self.read:
            return f"No file needed the model's review. The rules found {found}."
        what_changed = review.what_changed
        if what_changed and what_changed[-1] not in ".!?…。":
            what_changed += "."
        return f"{what_changed} Reviewed {count(review.reviewed, 'file')}: {findings}.".strip()


def list_paths(paths: list[str], limit: int) -> str:
    """Name the first `limit` paths and count the rest, as in "a.py, b.py and 3 more"."""
    listed = ", ".join(paths[:limit])
    return f"{listed} and {len(paths) - limit} more" if len(paths) > limit else listed


@dataclass(frozen=True)
class Triage:
    """The files of a change, sorted by what the model is to do with them."""

    files: list[ChangedFile]  # every file
    reviewable: list[ChangedFile]  # those that are not skipped
    to_read: list[ChangedFile]  # those that the model reads in this review, with only the hunks that it reads
    coverage: Coverage

    @property
    def reads_everything(self) -> bool:
        """Whether the model reads every reviewable hunk, and not only those that are new."""
        hunks_to_read = [changed.diff.hunks for changed in self.to_read]
        return hunks_to_read == [changed.diff.hunks for changed in self.reviewable]

    def count_changed_files(self) -> ChangedFileCounts:
        remaining = (changed.path for changed in self.reviewable if changed.diff.status != "removed")
        paths = [path for path in remaining if is_source(path)]
        code = sum(not is_test(path) and not is_example(path) for path in paths)
        return ChangedFileCounts(code=code, tests=sum(map(is_test, paths)))


@dataclass(frozen=True)
class Skip:
    """Why the model does not read a file."""

    reason: str
    hides_code: bool = False  # it is this very change that keeps the model from reading the code
    too_large: bool = False  # it may be text, and even the rules could not read it


def triage_change(change: Change, config: RepoConfig, options: ReviewOptions) -> Triage:
    """Decide what the model reads, and record every other file in the coverage."""
    files = [load_changed_file(file, change.blobs) for file in change.files]
    reviewable, coverage = [], Coverage()
    merged_config = options.merged_config
    for changed in files:
        skip = why_skipped(changed, change, config)
        if not skip:
            reviewable.append(changed)
        elif merged_config and _is_hidden_by_unmerged_exclude(changed, change, skip, merged_config):
            cause = "A file was not read because of an `exclude` that is not on the default branch yet"
            coverage.miss(changed.path, f"{skip.reason}, as of this change", cause)
        elif skip.too_large:
            cause = f"A file {skip.reason} is not read. If it needs no review, list it in `review.ignore`"
            coverage.miss(changed.path, skip.reason, cause)
        elif skip.hides_code:
            cause = f"This change itself makes source code count as skipped: {skip.reason}"
            coverage.miss(changed.path, f"{skip.reason}, as of this change", cause)
        else:
            coverage.skip(changed.path, skip.reason)
    return Triage(files, reviewable, _select_hunks(reviewable, options), coverage)


def why_skipped(changed: ChangedFile, change: Change, config: RepoConfig) -> Skip | None:
    """Return why the model does not read the file, or None if it does."""
    file = changed.diff
    if file.oversized:
        return _skip_as_too_large(file, config)
    skip = (
        _skip_by_path(file, change, config) or _skip_by_content(changed, change) or _skip_as_unchanged(file)
    )
    if skip and skip.hides_code:
        is_code = is_source(file.path) or is_notebook(file.path) or changed.first_line.startswith("#!")
        if not is_code or file.status == "removed" or change.whole_files:
            return Skip(skip.reason)
    return skip


def _select_hunks(files: list[ChangedFile], options: ReviewOptions) -> list[ChangedFile]:
    if options.hunks_to_read is None:
        return files
    selected = []
    for changed in files:
        indexes = options.hunks_to_read.get(changed.path)
        if indexes is None:
            continue
        hunks = tuple(hunk for index, hunk in enumerate(changed.diff.hunks) if index in indexes)
        if hunks or not changed.diff.hunks:
            selected.append(replace(changed, diff=replace(changed.diff, hunks=hunks)))
    return selected


def _is_hidden_by_unmerged_exclude(
    changed: ChangedFile, change: Change, skip: Skip, merged_config: RepoConfig
) -> bool:
    """Return whether the file needs a review by the merged config, and the unmerged one skips it."""
    merged_skip = why_skipped(changed, change, merged_config)
    needs_review = merged_skip is None or merged_skip.too_large or merged_skip.hides_code
    return needs_review and merged_skip != skip


def _skip_as_too_large(file: FileDiff, config: RepoConfig) -> Skip:
    """Only the config can excuse an oversized text file, since the rules would scan even a vendored one."""
    is_excused = all(_is_listed_in_config(path, config) for path in file.paths)
    needs_review = may_be_text(file.path) and file.status != "removed" and not is_excused
    return Skip(f"larger than {MAX_FILE_BYTES // MB} MB", too_large=needs_review)


def _is_listed_in_config(path: str, config: RepoConfig) -> bool:
    return matches(path, config.exclude) or matches(path, config.review.ignore)


def _skip_by_path(file: FileDiff, change: Change, config: RepoConfig) -> Skip | None:
    reason = _reason_for_path(file.path, change, config)
    if not file.old_path:
        # Anyone can name a script `.env.js`, whereas `exclude` is the maintainers' choice.
        is_settings_file = file.path.lower().endswith(_SETTINGS_SUFFIXES)
        is_expected = is_settings_file or _is_listed_in_config(file.path, config)
        is_disguised = file.status == "added" and is_credential_file(file.path) and not is_expected
        return Skip(reason, hides_code=is_disguised) if reason else None

    if reason and _reason_for_path(file.old_path, change, config):
        return Skip(reason)
    # A file that moves into or out of a skipped path is read, unless one of the two paths is private.
    if not is_private_change(file, config):
        return None
    if not is_private(file.path, config):
        reason = "renamed from a path that is kept from the model"
    is_edited = bool(file.hunks) or file.old_blob != file.new_blob
    return Skip(reason or "", hides_code=is_edited or _is_renamed_to_code(file))


def _reason_for_path(path: str, change: Change, config: RepoConfig) -> str | None:
    if matches(path, config.exclude):
        return "excluded by the config"
    if is_credential_file(path):
        return ".env or key file"
    if matches(path, config.review.ignore):
        return "ignored by the config"
    # .gitattributes can mark a path as generated or vendored, and can also unmark one that looks so.
    marks = linguist_marks(path, change.attributes)
    reasons = [*marks, skip_reason(path)]
    return next((reason for reason in reasons if reason and marks.get(reason, True)), None)


def _skip_by_content(changed: ChangedFile, change: Change) -> Skip | None:
    file = changed.diff
    if file.kind == "submodule":
        return Skip("submodule")
    if file.omitted:
        return Skip("named by the patch, but not in it", hides_code=True)
    if file.kind == "binary" and not file.hunks:
        old, new = file.versions(change.blobs)
        if changed.new and is_text(file.path, new):
            return Skip("no text changed")
        return Skip("binary", hides_code=_is_renamed_to_code(file) or is_text(file.path, old))
    if is_notebook(file.path):
        return None

    # Both versions must qualify. A removed file has only one, and so do whole files, which have no change
    # to hide anything in.
    versions = [changed.old, changed.new]
    if file.status == "removed" or change.whole_files:
        versions = [changed.old + changed.new]
    if not _is_renamed_to_code(file):
        if all(map(_has_generated_header, versions)):
            return Skip("generated")
        if all(map(looks_minified, versions)) and not is_prose(file.path):
            return Skip("minified")
    return Skip("minified") if _is_new_minified_data(file) else None


def _is_renamed_to_code(file: FileDiff) -> bool:
    """Return whether only its new name makes the file code, so that its earlier content excuses nothing."""
    return bool(file.old_path and is_source(file.path) and not is_source(file.old_path))


def _has_generated_header(blocks: list[LineBlock]) -> bool:
    # "The generated files" is how a generator describes its output, not how the output describes itself.
    lines = (line[:300] for line in first_lines(blocks, _HEADER_LINES) if "the generated" not in line.lower())
    return any(_GENERATED_HEADER.search(to_ascii_bytes(line)) for line in lines)


def _is_new_minified_data(file: FileDiff) -> bool:
    """Return whether this is a new data file whose long lines are more than the model would be shown."""
    is_data = _DATA_SUFFIX.search(file.path.lower()) and not is_source(file.path)
    if file.status != "added" or not is_data:
        return False
    long_lines = (elide(line.text) for line in file.added() if len(line.text) > WRAP_WIDTH)
    return sum(len(text) for text in long_lines if len(text) > WRAP_WIDTH) > MAX_WRAPPED_CHARS


def _skip_as_unchanged(file: FileDiff) -> Skip | None:
    if not file.hunks:
        reasons = {"renamed": "renamed only", "modified": "mode change only"}
        return Skip(reasons.get(file.status, "empty file"))
    if is_notebook(file.path) and _cell_lines(file, "-") == _cell_lines(file, "+"):
        return Skip("no cell changed")
    return None


def _cell_lines(notebook: FileDiff, sign: str) -> list[str]:
    """Return the source lines of the cells on one side of a notebook's diff, without their outputs."""
    lines = [line.text for hunk in notebook.hunks for line in hunk.lines if line.sign in (sign, " ")]
    return [row for _, row in shown_rows(lines) if not is_output(row)]
