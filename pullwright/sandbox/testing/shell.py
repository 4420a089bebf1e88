"""Splits a shell script into steps, and rewrites it so that every step runs and records its result.

The script still runs in one shell, so `cd`, variables and sourced files work as they did. The inserted text
only calls the functions in `inside/steps.sh`. It has no `$`, so that it can also go into a make recipe.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from tree_sitter import Node

from pullwright.code.languages import parse_with_timeout

_MAX_BYTES = 100_000
_MAX_PIPES = 2000  # the grammar needs quadratic memory for a broken pipeline
# What later commands depend on, or are conditional on. A failure here still stops an `&&` chain.
_SETUP_BUILTINS = {"cd", "pushd", "popd", "source", "."}
_NOT_STEPS = _SETUP_BUILTINS | {
    *("set", "shopt", "shift", "unset", "export", "eval", "alias", "trap", "umask", "ulimit", "read", "wait"),
    *("test", "[", "command", "type", "which", "hash", "true", ":", "echo", "printf", "sleep", "kill"),
}
# In an `&&` chain, these still run after a failed step. The empty string stands for an assignment.
_RUN_DESPITE_FAILURE = _SETUP_BUILTINS | {"export", "set", "unset", "sleep", ""}
_JUMPS = {"exit", "return", "break", "continue"}
_KEYWORDS = {"then", "elif", "else", "fi", "do", "done", "esac"}
_BLOCKS = {
    *("subshell", "compound_statement", "if_statement", "case_statement", "function_definition"),
    *("for_statement", "c_style_for_statement", "while_statement"),
}
_CLAUSES = {"do_group", "elif_clause", "else_clause", "case_item"}
_JOINED = {"list", "redirected_statement", "pipeline", "negated_command"}
_STATEMENTS = {"command", "test_command", *_JOINED, *_BLOCKS}
# A condition on an exit status, such as `[ $? -ne 0 ]` or `test "$status" = 0`.
_STATUS_CHECK = re.compile(
    r"""(?:\[\[?|test) +"?\$+\{?(\?|\w+)\}?"? +(-ne|-gt|!=|-eq|==?) +["']?0["']?[ \]]*"""
)


@dataclass(frozen=True)
class ShellStep:
    """A command or a pipeline whose result is recorded."""

    text: str
    words: list[str]  # of its first command, unquoted, without variable assignments
    folder: str | None  # relative to where the script starts; None if a `cd` could not be followed
    is_simple: bool  # one command, with no pipe or redirection
    required: bool  # it is not under a condition
    tolerated: bool  # the script handles its failure, as in `lint || true`


# Registers a step, and returns its id and the text to run in its place.
RegisterStep = Callable[[ShellStep], tuple[int, str]]


@dataclass(frozen=True)
class _Context:
    """Where in the script's control flow a statement stands."""

    required: bool = True
    tolerated: bool = False
    ends_at: int = 0  # the offset at which the current statement ends
    after_failure: bool = False  # this runs only because something failed
    in_while: bool = False  # where a jump may be the only way out


@dataclass(frozen=True)
class Operand:
    """The text between two `&&` or `||` operators."""

    operator: str  # the operator before it
    start: int
    end: int
    nodes: list[Node]  # more than one in a pipeline


def rewrite_script(script: str, register: RegisterStep, masked: str | None = None) -> str | None:
    """Return the script with its steps recorded, or None if it does not parse.

    `masked` is parsed in its place: the same bytes, with what is not shell syntax blanked out.
    """
    if not (root := parse_script((masked or script).encode(errors="replace"))):
        return None
    rewriter = _Rewriter(script.encode(errors="replace"), register)
    try:
        if any(node.type == "command" and _program_or_type(node) in _KEYWORDS for node in descendants(root)):
            return None  # the grammar misread it, and the rewritten script would not run
        body = rewriter.rewrite_block(root, _Context())
    except RecursionError:
        return None
    expected = " ".join(map(str, rewriter.required))
    return f"pw_expect {expected}; {rewriter.text(0, root.start_byte)}{body}"


def parse_script(source: bytes) -> Node | None:
    """Return the syntax tree of a shell script, or None if the script is too large or does not parse."""
    if len(source) > _MAX_BYTES or source.count(b"|") > _MAX_PIPES:
        return None
    root = parse_with_timeout("tree_sitter_bash", source)
    separated = _with_separators(source, root) if root else source
    if separated != source:
        root = parse_with_timeout("tree_sitter_bash", separated)
    return root if root and not root.has_error else None


def _with_separators(source: bytes, root: Node) -> bytes:
    """Put `;` after each line that the grammar joins to the next, as it does `A=1 B=2`. No offset moves."""
    separated, pending = bytearray(source), [root]
    while pending:
        node = pending.pop()
        pending += node.named_children
        if node.type in ("command", "variable_assignments"):
            for left, right in pairwise(child for child in node.children if child.type != "comment"):
                if re.match(rb"[ \t]*\n|[ \t]+#", source[left.end_byte : right.start_byte]):
                    separated[left.end_byte] = ord(";")
    return bytes(separated)


class _Rewriter:
    """Walks a script's syntax tree, and returns each node's text with its steps wrapped to be recorded."""

    def __init__(self, source: bytes, register: RegisterStep) -> None:
        self.required: list[int] = []  # the ids of the steps that are under no condition
        self._source = source
        self._register = register
        self._folder: str | None = "."
        self._step_count = 0
        self._after_step = False  # whether the last statement held one
        self._chain_count = 0
        self._jump_count = 0  # of the jumps that were rewritten

    def text(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def rewrite_block(self, node: Node, context: _Context) -> str:
        """Rewrite the statements in a node. Background jobs and most conditions stay as they are."""
        folder, outer = self._folder, context
        if node.type not in ("program", "subshell", "compound_statement"):
            context = replace(context, required=False)
        if node.type == "while_statement":
            context = replace(context, in_while=True)
        in_condition = node.type in ("if_statement", "elif_clause", "while_statement")
        parts, position = [], node.start_byte
        in_else = context
        if node.type == "if_statement":
            condition, position, context, in_else = self._rewrite_if(node, outer)
            parts.append(condition)
        for child in node.children:
            in_condition = in_condition and child.type not in ("then", "do_group")
            if node.type == "if_statement" and child.type in _CLAUSES:
                context = in_else
            in_background = child.next_sibling and child.next_sibling.type == "&"
            if in_condition or in_background:
                continue
            if child.type in _CLAUSES or (node.type == "function_definition" and child.type in _BLOCKS):
                new = self.rewrite_block(child, context)
            elif child.type in _STATEMENTS:
                new = self._rewrite_statement(child, context)
            elif node.type == "subshell" and child.type == "(":
                new = "( pw_subshell && :; "
            elif node.type == "subshell" and child.type == ")":
                new = f"{_separator(self.text(position, child.start_byte))} pw_exit )"
            else:
                continue
            parts += [self.text(position, child.start_byte), new]
            position = child.end_byte
        if node.type in ("subshell", "function_definition"):
            self._folder = folder
        return "".join([*parts, self.text(position, node.end_byte)])

    def _rewrite_if(self, node: Node, context: _Context) -> tuple[str, int, _Context, _Context]:
        """Return the rewritten start of an `if`, where that ends, and the contexts of its two branches.

        A condition is a step if the script acts on its failure, as in `if ! a; then exit 1; fi`.
        """
        conditional = replace(context, required=False)
        then = next(child for child in node.children if child.type == "then")
        conditions = [child for child in node.named_children if child.start_byte < then.start_byte]
        operands = split_operands(conditions[0]) if len(conditions) == 1 else []
        if len(operands) != 1:
            return "", node.start_byte, conditional, conditional
        (operand,) = operands
        text, position = "", node.start_byte
        condition = self.text(operand.start, operand.end)
        if check := _STATUS_CHECK.fullmatch(condition):
            then_is_failure = _means_failure(check)
            follows_a_step = check[1] == "?" and self._after_step
        else:
            then_is_failure = condition.startswith("!")
            steps_before = self._step_count
            branches = [child for child in node.named_children if child.start_byte > then.start_byte]
            handler = [child for child in branches if (child.type in _CLAUSES) != then_is_failure]
            if any(self._acts_on_failure(each) for child in handler for each in descendants(child)):
                step = replace(operand, start=operand.nodes[0].start_byte)
                text = self.text(position, step.start)
                text += self._rewrite_operand(step, replace(context, ends_at=0))
                position = step.end
            follows_a_step = self._step_count > steps_before
            if not follows_a_step:
                return text, position, conditional, conditional
        # What is skipped because a step failed did not run, and is not merely conditional.
        success = context if follows_a_step else conditional
        failure = replace(conditional, after_failure=True)
        if then_is_failure:
            return text, position, failure, success
        return text, position, success, failure

    def _acts_on_failure(self, node: Node) -> bool:
        leaves = _program_or_type(node) in ("exit", "return", "break") and self._words(node)[1:] != ["0"]
        return leaves or node.type == "variable_assignment"

    def _rewrite_statement(self, node: Node, context: _Context) -> str:
        operands, original = split_operands(node), self.text(node.start_byte, node.end_byte)
        steps_before, jumps_before = self._step_count, self._jump_count
        text = self._rewrite_and_or(operands, replace(context, ends_at=operands[-1].end))
        first = operands[0].nodes[0]
        self._after_step = self._step_count > steps_before
        if not self._after_step:
            if len(operands) == 1 and _program_or_type(first) in _SETUP_BUILTINS:
                return f"{{ {original} || pw_require && :; }}"
            return text if self._jump_count > jumps_before else original
        if len(operands) == 1 and first.type in _BLOCKS - {"subshell"}:
            return text
        # `&& :` keeps the status, and keeps `set -e` from ending the script.
        return f"{{ {text} || pw_errexit && :; }}"

    def _rewrite_and_or(self, operands: list[Operand], context: _Context) -> str:
        """Rewrite an `&&` chain so that it goes on after a failed step, and still ends with that failure."""
        last = max((index for index, each in enumerate(operands) if each.operator == "||"), default=0)
        parts: list[tuple[str, bool]] = []  # each with whether it holds a step
        groups = [operands[: last + 1], *([each] for each in operands[last + 1 :])]
        for group in groups:
            steps_before = self._step_count
            if len(group) > 1:
                text = self._rewrite_or(group, context)
            else:
                text = self._rewrite_operand(group[0], context)
            parts.append((text, self._step_count > steps_before))
            if self._step_count == steps_before and _is_condition(group[-1].nodes[0]):
                check = _STATUS_CHECK.fullmatch(self.text(group[0].start, group[-1].end))
                context = replace(
                    context, required=False, after_failure=bool(check and _means_failure(check))
                )
        if not any(has_step for _, has_step in parts[:-1]):
            return " && ".join(text for text, _ in parts)
        self._chain_count += 1
        chain, texts = self._chain_count, []
        for group, (text, has_step) in zip(groups, parts, strict=True):
            program = _program_or_type(group[0].nodes[0])
            if has_step:
                text = f"{{ {text} || pw_defer {chain}; }}"
            elif program not in _RUN_DESPITE_FAILURE:
                # `a && exit 0` and `a && echo ok` still depend on `a`.
                skip = "false" if program in _JUMPS else ":"
                text = f"if pw_result {chain}; then {text}; else {skip}; fi"
            texts.append(text)
        return f"{{ pw_chain {chain} && :; {' && '.join(texts)} && :; pw_result {chain} && :; }}"

    def _rewrite_or(self, operands: list[Operand], context: _Context) -> str:
        """Rewrite `left || right`."""
        *left, right = operands
        handler, steps_before = right.nodes[0], self._step_count
        exits = any(_program_or_type(node) == "exit" for node in descendants(handler))
        reports = exits or handler.type == "variable_assignment"
        first = self._rewrite_and_or(left, replace(context, tolerated=context.tolerated or not reports))
        if exits and self._step_count > steps_before:
            # `a || exit 1` means what `set -e` does, so the later steps still run.
            return f"{{ {first} || ( {self.text(right.start, right.end)} ) || pw_abort; }}"
        check = _STATUS_CHECK.fullmatch(self.text(left[0].start, left[-1].end))
        after_failure = self._step_count > steps_before or bool(check and not _means_failure(check))
        context = replace(context, required=False, after_failure=after_failure)
        return f"{{ {first} || {self._rewrite_operand(right, context)}; }}"

    def _rewrite_operand(self, operand: Operand, context: _Context) -> str:
        """Rewrite one command or pipeline, and register it if it is a step."""
        first, text = operand.nodes[0], self.text(operand.start, operand.end)
        alone = len(operand.nodes) == 1 and first.start_byte == operand.start
        if alone and first.type in _BLOCKS:
            return self.rewrite_block(first, context) + self.text(first.end_byte, operand.end)
        words = self._words(first)
        if alone and _program_or_type(first) in ("cd", "pushd", "popd"):
            self._change_folder(words[1:])
        may_defer_jump = alone and context.after_failure and not context.in_while
        if may_defer_jump and (jump := _deferred_jump(words, text)):
            self._jump_count += 1
            return jump
        runs = (node for node in operand.nodes if node.type == "command" or node.type in _BLOCKS)
        # A condition that nothing follows is a check, as in `test -z "$(gofmt -l .)"`.
        is_check = _program_or_type(first) in ("test", "[", "test_command") and operand.end == context.ends_at
        only_builtins = all(_program_or_type(node) in _NOT_STEPS | _JUMPS for node in runs)
        if (only_builtins and not is_check) or words == ["exec"]:
            return text
        ends_script = words[:1] == ["exec"] and text.startswith("exec")
        if ends_script:
            text, words = text.removeprefix("exec").lstrip(), words[1:]
        is_simple = alone and first.end_byte == operand.end
        step = ShellStep(text, words, self._folder, is_simple, context.required, context.tolerated)
        number, text = self._register(step)
        self._step_count += 1
        if context.required:
            self.required.append(number)
        end = "\n" if "<<" in text else ";"  # a here-document's last line must stand alone
        after = "; pw_exit" if ends_script else ""
        return f"{{ pw_begin {number} && :; {{ {text}{end} }} && :; pw_end && :{after}; }}"

    def _words(self, node: Node) -> list[str]:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        words = (self.text(part.start_byte, part.end_byte) for part in parts)
        return [re.sub(r"""^(['"])(.*)\1$""", r"\2", word) for word in words if node.type == "command"]

    def _change_folder(self, arguments: list[str]) -> None:
        known = self._folder and len(arguments) == 1 and re.fullmatch(r"[\w.][\w./@ -]*", arguments[0])
        self._folder = posixpath.normpath(f"{self._folder}/{arguments[0]}") if known else None


def split_operands(statement: Node) -> list[Operand]:
    """Split a statement at its operators by position, since the grammar binds pipes too loosely."""
    operands = []
    operator, start, end, nodes = "", statement.start_byte, statement.start_byte, list[Node]()
    for node in _flattened(statement):
        if node.type in ("&&", "||"):
            operands.append(Operand(operator, start, end, nodes))
            operator, start, nodes = node.type, -1, []
        elif node.type != "comment":
            if start < 0:
                start = node.start_byte
            end = node.end_byte
            is_trailing_redirect = bool(nodes) and node.type.endswith("redirect")
            if node.is_named and not is_trailing_redirect:
                nodes.append(node)
    return [*operands, Operand(operator, start, end, nodes)]


def _flattened(node: Node) -> Iterator[Node]:
    if node.type in _JOINED:
        for child in node.children:
            yield from _flattened(child)
    else:
        yield node


def descendants(node: Node) -> Iterator[Node]:
    """Yield a node and all the named nodes below it, in the order of the source."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def _program_or_type(node: Node) -> str:
    """Return a command's program, an empty string for an assignment, and the type of any other node."""
    if node.type == "command" and (name := node.child_by_field_name("name")):
        return (name.text or b"").decode(errors="replace")
    return "" if node.type.startswith(("variable_", "declaration_", "unset_")) else node.type


def _means_failure(check: re.Match[str]) -> bool:
    """Return whether a condition on an exit status holds after a failure."""
    return check[2] in ("-ne", "-gt", "!=")


def _deferred_jump(words: list[str], text: str) -> str | None:
    """Rewrite an `exit`, `return` or `break` that handles a failure, so that the later steps still run."""
    if words[:1] == ["exit"] and len(words) == 2 and text.startswith("exit"):
        return f"pw_leave{text.removeprefix('exit')}"
    return f"{{ pw_goes_on || {text}; }}" if words[:1] in (["return"], ["break"]) else None


def _is_condition(node: Node) -> bool:
    return _program_or_type(node) in ("test_command", "test", "[", "command", "type", "which", "hash")


def _separator(before: str) -> str:
    """Return what must stand between a subshell's last statement and one more."""
    return "" if re.search(r"(?:[;&]|(?<!\\)\n)\s*$", before) else ";"
