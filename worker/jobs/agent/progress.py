"""Follows a running agent: checkpoints its state, applies people's messages, and shows its progress."""

import asyncio
import time

from pullwright.agent.approval import CommandNotApplicable
from pullwright.agent.report import readable_patch
from pullwright.agent.state import AgentState
from worker.base.disk import DiskFull, has_free_space
from worker.github.client import RepoClient
from worker.github.errors import GitHubError, RateLimited, RequestRejected
from worker.github.markers import marker, reply_marker, with_markers
from worker.jobs.context import JobContext
from worker.render import agent as render
from worker.store.agent import InboxMessage, read_inbox
from worker.store.agent_record import AgentRecord
from worker.store.run_context import RunContext, save_details


class StatusComment:
    """The comment that a run keeps editing to show its status. After each wait, the run starts a new one."""

    def __init__(self, github: RepoClient, number: int, run: RunContext, record: AgentRecord) -> None:
        self._github = github
        self._number = number
        self._run = run
        self._record = record
        self._comment_ids: dict[str, int] = {}  # by marker
        self._shown_body = ""
        self._rate_limited_until = 0.0

    async def show_progress(self, text: str) -> None:
        """Show the text if GitHub allows it. Progress is not worth stopping the work for."""
        if time.monotonic() < self._rate_limited_until:
            return
        try:
            await self._show(text)
        except GitHubError as error:
            if isinstance(error, RateLimited):
                self._rate_limited_until = time.monotonic() + error.seconds
            await self._run.add_step("status comment", str(error))

    async def show_result(self, text: str) -> None:
        """Show the text. Transient errors are raised, so that the job is retried."""
        seconds_left = self._rate_limited_until - time.monotonic()
        if seconds_left > 0:
            raise RateLimited(seconds_left)
        try:
            await self._show(text)
        except RequestRejected as error:  # on a locked issue, say; the run's result is the same
            await self._run.add_step("status comment", str(error))

    async def _show(self, text: str) -> None:
        status_marker = marker("status", f"{self._run.id}:{self._record.part}")
        body = with_markers(text, status_marker)
        if status_marker not in self._comment_ids:
            await self._post(status_marker, text)
        if body == self._shown_body:
            return
        try:
            await self._github.edit_comment(self._comment_ids[status_marker], body)
        except RequestRejected as error:
            if error.status != 404:
                raise
            await self._post(status_marker, text)  # someone deleted it
        self._shown_body = body

    async def _post(self, status_marker: str, text: str) -> None:
        comment = await self._github.post_comment(self._number, status_marker, text)
        self._comment_ids[status_marker] = comment.id
        self._shown_body = comment.body


class RunObserver:
    """The engine's observer. The engine calls `save` after every step, and `log` for every event."""

    def __init__(self, context: JobContext, number: int, record: AgentRecord, status: StatusComment) -> None:
        self._context = context
        self._run = context.run
        self._number = number
        self._record = record
        self._status = status
        self._on_dashboard: dict[str, object] = {}

    async def save(self, state: AgentState) -> None:
        """Checkpoint the state, apply new messages from the inbox, and show the progress."""
        # A step that ran on a full disk is not saved, since the disk may have caused its result.
        if not has_free_space(self._context.settings.data_dir):
            raise DiskFull
        self._record.state = state
        await self._record.save(self._run)
        # The inbox is read after the save. Whoever leaves a message and wakes the run relies on that order.
        while message := await self._next_message():
            await self._apply_message(message, state)
            await self._record.save(self._run)
        await self._update_dashboard(state)
        if not state.ending or state.ending.status == "solved":
            await self._status.show_progress(render.progress_status(state, self._run.id, self._record.remark))

    async def log(self, name: str, detail: str, more: str = "") -> None:
        await self._run.add_step(name, f"{detail}\n{more}" if more else detail)

    async def _next_message(self) -> InboxMessage | None:
        messages = await read_inbox(self._run)
        return next((message for message in messages if message.comment_id not in self._record.taken), None)

    async def _apply_message(self, message: InboxMessage, state: AgentState) -> None:
        record, wait = self._record, state.wait
        is_approval = message.kind == "approve"
        if is_approval and wait and wait.kind == "diff" and wait.hash == message.hash:
            record.note_approval(state)
        try:
            message.apply(state)
        except CommandNotApplicable as error:  # it was valid when it was sent, but another message came first
            await self._context.github.post_comment(
                self._number, reply_marker(message.comment_id), str(error)
            )
        else:
            await self._run.add_step(message.kind, f"by {message.sender}")
            record.remark = render.resume_note(wait, message.sender, approved=is_approval)
            if wait:
                record.part += 1
        record.taken.append(message.comment_id)

    async def _update_dashboard(self, state: AgentState) -> None:
        """Give the dashboard the title, plan, diff and tests. Only the parts that changed are written."""
        follow_up = state.task.follow_up
        parts: dict[str, object] = state.model_dump(include={"plan", "risk", "verification"})
        parts["title"] = follow_up.title if follow_up else state.task.title
        parts["diff"] = state.patch
        shown = self._on_dashboard
        changed = {name: part for name, part in parts.items() if name not in shown or part != shown[name]}
        if "diff" in changed:
            changed["diff"] = await asyncio.to_thread(readable_patch, state.patch) or None
        if changed:
            await save_details(self._run, **changed)
        self._on_dashboard = parts
