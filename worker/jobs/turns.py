"""Where a job asks for its slot, and how GitHub shows that it must wait. Each may raise Postpone."""

from collections.abc import Awaitable, Callable

from pydantic import BaseModel

from pullwright import markdown_escape
from worker.github.models import CheckRun
from worker.jobs.context import JobContext
from worker.render.markdown import paragraphs, safe_line, small_print


class _Waited(BaseModel):
    pass


async def take_review_turn(context: JobContext, check: CheckRun) -> None:
    async def show(title: str, summary: str) -> None:
        output = {"title": title, "summary": summary}
        await context.github.session.send_idempotent("PATCH", f"check-runs/{check.id}", {"output": output})

    async def say(why: str) -> None:
        await context.run.save("waited", _Waited())
        await show("Waiting for its turn", safe_line(why))

    await context.turn.take(say)
    if await context.run.load("waited", _Waited):
        await show("Reviewing", "Its turn has come.")


async def take_quiet_turn(context: JobContext) -> None:
    """For a review that has no check in progress to say it on."""

    async def say(why: str) -> None:
        pass

    await context.turn.take(say)


async def take_agent_turn(context: JobContext, show: Callable[[str], Awaitable[None]]) -> None:
    """Raises LimitReached, before any sandbox is set up, if the repository's day is used up."""
    footer = small_print(f"run {markdown_escape.code(context.run.id)}")
    await context.turn.take(lambda why: show(paragraphs(f"**Queued.** {safe_line(why)}", footer)))
    await context.allowance.admit()
