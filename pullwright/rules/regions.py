"""Splits a file into regions by language, each with its rules and its way to find match targets."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from pullwright.code.languages import Language, language_of
from pullwright.code.notebooks import is_notebook, is_output, kernel_language
from pullwright.patterns import compile_re2
from pullwright.rules.code_targets import find_code_targets, find_comments
from pullwright.rules.rulebook import RULEBOOKS, Rulebook, load_rulebook
from pullwright.rules.targets import BLANKING_TABLE, MatchTarget, Span, text_target

_SHARED_RULES = {"typescript": "javascript", "tsx": "javascript", "cpp": "c"}
_BASH = "tree_sitter_bash"
_FORMAT_BY_PATH = {
    "workflow": re.compile(r"(?:^|/)(?:\.github/workflows/[^/]+|action)\.ya?ml$"),
    "terraform": re.compile(r"\.(?:tf|tofu)$"),
    "shell": re.compile(r"\.(?:ba|z|k)?sh$"),
    "component": re.compile(r"\.(?:vue|svelte|astro)$"),
    "dockerfile": re.compile(r"(?:^|[/.])(?:docker|container)file(?:[.-](?!md$|rst$)[^/]{1,50})?$"),
}
_SHELL_LINE = re.compile(r"#!.{0,100}\b(?:ba|da|z|k|a)?sh\b")
_SCRIPT = re.compile(rb"(?s)<script\b[^<>]{0,300}>(.*?)(?:</script>|\Z)|\A---\n(.*?)(?:\n---|\Z)")
_EXPRESSION = re.compile(rb"\$\{\{[^{}\n]{0,300}\}\}")
# Docker also drops the empty and comment lines after it. In a comment it continues nothing.
_CONTINUATION = re.compile(rb"(#[^\n]*)|\\\n[ \n]*")
# After `%time` and the like comes Python, which is kept. A cell ends at the next one's `# %%`.
_MAGIC = re.compile(
    rb"(?m)^%%(?!time|capture|prun|(?:write)?file .*\.py$)(?P<cell>\w+).*(?P<body>(?>\n(?!# %%).*)*+)"
    rb"|^(?P<before>[ \t]*+(?:\w+ *= *)?)"
    rb"(?:!(?P<command>[^=\n](?>.*\\\n)*+.*)|%(?:time|timeit|prun)(?: +-\w+(?: *\d+)?)* |%%?[a-z].*)"
)
_SHELL_MAGICS = (b"bash", b"sh", b"shell", b"script", b"system")
_COMMENT_LINE = re.compile(rb"\s*+(?:#|//|/?\*|<!--)")

_MAX_DEPTH = 20
_LINE = re.compile(rb"[^\n]+")
_YAML_KEY = re.compile(rb"""( *+(?:- ++){0,5})(?:["']?([\w.-]{1,100}+)["']? *+:(?: ++|$))?""")
_YAML_TOKEN = compile_re2(r"""(?:^|[ ])(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|(#.*))""")
_INSTRUCTION = re.compile(
    rb"(?i)[ \t]*+(?:ONBUILD[ \t]++)?"
    rb"(FROM|RUN|CMD|LABEL|MAINTAINER|EXPOSE|ENV|ADD|COPY|ENTRYPOINT|VOLUME|USER|WORKDIR|ARG|STOPSIGNAL"
    rb"|HEALTHCHECK|SHELL)[ \t]++(?>--\S++[ \t]++)*+"
)
_HEREDOC = re.compile(rb"""<<-?["']?([A-Za-z_]\w{0,40})""")
# Each token may lack its end. Else a line full of openers would be searched again from each of them.
_HCL_TOKEN = compile_re2(r'"(?:[^"\\\n]|\\.)*"?|((?:#|//)[^\n]*|/\*(?s:.*?)(?:\*/|\z))|[][{}(),\n]|<<-?\w+\n')
_HCL_KEY = re.compile(rb"""\s*+"?([\w:-]{1,100}+)"?\s*+(?:[=:]\s*+|"([\w-]{1,100})")?""")


@dataclass(frozen=True)
class SourceRegion:
    """A part of a file in one language, with the rules for that language."""

    book: Rulebook
    offset: int
    data: bytes
    # Takes the candidates' offsets, and yields each target with the offset that its spans count from.
    find_targets: Callable[[list[int]], Iterator[tuple[int, MatchTarget]]]


def is_workflow(path: str) -> bool:
    """Return whether this is a GitHub Actions workflow or action."""
    return bool(_FORMAT_BY_PATH["workflow"].search(path.lower()))


def split_into_regions(path: str, first_line: str, data: bytes, *, strict: bool) -> Iterator[SourceRegion]:
    """Yield a file's regions: all of it as plain text, then its code and any scripts embedded in it."""

    def parsed(name: str, grammar: str, offset: int, code: bytes) -> SourceRegion:
        book = load_rulebook(name, strict=strict)
        if name == "shell":
            code = _CONTINUATION.sub(lambda found: found[1] or b" " * len(found[0]), code)
        return SourceRegion(book, offset, code, partial(find_code_targets, code, grammar, book))

    yield SourceRegion(load_rulebook("text", strict=strict), 0, data, partial(_line_targets, data))
    # A carriage return ends a comment, though not a line of the diff.
    data = data.replace(b"\r", b"\n").replace(b"\0", b" ")
    kind = next((kind for kind, pattern in _FORMAT_BY_PATH.items() if pattern.search(path.lower())), None)
    language = language_of(path, first_line)
    if is_notebook(path) and kernel_language(first_line) == "python":
        code, commands = _without_magics(data)
        yield parsed("python", "tree_sitter_python", 0, code)
        for start, end in commands:
            yield parsed("shell", _BASH, start, data[start:end])
    elif is_notebook(path) and kernel_language(first_line) == "bash":
        yield parsed("shell", _BASH, 0, data)
    elif language and (name := _SHARED_RULES.get(language.name, language.name)) in RULEBOOKS:
        yield parsed(name, _grammar(language, data), 0, data)
    elif kind in _PARSERS:
        settings = _PARSERS[kind](data)
        yield SourceRegion(load_rulebook(kind, strict=strict), 0, data, lambda _: settings.targets())
        for start, end in settings.scripts:
            script = _EXPRESSION.sub(lambda found: b"x" * len(found[0]), settings.code[start:end])
            yield parsed("shell", _BASH, start, script)
    elif kind == "component":
        scripts = [found.span(found.lastindex or 0) for found in _SCRIPT.finditer(data)]
        for start, end in scripts or [(0, len(data))]:
            yield parsed("javascript", "tree_sitter_typescript:language_tsx", start, data[start:end])
    elif kind == "shell" or _SHELL_LINE.match(first_line):
        yield parsed("shell", _BASH, 0, data)


def comment_spans(path: str, first_line: str, data: bytes) -> list[Span]:
    """Return the spans of a file's comments and docstrings, in order."""
    language = language_of(path, first_line)
    if not language:
        return []
    if not is_notebook(path):
        return find_comments(data, _grammar(language, data))
    # An output is written as a comment, but a password in it is no example.
    spans = find_comments(data.replace(b"\r", b"\n"), _grammar(language, data))
    return [span for span in spans if not is_output(data[span[0] : span[0] + 4].decode("latin-1"))]


def _without_magics(data: bytes) -> tuple[bytes, list[Span]]:
    """Return IPython code as plain Python, with every byte in its place, and where its shell commands are."""
    commands = []

    def as_python(magic: re.Match[bytes]) -> bytes:
        if magic["command"] is not None:
            commands.append(magic.span("command"))
        elif magic["cell"] in _SHELL_MAGICS:
            commands.append(magic.span("body"))
        kept = magic["before"] or b""
        rest = re.sub(rb"[^\n]", b" ", magic[0][len(kept) :])
        # A statement must be left, as the magic may be all that a block holds.
        return kept + (rest if magic["cell"] else b"0;" + rest[2:])

    return _MAGIC.sub(as_python, data), commands


def _grammar(language: Language, data: bytes) -> str:
    """Return the grammar to parse with. A hunk of PHP has no opening tag, and needs a different one."""
    return language.grammar + ("_only" if language.name == "php" and b"<?" not in data else "")


def _line_targets(data: bytes, candidates: list[int]) -> Iterator[tuple[int, MatchTarget]]:
    """Yield a target for each candidate, named `comment` or `code`, with the text around it on its line."""
    for at in candidates:
        floor = max(at - 200, 0)
        start = data.rfind(b"\n", floor, at) + 1 or floor
        newline = data.find(b"\n", at, at + 300)
        end = newline if newline >= 0 else min(at + 300, len(data))
        name = "comment" if _COMMENT_LINE.match(data, start, end) else "code"
        yield 0, text_target("line", name, (at, at + 1), (start, end), data, (start, end))


# Formats that have no grammar. They are read line by line, so that a hunk reads as a whole file does.


@dataclass
class _Setting:
    path: str
    key: Span
    start: int  # of its value
    end: int
    outer: "_Setting | None" = None
    indent: int = 0


@dataclass
class _ParsedSettings:
    """The settings in a workflow, Dockerfile or Terraform file, and the shell scripts in them."""

    code: bytearray  # with its comments blank
    entries: list[_Setting] = field(default_factory=list)
    scripts: list[Span] = field(default_factory=list)

    def blank(self, start: int, end: int) -> None:
        self.code[start:end] = self.code[start:end].translate(BLANKING_TABLE)

    def add(self, name: str, key: Span, value: Span, outer: _Setting | None, indent: int = 0) -> _Setting:
        path = f"{outer.path}.{name}"[-300:] if outer else name
        self.entries.append(_Setting(path, key, *value, outer, indent))
        return self.entries[-1]

    def targets(self) -> Iterator[tuple[int, MatchTarget]]:
        code = bytes(self.code)
        for entry in self.entries:
            block = (entry.outer.key[0], entry.outer.end) if entry.outer else (0, len(code))
            yield 0, text_target("setting", entry.path, entry.key, (entry.start, entry.end), code, block)


def _parse_workflow(data: bytes) -> _ParsedSettings:
    """Parse a GitHub workflow. A key's path, such as `jobs.test.steps.run`, comes from the indentation."""
    settings = _ParsedSettings(bytearray(data))
    open_entries: list[_Setting] = []
    script: _Setting | None = None
    for line in _LINE.finditer(data):
        text, key = line[0].lstrip(), _YAML_KEY.match(line[0])
        if not text or not key:
            continue
        # In a block of text, `#` starts no comment of YAML's, and expressions after it are still filled in.
        if not (script and len(line[0]) - len(text) > script.indent):
            script = None
            for token in (token for token in _YAML_TOKEN.finditer(line[0]) if token.lastindex):
                settings.blank(line.start() + token.start(1), line.end())
            if text.startswith(b"#"):
                continue
            while open_entries and open_entries[-1].indent >= key.end(1):
                open_entries.pop()
            if key[2] and len(open_entries) < _MAX_DEPTH:
                name = line.start() + key.start(2), line.start() + key.end(2)
                value = line.start() + key.end()
                outer = open_entries[-1] if open_entries else None
                opened = settings.add(key[2].decode(), name, (value, line.end()), outer, key.end(1))
                open_entries.append(opened)
                script = opened if data[value : value + 1] in (b"|", b">") else None
        for entry in open_entries:
            entry.end = line.end()
    for entry in (entry for entry in settings.entries if entry.path.rpartition(".")[2] == "run"):
        first = data[entry.start : entry.start + 1]
        start = data.find(b"\n", entry.start, entry.end) if first in (b"|", b">") else entry.start
        quoted = first in (b'"', b"'")
        if start >= 0:
            settings.scripts.append((start + quoted, entry.end - quoted))
    return settings


def _parse_dockerfile(data: bytes) -> _ParsedSettings:
    """Parse a Dockerfile. Each instruction is a setting, and each RUN is also a shell script."""
    settings = _ParsedSettings(bytearray(data))
    entry: _Setting | None = None
    continued, heredoc = False, None
    for line in _LINE.finditer(data):
        text = line[0].strip()
        if text.startswith(b"#") or not text:
            settings.blank(*line.span())
            continue
        if entry and (continued or heredoc):
            entry.end = line.end()
        elif found := _INSTRUCTION.match(data, *line.span()):
            entry = settings.add(found[1].decode().upper(), found.span(1), (found.end(), line.end()), None)
        else:  # the rest of an instruction that starts above the hunk
            entry = settings.add("RUN", (line.start(), line.start() + 1), line.span(), None)
        if heredoc:
            heredoc = None if text == heredoc else heredoc
        elif opened := _HEREDOC.search(text):
            heredoc = opened[1]
            entry.start = line.end() if data.startswith(b"<<", entry.start) else entry.start
        continued = text.endswith(b"\\")
    settings.scripts = [(entry.start, entry.end) for entry in settings.entries if entry.path == "RUN"]
    return settings


def _parse_terraform(data: bytes) -> _ParsedSettings:
    """Parse Terraform. A block is named by its first label if it has one, as in `aws_s3_bucket.acl`."""
    settings = _ParsedSettings(bytearray(data))
    opened: list[_Setting | None] = []  # for each open bracket, the entry that it belongs to
    current: _Setting | None = None
    starts, position = True, 0
    while position < len(data):
        token = _HCL_TOKEN.search(data, position)
        outer = opened[-1] if opened else None
        # An entry's value holds those inside it, so endless nesting would take quadratic time.
        starts = starts and len(opened) < 2 * _MAX_DEPTH
        if starts and (key := _HCL_KEY.match(data, position, position + 300)) and b"\n" not in key[0]:
            current = settings.add((key[2] or key[1]).decode(), key.span(1), (key.end(), key.end()), outer)
        start, position = token.span() if token else (len(data), len(data))
        sign = data[start : start + 1]
        if token and token.lastindex:
            settings.blank(start, position)
        elif sign == b"<":
            delimiter = data[start:position].strip(b"<-\n")
            closer = re.compile(rb"\n[ \t]*+" + delimiter + rb"\b").search(data, start)
            position = closer.end() if closer else len(data)
        starts = sign in (b"\n", b"{", b",")
        if current:
            current.end = start if sign in (b"\n", b",", b"}") else position
        if sign in (b"{", b"[", b"("):
            opened.append(current or outer)
            current = None
        elif sign in (b"}", b"]", b")") and opened and (current := opened.pop()):
            current.end = position
        elif starts:
            current = None
    for entry in filter(None, opened):
        entry.end = len(data)
    return settings


_PARSERS = {"workflow": _parse_workflow, "dockerfile": _parse_dockerfile, "terraform": _parse_terraform}
