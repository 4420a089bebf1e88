"""Finds secrets in text and masks them. The patterns are in secrets.yml."""

import binascii
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from pullwright.masking.syntax import LiteralChecker, MappingEntry, TextMapping, find_mappings, reads_as_words
from pullwright.patterns import compile_pattern, to_ascii_bytes

MASK = "[masked]"
Span = tuple[int, int]
# Anything shorter is a placeholder such as "none", and hiding it would garble ordinary words.
_MIN_REGISTERED_LENGTH = 8
# Each value costs a pass over the text. Past this many, the rest are hidden by their form alone.
MAX_REPEATED_VALUES = 1000
# How often text is decoded: base64 in a JSON string in a notebook's cell is three times.
_MAX_DECODE_DEPTH = 3
_CONTEXT_CHARACTERS = 600  # characters on either side of a key that may show it to be public
_PROBE = b"probe"
_NOTEBOOK = '"cell_type"'
_JSON_STRING = re.compile(r'\\.|"((?>[^"\\\n]|\\.)*+)"?')
_JSON_ESCAPE = re.compile(r'\\(?:(["\\/nrt])|u(00[2-7][0-9a-fA-F]))')
_NEXT_ITEM = re.compile(r",\s*+")
_BLOCK_SETTING = re.compile(
    r"""(?:export )?["']?([\w.-]++)["']?(?:: ++| ?= ?(?!=|$))["']?([^\s"']++)["']?,?"""
)
_KEY_WORD = re.compile(
    r"(?m)(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*|-----[A-Z0-9 ]+-----|\\[rn]|([\w+/=]+)"
)
_KEY_END = re.compile(r"(?:[^A-Za-z]|\\[rn]){0,40}?-----END")
_registered: set[str] = set()


@dataclass(frozen=True, slots=True)
class Secret:
    """Where a secret is in a text, and the id of the rule that found it."""

    rule: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class _SecretPattern:
    rule: str
    pattern: Any
    unless: str  # compiled when it is first needed
    distinctive: bool  # the value shows by itself that it is a credential


def register_secret(value: str) -> None:
    """Mask this exact value from now on, whatever it looks like."""
    if len(value.strip()) >= _MIN_REGISTERED_LENGTH:
        _registered.add(value.strip())


def find_secrets(text: str) -> list[Secret]:
    """Return the secrets in order, never overlapping. The earliest rule that matches a text names it."""
    secrets: list[Secret] = []
    for secret in sorted(_scan(text, _MAX_DECODE_DEPTH), key=lambda secret: secret.start):
        if not secrets or secret.start >= secrets[-1].end:
            secrets.append(secret)
        elif secret.end > secrets[-1].end:
            secrets[-1] = Secret(secrets[-1].rule, secrets[-1].start, secret.end)
    return secrets


def may_be_label(text: str, secret: Secret) -> bool:
    """Return whether a value reads like a translated label. It is still masked, in case it is a password."""
    value = text[secret.start : secret.end]
    return secret.rule != "kubernetes-secret" and not (value.isascii() or _check("password_signs", value))


def mask(text: str, also: Iterable[str] = ()) -> str:
    """Mask every secret, its copies, and the exact values in `also`. The number of lines stays the same."""
    secrets = find_secrets(text)
    spans = [(secret.start, secret.end) for secret in secrets]
    return mask_spans(text, spans + find_repeats(text, secret_values(text, secrets)), also)


def mask_spans(text: str, spans: Iterable[Span], also: Iterable[str] = ()) -> str:
    """Replace these spans, the registered secrets and the exact values in `also` by the mask."""
    exact = [span for value in (*_registered, *also) for span in _occurrences(value, text)]
    pieces: list[str] = []
    done = 0
    for start, end in sorted([*spans, *exact]):
        if start >= done:
            pieces += [text[done:start], MASK]
        if end > done:
            pieces.append(f"\n{MASK}" * text.count("\n", max(start, done), end))
            done = end
    return "".join([*pieces, text[done:]])


def secret_values(text: str, secrets: Iterable[Secret]) -> list[str]:
    """Return the secrets' values to look for elsewhere, along with their base64-decoded forms.

    Short values are left out: a password such as "spring" is too ordinary a word.
    """
    values = [text[secret.start : secret.end] for secret in secrets]
    decoded = filter(None, map(_decode_base64, values))
    values += [plain for plain in decoded if " " not in plain]
    kept = (value for value in values if len(value) >= (10 if value.isalpha() or value.isdigit() else 6))
    return list(dict.fromkeys(kept))[:MAX_REPEATED_VALUES]


