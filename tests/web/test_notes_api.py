"""The API's routes for repository notes, and the admin token that protects them."""

import stat

import pytest

from app.web.auth import admin_token
from pullwright.settings import Settings
from worker.store.repos import NoteStore, RepoNote


def add_notes(site, *notes):
    async def add(redis):
        for number, (repo_id, repo, text) in enumerate(notes):
            about = {"path": "a.py", "author": "alice", "url": "url"}
            await NoteStore(redis).add(
                RepoNote(id=f"{repo_id}-{number}", repo_id=repo_id, repo=repo, text=text, **about)
            )

    site.do(add)


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", b"Bearer wrong", b"Bearer \xe9", b"Basic TOKEN"], ids=range(5)
)
def test_every_route_needs_the_bearer_token(site, api, header):
    headers = {"Authorization": header.replace(b"TOKEN", site.token.encode())}
    for method, path in ("GET", "/api/notes"), ("DELETE", "/api/notes/1-1"), ("GET", "/api/runs/1"):
        assert api.request(method, path, headers=headers).status_code == 401


def test_notes_are_deduplicated_and_listed_newest_first_by_repository(site, api):
    def texts(**query):
        return [note["text"] for note in api.get("/api/notes", params=query).json()["notes"]]

    add_notes(
        site, (1, "a/old", "One."), (2, "a/other", "Two."), (1, "a/new", "Three."), (1, "a/new", "ONE.")
    )
    assert texts() == ["Three.", "Two.", "One."]
    assert texts(repo="a/new") == ["Three.", "One."]
    assert texts(repo="a/absent") == []
    assert api.delete("/api/notes/1-2").status_code == 204
    assert texts() == ["Two.", "One."]


@pytest.mark.parametrize("name", ["absent", "-", "a:steps", "%00", "é"])
def test_an_unknown_id_is_not_found(api, name):
    assert api.delete(f"/api/notes/{name}").status_code == 404
    assert api.get(f"/api/runs/{name}").status_code == 404


def test_the_admin_token_is_generated_once_and_kept_private(tmp_path):
    settings = Settings(data_dir=tmp_path / "data")
    assert admin_token(settings) == admin_token(settings) != admin_token(Settings(data_dir=tmp_path))
    (file,) = settings.data_dir.iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    file.write_text("\n")
    assert admin_token(settings) is None
    assert admin_token(Settings(data_dir=file)) is None
