"""Checks whether an edit breaks a file's syntax."""

import ast
import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from pullwright.code.languages import Language, language_of
from pullwright.code.notebooks import is_notebook


@dataclass(frozen=True)
class ErrorPosition:
    """Where a syntax error is. Lines and columns count from 1."""

    line: int
    column: int


def find_new_syntax_error(path: str, before: str, after: str) -> ErrorPosition | None:
    """Return the first syntax error that only `after` has, or None if this kind of file is not parsed."""
    language = None if is_notebook(path) else language_of(path, after.partition("\n")[0])
    if not language:
        was_broken = before and _data_file_error(path, before)
        return None if was_broken else _data_file_error(path, after)
    if language.name != "python" or _python_error(before):
        return _new_tree_error(language, before, after)
    # The grammar accepts bad indentation, and our Python may be older than the repository's.
    error = _python_error(after)
    if error and (isinstance(error, IndentationError) or _new_tree_error(language, before, after)):
        return ErrorPosition(error.lineno or 1, error.offset or 1)
    return None


def _new_tree_error(language: Language, before: str, after: str) -> ErrorPosition | None:
    """Return the first new error in the syntax tree. Errors are compared by text, since edits move them."""
    if not (new := list(_tree_errors(language, after))):
        return None
    old = Counter(text for text, _ in _tree_errors(language, before))
    if len(new) <= old.total():
        return None
    for text, position in new:
        if not old[text]:
            return position
        old[text] -= 1
    return None


def _tree_errors(language: Language, text: str) -> Iterator[tuple[bytes, ErrorPosition]]:
    """Yield the innermost error nodes, each with the text of its line."""
    source = text.removeprefix("\ufeff").encode(errors="replace")
    lines = source.split(b"\n")
    root = language.parse_with_timeout(source)
    pending = [root] if root else []
    while pending:
        node = pending.pop()
        inner = [child for child in node.children if child.has_error] if node.has_error else []
        pending += reversed(inner)
        if node.has_error and not inner:
            row, column = node.start_point
            characters_before = len(lines[row][:column].decode(errors="replace"))
            yield lines[row].strip(), ErrorPosition(row + 1, characters_before + 1)


def _python_error(text: str) -> SyntaxError | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text.removeprefix("\ufeff"))
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return SyntaxError()
    return None


def _data_file_error(path: str, text: str) -> ErrorPosition | None:
    text = text.removeprefix("\ufeff")
    try:
        match path.rpartition(".")[2].lower():
            case "json" | "ipynb":
                json.loads(text)
            case "toml":
                tomllib.loads(text)
            case "yml" | "yaml" if "{{" not in text.replace("${{", ""):  # else it is a template
                for _ in yaml.parse(text, yaml.SafeLoader):
                    pass
    except json.JSONDecodeError as error:
        return ErrorPosition(error.lineno, error.colno)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        if not place:
            return ErrorPosition(text.count("\n") + 1, 1)
        return ErrorPosition(int(place[1]), int(place[2]))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        return ErrorPosition(mark.line + 1, mark.column + 1) if mark else ErrorPosition(1, 1)
    except (yaml.YAMLError, ValueError, RecursionError):
        return ErrorPosition(1, 1)
    return None
