"""What the model says of its change, and the title, commit message and branch name made from that.

The repository's pull request template, and which part of a description goes under each heading.
"""

import re
import textwrap
import unicodedata
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Literal

from markdown_it import MarkdownIt
from pydantic import BaseModel, Field, field_validator

from pullwright import markdown_escape
from pullwright.config.models import RepoConfig
from pullwright.errors import UsageError
from pullwright.git.repository import Repository
from pullwright.masking.secrets import mask
from pullwright.privacy import is_private
from pullwright.text import decode

_PREFIX = re.compile(r"^(?:feat|fix|docs|test|refactor|perf|build|chore)(?:\([^)]*\))?!?:\s*")
_NOTHING = ("", "no", "none", "null", "n/a", "nothing", "false")
_LONGEST_TITLE = 100


class TemplateAnswer(BaseModel):
    heading: str
    text: str


class Description(BaseModel):
    type: Literal["fix", "feat", "docs", "test", "refactor", "perf", "build", "chore"] = Field(
        description="The Conventional Commits type."
    )
    scope: str | None = Field(None, description="One word for the part of the project, if that helps.")
    subject: str = Field(
        min_length=3, description="The title without its type: imperative, lower case, about 50 characters."
    )
    why: str = Field(description="The problem and its cause, for a reviewer, in a few sentences.")
    changes: list[str] = Field(description="What changed, one sentence an item. Leave out test results.")
    breaking: str | None = Field(
        None, description="Behaviour that users may rely on and that changes; null if none."
    )
    not_done: str | None = Field(
        None, description="What the task asks that this leaves out, and why; null if nothing."
    )

    no_proof: str | None = Field(None, description="Why no test can show this change; null if one does.")
    sections: list[TemplateAnswer] = Field(
        [], description="For a pull request template's headings; else null."
    )

    @field_validator("breaking", "not_done", "no_proof")
    @classmethod
    def _nothing_is_none(cls, text: str | None) -> str | None:
        return None if (text or "").strip(" .\n").lower() in _NOTHING else text

    def title(self) -> str:
        scope = f"({name})" if (name := slug(self.scope or "", 20)) else ""
        subject = _PREFIX.sub("", " ".join(markdown_escape.plain(self.subject).split())).rstrip(".")
        title = f"{self.type}{scope}{'!' if self.breaking else ''}: {subject}"
        return title if len(title) <= _LONGEST_TITLE else f"{title[: _LONGEST_TITLE - 1]}…"

    def commit_message(self, reference: str | None) -> str:
        parts = [
            self.title(),
            _wrap(self.why),
            "\n".join(_wrap(change, "- ", "  ") for change in self.changes),
            _wrap(self.not_done, "Not done: ") if self.not_done else "",
            _wrap(self.breaking, "BREAKING CHANGE: ") if self.breaking else "",
            f"Refs: {reference}" if reference else "",
        ]
        return "\n\n".join(filter(None, parts)) + "\n"


def _wrap(text: str, first: str = "", rest: str = "") -> str:
    # Made inert last, since wrapping decides which words start a line.
    lines = textwrap.fill(
        mask(text),
        72,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return markdown_escape.plain(lines)


def slug(text: str, limit: int) -> str:
    letters = unicodedata.normalize("NFKD", mask(text)).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall("[a-z0-9]+", letters))
    return words if len(words) <= limit else words[: limit + 1].rpartition("-")[0] or words[:limit]


def check_branch_prefix_is_free(branches: Container[str]) -> None:
    """Worth asking before a run, since no suffix would help after it."""
    if "agent" in branches:
        raise UsageError("A branch named `agent` leaves no room for `agent/...` ones. Rename it first.")


def branch_names(title: str, number: int | None = None) -> Iterator[str]:
    """The name to use, then the ones to try if it is taken."""
    name = f"agent/{f'{number}-' if number else ''}{slug(title, 40) or 'task'}"
    yield name
    yield from (f"{name}-{suffix}" for suffix in count(2))


