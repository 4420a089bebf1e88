"""Repositories."""

from __future__ import annotations

from typing import TYPE_CHECKING

from app.simulator.payloads.accounts import Json, node_id, user_json

if TYPE_CHECKING:
    from app.simulator.repos import Listing, Repo

LINKS = {
    "archive": "{archive_format}{/ref}",
    "assignees": "assignees{/user}",
    "blobs": "git/blobs{/sha}",
    "branches": "branches{/branch}",
    "collaborators": "collaborators{/collaborator}",
    "comments": "comments{/number}",
    "commits": "commits{/sha}",
    "compare": "compare/{base}...{head}",
    "contents": "contents/{+path}",
    "contributors": "contributors",
    "deployments": "deployments",
    "downloads": "downloads",
    "events": "events",
    "forks": "forks",
    "git_commits": "git/commits{/sha}",
    "git_refs": "git/refs{/sha}",
    "git_tags": "git/tags{/sha}",
    "hooks": "hooks",
    "issue_comment": "issues/comments{/number}",
    "issue_events": "issues/events{/number}",
    "issues": "issues{/number}",
    "keys": "keys{/key_id}",
    "labels": "labels{/name}",
    "languages": "languages",
    "merges": "merges",
    "milestones": "milestones{/number}",
    "notifications": "notifications{?since,all,participating}",
    "pulls": "pulls{/number}",
    "releases": "releases{/id}",
    "stargazers": "stargazers",
    "statuses": "statuses/{sha}",
    "subscribers": "subscribers",
    "subscription": "subscription",
    "tags": "tags",
    "teams": "teams",
    "trees": "git/trees{/sha}",
}
COUNTS = ["forks", "open_issues", "watchers", "stargazers", "subscribers", "network"]
SWITCHED_OFF = ["has_projects", "has_wiki", "has_pages", "has_downloads", "has_discussions"]


def repo_json(repo: Listing) -> Json:
    host = repo.world.url.removeprefix("http://")
    return {
        "id": repo.id,
        "node_id": node_id("Repository", repo.id),
        "name": repo.name,
        "full_name": repo.full_name,
        "owner": user_json(repo.world, repo.owner),
        "private": repo.private,
        "visibility": "private" if repo.private else "public",
        "fork": repo.fork,
        "default_branch": repo.default_branch,
        "url": repo.url,
        "html_url": repo.html_url,
        "clone_url": f"{repo.html_url}.git",
        "git_url": f"git://{host}/{repo.full_name}.git",
        "ssh_url": f"ssh://git@{host}/{repo.full_name}.git",
        "svn_url": repo.html_url,
        "has_issues": True,
        **{f"{name}_url": f"{repo.url}/{path}" for name, path in LINKS.items()},
        **{f"{name}_count": 0 for name in COUNTS},
        **dict.fromkeys(["forks", "open_issues", "watchers", "size"], 0),
        **dict.fromkeys(["archived", "disabled", *SWITCHED_OFF], False),
        **dict.fromkeys(["description", "homepage", "language", "license", "mirror_url"]),
        **dict.fromkeys(["created_at", "updated_at", "pushed_at"], repo.world.started_at),
    }


def association(repo: Repo, login: str) -> str:
    """Any role makes a collaborator, so this says nothing about write access."""
    return "COLLABORATOR" if login in repo.roles else "NONE"
