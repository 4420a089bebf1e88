"""Finds a repository's name and installation.

A job knows the repository's id, but a rename or a transfer can change the rest while the job runs. A request
to our own API has only the name, since no webhook came with it.
"""

from typing import Any

from pydantic import BaseModel

from worker.github.auth import GitHubApp, TokenScope
from worker.github.errors import GitHubError, RepoMoved, RequestRejected
from worker.github.models import Issue, RepoLocation
from worker.github.transport import Transport, open_transport, with_retries

NO_ACCESS_STATUSES = (404, 422)  # how GitHub refuses a token for a repository outside the installation


class NotInstalled(GitHubError):
    """The App is not installed on the repository, or there is no such repository. GitHub hides which."""


class LocatedIssue(BaseModel):
    installation_id: int
    repo_id: int
    repo: str
    issue: Issue | None  # None if there is no such issue, or it is a pull request


async def find_repo(app: GitHubApp, installation_id: int, repo_id: int) -> RepoLocation | None:
    """Return where the repository is now, or None if the App cannot reach it.

    `installation_id` is the installation that had it last.
    """
    if location := await _find_in_installation(app, installation_id, repo_id):
        return location
    try:
        # This is where /repos/OWNER/NAME/installation redirects to after a rename.
        installation = await app.request("GET", f"/repositories/{repo_id}/installation")
    except RequestRejected as error:
        if error.status == 404:
            return None
        raise
    return await _find_in_installation(app, installation["id"], repo_id)


async def raise_if_moved(app: GitHubApp, scope: TokenScope, name: str) -> None:
    """Raise RepoMoved unless the repository still has this name and installation."""
    location = await find_repo(app, scope.installation_id, scope.repo_id)
    if not location:
        raise RepoMoved(None)
    if location.installation_id != scope.installation_id or location.repo.lower() != name.lower():
        raise RepoMoved(location)


async def _find_in_installation(app: GitHubApp, installation_id: int, repo_id: int) -> RepoLocation | None:
    try:
        token = await app.create_token(TokenScope(installation_id, repo_id, (("metadata", "read"),)))
    except RequestRejected as error:
        if error.status in NO_ACCESS_STATUSES:
            return None
        raise
    return RepoLocation(installation_id=installation_id, repo=token.repositories[0].full_name)


async def locate_issue(api_url: str, app_id: str, key: str, repo: str, number: int) -> LocatedIssue:
    """Find a repository by its name, and read one of its issues. Raise NotInstalled if the App cannot."""
    async with open_transport(api_url) as transport:
        app = GitHubApp(transport, app_id, key)
        try:
            installation = await app.request("GET", f"/repos/{repo}/installation")
            if installation.get("suspended_at"):
                raise NotInstalled(f"The App's installation on {repo} is suspended.")
            limits = {"repositories": [repo.partition("/")[2]], "permissions": {"issues": "read"}}
            path = f"/app/installations/{installation['id']}/access_tokens"
            grant = await app.request("POST", path, limits)
        except RequestRejected as error:
            if error.status not in NO_ACCESS_STATUSES:
                raise
            raise NotInstalled(f"The App is not installed on {repo}, or may not read its issues.") from None
        (repository,) = grant["repositories"]
        return LocatedIssue(
            installation_id=installation["id"],
            repo_id=repository["id"],
            repo=repository["full_name"],
            issue=await _read_issue(transport, grant["token"], repository["full_name"], number),
        )


async def _read_issue(transport: Transport, token: str, repo: str, number: int) -> Any:
    path = f"/repos/{repo}/issues/{number}"
    try:
        issue = (await with_retries(lambda: transport.send("GET", path, token))).json()
    except RequestRejected as error:
        if error.status in (404, 410):
            return None
        raise
    was_transferred = not issue["url"].endswith(path)  # GitHub redirected us to another repository
    return None if was_transferred or "pull_request" in issue else issue
