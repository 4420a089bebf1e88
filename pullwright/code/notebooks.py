"""Reads a Jupyter notebook as a script that has the line numbers of the JSON file.

Code cells are code. Everything else is a comment, and pictures are gone:

    # notebook: python
    # %% [markdown]
    # A text cell
    # %%
    print(total)
    #> 42                     an output, as plain text
    #: "name": "python3"      any other string; only the search for secrets reads these

Where one line of the JSON holds several lines of a cell, a carriage return separates them.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from pullwright.text import decode, elide

_HEADER = re.compile(r"(?:#|//) notebook: ([^\r\n]*)")
_SLASH_COMMENTS = ("javascript", "typescript", "go", "rust", "java", "c", "cpp", "csharp", "kotlin", "scala")
_ALIASES = {"c#": "csharp", "c++": "cpp", "ipython": "python", "pyspark": "python", "sh": "bash"}
_STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"')
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_BINARY_TYPE = re.compile(r"(?:image|audio|video|font)/|application/(?:pdf|octet-stream)|(?:png|jpeg|pdf)$")
_TEXT_OUTPUTS = ("text", "text/plain", "ename", "evalue")
_CELL_KEYS = ("cells", "worksheets")  # the second is that of format 3
_STRUCTURE = ("cell_type", "output_type", "id")
_OUTPUT = re.compile(r"(?:#|//)> ")
_OTHER = re.compile(r"(?:#|//): ")
_MAX_OUTPUT_ROWS, _MAX_OUTPUT_WIDTH = 10, 200
# A line of a pretty-printed notebook: an optional key, then a string or the start of a list or an object.
_JSON_LINE = re.compile(rf"(\s*)(?:({_STRING.pattern}):\s*)?({_STRING.pattern}|[\[{{]|[\]}}])?")
_SOURCE_INDENTS = (4, 8, 16)  # of a cell's lines, when the file is indented by 1, 2 or 4


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def is_script(path: str, text: str) -> bool:
    """Return whether this text is a notebook that has been converted to its script."""
    return is_notebook(path) and bool(_HEADER.match(text))


def kernel_language(first_line: str) -> str:
    """Return the language that a script's first line names. A fragment of a notebook is taken for Python."""
    header = _HEADER.match(first_line)
    return header[1] if header else "python"


def is_output(line: str) -> bool:
    """Return whether a line of the script is an output or metadata, and not written by the author."""
    return bool(_OUTPUT.match(line) or _OTHER.match(line))


def readable_text(path: str, data: bytes) -> str:
    """Decode any file. A notebook becomes its script."""
    text = decode(data)
    script = as_script(text) if is_notebook(path) else None
    return script or text


def without_outputs(script: str) -> str:
    """Remove outputs and metadata from a script. Each line keeps its number."""
    lines = (line.split("\r") for line in script.split("\n"))
    return "\n".join("\r".join(row for row in rows if not is_output(row)) for rows in lines)


def as_script(text: str) -> str | None:
    """Convert a notebook's JSON to a script with as many lines, or return None if it is not a notebook."""
    try:
        notebook = json.loads(text, object_pairs_hook=_JsonObject)
        if not isinstance(notebook, _JsonObject) or all(notebook.get(key) is None for key in _CELL_KEYS):
            return None
        script = _ScriptBuilder(text, _notebook_language(notebook))
        script.read(notebook, "", None)
    except (ValueError, RecursionError):
        return None
    rows = range(text.removesuffix("\n").count("\n") + 1)
    script_text = "".join("\r".join(script.rows.get(row, ())) + "\n" for row in rows)
    return script_text.encode(errors="replace").decode()  # JSON can spell a lone surrogate


