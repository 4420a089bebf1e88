"""Writes the opening messages of the conversation with the model, and keeps it inside the context window."""

import asyncio
import json
import re

from pullwright.agent.context import AgentContext
from pullwright.agent.guardrails import describe_protected_paths
from pullwright.agent.state import AgentState
from pullwright.code.codebase import Codebase
from pullwright.code.context import task_context
from pullwright.code.snippets import list_paths, masked_hunk_lines
from pullwright.errors import PullwrightError
from pullwright.masking import MASK, mask
from pullwright.model.messages import AssistantMessage, Message, SystemMessage, UserMessage
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_private_change
from pullwright.prompts import render
from pullwright.sandbox.base import WORKSPACE, describe_services
from pullwright.sandbox.languages.base import Commands
from pullwright.sandbox.projects import WHOLE_REPO, Subproject
from pullwright.text import clip, encodable
from pullwright.verify.trials import Trial

_PROMPTS = "agent/engines/builtin/prompts"
_OPENING_LENGTH = 2  # the system prompt and the task, which compaction always keeps
_MAX_FAILING_TESTS_SHOWN = 20
_MAX_BRIEFING_TOKENS = 6000
# In JSON text: an escaped backslash, a whole surrogate pair, or half of one.
_JSON_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f]\w\w)")


async def opening_messages(context: AgentContext, baseline: Trial, max_steps: int) -> list[Message]:
    """Return the system prompt and the task. They never change afterwards, so a provider can cache them."""
    workspace = context.workspace
    system = render(
        f"{_PROMPTS}/system.md",
        workspace=WORKSPACE,
        protected=describe_protected_paths(workspace.config.agent),
        mask=MASK,
        steps=max_steps,
    )
    earlier_diff, briefing = await _pull_request_diff(context), await _briefing(context)
    task = await asyncio.to_thread(_render_task, context, baseline, earlier_diff, briefing)
    return [SystemMessage(text=system), UserMessage(text=await workspace.mask(task))]


def _render_task(context: AgentContext, baseline: Trial, earlier_diff: str, briefing: str) -> str:
    state, workspace = context.state, context.workspace
    task, pull = state.task, state.task.follow_up
    limit = context.model.input_budget  # a number of tokens; as characters, about a quarter of the window
    return render(
        f"{_PROMPTS}/task.md",
        task=clip(mask(f"{task.title}\n\n{task.body}".strip()), limit),
        comments=clip(mask("\n\n".join(task.comments)), limit // 2),
        follow_up=pull,
        pull=clip(mask(f"{pull.title}\n\n{pull.body}".strip()), limit // 8) if pull else "",
        log=clip(mask(pull.log), limit // 4) if pull else "",
        earlier_diff=earlier_diff,
        briefing=briefing,
        instructions=context.instructions,
        caveats=context.caveats,
        facts=clip("\n".join(f"- {fact}" for fact in state.facts), limit // 8),
        pull_template=clip(state.template, limit // 8),
        services=describe_services(workspace.config.agent.services),
        projects=clip(_describe_projects(workspace.projects), limit // 4),
        is_monorepo=len(workspace.projects) > 1,
        commands=workspace.environment.commands,
        test_advice=workspace.projects[0].test_advice or workspace.environment.detection.test_advice,
        baseline=baseline,
        failing=clip("\n".join(state.known_failures[:_MAX_FAILING_TESTS_SHOWN]), limit // 8),
    )


def _describe_projects(projects: list[Subproject]) -> str:
    if projects == [WHOLE_REPO]:
        return ""
    lines = []
    for project in projects:
        commands = (project.commands or Commands()).model_dump(exclude={"setup"}, exclude_none=True)
        listed = "".join(f" {name.title()}: `{command}`." for name, command in commands.items())
        advice = project.test_advice if "test" in commands else "No tests."
        lines.append(f"- {project.name}:{listed} {advice}")
    return "\n".join(lines)


async def _briefing(context: AgentContext) -> str:
    """Return the code that the task is most likely about or, if the index fails, a list of the files."""
    task, workspace = context.state.task, context.workspace
    code = Codebase.at(context.index, workspace.repo, workspace.base, workspace.config)
    log_tail = task.follow_up.log[-4000:] if task.follow_up else ""
    query = "\n\n".join([task.title, task.body, *task.comments, log_tail])
    tokens = min(_MAX_BRIEFING_TOKENS, context.model.input_budget // 8)
    try:
        return await task_context(code, mask(query), tokens)
    except PullwrightError as error:
        files = await asyncio.to_thread(workspace.visible_files)
        return f"The code index failed: {error}\n{list_paths(files, context.result_limit // 4)}"


async def _pull_request_diff(context: AgentContext) -> str:
    """Return what the pull request of a follow-up task has changed so far."""
    workspace, pull = context.workspace, context.state.task.follow_up
    if not pull:
        return ""
    start = (
        await workspace.repo.merge_base(pull.merge.head, pull.merge.tip) if pull.merge else pull.merge_base
    )
    await workspace.secrets.collect(start)  # the removed lines come from there
    lines = []
    for file in await workspace.repo.diff(start, context.state.head):
        if not is_private_change(file, workspace.config):
            lines.append(f"{file.status}: {file.path}")
            for hunk in file.hunks:
                lines += ["@@", *masked_hunk_lines(hunk)]
    return clip("\n".join(lines), context.result_limit // 2)


def count_tokens(messages: list[Message]) -> int:
    """Estimate how many tokens the messages take."""
    return sum(estimate_tokens(message.model_dump_json(exclude={"echo"})) for message in messages)


def compact(state: AgentState, tokens: int, changed: list[str], *, keep_newest: bool = True) -> bool:
    """Replace the oldest replies with a recap until about `tokens` are left. Return False if none can go.

    A reply is dropped together with its tool results, as servers reject one without the other.
    """
    messages = state.messages
    replies = [index for index, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    cut_points = replies[1:]
    if replies and not keep_newest:
        cut_points.append(len(messages))
    if not cut_points:
        return False
    tokens_left, first_kept = count_tokens(messages), _OPENING_LENGTH
    for cut in cut_points:
        tokens_left -= count_tokens(messages[first_kept:cut])
        first_kept = cut
        if tokens_left <= tokens:
            break
    kept = messages[first_kept:]
    delivered = [guidance.text for guidance in state.guidance if guidance.heard]
    recap = render(
        f"{_PROMPTS}/recap.md",
        guidance=[text for text in delivered if UserMessage(text=text) not in kept],
        plan=state.plan,
        replan=state.replan,
        attempts=state.attempts,
        changed=changed,
    )
    state.messages = [*messages[:_OPENING_LENGTH], UserMessage(text=mask(encodable(recap))), *kept]
    return True


def sanitize_reply(reply: AssistantMessage) -> AssistantMessage:
    """Replace each lone surrogate, raw or escaped, since it could be neither saved nor sent back."""
    text = json.dumps(reply.model_dump(), ensure_ascii=False)
    sanitized = AssistantMessage.model_validate(json.loads(encodable(text)))
    for call in sanitized.calls:
        call.arguments = _JSON_ESCAPE.sub(lambda found: "?" if found["half"] else found[0], call.arguments)
    return sanitized
