"""Compiles regular expressions with RE2, which takes linear time whatever the pattern and the text."""

from typing import Any


def to_ascii_bytes(text: str) -> bytes:
    """Encode text for RE2 with one byte per character, so that offsets stay the same and nothing can fail."""
    return text.encode("ascii", "replace")


def compile_re2(pattern: str) -> Any:
    """Compile a pattern for bytes. Logging is off, or RE2 would report each fallback to a slower engine."""
    import re2

    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


def compile_pattern(source: str, parts: dict[str, str]) -> Any:
    """Compile a pattern from a data file. It may run over several lines, and `{{name}}` inserts a part."""
    # Last first, so that a part can use the ones above it.
    for name, part in reversed(parts.items()):
        source = source.replace("{{" + name + "}}", f"(?:{part})")
    return compile_re2("".join(line.strip() for line in source.splitlines()))
