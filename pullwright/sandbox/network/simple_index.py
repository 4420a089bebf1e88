"""Reads a project's page in a Python package index, and describes it as the public index would."""

import json
import re
from collections.abc import Iterator, Sequence
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

JSON_PAGE_TYPE = "application/vnd.pypi.simple.v1+json"
# One file of a project, with the keys of PEP 691. Its "url" is absolute.
ProjectFile = dict[str, Any]
_ARCHIVE = re.compile(r"\.(?:whl|zip|tgz|tar(?:\.\w+)?)$")
_MAX_NAME_GUESSES = 4


class _LinkCollector(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[dict[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and dict(attrs).get("href"):
            self.links.append(dict(attrs))


def parse_page(url: str, text: str) -> list[ProjectFile]:
    """Return the files on a page in HTML or JSON. Raises ValueError if it is malformed."""
    try:
        if text.lstrip().startswith("{"):
            files = json.loads(text)["files"]
        else:
            collector = _LinkCollector()
            collector.feed(text)
            files = map(_file_of_link, collector.links)
        return [
            file | {"url": _absolute_url(url, file["url"]), "hashes": dict(file.get("hashes") or {})}
            for file in files
            if _ARCHIVE.search(file["filename"])
        ]
    except (LookupError, TypeError, AttributeError, RecursionError):
        raise ValueError("its page is not that of a package index") from None


def _absolute_url(page: str, link: str) -> str:
    """Return where a link leads, without a login or a fragment."""
    parts = urlsplit(urljoin(page, link))
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()


def _file_of_link(link: dict[str, str | None]) -> ProjectFile:
    url, fragment = urldefrag(link["href"] or "")
    file: ProjectFile = {
        "filename": unquote(urlsplit(url).path.rpartition("/")[2]),
        "url": url,
        "hashes": _hashes(fragment),
    }
    file |= {
        key: link[f"data-{key}"] for key in ("requires-python", "upload-time") if link.get(f"data-{key}")
    }
    if "data-yanked" in link:
        file["yanked"] = link["data-yanked"] or True
    if metadata := link.get("data-core-metadata") or link.get("data-dist-info-metadata"):
        file["core-metadata"] = _hashes(metadata) or metadata == "true"
    return file


def _hashes(text: str) -> dict[str, str]:
    algorithm, _, digest = text.partition("=")
    return {algorithm: digest} if digest else {}


def normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def project_names(filename: str) -> Iterator[str]:
    """Yield the projects that a file may belong to. A source archive's name can be split in several ways."""
    starts = [found.start() for found in re.finditer(r"-v?\d", filename)][:_MAX_NAME_GUESSES]
    for start in starts[:1] if filename.endswith(".whl") else reversed(starts):
        yield normalize_name(filename[:start])


def json_page(name: str, files: Sequence[ProjectFile]) -> dict[str, object]:
    """Return a project's page in the form of PEP 691."""
    versions = sorted({_version_of(name, file["filename"]) for file in files})
    return {"meta": {"api-version": "1.0"}, "name": name, "files": files, "versions": versions}


def release_page(name: str, version: str, files: Sequence[ProjectFile]) -> dict[str, object] | None:
    """Return one release in the form of the public index's own API, which Poetry reads and few mirrors have.

    It names no dependencies, so Poetry takes them from the files.
    """
    own = [file for file in files if _comparable(_version_of(name, file["filename"])) == _comparable(version)]
    if not own:
        return None
    info = {"name": name, "version": version, "summary": "", "requires_dist": None}
    info["requires_python"] = own[0].get("requires-python")
    urls = [
        {
            "filename": file["filename"],
            "url": file["url"],
            "digests": {"sha256": "", **file["hashes"]},
            "packagetype": "bdist_wheel" if file["filename"].endswith(".whl") else "sdist",
            "yanked": bool(file.get("yanked")),
        }
        for file in own
    ]
    return {"info": info | {"yanked": all(each["yanked"] for each in urls)}, "urls": urls}


def _version_of(name: str, filename: str) -> str:
    if filename.endswith(".whl"):
        return [*filename.split("-"), ""][1]
    return _ARCHIVE.sub("", filename)[len(name) + 1 :]


def _comparable(version: str) -> str:
    """Return one spelling for the same version, so that 1.0 is 1.0.0, and 2.0-rc1 is 2.0rc1."""
    joined = re.sub(r"[-_.](?=[a-z])|(?<=[a-z])[-_.]", "", version.lower().removeprefix("v"))
    return re.sub(r"(?:\.0)+(?=$|[a-z+])", "", joined)
