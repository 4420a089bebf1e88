"""The parts of GitHub's API that only PR-Agent uses. They answer from memory, so they cost it no time."""

import base64
import hashlib
import json
import re
from functools import cache

from app.simulator.api import ApiReply, Route, gateway, page_of
from app.simulator.api.issues import READ, WRITE
from app.simulator.api.pulls import find_pull
from app.simulator.errors import not_found
from app.simulator.issues import label_json

REPO = "/repos/{owner}/{repo}"


class Endpoints:
    def __init__(self):
        self._changes = {}  # by their commit
        self._projects = {}  # by repository
        pull, issue = REPO + "/pulls/{pull_number:int}", REPO + "/issues/{pull_number:int}"
        gateway.ROUTES += [
            Route("GET", pull + "/files", self._files, "pull_requests=read"),
            Route("GET", pull + "/commits", self._commits, "pull_requests=read"),
            Route("GET", REPO + "/commits/{ref}", self._commit, "contents=read"),
            Route("GET", REPO + "/branches/{ref}", self._branch, "contents=read"),
            Route("GET", REPO + "/compare/{base}...{head}", self._compare, "contents=read"),
            Route("GET", REPO + "/contents/{path:path}", self._contents, "contents=read"),
            Route("GET", REPO + "/languages", self._languages, "metadata=read"),
            Route("GET", issue + "/labels", _labels, READ),
            Route("PUT", issue + "/labels", _set_labels, WRITE),
        ]

    def learn(self, change):
        self._changes[change.sha], self._projects[change.project.name] = change, change.project
        _file_entries(change.project, change.sha)

    def _files(self, call):
        entries = _file_entries(self._projects[call.repo.full_name], find_pull(call).head_sha)
        return page_of(call, entries, dict)

    def _commits(self, call):
        return page_of(call, [self._commit_json(call, find_pull(call).head_sha)], dict)

    def _commit(self, call):
        return ApiReply(self._commit_json(call, call.params["ref"]))

    def _branch(self, call):
        return ApiReply({"name": call.params["ref"], "commit": self._commit_json(call, call.params["ref"])})

    def _compare(self, call):
        base = self._commit_json(call, call.params["base"])
        head = self._commit_json(call, call.params["head"])
        return ApiReply(
            {"base_commit": base, "merge_base_commit": base, "commits": [head], "total_commits": 1}
        )

    def _contents(self, call):
        project, path = self._projects[call.repo.full_name], call.params["path"]
        change = self._changes.get(call.query.get("ref"))
        data = (project.new if change and path in change.paths else project.old).get(path)
        if data is None:
            raise not_found()
        content = {"encoding": "base64", "content": base64.encodebytes(data).decode(), "size": len(data)}
        place = {"name": path.rpartition("/")[2], "path": path, "url": f"{call.repo.url}/contents/{path}"}
        return ApiReply({"type": "file", "sha": _blob_id(data), **place, **content})

    def _languages(self, call):
        files = self._projects[call.repo.full_name].old
        return ApiReply({"Python": sum(len(data) for path, data in files.items() if path.endswith(".py"))})

    def _commit_json(self, call, ref):
        project = self._projects[call.repo.full_name]
        sha = ref if ref in self._changes else project.base
        person = {"name": "Alice", "email": "alice@example.com", "date": "2023-11-14T22:13:20Z"}
        tree, message = _facts(project, sha)
        return {
            "sha": sha,
            "url": f"{call.repo.url}/commits/{sha}",
            "html_url": f"{call.repo.html_url}/commit/{sha}",
            "commit": {"message": message, "author": person, "committer": person, "tree": {"sha": tree}},
        }


def _labels(call):
    return ApiReply([label_json(call.repo, name) for name in find_pull(call).labels])


def _set_labels(call):
    names = json.loads(call.content)
    find_pull(call).labels = names["labels"] if isinstance(names, dict) else names
    return _labels(call)


@cache
def _facts(project, sha):
    return project.git("log", "-1", "--format=%T %s", sha).decode().strip().split(" ", 1)


@cache
def _file_entries(project, sha):
    for commit in project.base, sha:
        _facts(project, commit)
    entries = []
    diff = project.git("diff", "--no-renames", project.base, sha).decode(errors="replace")
    for section in re.split(r"(?m)^diff --git a/", diff)[1:]:
        path, patch = section.partition(" b/")[0], section[section.index("\n@@") + 1 :].removesuffix("\n")
        added, deleted = patch.count("\n+"), patch.count("\n-")
        counts = {"additions": added, "deletions": deleted, "changes": added + deleted}
        status = "modified" if path in project.old else "added"
        entries.append(
            {"sha": _blob_id(project.new[path]), "filename": path, "status": status, "patch": patch, **counts}
        )
    return entries


def _blob_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