DescriptionPart = Literal["why", "changes", "tests", "breaking", "issue"]
_SINGLE = re.compile(r"(?i)(\.github/|docs/|)pull_request_template(?:\.md|\.txt|\.markdown)?")
_OF_SEVERAL = re.compile(r"(?i)(\.github/|docs/|)pull_request_template/[^/]+\.md")
_ORDER = (".github/", "", "docs/")
_LONGEST = 6000  # characters
_BOX = re.compile(r"\s*[-*+] \[[ xX]\] +(.+)")
_BOLD_LINE = re.compile(r"\*\*([^*]+)\*\*:?")
# The first that fits a heading takes it.
_HEADINGS: dict[DescriptionPart, str] = {
    "breaking": r"breaking|compatib",
    "tests": r"\btest|verif|validat|\bqa\b",
    "issue": r"\b(?:issues?|tickets?|closes|related)\b",
    "why": r"\bwhy\b|motivat|context|problem|background|purpose|rationale",
    "changes": r"\bchange[sd]\b|\bwhat\b|solution|implement|approach",
}
_GENERAL = re.compile(r"descri|summary|overview")


@dataclass
class TemplateSection:
    heading: str  # empty for what comes before the first
    level: int = 2
    boxes: list[str] = field(default_factory=list)  # a checklist, which is left for a person to tick
    parts: list[DescriptionPart] = field(default_factory=list)  # what the product writes here
    text: str = ""  # what the model wrote for it


async def find_template(repo: Repository, rev: str, config: RepoConfig) -> str:
    """Empty if there is none, or only a choice of several."""
    files = (entry.path for entry in await repo.entries(rev) if entry.mode.startswith("100"))
    named = [
        path for path in files if "pull_request_template" in path.lower() and not is_private(path, config)
    ]
    single = [found for path in named if (found := _SINGLE.fullmatch(path))]
    several = [found for path in named if (found := _OF_SEVERAL.fullmatch(path))]
    if not (choice := single or several * (len(several) == 1)):
        return ""
    path = min(choice, key=lambda found: _ORDER.index(found[1].lower()))[0]
    return mask(decode(await repo.read(rev, path) or b"")).replace("\r\n", "\n")[:_LONGEST].strip()


def fill_template(template: str, description: Description) -> list[TemplateSection]:
    """The template's sections, in its order. A part that none of them has is for the caller to add."""
    sections = _sections(template)
    written = {_key(each.heading): each.text for each in description.sections}
    free = list(_HEADINGS)
    for section in sections:
        section.text = written.get(_key(section.heading), "")
        part = next((part for part in free if re.search(_HEADINGS[part], section.heading.lower())), None)
        if part and not (section.boxes and part in ("changes", "why")):
            section.parts.append(part)
            free.remove(part)
    if general := next((each for each in sections if _GENERAL.search(each.heading.lower())), None):
        general.parts[:0] = [part for part in free if part in ("why", "changes")]
    return [section for section in sections if section.heading or section.boxes]


def _sections(template: str) -> list[TemplateSection]:
    text = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", template)
    tokens, headings = MarkdownIt("commonmark").parse(text), {}
    for token, inner in pairwise(tokens):
        if token.type == "heading_open" and token.map:
            headings[token.map[0]] = TemplateSection(inner.content, int(token.tag[1]))
        elif (
            token.map and not token.level and (bold := _BOLD_LINE.fullmatch(inner.content.partition("\n")[0]))
        ):
            headings[token.map[0]] = TemplateSection(bold[1].rstrip(":"), 3)
    sections = [TemplateSection("")]
    for number, line in enumerate(text.split("\n")):
        if number in headings:
            sections.append(headings[number])
        elif box := _BOX.fullmatch(line):
            sections[-1].boxes.append(box[1])
    return sections


def _key(heading: str) -> str:
    return "".join(re.findall(r"\w+", heading.lower()))
