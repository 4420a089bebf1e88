"""The first two messages of a run. They never change after that, so a provider can cache them.

Keeps the conversation inside the model's window.
"""

import asyncio
import json
import re

from pullwright.agent.engines.builtin.tools.base import AgentContext, visible_files
from pullwright.agent.guardrails import protected_paths
from pullwright.agent.state import AgentState
from pullwright.code.codebase import Codebase
from pullwright.code.context import task_context
from pullwright.code.snippets import list_paths, masked_hunk_lines
from pullwright.errors import PullwrightError
from pullwright.masking.secrets import MASK, mask
from pullwright.model.messages import AssistantMessage, Message, SystemMessage, UserMessage
from pullwright.model.tokens import estimate_tokens
from pullwright.privacy import is_private_change
from pullwright.prompts import render
from pullwright.sandbox.backends.services import describe_services
from pullwright.sandbox.base import WORKSPACE
from pullwright.sandbox.languages.base import Commands
from pullwright.sandbox.projects.model import WHOLE_REPO, Subproject
from pullwright.text import clip, encodable
from pullwright.verify.trials import Trial

_MOST_NAMES = 20
_BRIEFING_TOKENS = 6000


async def opening(context: AgentContext, baseline: Trial, steps: int) -> list[Message]:
    state, workspace = context.state, context.workspace
    task, room = state.task, context.model.input_budget  # in characters, about a quarter of the window
    rules = render(
        "agent/engines/builtin/prompts/system.md",
        workspace=WORKSPACE,
        protected=protected_paths(workspace.config.agent),
        mask=MASK,
        steps=steps,
    )
    values = {
        "follow_up": task.follow_up,
        "earlier_diff": await _earlier_diff(context),
        "briefing": await _briefing(context),
        "instructions": context.instructions,
        "commands": workspace.environment.commands,
        "caveats": context.caveats,
        "test_advice": workspace.projects[0].test_advice or workspace.environment.detection.test_advice,
        "projects": clip(_projects(workspace.projects), room // 4),
        "several": len(workspace.projects) > 1,
        "services": describe_services(workspace.config.agent.services),
        "baseline": baseline,
        "failing": clip("\n".join(state.known_failures[:_MOST_NAMES]), room // 8),
        "facts": clip("\n".join(f"- {fact}" for fact in state.facts), room // 8),
        "pull_template": clip(state.template, room // 8),
    }

    def request() -> str:
        pull = task.follow_up
        return render(
            "agent/engines/builtin/prompts/task.md",
            task=clip(mask(f"{task.title}\n\n{task.body}".strip()), room),
            comments=clip(mask("\n\n".join(task.comments)), room // 2),
            pull=clip(mask(f"{pull.title}\n\n{pull.body}".strip()), room // 8) if pull else "",
            log=clip(mask(pull.log), room // 4) if pull else "",
            **values,
        )

    return [
        SystemMessage(text=rules),
        UserMessage(text=await workspace.mask(await asyncio.to_thread(request))),
    ]


def _projects(projects: list[Subproject]) -> str:
    rows = []
    for project in projects if projects != [WHOLE_REPO] else []:
        commands = (project.commands or Commands()).model_dump(exclude={"setup"}, exclude_none=True)
        listed = "".join(f" {name.title()}: `{command}`." for name, command in commands.items())
        rows.append(f"- {project.name}:{listed} {project.test_advice if 'test' in commands else 'No tests.'}")
    return "\n".join(rows)


async def _briefing(context: AgentContext) -> str:
    """The code that the task is most likely about. Without an index, the files' names."""
    task, workspace = context.state.task, context.workspace
    code = Codebase.at(context.index, workspace.repo, workspace.base, workspace.config)
    text = "\n\n".join(
        [task.title, task.body, *task.comments, task.follow_up.log[-4000:] if task.follow_up else ""]
    )
    try:
        return await task_context(code, mask(text), min(_BRIEFING_TOKENS, context.model.input_budget // 8))
    except PullwrightError as error:
        files = await asyncio.to_thread(visible_files, workspace)
        return f"The code index failed: {error}\n{list_paths(files, context.result_limit // 4)}"


async def _earlier_diff(context: AgentContext) -> str:
    """What the pull request that is followed up has changed so far."""
    workspace, pull = context.workspace, context.state.task.follow_up
    if not pull:
        return ""
    start, end = pull.merge_base, context.state.head
    if pull.merge:
        start = await workspace.repo.merge_base(pull.merge.head, pull.merge.tip)
    await workspace.secrets.collect(start)  # the removed lines come from there
    rows = []
    for file in await workspace.repo.diff(start, end):
        if not is_private_change(file, workspace.config):
            rows.append(f"{file.status}: {file.path}")
            for hunk in file.hunks:
                rows += ["@@", *masked_hunk_lines(hunk)]
    return clip("\n".join(rows), context.result_limit // 2)


_OPENING = 2  # the instructions and the task, which always stay
_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>\\ud[89a-f]\w\w)")


def size(messages: list[Message]) -> int:
    return sum(estimate_tokens(message.model_dump_json(exclude={"echo"})) for message in messages)


def shorten(state: AgentState, tokens: int, changed: list[str], *, keep_newest: bool = True) -> bool:
    """Drop the oldest steps until about `tokens` are left. False if there is none to drop.

    A reply goes together with its results, as servers reject one without the other.
    """
    messages = state.messages
    starts = [index for index, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    starts = starts[1:] if keep_newest or not starts else [*starts[1:], len(messages)]
    if not starts:
        return False
    left = size(messages)
    first = _OPENING
    for start in starts:
        left -= size(messages[first:start])
        first = start
        if left <= tokens:
            break
    kept = messages[first:]
    guidance = [
        said.text for said in state.guidance if said.heard and UserMessage(text=said.text) not in kept
    ]
    values = {"plan": state.plan, "replan": state.replan, "attempts": state.attempts}
    recap = render("agent/engines/builtin/prompts/recap.md", guidance=guidance, changed=changed, **values)
    state.messages = [*messages[:_OPENING], UserMessage(text=mask(encodable(recap))), *kept]
    return True


def storable(reply: AssistantMessage) -> AssistantMessage:
    """Half a surrogate pair, raw or escaped, could be neither saved nor sent back."""
    text = json.dumps(reply.model_dump(), ensure_ascii=False)
    stored = AssistantMessage.model_validate(json.loads(encodable(text)))
    for call in stored.calls:
        call.arguments = _ESCAPE.sub(lambda found: "?" if found["half"] else found[0], call.arguments)
    return stored
