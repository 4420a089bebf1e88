"""What is said of a follow-up, mostly why a pull request gets none."""

from collections.abc import Iterable, Mapping

from pullwright import markdown_escape
from worker.github.layout import bullets, paragraphs

CLOSED = "**Not started.** The pull request is closed."
FORK = (
    "**Not started.** This branch is in a fork, and the App cannot push there or open a pull request into "
    "it. Put the commits on a branch of this repository, open a pull request from that, and ask again there."
)
NOTHING_NAMED = (
    "**Not started.** Say what to change, as in `/agent fix Handle an empty list`. "
    "On its own, `/agent fix` works in a review thread, or when CI has failed."
)
NO_SQUASH = (
    ". Merge this with a merge commit: after a squash or a rebase, git would not know that the base is in."
)
NO_EARLIER = "**Not started.** The agent has done nothing here that it could try again. Use `/agent fix ...`."


def up_to_date(base: str) -> str:
    return f"**Up to date.** This branch already has all of {markdown_escape.code(base)}."


def hard_conflicts(base: str, reasons: Mapping[str, str]) -> str:
    return paragraphs(
        f"**Not updated.** A person must merge {markdown_escape.code(base)}, since the agent does not "
        "resolve conflicts in these files:",
        bullets(f"{markdown_escape.code(path)} ({reason})" for path, reason in sorted(reasons.items())),
    )


def left_alone(base: str, names: Iterable[str]) -> str:
    return paragraphs(
        f"**Left alone.** These fail on {markdown_escape.code(base)} too, at its tip or where this branch left it:",
        bullets(markdown_escape.code(name[:200]) for name in names),
        "Once the base is mended, `/agent update` merges it. `/agent fix` has the agent try all the same.",
    )


def out_of_tries(tries: int) -> str:
    return (
        f"**CI is still red after {tries} tries,** so the agent will not try again by itself. "
        "`/agent fix` makes it read the log again; a hint after the command helps."
    )
