"""git fetch and git push over HTTP: GitHub's access rules in front of `git http-backend`."""

import base64
import re
import subprocess
import time
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from app.simulator.auth import Grants, allows
from app.simulator.git import git_environment
from app.simulator.repos import SimRepo
from app.simulator.traffic import GitRequest
from app.simulator.world import World

_PUSH = "git-receive-pack"
_LEVEL_OF_SERVICE = {"git-upload-pack": "read", _PUSH: "write"}

_PRE_RECEIVE_HOOK = r"""#!/bin/sh
while read -r old new ref; do
    [ -f signed-branches ] && while read -r pattern; do
        case ${ref#refs/heads/} in $pattern)
            for commit in $(git rev-list --ignore-missing "$new" --not --all); do
                grep -qs "$commit" signed-commits && continue
                echo "error: GH013: Repository rule violations found for $ref." >&2
                echo "- Commits must have verified signatures." >&2
                exit 1
            done
        esac
    done <signed-branches
    [ -n "$MAY_CHANGE_WORKFLOWS" ] && continue
    # A workflow that another branch has passes. GitHub documents that for OAuth; for Apps it is assumed.
    path=$(git log --ignore-missing --full-history -c --format= --name-only "$new" --not --all \
        -- .github/workflows/ | grep -m 1 .) || continue
    echo "refusing to allow a GitHub App to create or update workflow" \
        "\`$path\` without \`workflows\` permission" >&2
    exit 1
done
exit 0
"""


def install_hook(git_dir: Path) -> None:
    """Add the hook that rejects unsigned commits and changes to workflows, as GitHub does."""
    hook = git_dir / "hooks" / "pre-receive"
    hook.parent.mkdir()
    hook.write_text(_PRE_RECEIVE_HOOK)
    hook.chmod(0o755)


class SmartHttp:
    """Serves git's smart HTTP protocol, and records each request."""

    def __init__(self, world: World) -> None:
        self._world = world

    async def handle(self, request: Request) -> Response:
        return await run_in_threadpool(self._answer_and_record, request, await request.body())

    def _answer_and_record(self, request: Request, content: bytes) -> Response:
        path, endpoint = request.scope["path"], request.path_params["endpoint"]
        service = request.query_params.get("service", "") if endpoint == "info/refs" else endpoint
        token = self._world.tokens.find(_password(request))
        fault = self._world.traffic.take_fault(request.method, path, token.grants if token else None)
        token = self._world.tokens.find(_password(request))  # an interceptor may have revoked it
        grants = token.grants if token else None
        if fault is None or fault.after_effect:
            response = self._answer(request, content, service, grants)
        if fault:
            time.sleep(fault.stall)
            response = PlainTextResponse(str(fault.body), fault.status, fault.headers)
        self._world.traffic.git.append(
            GitRequest(request.method, path, service, response.status_code, grants)
        )
        return response

    def _answer(self, request: Request, content: bytes, service: str, grants: Grants | None) -> Response:
        if service not in _LEVEL_OF_SERVICE:
            return PlainTextResponse("Not Found", 404)
        if grants is None:
            challenge = {"WWW-Authenticate": 'Basic realm="GitHub"'}
            return PlainTextResponse("Invalid username or token.", 401, challenge)
        name = "{owner}/{repo}".format_map(request.path_params).removesuffix(".git")
        repo = self._world.repos.get(name.lower()) or self._world.moved_from(name)
        permissions = repo.permissions_of(grants) if repo else None
        if repo is None or permissions is None:
            return PlainTextResponse("Repository not found.", 404)
        if repo.full_name.lower() != name.lower():
            moved = f"{repo.html_url}.git/{request.path_params['endpoint']}?{request.url.query}"
            return PlainTextResponse("", 301, {"Location": moved})
        if not allows(permissions, "contents", _LEVEL_OF_SERVICE[service]):
            return PlainTextResponse("Write access to repository not granted.", 403)  # for a fetch too
        response = _run_backend(
            repo, request, content, may_change_workflows=allows(permissions, "workflows", "write")
        )
        if service == _PUSH and request.method == "POST":
            with self._world.lock:
                repo.follow_branches(self._world.app.login)
        return response


def _password(request: Request) -> str:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        user, _, password = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return ""
    return password if (scheme.lower(), user) == ("basic", "x-access-token") else ""


def _run_backend(repo: SimRepo, request: Request, content: bytes, *, may_change_workflows: bool) -> Response:
    cgi = {
        "GIT_PROJECT_ROOT": str(repo.git_dir),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "REQUEST_METHOD": request.method,
        "PATH_INFO": "/" + request.path_params["endpoint"],
        "QUERY_STRING": request.url.query,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "CONTENT_LENGTH": str(len(content)),
        "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        "MAY_CHANGE_WORKFLOWS": "1" if may_change_workflows else "",
    }
    done = subprocess.run(
        ["git", "http-backend"], input=content, env=git_environment() | cgi, capture_output=True
    )
    head, separator, body = done.stdout.partition(b"\r\n\r\n")
    if not separator:
        return PlainTextResponse(done.stderr, 500)
    headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
    status = int(headers.pop("Status", "200").split()[0])
    if request.path_params["endpoint"] == _PUSH:
        body = _with_hook_reason(body)
    return Response(body, status, headers)


def _with_hook_reason(report: bytes) -> bytes:
    """Replace git's "pre-receive hook declined" for each ref with the reason, as GitHub does."""
    reason = re.search(rb"refusing to allow [^\n]*", report)
    if reason is None:
        return report
    refs = re.findall(rb"ng (refs/\S+) ", report)
    lines = [b"unpack ok\n", *(b"ng %b %b\n" % (ref, reason[0]) for ref in refs)]
    return _packet(b"\1" + b"".join(map(_packet, lines)) + b"0000") + b"0000"


def _packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)