def find_repeats(text: str, values: Iterable[str]) -> list[Span]:
    """Return where these secrets' values occur as literals. Code that is spelled like one does not count."""
    literals = LiteralChecker(text)
    return [span for value in values for span in _occurrences(value, text) if literals.is_repeat(*span)]


@cache
def secret_rules() -> dict[str, Any]:
    """Return the contents of secrets.yml."""
    import yaml

    source = files("pullwright.masking").joinpath("secrets.yml").read_bytes()
    data: dict[str, Any] = yaml.safe_load(source)
    return data


@cache
def _compiled(source: str) -> Any:
    return compile_pattern(source, secret_rules()["parts"])


def _check(check: str, text: str) -> bool:
    """Return whether one of the patterns under `checks` in secrets.yml matches."""
    return bool(_compiled(secret_rules()["checks"][check]).search(to_ascii_bytes(text)))


@cache
def _secret_patterns() -> list[_SecretPattern]:
    patterns = []
    for rule in secret_rules()["rules"]:
        for entry in rule["patterns"]:
            fields = rule | (entry if isinstance(entry, dict) else {"pattern": entry})
            pattern, distinctive = _compiled(fields["pattern"]), fields.get("distinctive", rule["real"])
            patterns.append(_SecretPattern(rule["id"], pattern, fields["unless"], distinctive))
    return patterns


@cache
def _prefilter() -> Any:
    """Build an RE2 filter that looks in one pass for the words that each pattern needs.

    The last entry is the probe, which `_candidate_patterns` appends to every text.
    """
    import re2

    prefilter = re2.Filter()
    for source in *(each.pattern.pattern for each in _secret_patterns()), _PROBE:
        prefilter.Add(source)
    prefilter.Compile()
    return prefilter


def _candidate_patterns(data: bytes) -> list[_SecretPattern]:
    """Return the patterns that may match, usually few. `data` must be ASCII, or a word could be missed."""
    patterns = _secret_patterns()
    indexes = sorted(_prefilter().Match(data + _PROBE, potential=True) or ())
    # RE2 finds nothing at all when it runs out of memory, which must not look like a text without secrets.
    found_probe = len(patterns) in indexes
    return [patterns[index] for index in indexes[:-1]] if found_probe else patterns


def _scan(text: str, depth: int) -> Iterator[Secret]:
    """Yield the secrets in a text, and in what decoding it up to `depth` times gives."""
    literals = LiteralChecker(text)
    candidates = [*_scan_patterns(text, literals)]
    ciphertext: set[int] = set()
    if _check("has_mappings", text):
        mappings = list(find_mappings(text))
        ciphertext = {entry.start for m in mappings if m.key == "encryptedData" for entry in m.entries}
        in_mappings = _scan_mappings(text, mappings, depth)
        candidates += [secret for secret in in_mappings if literals.is_literal(secret.start, secret.end)]
    if depth:
        candidates += _scan_base64(text, depth - 1)
    for secret in candidates:
        if secret.start not in ciphertext and (rule := _rule_in_context(text, secret)):
            yield Secret(rule, secret.start, secret.end)
    if depth and ("\\" in text or _NOTEBOOK in text):
        for secret in _scan_json_strings(text, depth - 1):
            # The string that it was decoded from may itself be interpolated.
            if secret.rule == "private-key" or literals.is_literal(secret.start, secret.end):
                yield secret


