"""Handles `/agent ask`, and replies in the threads of the App's findings."""

import re

from pullwright.review.history.state import TrackedFinding
from pullwright.review.questions import QuestionReply, ask
from worker.github.markers import finding_id_of, reply_marker
from worker.github.models import Comment
from worker.jobs.commands.context import CommandContext
from worker.jobs.review.inputs import PullInputs, fetch_issue_inputs, fetch_pull_inputs, load_model_options
from worker.messages import ReviewJob
from worker.render import commands as render
from worker.store.pulls import PullStore
from worker.store.repos import NoteStore, RepoNote
from worker.store.runs import Outcome

_MAX_EXTERNAL_ANSWERS = 3  # in one thread, for a pull request's author who has no write access
_MARKER_LINE = re.compile(r"\A<!-- pullwright:.*\s*")


async def answer_question(context: CommandContext) -> Outcome:
    job, github = context.job, context.github
    if not context.command.text:
        return await context.decline(render.ASK_NEEDS_QUESTION)
    if not context.job_context.model:
        return await context.decline(render.ASK_NEEDS_MODEL)
    comments = await github.review_comments(job.number) if job.thread else await github.comments(job.number)
    return await _answer(context, comments, await _finding_of_thread(context, comments))


async def answer_thread_reply(context: CommandContext) -> Outcome:
    """Answer a plain reply to a finding.

    The pull request's author gets a few answers even without write access. Only someone with write access
    can dismiss the finding or leave a note for later reviews.
    """
    job, github = context.job, context.github
    comments = await github.review_comments(job.number)
    tracked = await _finding_of_thread(context, comments)
    if not tracked:
        return Outcome("skipped", "The thread is not about a finding.")
    if await context.is_for_someone_else():
        return Outcome("skipped", "The reply is addressed to someone else.")
    if not await github.can_write(job.sender):
        if not await _may_answer_external(context, comments):
            return Outcome("skipped", f"{job.sender} does not have write access.")
        context.job_context.budget.count_as_external()
    if not context.job_context.model:
        return Outcome("skipped", render.ASK_NEEDS_MODEL)
    await context.accept_plain_comment()
    return await context.reply_on_failure(_answer(context, comments, tracked))


async def _may_answer_external(context: CommandContext, comments: list[Comment]) -> bool:
    job, github = context.job, context.github
    answers = await github.own_posts(
        [comment for comment in comments if comment.in_reply_to_id == job.thread]
    )
    if len(answers) >= _MAX_EXTERNAL_ANSWERS:
        return False
    return job.sender == (await github.pull(job.number)).user.login


async def _finding_of_thread(context: CommandContext, comments: list[Comment]) -> TrackedFinding | None:
    """Return the finding in whose thread the comment was written, if any."""
    job = context.job
    first = next((comment for comment in comments if comment.id == job.thread), None)
    if not first or not await context.github.is_own(first):
        return None
    record = await PullStore(context.run.redis, job.repo_id, job.number).load()
    findings = list(record.history.findings)
    if record.draft:  # its review can be on GitHub before it is in the history
        findings += record.draft.history.findings
    finding_id = finding_id_of(first.body)
    return next((tracked for tracked in findings if tracked.id == finding_id), None)


async def _answer(
    context: CommandContext, comments: list[Comment], tracked: TrackedFinding | None
) -> Outcome:
    """Post the model's answer. It is saved first, so that a retry does not ask the model again."""
    job, github, run = context.job, context.github, context.run
    if await github.find_marked(comments, reply_marker(job.comment_id)):
        return Outcome("skipped", "The comment has already been answered.")
    thread = [comment for comment in comments if job.thread and comment.is_in_thread(job.thread)]
    reply = await run.load("reply", QuestionReply)
    if not reply:
        inputs = await _fetch_inputs(context)
        if not inputs.loaded.config.review.enabled:
            return await context.decline(render.REVIEWS_DISABLED)
        reply = await _ask_model(context, inputs, thread, tracked)
        await run.save("reply", reply)

    if tracked and reply.dismisses and await github.can_write(job.sender):
        await _dismiss(context, tracked, reply.note, thread[0].html_url)
        await context.reply(render.answer(reply.text, reply.usage.tokens, dismissed=True, note=reply.note))
        return Outcome("succeeded", "Answered, and dismissed the finding.")
    await context.reply(render.answer(reply.text, reply.usage.tokens))
    return Outcome("succeeded", "Answered.")


async def _fetch_inputs(context: CommandContext) -> PullInputs:
    job = context.job
    if job.on_pull:
        return await fetch_pull_inputs(
            context.job_context, job.repo_id, await context.github.pull(job.number)
        )
    return await fetch_issue_inputs(context.job_context, job.repo_id, job.number)


async def _ask_model(
    context: CommandContext, inputs: PullInputs, thread: list[Comment], tracked: TrackedFinding | None
) -> QuestionReply:
    job_context = context.job_context
    assert job_context.model
    change = await inputs.load_change(job_context)
    earlier_comments = [
        (comment.user.login, _MARKER_LINE.sub("", comment.body))
        for comment in thread
        if comment.id < context.job.comment_id
    ]
    question = context.command.text
    if thread and not tracked:
        question = f"(On {thread[0].path}, line {thread[0].line or 'unknown'}.) {question}"
    return await ask(
        question,
        change,
        inputs.loaded.config,
        job_context.model,
        await load_model_options(job_context, inputs, change),
        thread=earlier_comments,
        finding=tracked.as_prior() if tracked else None,
    )


async def _dismiss(context: CommandContext, tracked: TrackedFinding, note: str | None, url: str) -> None:
    """Record that the finding is wrong, keep the note for later reviews, and queue an update of the check."""
    job, redis = context.job, context.run.redis
    await PullStore(redis, job.repo_id, job.number).add_rebuttal(tracked.id, job.sender)
    if note:
        await NoteStore(redis).add(
            RepoNote(
                id=f"{job.repo_id}-{job.comment_id}",
                repo=job.repo,
                repo_id=job.repo_id,
                text=note,
                path=tracked.finding.path,
                author=job.sender,
                url=url,
            )
        )
    await context.queue_job(ReviewJob(run_id=context.next_run_id, trigger="feedback", **job.target_fields()))
