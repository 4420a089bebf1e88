"""Expands the words of shell commands, as far as that is possible without running anything."""

import posixpath
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tree_sitter import Node

# Stands for a value that only GitHub knows. No command that holds it is ever run.
UNKNOWN_TEXT = "__unknown_value__"
_MAX_VALUE_LENGTH = 10_000
_BREAK = "\0"  # between the words that an unquoted value splits into
_EXPANSIONS = {"simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"}
_PARAMETER = re.compile(r"\$(?:(\w+|[@*])|\{(\w+|[@*])(?:(:?[-+]|//?|%|#)([^{}$`]*))?\})")
_SANDBOX_VARIABLES = {"HOME", "PATH", "USER", "VIRTUAL_ENV"}  # the sandbox has values of its own


@dataclass
class Variables:
    """The variables of a shell."""

    exported: dict[str, str]  # replaced and never changed, so that commands can share it
    local: dict[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    computed: dict[str, str] = field(default_factory=dict)  # for `A=$(command)`, the text that gives it

    def copy(self) -> "Variables":
        return replace(self, local=dict(self.local), computed=dict(self.computed))

    def assign(self, node: Node, *, export: bool) -> None:
        """Follow an assignment, or the export of a name."""
        name, has_value, written = node_text(node).partition("=")
        if not name.isidentifier():
            return self.forget(node)
        value = self._assigned_value(node) if has_value else self._get(name)
        self.computed.pop(name, None)
        if value is None and (substitution := re.fullmatch(r'"?(\$\(.*\))"?', written)):
            self.computed[name] = self.substitute(substitution[1])
        value = UNKNOWN_TEXT if value is None or len(value) > _MAX_VALUE_LENGTH else value
        if export or name in self.exported:
            self.exported = self.exported | {name: value}
        self.local[name] = value
        return None

    def forget(self, assignment: Node) -> None:
        """Make a variable unknown, since it may or may not have been assigned."""
        if name := re.match(r"[A-Za-z_]\w*", node_text(assignment)):
            self.local[name[0]] = UNKNOWN_TEXT

    def command_words(self, command: Node) -> list[str]:
        """Return a command's words as shell text, with the known values filled in."""
        nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
        return [word for node in nodes for word in self._render(node).split(_BREAK) if word]

    def command_assignments(self, command: Node) -> tuple[str, ...]:
        """Return the assignments before a command's name, as shell text."""
        texts = []
        for node in (child for child in command.named_children if child.type == "variable_assignment"):
            text, value = node_text(node), self._assigned_value(node)
            is_plain = value is None or "$" not in text
            texts.append(text if is_plain else f"{text.partition('=')[0]}={shlex.quote(value or '')}")
        return tuple(texts)

    def substitute(self, text: str) -> str:
        """Fill in the variables whose values need no quotes, and leave the others."""

        def fill(found: re.Match[str]) -> str:
            value = self._parameter(found[0]) if self._is_set(found[1] or found[2]) else None
            return value if value and shlex.quote(value) == value else found[0]

        return re.sub(rf"'[^']*'|{_PARAMETER.pattern}", lambda m: m[0] if m[0][0] == "'" else fill(m), text)

    def substitute_all(self, node: Node) -> str | None:
        """Return a node's text with every expansion replaced by its value, or None if one is not known."""
        if node.type in _EXPANSIONS or node.type == "string":
            value = self.value(node)
            return None if value is None else shlex.quote(value)
        source, parts, position = node.text or b"", [], 0
        for child in node.named_children:
            if (text := self.substitute_all(child)) is None:
                return None
            parts += [source[position : child.start_byte - node.start_byte].decode(errors="replace"), text]
            position = child.end_byte - node.start_byte
        return "".join(parts) + source[position:].decode(errors="replace")

    def used_by(self, text: str) -> dict[str, str]:
        """Return the known variables that a text reads."""
        names = set(re.findall(r"\$\{?([A-Za-z_]\w*)", text)) - {"PWD"}
        return {name: value for name, value in self.local.items() if name in names}

    def value(self, node: Node) -> str | None:
        """Return a word's value, or None if it is not known."""
        if node.type in ("simple_expansion", "expansion"):
            return self._parameter(node_text(node).strip())
        if node.type == "command_substitution":
            return self._output(node.named_children[0]) if node.named_child_count == 1 else None
        if node.type in ("concatenation", "command_name"):
            values = [self.value(child) for child in node.children]
            return None if None in values else "".join(filter(None, values))
        if node.type == "string":
            return self._string_value(node)
        return None if node.type in (*_EXPANSIONS, "array") else unquote(node_text(node))

    def _string_value(self, node: Node) -> str | None:
        source, parts, position = node.text or b"", [], 1
        for child in (child for child in node.named_children if child.type in _EXPANSIONS):
            if (value := self.value(child)) is None:
                return None
            # The grammar counts the blanks before an expansion as part of it.
            start = child.end_byte - len((child.text or b"").lstrip()) - node.start_byte
            parts += [_unescape(source[position:start]), value]
            position = child.end_byte - node.start_byte
        return "".join(parts) + _unescape(source[position:-1])

    def _assigned_value(self, node: Node) -> str | None:
        if node_text(node).startswith("PATH="):  # only the folders that it adds matter
            return self.substitute(node_text(node).removeprefix("PATH=").replace('"', ""))
        value = node.child_by_field_name("value")
        return self.value(value) if value else ""

    def _render(self, node: Node) -> str:
        text = node_text(node).replace(_BREAK, "")
        if node.type in ("concatenation", "command_name"):
            return "".join(map(self._render, node.children))
        if node.type not in (*_EXPANSIONS, "string") or not re.search("[$`]", text):
            return text
        if text in ('"$@"', '"${@}"'):
            return _BREAK.join(map(shlex.quote, self.arguments))
        if (value := self.value(node)) is None:
            return _PARAMETER.sub(self._unknown_parameter, self.substitute(text))
        if node.type == "string":
            return shlex.quote(value)
        pieces = re.split(r"\s+", value)
        return _BREAK.join(
            each if re.fullmatch(r"[\w@%+=:,./*?-]*", each) else shlex.quote(each) for each in pieces
        )

    def _unknown_parameter(self, found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return self.computed.get(name) or (UNKNOWN_TEXT if name in self.local else found[0])

    def _is_set(self, name: str) -> bool:
        return name != "PATH" and name not in self.computed and (name in self.local or name in self.exported)

    def _get(self, name: str) -> str | None:
        if name in ("@", "*"):
            return " ".join(self.arguments)
        if name.isdecimal() and name != "0":
            return "".join(self.arguments[int(name[:3]) - 1 :][:1])
        if self._is_set(name):
            return self.local.get(name, self.exported.get(name))
        if name in _SANDBOX_VARIABLES or name in self.computed:
            return None
        return UNKNOWN_TEXT if name.startswith(("GITHUB_", "RUNNER_")) else ""

    def _parameter(self, text: str) -> str | None:
        found = _PARAMETER.fullmatch(text)
        value = self._get(found[1] or found[2]) if found else None
        if not found or value is None or not found[3]:
            return value
        sign, operand = (
            found[3].lstrip(":"),
            unquote(found[4]) if " " not in found[4] else found[4].strip("\"'"),
        )
        if sign in ("-", "+"):
            return (value or operand) if sign == "-" else (value and operand)
        if re.search(r"[*?\[]", operand):
            return None
        if sign in ("%", "#"):
            return value.removesuffix(operand) if sign == "%" else value.removeprefix(operand)
        old, _, new = operand.partition("/")
        return value.replace(old, new, -1 if sign == "//" else 1)[: _MAX_VALUE_LENGTH + 1] if old else value

    def _output(self, statement: Node) -> str | None:
        """Return what a pipeline of simple text filters prints, such as `echo 3.12 | tr -d .`."""
        text: str | None = ""
        for command in statement.named_children if statement.type == "pipeline" else [statement]:
            if text is None or command.type != "command":
                return None
            nodes = [*command.children_by_field_name("name"), *command.children_by_field_name("argument")]
            values = [self.value(node) for node in nodes]
            if here := next(
                (child for child in command.children if child.type == "herestring_redirect"), None
            ):
                text = self.value(here.named_children[-1]) if here.named_children else None
            text = (
                None
                if None in values or text is None
                else _filter(text, [value or "" for value in values], self.local)
            )
        return text


def _filter(text: str, words: list[str], variables: Mapping[str, str]) -> str | None:
    match words:
        case ["echo", *arguments]:
            return " ".join(arguments)
        case ["pwd"]:
            return variables.get("PWD")
        case ["dirname", path]:
            return posixpath.dirname(path) or "."
        case ["tr", "-d", characters] if len(characters) < 3:
            return text.translate(dict.fromkeys(map(ord, characters)))
        case ["sed", script] if found := re.fullmatch(
            r"s/(?:\\(\.)|\[(\.)\]|([\w-]+))/(\w{0,9})/(g?)", script
        ):
            return text.replace(found[1] or found[2] or found[3], found[4], -1 if found[5] else 1)
        case ["cut", *options]:
            joined = " ".join(options)
            delimiter, fields = (
                re.search(r"-d ?(\S)", joined),
                re.search(r"-f ?([1-9])(?:[-,]([1-9]))?(?!\S)", joined),
            )
            if delimiter and fields:
                return delimiter[1].join(
                    text.split(delimiter[1])[int(fields[1]) - 1 : int(fields[2] or fields[1])]
                )
    return None


def _unescape(source: bytes) -> str:
    return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", source.decode(errors="replace"))


def node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def unquote(word: str) -> str:
    """Return a word of shell text without its quotes."""
    try:
        return " ".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word
    except ValueError:
        return word


def split_options(
    words: Sequence[str], with_value: Collection[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    """Split off the options before the first other word. Each comes with its value, which may be empty."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        name, has_value, value = unquote(rest.pop(0)).partition("=")
        if name == "--":
            break
        if name in with_value and not has_value and rest:
            value = unquote(rest.pop(0))
        options.append((name, value))
    return options, rest


def without_options(
    words: Sequence[str], flags: Collection[str], with_value: Collection[str] = ()
) -> list[str]:
    """Return the words without these options, wherever they stand."""
    kept, remaining = [], iter(words)
    for word in remaining:
        if word in with_value:
            next(remaining, None)
        elif word not in flags and unquote(word).partition("=")[0] not in with_value:
            kept.append(word)
    return kept
