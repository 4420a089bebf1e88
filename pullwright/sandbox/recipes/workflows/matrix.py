"""Expands a job's matrix, and orders its entries by how well each stands for the project's usual tests."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from pullwright.sandbox.languages import LANGUAGES
from pullwright.sandbox.languages.base import VersionRequirement, parse_version
from pullwright.workflows.expressions import UNKNOWN, OneOf, PartialObject, interpolate
from pullwright.workflows.files import as_dict, as_list, walk

Entry = dict[str, Any]

_MAX_ENTRIES = 256  # as on GitHub
_MAX_VARIANTS = 11  # besides the best entry, which may turn out to run no tests
_MAX_COMBINATIONS = 2000  # before `exclude`
OTHER_SYSTEM = re.compile(r"windows|macos|darwin|\bwin(?:32|64)?\b|\bosx\b|\bmac\b", re.IGNORECASE)
_LANGUAGE_NAMES = {
    "python": r"py(?:thon)?",
    "node": r"node(?:js)?",
    "go": r"go(?:lang)?",
    "rust": r"rust|toolchain",
    "ruby": r"ruby",
    "java": r"java|jdk",
    "dotnet": r"dotnet",
}
_UNUSUAL = re.compile(
    r"pypy|graal|jruby|truffle|pyodide|\d\.?\d+t\b|\d(?:a|b|rc)\d|[\d.]-dev\b|(?<![a-z])(?:"
    r"nightly|alpha|beta|rc|canary|next|head|main|master|tip|devel|upstream|pre|prerelease|experimental|unstable"
    r"|min|minimal|minimum|mindeps|lowest|oldest|msrv|free-?threaded|nogil|arm|arm64|aarch64|x86|i686|s390x|ea"
    r")(?![a-z])|[a-z]main\b",
    re.IGNORECASE,
)
_UNUSUAL_FLAG = re.compile(
    r"experimental|allow.?fail|continue.on.error|optional|unstable|nightly|pre.?release"
)
_SPLITTING_AXIS = re.compile(
    r"(?:^|[-_])(?:suite|shard|part|group|chunk|split|test|package|folder|dir|directory|path|module|project"
    r"|workspace|script|command|task|target)s?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class VersionPreference:
    """Decides between the versions of a toolchain."""

    wanted: Mapping[str, VersionRequirement | None]  # by the project's own files
    available: Mapping[str, str]

    def rank(self, language: str, version: str) -> tuple[float, ...]:
        """Return a key that is lower for a better version."""
        releases, numbers = LANGUAGES[language].releases, parse_version(version)
        if not numbers:  # such as `stable` or `lts/*`
            return 0, 0, 1, -math.inf
        newest = max(map(parse_version, releases.series))
        series, wanted = numbers[: len(newest)], self.wanted.get(language)
        misfits = bool(wanted and not wanted.fits(version)) or series < releases.oldest[: len(series)]
        # Go and Rust release too often for the newest known series to mean much.
        is_unproven = len(releases.series) > 1 and (
            series > newest or (language == "node" and series[0] % 2 == 1)
        )
        is_available = series == parse_version(self.available.get(language, ""))[: len(newest)]
        return misfits, is_unproven, not is_available, *(-number for number in numbers)

    def default(self, language: str) -> str:
        known = [*filter(None, [self.available.get(language)]), *LANGUAGES[language].releases.series]
        best = min(known, key=lambda version: self.rank(language, version))
        return ".".join(best.split(".")[: known[-1].count(".") + 1])


def matrix_entries(job: dict[str, Any], context: PartialObject, preference: VersionPreference) -> list[Entry]:
    """Return the Linux entries that are worth reading: the best for each part of the suite, then others."""
    strategy = job.get("strategy")
    matrix = strategy if isinstance(strategy, str) else as_dict(strategy).get("matrix")
    if not matrix:
        return [{}]
    text = json.dumps(job, default=str, skipkeys=True)
    used = dict.fromkeys(re.findall(r"matrix\.([\w.-]+)", text))
    languages = {name.lower(): language for name in used if (language := _axis_language(name, text))}
    # A matrix that another job computes is not known, but it most likely has the usual system and version.
    guess = {name: "ubuntu-latest" for name in used if name.lower() in ("os", "platform", "runner")}
    guess |= {name: preference.default(language) for name, language in languages.items()}
    entries = list(islice(_expand(known_value(matrix, context), guess), _MAX_ENTRIES))
    entries = [entry for entry in entries if not any(OTHER_SYSTEM.search(each) for each in _texts(entry))]

    def rank(entry: Entry) -> tuple[object, ...]:
        nested = {f"{name}.{key}": each for name in entry for key, each in as_dict(entry[name]).items()}
        flat = {name: value for name, value in (entry | nested).items() if not isinstance(value, dict)}
        versions = [(languages.get(name.lower()), str(value)) for name, value in flat.items()]
        toolchains = [preference.rank(language, value) for language, value in versions if language]
        others = [parse_version(value) for language, value in versions if not language and "." in value]
        return unusual_count(entry), toolchains, len(entry), [[-number for number in each] for each in others]

    distinct: dict[str, Entry] = {}
    for entry in sorted(entries, key=rank):
        rest = {
            name: value for name, value in entry.items() if name.lower() not in (*languages, "os", "name")
        }
        distinct.setdefault(repr(rest), entry)
    parts: dict[str, Entry] = {}
    for entry in distinct.values():
        parts.setdefault(suite_part(entry), entry)
    others = [entry for entry in distinct.values() if entry is not parts[suite_part(entry)]]
    return [*parts.values(), *others[:_MAX_VARIANTS]]


def unusual_count(entry: Entry) -> int:
    """Count the signs that an entry is unusual, such as a prerelease or the oldest dependencies."""
    flags = [
        name
        for name, value in entry.items()
        if value in (True, "true") and _UNUSUAL_FLAG.search(name.lower())
    ]
    return len(flags) + any(_UNUSUAL.search(text) for text in _texts(entry))


def suite_part(entry: Entry) -> str:
    """Return a key that differs between entries that run different parts of a suite."""
    return repr(sorted((name, repr(value)) for name, value in entry.items() if _SPLITTING_AXIS.search(name)))


def known_value(value: Any, context: PartialObject) -> Any:
    """Evaluate the expressions in a YAML value. Each part that has no single value becomes UNKNOWN."""
    return _single(OneOf(interpolate(value, context)))


def _single(value: Any) -> Any:
    if isinstance(value, OneOf):
        return _single(value.values[0]) if len(value.values) == 1 else UNKNOWN
    if isinstance(value, dict) and not isinstance(value, PartialObject):
        return {str(name): _single(item) for name, item in value.items()}
    return list(map(_single, value)) if isinstance(value, list) else value


def _expand(matrix: Any, guess: Entry) -> Iterator[Entry]:
    """Yield the entries as GitHub does: all combinations, less `exclude`, with `include` applied."""
    if not isinstance(matrix, dict) or (matrix.get("include") is UNKNOWN and len(matrix) == 1):
        yield PartialObject(guess)
        return
    axes = {
        name: [guess.get(name, UNKNOWN)] if values is UNKNOWN else as_list(values)
        for name, values in matrix.items()
        if name not in ("include", "exclude")
    }
    excluded, included = (as_list(matrix.get(key))[:_MAX_ENTRIES] for key in ("exclude", "include"))
    combinations = islice(product(*axes.values()), _MAX_COMBINATIONS if axes else 0)
    entries = [dict(zip(axes, values, strict=True)) for values in combinations]
    entries = [entry for entry in entries if not any(each and _matches(entry, each) for each in excluded)]
    added = []
    for extra in filter(None, map(as_dict, included)):
        fitting = [each for each in entries if _matches(each, {k: v for k, v in extra.items() if k in axes})]
        for entry in fitting:
            entry |= {name: value for name, value in extra.items() if name not in axes}
        if not fitting:
            added.append(extra)
    yield from (*entries, *added)


def _matches(value: Any, pattern: Any) -> bool:
    if isinstance(pattern, dict):
        return all(_matches(as_dict(value).get(name), each) for name, each in pattern.items())
    return str(value) == str(pattern)


def _texts(entry: Entry) -> list[str]:
    """Return an entry's short values. A longer one is a command, in which any word may occur."""
    values = walk([list(each.values()) if isinstance(each, dict) else each for each in entry.values()])
    return [each for each in values if isinstance(each, str) and len(each) < 60 and not each.startswith("-")]


def _axis_language(axis: str, job_text: str) -> str | None:
    """Return the toolchain whose version an axis is, by its name or by the input that it is given to."""
    given_to = re.findall(rf'"([\w-]{{1,40}})": "\W+matrix\.{re.escape(axis)}\W+"', job_text)
    for name in (axis.rpartition(".")[2], *given_to):
        for language, pattern in _LANGUAGE_NAMES.items():
            if re.fullmatch(rf"(?:{pattern})(?:[-_]?ver(?:sions?)?)?", name, re.IGNORECASE):
                return language
    return None
