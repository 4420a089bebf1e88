"""Masks the secrets of the .env and key files that a sandbox holds, even where only a part is printed."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pullwright.masking import MASK, Span
from pullwright.masking.syntax import reads_as_words
from pullwright.text import decode

_MIN_NAMED = 4  # characters of a value whose name says that it is secret
_MIN_PART = 8  # of any other value, and of a part of one
_MIN_PART_OF_WORDS = 12  # a shorter part may be a word that has nothing to do with the secret
# Past this many characters, only every eighth part is kept, so that a part needs 15 characters to be found.
_MAX_DENSE_CHARACTERS = 300_000
_MAX_HELD_BYTES = 1024**2  # of one line of a stream

_PEM_BLOCK = re.compile(
    r"-{4,5} ?BEGIN ([A-Z0-9 ]{1,60})-{4,5}((?>(?!-{4}).)*+)(?:-{4,5} ?END [A-Z0-9 ]+-+)?", re.DOTALL
)
_PUBLIC_BLOCK = re.compile(r"CERTIFICATE|PUBLIC|PARAMETERS|CRL")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]+=*")
_LINE_BREAK = re.compile(r"[\r\n]|\\[rn]")
_SETTING = re.compile(
    r"""^[ \t#]*+(?:export[ \t]++)?([\w.-]{1,200}+)[ \t]*+(?:=|:[ \t])[ \t]*+"""
    r"""(?:"((?>[^"\\]|\\.)*+)"|'([^']*+)'|`([^`]*+)`|([^\r\n]*+))""",
    re.MULTILINE | re.DOTALL,
)
_COMMENT = re.compile(r"\s#.*")
_SECRET_NAME = re.compile(
    r"(?i)^(?!.*_(?:ttl|ur[il]|path|file|name|type|length|expir\w*|timeout|enabled|header|algorithm)$).*"
    r"(?:pass(?:word|wd|phrase|code)|secret|credential|token(?!iz)|(?:api|access|private)key"
    r"|(?:^|[_.-])(?:pass|pwd?|pin|key|salt|pepper|auth)\d*$)"
)
_URL = re.compile(r"[A-Za-z][\w+:.-]{0,30}://(?:([^\s/:@]*)(?::(\S*))?@)?([^\s/?#]*)(\S*)")
_NETRC_PASSWORD = re.compile(r"\bpassword\s+(\S+)")
_PLAIN_VALUE = re.compile(
    r"(?i:true|false|null|none|test(?:ing)?|secret|password|changeme|example|admin|root|user|postgres|mysql)"
    r"|\$\{?\w+\}?|[\W_]*"
)
_NUMBER_OR_HOST = re.compile(
    r"(?!\d{11})[\d.,:/ TZ+-]{1,25}|localhost(?::\d+)?|[A-Za-z]{2,3}[_-][A-Z]{2}\.[\w-]+"
)


@dataclass(frozen=True, slots=True)
class Candidate:
    """A value from a key file that may be secret."""

    text: str
    is_named: bool = False  # its name or its place says that it is a credential

    @property
    def is_random(self) -> bool:
        return len(self.text) >= _MIN_PART and not _is_readable(self.text)

    @property
    def may_be_ordinary(self) -> bool:
        """Whether other text could hold the same words or number without giving a secret away."""
        is_password_like = self.is_named and not re.fullmatch(r"[A-Za-z_]+|\d+", self.text)
        return not self.is_random and not is_password_like


def find_candidates(name: str, content: bytes) -> list[Candidate]:
    """Return the values in a key file of this name, without those that are plainly ordinary."""
    text = decode(content)
    if "\0" in text or "\ufffd" in text:  # a key store, which is readable only in an encoding
        return [Candidate(base64.b64encode(content).decode(), True), Candidate(content.hex(), True)]
    found = [*_key_bodies(text)]
    rest = _PEM_BLOCK.sub("", text)
    if "env" in name or name == ".pypirc":
        found += _settings(rest)
    elif name == ".netrc":
        found += [Candidate(password, is_named=True) for password in _NETRC_PASSWORD.findall(rest)]
    elif name in (".pgpass", ".htpasswd"):
        found += [Candidate(line.rpartition(":")[2], is_named=True) for line in rest.splitlines()]
    elif rest == text:  # around a PEM block there is only a description of it
        found += [each for line in rest.splitlines() for each in _parts_of_value(line, is_named=False)]
    return list(filter(_may_be_secret, found))


def _key_bodies(text: str) -> Iterator[Candidate]:
    for label, body in _PEM_BLOCK.findall(text):
        if not _PUBLIC_BLOCK.search(label):
            lines = [line.strip() for line in _LINE_BREAK.split(body) if line.strip() and ":" not in line]
            yield Candidate("".join(lines), is_named=True)
            yield from (Candidate(line, is_named=True) for line in lines if len(line) < _MIN_PART_OF_WORDS)


