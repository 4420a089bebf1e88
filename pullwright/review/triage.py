"""The first look at a change, with no model: what is skipped, and what is left for the model to read.

Decides which files the model need not, or must not, read, and notices when that would hide code.
"""

from dataclasses import dataclass, replace

from pullwright.code.changed_files import (
    ChangedFile,
    LineBlock,
    first_lines,
    load_changed_file,
    looks_minified,
)
from pullwright.code.file_kinds import is_example, is_prose, is_source, is_test, linguist_marks, skip_reason
from pullwright.code.notebooks import is_notebook, is_output, shown_rows
from pullwright.config.models import RepoConfig
from pullwright.git.diff import FileDiff
from pullwright.gitignore import matches
from pullwright.input_limits import MAX_FILE_BYTES, MB
from pullwright.patterns import compile_re2, to_ascii_bytes
from pullwright.privacy import is_credential_file, is_private, is_private_change
from pullwright.review.coverage import Coverage
from pullwright.review.findings import ChangedFileCounts
from pullwright.review.inputs import Change, ReviewOptions, is_text, may_be_text
from pullwright.review.llm.excerpts import MOST_WRAPPED, WRAP_WIDTH
from pullwright.text import elide


@dataclass(frozen=True)
class Triage:
    sources: list[ChangedFile]
    reviewable: list[ChangedFile]
    due: list[ChangedFile]  # of those, what the model is to read, with only those hunks
    coverage: Coverage

    @property
    def is_whole(self) -> bool:
        return [each.file.hunks for each in self.due] == [each.file.hunks for each in self.reviewable]

    @property
    def changed(self) -> ChangedFileCounts:
        paths = [
            each.path for each in self.reviewable if each.file.status != "removed" and is_source(each.path)
        ]
        code = sum(not is_test(path) and not is_example(path) for path in paths)
        return ChangedFileCounts(code=code, tests=sum(map(is_test, paths)))


def triage(change: Change, config: RepoConfig, options: ReviewOptions) -> Triage:
    result = Triage([load_changed_file(file, change.blobs) for file in change.files], [], [], Coverage())
    merged = options.merged_config
    for source in result.sources:
        if not (skip := why_skipped(source, change, config)):
            result.reviewable.append(source)
        elif merged and _is_hidden_by_unmerged_exclude(source, change, skip, merged):
            cause = "A file was not read because of an `exclude` that is not on the default branch yet"
            result.coverage.miss(source.path, f"{skip.reason}, as of this change", cause)
        elif skip.too_large:
            cause = f"A file {skip.reason} is not read. If it needs no review, list it in `review.ignore`"
            result.coverage.miss(source.path, skip.reason, cause)
        elif skip.hides_code:
            cause = f"This change itself makes source code count as skipped: {skip.reason}"
            result.coverage.miss(source.path, f"{skip.reason}, as of this change", cause)
        else:
            result.coverage.skip(source.path, skip.reason)
    for source in result.reviewable:
        if options.hunks_to_read is None:
            result.due.append(source)
        elif (places := options.hunks_to_read.get(source.path)) is not None:
            hunks = tuple(hunk for place, hunk in enumerate(source.file.hunks) if place in places)
            if hunks or not source.file.hunks:
                result.due.append(replace(source, file=replace(source.file, hunks=hunks)))
    return result


def _is_hidden_by_unmerged_exclude(
    source: ChangedFile, change: Change, skip: "Skip", merged: RepoConfig
) -> bool:
    """Return whether the file needs a review by the merged config, and the unmerged one skips it."""
    other = why_skipped(source, change, merged)
    return other != skip and (other is None or other.too_large or other.hides_code)


_SETTINGS = (".yml", ".yaml", ".toml")
_DATA = (".json", ".jsonl", ".ndjson", ".geojson", ".har", ".csv", ".tsv", ".txt", ".xml", ".svg", ".map")
_HEADER_LINES = 10
_GENERATED = compile_re2(
    r"(?i)^\s*(?:#|//|/\*|\*|--|<!--|;|\"\"\"|''')\W*(?:.*@generated\b"
    r"|auto-?generated(?: by| file| code|\W*$)"
    r"|.*generated.*do not (?:edit|modify)|.*do not (?:edit|modify).*generated"
    r"|this (?:file|code) (?:is|was) (?:auto(?:matically)?[- ]?)?generated)"
)


@dataclass(frozen=True)
class Skip:
    reason: str
    hides_code: bool = False  # the model cannot read it, and that is this very change's doing
    too_large: bool = False  # it may be text, and not even the rules could read it


