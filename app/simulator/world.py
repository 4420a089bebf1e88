"""All the state of one simulated GitHub, and how the App is registered and installed on it."""

import re
import secrets
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from app.simulator.auth import SimApp, allows
from app.simulator.base import BaseWorld, Json, app_json, repo_json, user_json
from app.simulator.errors import ErrorResponse, not_found
from app.simulator.repos import SimRepo

_CODE_SECONDS = 3600
_PERMISSION_OF_EVENT = {
    "check_run": "checks",
    "check_suite": "checks",
    "issue_comment": "issues",
    "issues": "issues",
    "merge_group": "merge_queues",
    "pull_request": "pull_requests",
    "pull_request_review": "pull_requests",
    "pull_request_review_comment": "pull_requests",
    "pull_request_review_thread": "pull_requests",
    "push": "contents",
    "status": "statuses",
    "workflow_run": "actions",
}
_URL = r"^https?://\S+$"


class _Hook(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    url: str = Field(pattern=_URL)
    active: bool = True


class SubmittedManifest(BaseModel):
    """An App manifest, as GitHub accepts it from a browser."""

    model_config = ConfigDict(strict=True, extra="forbid")

    url: str = Field(pattern=_URL)
    name: str = ""
    description: str = ""
    hook_attributes: _Hook
    redirect_url: str = Field(pattern=_URL)
    callback_urls: list[str] = Field([], max_length=10)
    setup_url: str | None = Field(None, pattern=_URL)
    setup_on_update: bool = False
    request_oauth_on_install: bool = False
    public: bool = False
    default_events: list[str] = []
    default_permissions: dict[str, Literal["read", "write", "admin"]] = {}


class World(BaseWorld):
    """One simulated GitHub: its shared state and its repositories. Hold `lock` to change anything in it."""

    def __init__(self, url: str, app: SimApp) -> None:
        super().__init__(url, app)
        # GitHub ignores case in names, so these two are keyed in lower case.
        self.repos: dict[str, SimRepo] = {}
        self._former_names: dict[str, SimRepo] = {}  # each redirects, until another repository takes it
        self._code_expiries: dict[str, int] = {}  # for the codes of the manifest flow

    def moved_from(self, name: str) -> SimRepo | None:
        """Return the repository that this former name redirects to, if there is one."""
        return None if name.lower() in self.repos else self._former_names.get(name.lower())

    def register(self, manifest: SubmittedManifest, name: str, owner: str) -> str:
        """Register the App, without installing it. Return the code that fetches its credentials."""
        app, slug = self.app, re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        if app.registered:
            raise ErrorResponse(422, "The simulator holds one App, and has it already")
        if not slug:
            raise ErrorResponse(422, "Name can't be blank")
        app.registered, app.name, app.slug, app.owner = True, name, slug, owner
        app.public, app.setup_url = manifest.public, manifest.setup_url
        app.permissions = {"metadata": "read", **manifest.default_permissions}
        app.events = manifest.default_events
        self.account(app.login)
        hook = manifest.hook_attributes
        self.webhooks.url = hook.url if hook.active else None
        # As on GitHub, the ping comes before the App can know its secret.
        self.webhooks.send("ping", {"zen": "Keep it simple.", "hook_id": 1, "hook": {"app_id": app.id}})
        code = secrets.token_hex(20)
        self._code_expiries[code] = self.clock.seconds() + _CODE_SECONDS
        return code

    def exchange_code(self, code: str) -> Json:
        """Return the App with its credentials. A code works once, within an hour."""
        if self._code_expiries.pop(code, 0) <= self.clock.seconds():
            raise not_found()
        credentials = {"client_secret": secrets.token_hex(20), "webhook_secret": self.webhooks.secret}
        return {**app_json(self), **credentials, "pem": self.app.pem}

    def install(self, owner: str, by: str, names: Sequence[str] | None = None) -> int:
        """Install the App on the named repositories, or all of the account's. Return the installation's id.

        If the account has an installation already, the repositories are added to it.
        """
        app = self.app
        may_install = app.public or owner.lower() == app.owner.lower()
        if not (app.registered and may_install):
            raise ErrorResponse(404, f"{app.name} is a private GitHub App")
        with self.acting_as(by):
            is_new = owner.lower() not in self.installations
            installation = self.ensure_installation(owner)
            added = [repo for repo in self.repos_without_app(owner) if names is None or repo.name in names]
            for repo in added:
                repo.installation_id = installation
            listed = list(map(_brief_repo_json, added))
            if is_new:
                self._send_event(owner, "installation", "created", by, repositories=listed)
            elif added:
                changes = {"repositories_added": listed, "repositories_removed": []}
                self._send_event(owner, "installation_repositories", "added", by, **changes)
        return installation

    def uninstall(self, owner: str, by: str) -> None:
        with self.acting_as(by):
            installation = self.installations[owner.lower()]
            repos = [repo for repo in self.repos.values() if repo.installation_id == installation]
            listed = list(map(_brief_repo_json, repos))
            self._send_event(owner, "installation", "deleted", by, repositories=listed)
            del self.installations[owner.lower()]
            for repo in repos:
                repo.installation_id = 0

    def remove_from_installation(self, repo: SimRepo, by: str) -> None:
        with self.acting_as(by):
            repo.installation_id = 0
            self._send_removal(repo, repo.owner, by)

    def rename(self, repo: SimRepo, full_name: str, by: str) -> None:
        """Rename a repository. A new owner makes it a transfer, into that owner's installation if any."""
        with self.acting_as(by):
            old_name, old_owner, was_installed = repo.full_name, repo.owner, repo.installation_id
            del self.repos[old_name.lower()]
            self._former_names[old_name.lower()] = self.repos[full_name.lower()] = repo
            repo.owner, repo.name = full_name.split("/")
            self.account(repo.owner, "Organization")
            self.tokens.follow_rename(old_name, full_name)
            if repo.owner != old_owner:
                repo.installation_id = self.installations.get(repo.owner.lower(), 0)
                if was_installed:
                    self._send_removal(repo, old_owner, by)

    def repos_without_app(self, owner: str) -> list[SimRepo]:
        owned = (repo for repo in self.repos.values() if repo.owner.lower() == owner.lower())
        return [repo for repo in owned if not repo.installation_id]

    def _send_removal(self, repo: SimRepo, owner: str, by: str) -> None:
        changes = {"repositories_added": [], "repositories_removed": [_brief_repo_json(repo)]}
        self._send_event(owner, "installation_repositories", "removed", by, **changes)

    def _send_event(self, owner: str, event: str, action: str, by: str, /, **details: object) -> None:
        """Send an event about an installation. Every App gets these, without subscribing."""
        context = {"installation": installation_json(self, owner), "sender": user_json(self, by)}
        self.webhooks.send(event, {"action": action, **details, **context})


def read_manifest(text: str) -> SubmittedManifest:
    """Parse and validate a manifest, or raise GitHub's 422."""
    try:
        manifest = SubmittedManifest.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]
        raise _invalid_manifest(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    events = manifest.default_events
    if unknown := [event for event in events if event not in _PERMISSION_OF_EVENT]:
        raise _invalid_manifest(f"Default events unsupported: {', '.join(unknown)}")
    granted = manifest.default_permissions
    if denied := [event for event in events if not allows(granted, _PERMISSION_OF_EVENT[event], "read")]:
        raise _invalid_manifest(f"Default events are not supported by permissions: {', '.join(denied)}")
    return manifest


def _invalid_manifest(detail: str) -> ErrorResponse:
    return ErrorResponse(422, "Invalid GitHub App configuration", detail)


def installation_json(world: World, owner: str) -> Json:
    number, account = world.installations[owner.lower()], world.account(owner)
    settings = f"organizations/{account.login}/settings" if account.type == "Organization" else "settings"
    suspended = number in world.suspended
    return {
        "id": number,
        "account": user_json(world, owner),
        "app_id": world.app.id,
        "app_slug": world.app.slug,
        "target_id": account.id,
        "target_type": account.type,
        "repository_selection": "selected",
        "permissions": world.permissions_of(number),
        "events": world.app.events,
        "access_tokens_url": f"{world.api_url}/app/installations/{number}/access_tokens",
        "repositories_url": f"{world.api_url}/installation/repositories",
        "html_url": f"{world.url}/{settings}/installations/{number}",
        "single_file_name": None,
        "suspended_at": world.started_at if suspended else None,
        "suspended_by": user_json(world, "operator") if suspended else None,
        "created_at": world.started_at,
        "updated_at": world.started_at,
    }


def _brief_repo_json(repo: SimRepo) -> Json:
    whole = repo_json(repo)
    return {key: whole[key] for key in ("id", "node_id", "name", "full_name", "private")}
