"""Plays a scene on the simulator, waits for the App, and collects what it posted."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from app.demo.installation import installed_app
from app.demo.scene import Scene
from app.simulator.errors import SimulatorError
from app.simulator.github import Simulator
from app.simulator.repos import Repo
from pullwright.errors import PullwrightError
from pullwright.settings import Settings
from worker.jobs.agent.record import AgentRecord
from worker.queue.connection import connect
from worker.runs.record import Run
from worker.runs.store import RunStore

_PERSON = "maintainer"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Performance:
    posted: dict[str, Any]  # in the shape of GitHub's request bodies
    runs: list[Run]
    unsolved: bool  # the agent had its chance, and did not solve the issue


def play(scene: Scene, settings: Settings, folder: Path, tell: Callable[[str], None]) -> Performance:
    with installed_app(settings, folder) as (github, stack):
        try:
            repo = github.create_repo("demo/project", scene.source, rev=scene.base)
            repo.grant(_PERSON, "write")
            tell(f"Opening a pull request: {scene.title}")
            repo.open_pull(scene.source, scene.head, title=scene.title, body=scene.body, author=_PERSON)
        except SimulatorError as error:
            raise PullwrightError(f"The simulator cannot hold this change: {error}") from None
        runs = [asyncio.run(_follow_newest(stack.redis_url, tell))]
        unsolved = False
        if scene.issue and settings.model_settings():
            tell(f"Labelling an issue `agent`: {scene.issue[0]}")
            repo.open_issue(*scene.issue, author=_PERSON).label("agent")
            github.webhook_url = None  # the demo ends with the App's own pull request
            runs.append(asyncio.run(_follow_newest(stack.redis_url, tell)))
            unsolved = asyncio.run(_unsolved(stack.redis_url, runs[-1]))
        return Performance(_posted(github, repo), runs, unsolved)


async def _unsolved(redis_url: str, run: Run) -> bool:
    async with connect(redis_url) as redis:
        report = (await AgentRecord.load(RunStore(redis).log(run.id))).report
    return bool(report and report.status == "failed" and not report.cut_short)


async def _follow_newest(redis_url: str, tell: Callable[[str], None]) -> Run:
    async with connect(redis_url) as redis:
        store = RunStore(redis)
        told = 0
        while runs := await store.recent(1):
            for step in (await store.steps(runs[0].id))[told:]:
                tell(f"  {step.name:<10} {step.detail}")
                told += 1
            if runs[0].finished:
                return runs[0]
            await asyncio.sleep(_POLL_SECONDS)
    raise PullwrightError("The receiver did not accept the simulator's webhook.")


def _posted(github: Simulator, repo: Repo) -> dict[str, Any]:
    def created(endpoint: str) -> list[Any]:
        posts = (sent for sent in github.requests if sent.method == "POST" and sent.path.endswith(endpoint))
        return [post.request for post in posts if post.status < 300]

    return {
        "reviews": created("/reviews"),
        "check_runs": [asdict(check) for check in repo.check_runs],
        "pull_requests": created("/pulls"),
        "issue_comments": [{"body": comment.body} for issue in repo.issues for comment in issue.comments],
        "api_requests": len(github.requests),
        "rejected_requests": sum(request.status >= 400 for request in github.requests),
    }