def why_skipped(source: ChangedFile, change: Change, config: RepoConfig) -> Skip | None:
    """Return why the model does not read the file. What only this change would have skipped is read."""
    file = source.file
    if file.oversized:
        return _as_too_large(file, config)
    skip = _by_path(file, change, config) or _by_content(source, change) or _as_empty(source)
    if skip and skip.hides_code:
        is_code = is_source(file.path) or is_notebook(file.path) or source.first_line.startswith("#!")
        if not is_code or file.status == "removed" or change.whole_files:
            return Skip(skip.reason)
    return skip


def _is_left_out(path: str, config: RepoConfig) -> bool:
    return matches(path, config.exclude) or matches(path, config.review.ignore)


def _as_too_large(file: FileDiff, config: RepoConfig) -> Skip:
    """Only the maintainers can excuse it: the rules would have scanned even a vendored file."""
    excused = all(_is_left_out(path, config) for path in file.paths)
    matters = may_be_text(file.path) and file.status != "removed" and not excused
    return Skip(f"larger than {MAX_FILE_BYTES // MB} MB", too_large=matters)


def _path_reason(path: str, change: Change, config: RepoConfig) -> str | None:
    if matches(path, config.exclude):
        return "excluded by the config"
    if is_credential_file(path):
        return ".env or key file"
    if matches(path, config.review.ignore):
        return "ignored by the config"
    marks = linguist_marks(path, change.attributes)
    reasons = [*marks, skip_reason(path)]
    return next((reason for reason in reasons if reason and marks.get(reason, True)), None)


def _by_path(file: FileDiff, change: Change, config: RepoConfig) -> Skip | None:
    reason = _path_reason(file.path, change, config)
    if not file.old_path:
        # Anyone can call a script `.env.js`, whereas `exclude` is the maintainers' choice.
        chosen = _is_left_out(file.path, config) or file.path.lower().endswith(_SETTINGS)
        disguised = file.status == "added" and is_credential_file(file.path) and not chosen
        return Skip(reason, hides_code=disguised) if reason else None
    was_skipped = _path_reason(file.old_path, change, config)
    if reason and was_skipped:
        return Skip(reason)
    if not is_private_change(file, config):
        return None
    if not is_private(file.path, config):
        reason = "renamed from a path that is kept from the model"
    is_edited = bool(file.hunks) or file.old_blob != file.new_blob
    return Skip(reason or "", hides_code=is_edited or _becomes_code(file))


def _becomes_code(file: FileDiff) -> bool:
    """How the file looked before is no excuse if only its new name makes it code."""
    return bool(file.old_path and is_source(file.path) and not is_source(file.old_path))


def _by_content(source: ChangedFile, change: Change) -> Skip | None:
    file = source.file
    if file.kind == "submodule":
        return Skip("submodule")
    if file.omitted:
        return Skip("named by the patch, but not in it", hides_code=True)
    if file.kind == "binary" and not file.hunks:
        old, new = file.versions(change.blobs)
        if source.new and is_text(file.path, new):
            return Skip("no text changed")
        return Skip("binary", hides_code=_becomes_code(file) or is_text(file.path, old))
    if is_notebook(file.path):
        return None
    # Whole files have no earlier version, and nobody's change to hide anything in.
    versions = [source.old, source.new]
    if file.status == "removed" or change.whole_files:
        versions = [source.old + source.new]
    if not _becomes_code(file):
        if all(map(_has_generated_header, versions)):
            return Skip("generated")
        if all(map(looks_minified, versions)) and not is_prose(file.path):
            return Skip("minified")
    if file.status == "added" and file.path.lower().endswith(_DATA) and not is_source(file.path):
        long_lines = (elide(line.text) for line in file.added() if len(line.text) > WRAP_WIDTH)
        if sum(len(text) for text in long_lines if len(text) > WRAP_WIDTH) > MOST_WRAPPED:
            return Skip("minified")
    return None


def _as_empty(source: ChangedFile) -> Skip | None:
    file = source.file
    if file.hunks:
        return Skip("no cell changed") if is_notebook(file.path) and not _changes_a_cell(file) else None
    reasons = {"renamed": "renamed only", "modified": "mode change only"}
    return Skip(reasons.get(file.status, "empty file"))


def _changes_a_cell(file: FileDiff) -> bool:
    def cells(sign: str) -> list[str]:
        lines = [line.text for hunk in file.hunks for line in hunk.lines if line.sign in (sign, " ")]
        return [row for _, row in shown_rows(lines) if not is_output(row)]

    return cells("-") != cells("+")


def _has_generated_header(blocks: list[LineBlock]) -> bool:
    # "The generated files" is how a generator speaks of its output, not how output speaks of itself.
    lines = (line[:300] for line in first_lines(blocks, _HEADER_LINES) if "the generated" not in line.lower())
    return any(_GENERATED.search(to_ascii_bytes(line)) for line in lines)
