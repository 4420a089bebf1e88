"""What CI says of its failures."""

import asyncio
import re
from dataclasses import replace

from pullwright.agent.task_text import visible_text
from pullwright.masking.secrets import mask
from pullwright.text import clip
from worker.github.errors import Rejected
from worker.github.session import Session
from worker.jobs.agent.ci_failures import Failure

_MOST_JOBS = 3
_CHARACTERS = 12_000  # for all of them
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ?", re.M)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


async def failing_logs(session: Session, failed: list[Failure]) -> str:
    """CI other than Actions has no log that can be fetched, so what it told GitHub stands in for one."""
    reader, shown, logs = session.allowed(actions="read"), failed[:_MOST_JOBS], []
    for failure in shown:
        limit = _CHARACTERS // len(shown)
        told = await (
            _log(reader, failure.job, limit) if failure.job else asyncio.to_thread(_told, failure, limit)
        )
        logs.append(f"{failure.name}\n{told}")
    return "\n\n".join([*logs, *(f"{each.name}\n(This job failed too.)" for each in failed[_MOST_JOBS:20])])


def _told(failure: Failure, limit: int) -> str:
    return clip(mask(visible_text(failure.text)), limit) or "(It gives no details.)"


def telling_part(log: str, limit: int) -> str:
    """Up to the last error: what follows is the runner cleaning up."""
    if (last := log.rfind("##[error]")) >= 0 and (end := log.find("\n", last)) >= 0:
        log = log[:end]
    # Masked with room to spare, since a secret that was cut in two would no longer be found.
    text = mask(_COLOUR.sub("", _TIMESTAMP.sub("", log[-10 * limit :].replace("\r\n", "\n"))))
    if len(text) > limit:  # whole lines only: part of a private file's line would not be known for one
        text = text[-limit:].split("\n", 1)[-1]
    return text.strip()


async def _log(reader: Session, job: int, limit: int) -> str:
    """GitHub redirects to another host. The HTTP client does not take the token there."""
    url = f"/repos/{reader.name}/actions/jobs/{job}/logs"
    try:
        response = await replace(reader, tracked=False).response(url)
    except Rejected as error:
        return f"(Its log could not be read: GitHub answered {error.status}.)"
    return await asyncio.to_thread(lambda: telling_part(response.content.decode(errors="replace"), limit))