def _scan_patterns(text: str, literals: LiteralChecker) -> Iterator[Secret]:
    """Yield the matches of the patterns in secrets.yml that are values and not code."""
    data = to_ascii_bytes(text)
    for candidate in _candidate_patterns(data):
        for match in candidate.pattern.finditer(data):
            start, end = match.span(match.lastindex or 0)
            end -= data.endswith((b'\\"', b"\\'"), 0, end + 1)  # the escape of a closing quote
            if _compiled(candidate.unless).search(data[start:end]):
                continue
            if candidate.rule == "private-key":
                yield from (Secret(candidate.rule, *span) for span in _key_material(text, start, end))
                continue
            # The first third may be a provider's prefix, which is a word.
            is_token = candidate.distinctive and not reads_as_words(text[start + (end - start) // 3 : end])
            if is_token or literals.is_literal(start, end):
                yield Secret(candidate.rule, start, end)


def _key_material(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the parts of a PEM block that hold a key, without any code that stands between its markers."""
    first, last, has_key = start, start, False
    for word in _KEY_WORD.finditer(text, start, end):
        value = word[1] or ""
        # The key's last line may be short enough to read as a word, but it has whole groups of four.
        is_last = len(value) < 16 or _KEY_END.match(text, word.end())
        is_tail = is_last and len(value) % 4 == 0 and (value.endswith("=") or not value.islower())
        is_name = _check("name", value) and reads_as_words(value)
        if (is_name and not (is_tail and has_key)) or (first < 0 and 0 < len(value) < 16):
            if has_key:
                yield first, last
            first, has_key = -1, False
            continue
        first = word.start() if first < 0 else first
        last, has_key = word.end(), has_key or len(value) > 8
    if has_key:
        yield first, end


def _rule_in_context(text: str, secret: Secret) -> str | None:
    """Return the rule that names a secret once its surroundings are known, or None if it is no secret."""
    if secret.rule in ("github-token", "aws-key", "private-key"):
        return secret.rule
    value = text[secret.start : secret.end]
    before = text[max(secret.start - 100, 0) : secret.start]
    around = text[max(secret.start - _CONTEXT_CHARACTERS, 0) : secret.end + _CONTEXT_CHARACTERS]
    if _check("public_value", value) or _is_anonymous_token(value):
        return None
    if secret.rule == "service-token":
        is_in_client = _check("browser_name", before) or _check("google_client", around)
        is_for_browsers = value.startswith("AIza") and is_in_client  # Google's API keys
    elif _is_harmless_setting(value, before):
        return None
    else:
        is_search_key = _check("search_key", value) and _check("search_client", around)
        is_for_browsers = is_search_key or _check("browser_name", before)
    return "browser-key" if is_for_browsers and not _check("server_name", before) else secret.rule


def _is_harmless_setting(value: str, before: str) -> bool:
    """Return whether a value is ciphertext, a placeholder or a reference, or has a harmless name."""
    if _check("encrypted_value", value) or _check("harmless_name", before):
        return True
    if _check("resource_name", value) and _check("secret_reference", before):
        return True
    plain = _decode_base64(value)
    return bool(plain and _check("one_word", plain) and _check("placeholder", plain.strip()))


def _is_anonymous_token(value: str) -> bool:
    """Return whether this is a JSON Web Token for the role `anon`, as Supabase gives to browsers."""
    if not value.startswith("eyJ") or value.count(".") != 2:
        return False
    claims = _decode_base64(value.split(".")[1].translate(str.maketrans("-_", "+/"))) or ""
    return _check("anonymous_role", claims)


def _scan_mappings(text: str, mappings: list[TextMapping], depth: int) -> Iterator[Secret]:
    """Yield the values that another key of their mapping, or of its parent, shows to be secret."""

    def value(entry: MappingEntry) -> str:
        return text[entry.start : entry.end]

    manifests = {id(m) for m in mappings if any(e.key == "kind" and value(e) == "Secret" for e in m.entries)}
    for mapping in mappings:
        if mapping.key == "stringData" or (mapping.key == "data" and id(mapping.parent) in manifests):
            yield from _scan_kubernetes_secret(text, mapping, depth)
            continue
        names = [value(e) for e in mapping.entries if e.key.lower() in ("name", "key", "parameterkey")]
        # Only the first line of a block shows that it is ciphertext.
        encrypted = {e.key for e in mapping.entries if e.in_block and _check("encrypted_value", value(e))}
        for entry in mapping.entries:
            if names and entry.key.lower() in ("value", "parametervalue"):
                name = names[0]
            elif not names and entry.key.lower() in ("value", "default", "defaultvalue"):
                # A template's parameter is named by the key above it. So is a form's field in code,
                # whose value is a label or a variable.
                is_bare = not text.endswith(('"', "'"), 0, entry.start)
                if _check("no_key", value(entry)) or (is_bare and reads_as_words(value(entry))):
                    continue
                name = mapping.key
            elif mapping.key in secret_rules()["token_tables"] and "." in entry.key:
                name = "token"
            elif entry.in_block and entry.key not in encrypted:
                name = entry.key
            else:
                continue
            is_single_value = not (entry.in_block and _check("not_one_value", value(entry)))
            if is_single_value and _is_credential(name, value(entry)):
                yield Secret("config-credential", entry.start, entry.end)


def _is_credential(name: str, value: str) -> bool:
    if _check("harmless_name", f"{name}="):
        return False
    if _check("password_name", name):
        return not _check("no_password", value)
    return _check("key_name", name) and not _check("no_key", value)


def _scan_kubernetes_secret(text: str, mapping: TextMapping, depth: int) -> Iterator[Secret]:
    """Yield a Secret's values. Of a file that is kept in one, only the settings' values are taken."""
    is_public = False
    for entry in mapping.entries:
        key, start, end = entry.key, entry.start, entry.end
        if entry.in_block and mapping.key == "stringData":
            if text.startswith("-----", start):
                is_public = text.startswith("-----BEGIN", start)  # a private key has its own rule
            if setting := _BLOCK_SETTING.fullmatch(text, start, end):
                key, (start, end) = setting[1], setting.span(2)
                if reads_as_words(setting[2]) and not _is_credential(key, setting[2]):
                    continue
            elif is_public or _check("not_one_value", text[start:end]):
                continue
        value = text[start:end]
        plain = _decode_base64(value) if mapping.key == "data" else None
        holds_secret = plain and depth and any(_scan(plain, depth - 1))
        if holds_secret or _is_secret_data(key, (plain or value).strip(), is_encoded=bool(plain)):
            yield Secret("kubernetes-secret", start, end)


def _is_secret_data(key: str, value: str, *, is_encoded: bool) -> bool:
    """Return whether an entry of a Kubernetes Secret is secret, and not a public setting."""
    is_harmless_value = _check("public_value", value) or _check("encrypted_value", value)
    if is_harmless_value or _check("harmless_name", f"{key}="):
        return False
    if "\n" in value or (is_encoded and value.startswith("{")):
        return True
    if "://" in value:
        return _check("url_with_token", value) and not reads_as_words(value.rpartition("/")[2])
    if _check("no_secret_data", value):
        return False
    if _check("password_name", key) or _check("key_name", key) or _check("login_and_host", value):
        return True
    return not (_check("public_name", key) or _check("plain_setting", value))


def _scan_base64(text: str, depth: int) -> Iterator[Secret]:
    """Yield the settings whose base64 value holds a secret, which needs no manifest around it to be seen."""
    for match in _compiled(secret_rules()["checks"]["base64_setting"]).finditer(to_ascii_bytes(text)):
        start, end = match.span(1)
        if plain := _decode_base64(text[start:end]):
            is_generated = _check("generated_password", plain) and not reads_as_words(plain)
            if (is_generated and match[0].startswith(b" ")) or any(_scan(plain, depth)):
                yield Secret("encoded-secret", start, end)


def _decode_base64(value: str) -> str | None:
    """Return the text that a value encodes, or None if it is not base64 or encodes other bytes."""
    unpadded = value.rstrip("=")
    try:
        text = binascii.a2b_base64(unpadded + "=" * (-len(unpadded) % 4), strict_mode=True).decode()
    except ValueError:
        return None
    return text if "".join(text.split()).isprintable() else None


def _scan_json_strings(text: str, depth: int) -> Iterator[Secret]:
    """Yield the secrets that JSON's escapes disguise, as in a notebook's cells and outputs."""
    pieces: list[str] = []
    # Where each piece starts, in the decoded text and in the original.
    starts: list[int] = []
    origins: list[int] = []
    size, last_end = 0, 0
    is_notebook = _NOTEBOOK in text

    def add(piece: str, origin: int) -> None:
        nonlocal size
        pieces.append(piece)
        starts.append(size)
        origins.append(origin)
        size += len(piece)

    for string in _JSON_STRING.finditer(text):
        # A notebook keeps its text as a list of lines, of which the last may have no escape.
        after_line = last_end and text.startswith('\\n"', last_end - 3)
        continues = after_line and _NEXT_ITEM.fullmatch(text, last_end, string.start())
        if string[1] is None or not (is_notebook or continues or "\\" in string[1]):
            last_end = 0
            continue
        at, last_end = string.start(1), string.end()
        if not continues:
            add("\n---\n", at)
        for escape in _JSON_ESCAPE.finditer(text, *string.span(1)):
            add(text[at : escape.start()], at)
            add(json.loads(f'"{escape[0]}"'), escape.start())
            at = escape.end()
        add(text[at : string.end(1)], at)

    def origin(offset: int) -> int:
        index = bisect_right(starts, offset) - 1
        return origins[index] + offset - starts[index]

    if not pieces:
        return
    for secret in _scan("".join(pieces), depth):
        last = origin(secret.end - 1)
        escape_at_end = _JSON_ESCAPE.match(text, last)
        yield Secret(secret.rule, origin(secret.start), escape_at_end.end() if escape_at_end else last + 1)


def _occurrences(value: str, text: str) -> Iterator[Span]:
    start = text.find(value)
    while value and start >= 0:
        yield start, start + len(value)
        start = text.find(value, start + len(value))
