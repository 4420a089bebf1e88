"""All that is said in reply to a command."""

from collections.abc import Iterable

from pullwright import markdown_escape
from worker.github.layout import paragraphs, phrase, prose, small

CLOSED = "The pull request is closed. Reopen it to have it reviewed."
SWITCHED_OFF = "Reviews are switched off in the repository's config."
NO_QUESTION = "Write the question after the command, as in `/agent ask Why is the lock needed?`"
NO_MODEL = "Questions need a model, and none is configured."


def help_text(commands: Iterable[tuple[str, str]], unknown: str | None = None) -> str:
    """Takes each command's usage and what it does."""
    rows = [f"| `/agent {usage}` | {does} |" for usage, does in [*commands, ("help", "Show this list")]]
    return paragraphs(
        f"There is no command {markdown_escape.code(unknown[:60])}." if unknown else "",
        "\n".join(["| Command | Does |", "| --- | --- |", *rows]),
        "A command starts a line, outside quotes and code, and needs write access. "
        "To discuss a finding, reply in its thread.",
    )


def no_access(login: str) -> str:
    return (
        f"Commands need write access to this repository, which {markdown_escape.code(login)} does not have."
    )


def needs_pull(name: str) -> str:
    return f"`/agent {name}` works only on a pull request."


def failed(cause: str) -> str:
    return paragraphs(f"**That did not work.** {phrase(cause, 1000)}", "To try again, write a new comment.")


def answer(text: str, tokens: int, *, dismissed: bool = False, note: str | None = None) -> str:
    return paragraphs(
        prose(text, 6000),
        "**Dismissed.** This finding will not come back on this pull request." if dismissed else "",
        f"**Noted for later reviews:** {phrase(note)}" if note else "",
        small(f"{tokens:,} tokens"),
    )