class _JsonObject:
    """A JSON object that keeps repeated keys, so that its strings come in the order of the file's."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.pairs = pairs

    def get(self, *keys: str) -> Any:
        value: Any = self
        for key in keys:
            value = dict(value.pairs).get(key) if isinstance(value, _JsonObject) else None
        return value


def _notebook_language(notebook: _JsonObject) -> str:
    names = (
        notebook.get("metadata", "kernelspec", "language"),
        notebook.get("metadata", "language_info", "name"),
    )
    name = next((name for name in names if name and isinstance(name, str)), "python")
    name = re.sub(r"[^a-z+#]", "", name.lower())[:20]  # as in C++17 and python3
    return _ALIASES.get(name, name)


class _RowText(NamedTuple):
    row: int
    text: str


class _ScriptBuilder:
    """Walks the parsed notebook and the strings of its text side by side, to learn each string's line."""

    def __init__(self, text: str, language: str) -> None:
        self._comment = "//" if language in _SLASH_COMMENTS else "#"
        self._string_rows = _rows_of_strings(text)
        self.rows: dict[int, list[str]] = defaultdict(list, {0: [f"{self._comment} notebook: {language}"]})

    def read(self, value: Any, key: str, cell_type: str | None, *, in_output: bool = False) -> None:
        """Add the JSON value under `key` to the script. `cell_type` is given for a cell's own keys."""
        if isinstance(value, _JsonObject):
            own_type = str(value.get("cell_type")) if key == "cells" and not in_output else None
            for inner_key, inner in value.pairs:
                row = next(self._string_rows)
                if own_type and inner_key in ("source", "input"):
                    title = "" if own_type == "code" else " [markdown]"
                    self.rows[row].append(f"{self._comment} %%{title}")
                self.read(inner, inner_key, own_type, in_output=in_output or key == "outputs")
        elif isinstance(value, str):
            self._write([_RowText(next(self._string_rows), value)], key, cell_type, in_output=in_output)
        elif isinstance(value, list) and all(isinstance(each, str) for each in value):
            pieces = [_RowText(next(self._string_rows), each) for each in value]
            self._write(pieces, key, cell_type, in_output=in_output)
        elif isinstance(value, list):
            for each in value:
                self.read(each, key, cell_type, in_output=in_output)

    def _write(self, pieces: list[_RowText], key: str, cell_type: str | None, *, in_output: bool) -> None:
        if cell_type and key in ("source", "input"):
            prefix = "" if cell_type == "code" else f"{self._comment} "
            for row, line in _cell_lines(pieces):
                self.rows[row].append(_cell_line(line, prefix))
        elif key not in _STRUCTURE and not _BINARY_TYPE.match(key):
            for row, text in pieces:
                self.rows[row] += _as_comments(text, key, self._comment, in_output=in_output)


def _rows_of_strings(text: str) -> Iterator[int]:
    row = position = 0
    for string in _STRING.finditer(text):
        row += text.count("\n", position, string.start())
        position = string.end()
        yield row


def _cell_lines(pieces: list[_RowText]) -> Iterator[_RowText]:
    """Yield a cell's lines. The strings of its `source` need not end where its lines do."""
    start, parts = 0, list[str]()
    for row, text in pieces:
        *ended, rest = _LINE_BREAK.split(text)
        for line in ended:
            yield _RowText(start if parts else row, "".join([*parts, line]))
            parts = []
        if rest:
            start = start if parts else row
            parts.append(rest)
    if parts:
        yield _RowText(start, "".join(parts))


def _cell_line(line: str, prefix: str) -> str:
    """Prefix a cell's line. Indent it if it looks like an output, which the model may not be shown."""
    return f" {line}" if is_output(prefix + line) else prefix + line


def _as_comments(text: str, key: str, comment: str, *, in_output: bool) -> list[str]:
    lines = [line for line in _LINE_BREAK.split(_COLOUR.sub("", text)) if line.strip()]
    if in_output and key in _TEXT_OUTPUTS:
        return [f"{comment}> {line}" for line in lines]
    if len(lines) == 1 and "/" not in key:  # the key may be all that marks the value as a secret
        return [f'{comment}: {json.dumps(key)}: "{_without_blobs(lines[0])}"']
    return [f"{comment}: {_without_blobs(line)}" for line in lines]


def _without_blobs(line: str) -> str:
    """Drop the pictures and sound that HTML outputs embed. A line as short as a key stays whole."""
    return elide(line) if len(line) > 10_000 else line


def part_as_script(lines: list[str]) -> list[str]:
    """Convert consecutive lines of a notebook's JSON, which are all that a patch has.

    A list of strings whose key is not among them is taken for code if it is indented as a cell's source is.
    """
    script, key, is_code = [], None, True
    for line in lines:
        parts = _JSON_LINE.match(line)
        assert parts  # every group is optional
        indent, own_key, value = parts.groups("")
        try:
            name = json.loads(own_key) if own_key else key
            text = json.loads(value) if value.startswith('"') else None
        except ValueError:
            script.append(line)
            continue
        key = name if value == "[" or (text is not None and not own_key) else None
        if text is None:
            is_code = is_code or (value == "{" and not own_key)
            is_structure = (own_key or value) and len(line) - parts.end() < 12
            if name == "source" and own_key:
                script.append("# %%")
            else:
                script.append("" if is_structure else line)
        elif name == "source" or (name is None and len(indent) in _SOURCE_INDENTS):
            cell = _cell_lines([_RowText(0, text)])
            script.append("\r".join(_cell_line(each.text, "" if is_code else "# ") for each in cell))
        elif name in _STRUCTURE or _BINARY_TYPE.match(name or ""):
            is_code = text == "code" if name == "cell_type" else is_code
            script.append("")
        else:
            script.append("\r".join(_as_comments(text, name or "text", "#", in_output=True)))
    return [line.encode(errors="replace").decode() for line in script]


def shown_rows(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield what a model reads of a masked script, by line index: the cells, and each text output's start."""
    outputs = 0
    for index, line in enumerate(lines):
        for row in line.split("\r"):
            if _OUTPUT.match(row):
                outputs += 1
                if outputs <= _MAX_OUTPUT_ROWS:
                    yield index, row[:_MAX_OUTPUT_WIDTH]
            elif row.strip() and not _OTHER.match(row):
                outputs = 0
                yield index, row
