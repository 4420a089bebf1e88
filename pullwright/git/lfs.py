"""Git LFS without the git-lfs program: finds pointer files, and downloads content through the batch API."""

import asyncio
import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import httpx
from pydantic import BaseModel, ValidationError

from pullwright.git.diff import EXECUTABLE, FILE
from pullwright.git.errors import GitError
from pullwright.git.remote import Remote
from pullwright.git.repository import LFS_POINTER, GitEntry, LfsObjects, LfsPointer, Repository
from pullwright.gitignore import matches
from pullwright.network.transport import OutboundTransport
from pullwright.text import decode

_MAX_POINTER_BYTES = 1024
_LFS_ATTRIBUTE = re.compile(r"^[ \t]*([^#\s]\S*)[ \t].*?\bfilter=lfs\b", re.MULTILINE)
_MEDIA_TYPE = "application/vnd.git-lfs+json"
_MAX_BATCH_OBJECTS = 100  # the most that GitHub takes
_CONCURRENT_DOWNLOADS = 8
_TIMEOUT_SECONDS = 60


async def find_lfs_pointers(repo: Repository, entries: Sequence[GitEntry]) -> dict[GitEntry, LfsPointer]:
    """Return the pointer of each entry that .gitattributes puts in LFS."""
    listings = [entry for entry in entries if entry.path.rpartition("/")[2] == ".gitattributes"]
    texts = await repo.read_blobs(entry.id for entry in listings)
    rules = {
        entry.path.removesuffix(".gitattributes"): patterns
        for entry in listings
        if (patterns := _LFS_ATTRIBUTE.findall(decode(texts.get(entry.id, b""))))
    }
    if not rules:
        return {}
    small = await asyncio.to_thread(lambda: [entry for entry in entries if _may_be_pointer(entry, rules)])
    blobs = await repo.read_blobs(entry.id for entry in small)
    found = {entry: LFS_POINTER.match(blobs[entry.id]) for entry in small}
    return {entry: LfsPointer(match[1].decode(), int(match[2])) for entry, match in found.items() if match}


def _may_be_pointer(entry: GitEntry, rules: dict[str, list[str]]) -> bool:
    if entry.mode not in (FILE, EXECUTABLE) or entry.size > _MAX_POINTER_BYTES:
        return False
    for folder, patterns in rules.items():
        if not entry.path.startswith(folder):
            continue
        for pattern in patterns:
            with suppress(ValueError):  # `git lfs track` spells a space as a class
                if matches(entry.path.removeprefix(folder), [pattern.replace("[[:space:]]", " ")]):
                    return True
    return False


class _Link(BaseModel):
    href: str
    header: dict[str, str] | None = None


class _Object(BaseModel):
    oid: str
    actions: dict[str, _Link] | None = None


class _BatchResponse(BaseModel):
    objects: list[_Object]


async def download_lfs_objects(remote: Remote, pointers: Collection[LfsPointer], store: Path) -> LfsObjects:
    """Download LFS files into `store`, each under its id. A failure is returned as its reason."""
    wanted, found, slots = list(pointers), LfsObjects(), asyncio.Semaphore(_CONCURRENT_DOWNLOADS)

    async def get(pointer: LfsPointer, link: _Link | None) -> None:
        try:
            if not link:
                raise GitError("the server does not have it")
            async with slots, asyncio.timeout(remote.timeout):
                found[pointer] = await _download_object(client, link, pointer, store)
        except GitError as error:
            found[pointer] = str(error)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:  # their text may hold a signed address
            found[pointer] = f"the download failed ({type(error).__name__})"

    async with httpx.AsyncClient(
        transport=await asyncio.to_thread(OutboundTransport), timeout=_TIMEOUT_SECONDS
    ) as client:
        for start in range(0, len(wanted), _MAX_BATCH_OBJECTS):
            batch = wanted[start : start + _MAX_BATCH_OBJECTS]
            try:
                links = await _request_links(client, remote, batch)
            except GitError as error:
                return found | dict.fromkeys(wanted[start:], str(error))
            await asyncio.gather(*(get(pointer, links.get(pointer.oid)) for pointer in batch))
    return found


async def _request_links(
    client: httpx.AsyncClient, remote: Remote, batch: list[LfsPointer]
) -> dict[str, _Link | None]:
    objects = [{"oid": pointer.oid, "size": pointer.size} for pointer in batch]
    try:
        response = await client.post(
            f"{remote.url}/info/lfs/objects/batch",
            json={"operation": "download", "transfers": ["basic"], "objects": objects},
            headers={"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE},
            auth=("x-access-token", remote.token) if remote.token else httpx.USE_CLIENT_DEFAULT,
        )
        if response.status_code != 200:
            raise GitError(f"the LFS server answered {response.status_code}")
        answer = _BatchResponse.model_validate_json(response.content)
    except httpx.HTTPError as error:
        raise GitError(f"the LFS server cannot be reached ({type(error).__name__})") from None
    except ValidationError:
        raise GitError("the LFS server's answer cannot be read") from None
    return {each.oid: (each.actions or {}).get("download") for each in answer.objects}


async def _download_object(client: httpx.AsyncClient, link: _Link, pointer: LfsPointer, store: Path) -> Path:
    """Download and verify one file. The link has its own credentials, so our token goes to no other host."""
    digest, size = hashlib.sha256(), 0
    with tempfile.NamedTemporaryFile(dir=store, prefix="draft-") as draft:
        async with client.stream("GET", link.href, headers=link.header, follow_redirects=True) as response:
            if response.status_code != 200:
                raise GitError(f"the download was answered with {response.status_code}")
            async for data in response.aiter_bytes():
                size += len(data)
                if size > pointer.size:
                    break
                digest.update(data)
                draft.write(data)
        if (digest.hexdigest(), size) != (pointer.oid, pointer.size):
            raise GitError("what the server sent does not match its checksum")
        draft.flush()
        with suppress(FileExistsError):
            os.link(draft.name, store / pointer.oid)
    return store / pointer.oid
