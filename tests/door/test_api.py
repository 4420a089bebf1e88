"""The operator's API, on a real receiver."""

import asyncio
import secrets
import stat

import pytest

from app.serve.stack import running_stack
from app.web.admin_token import admin_token
from pullwright.settings import Settings
from tests.door.deliveries import client
from worker.pulls.notes import Note, Notes
from worker.queue.connection import connect

TOKEN = secrets.token_hex()


@pytest.fixture(scope="module")
def http(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    settings = Settings(admin_token=TOKEN, redis_url=server.url, data_dir=folder)
    with (
        (folder / "log").open("ab") as log,
        running_stack(settings, log=log) as stack,
        client(stack.url) as http,
    ):
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield http


def keep(server, *notes):
    async def add():
        async with connect(server.url) as redis:
            for number, (repo_id, repo, text) in enumerate(notes):
                about = {"path": "a.py", "author": "alice", "url": "url"}
                await Notes(redis).add(
                    Note(id=f"{repo_id}-{number}", repo_id=repo_id, repo=repo, text=text, **about)
                )

    asyncio.run(add())


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9", f"Basic {TOKEN}"], ids=range(5)
)
def test_nothing_is_given_or_taken_without_the_token(http, header):
    for method, path in ("GET", "/api/notes"), ("DELETE", "/api/notes/1-1"), ("GET", "/api/runs/1"):
        assert http.request(method, path, headers={"Authorization": header}).status_code == 401


def test_notes_are_listed_newest_first_by_repository_and_kept_once(http, server, redis):
    def texts(**query):
        return [note["text"] for note in http.get("/api/notes", params=query).json()["notes"]]

    keep(server, (1, "a/old", "One."), (2, "a/other", "Two."), (1, "a/new", "Three."), (1, "a/new", "ONE."))
    assert (texts(), texts(repo="a/new"), texts(repo="a/absent")) == (
        ["Three.", "Two.", "One."],
        ["Three.", "One."],
        [],
    )
    assert http.delete("/api/notes/1-2").status_code == 204
    assert texts() == ["Two.", "One."]


@pytest.mark.parametrize("name", ["absent", "-", "a:steps", "%00", "é"])
def test_an_unknown_id_is_not_found(http, name):
    assert (http.delete(f"/api/notes/{name}").status_code, http.get(f"/api/runs/{name}").status_code) == (
        404,
        404,
    )


def test_a_token_is_made_once_and_kept_private(tmp_path):
    settings = Settings(data_dir=tmp_path / "data")
    assert admin_token(settings) == admin_token(settings) != admin_token(Settings(data_dir=tmp_path))
    (file,) = settings.data_dir.iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text("\n")
    assert admin_token(settings) is None
    assert admin_token(Settings(data_dir=file)) is None