def _settings(text: str) -> Iterator[Candidate]:
    for name, *quoted, bare in _SETTING.findall(text):
        value = "".join(quoted) or _COMMENT.sub("", bare)
        for line in _LINE_BREAK.split(value):
            yield from _parts_of_value(line, is_named=bool(_SECRET_NAME.search(name)))
    for line in _SETTING.sub("", text).splitlines():
        if not line.lstrip().startswith(("#", "[")):
            yield from _parts_of_value(line, is_named=False)


def _parts_of_value(value: str, *, is_named: bool) -> Iterator[Candidate]:
    """Yield the value, or of an address only what can hold a credential."""
    url = _URL.fullmatch(value.strip())
    if not url:
        yield Candidate(value.strip(), is_named)
        return
    user, password, _, rest = url.groups("")
    yield Candidate(password, is_named=True)
    for name, parameter in re.findall(r"[?&;]([\w.-]{1,200}+)=([^&;]*+)", rest):
        yield Candidate(parameter, bool(_SECRET_NAME.search(name)))
    tokens = (Candidate(token) for token in (user, *re.findall(r"[\w-]+", rest)))
    yield from (token for token in tokens if token.is_random)


def _may_be_secret(value: Candidate) -> bool:
    text = value.text
    if _PLAIN_VALUE.fullmatch(text):
        return False
    if value.is_named:
        return len(text) >= _MIN_NAMED
    is_one_word = text.isalpha() and len(text) < 16 and reads_as_words(text)
    return len(text) >= _MIN_PART and not is_one_word and not _NUMBER_OR_HOST.fullmatch(text)


def _is_readable(text: str) -> bool:
    return any(map(str.isalpha, text)) and reads_as_words(text)


class KnownSecrets:
    """A growing set of secret values, which masks each of them and any long enough part of one."""

    def __init__(self) -> None:
        self._random_parts: set[str] = set()  # each of `_MIN_PART` characters
        self._longer_parts: dict[str, set[str]] = defaultdict(set)  # by their first `_MIN_PART` characters
        self._short_values: set[str] = set()
        self._characters = 0

    def __bool__(self) -> bool:
        return bool(self._characters)

    def add(self, value: str) -> None:
        self._characters += len(value)
        if len(value) < _MIN_PART:
            self._short_values.add(value)
            return
        last = len(value) - _MIN_PART
        step = 1 if self._characters <= _MAX_DENSE_CHARACTERS else _MIN_PART
        is_key_body = len(value) > 200 and bool(_BASE64_RUN.fullmatch(value))
        for start in {*range(0, last, step), last}:
            part = value[start : start + _MIN_PART]
            if len(set(part)) > 2 and (is_key_body or not _is_readable(part)):
                self._random_parts.add(part)
            else:
                at = max(min(start, len(value) - _MIN_PART_OF_WORDS), 0)
                self._longer_parts[value[at : at + _MIN_PART]].add(value[at : at + _MIN_PART_OF_WORDS])

    def mask(self, text: str) -> str:
        """Mask the secrets in a text. No secret spans lines, so each line can also be masked by itself."""
        if not self:
            return text
        pieces, done = [], -1
        for start, end in sorted(self._find(text)):
            if start > done:
                pieces += [text[max(done, 0) : start], MASK]
            done = max(done, end)
        return "".join([*pieces, text[max(done, 0) :]])

    def _find(self, text: str) -> Iterator[Span]:
        for start in range(len(text) - _MIN_PART + 1):
            part = text[start : start + _MIN_PART]
            if part in self._random_parts:
                yield start, start + _MIN_PART
            if part in self._longer_parts:
                found = (each for each in tuple(self._longer_parts[part]) if text.startswith(each, start))
                yield from ((start, start + len(each)) for each in found)
        for value in tuple(self._short_values):
            if value in text:  # a short value counts only as a whole word
                pattern = rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
                yield from (match.span() for match in re.finditer(pattern, text))


class MaskedStream:
    """Passes output on a line at a time, masked, since a secret can arrive in two pieces."""

    def __init__(self, secrets: KnownSecrets, sink: Callable[[bytes], None]) -> None:
        self._secrets = secrets
        self._sink = sink
        self._held = b""

    def write(self, data: bytes) -> None:
        data = self._held + data
        end = len(data) if len(data) > _MAX_HELD_BYTES else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self._held = data[end:]
        self._pass_on(data[:end])

    def close(self) -> None:
        self._pass_on(self._held)
        self._held = b""

    def _pass_on(self, data: bytes) -> None:
        if data:
            masked = self._secrets.mask(data.decode(errors="surrogateescape"))
            self._sink(masked.encode(errors="surrogateescape"))
