"""Reads from a conda channel and installs its packages, as a program of its own that the store starts.

A process can be stopped at any moment, which rattler's threads cannot, and it gives back the memory that an
index takes. It reads one line of JSON, prints its progress, and ends with a line of JSON. It ends at once
when its input closes, so it never outlives a killed worker. No script of a package is run.
"""

import asyncio
import json
import os
import shutil
import ssl
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import httpx
import rattler
from rattler.exceptions import SolverError
from rattler.networking import AddHeadersMiddleware, RetryMiddleware

from pullwright.network import PROXY_VARIABLES, create_tls_context, proxy_for
from pullwright.network.transport import OutboundTransport
from pullwright.sandbox.toolchains.packages import PACKAGE_SPECS, TOOLCHAINS, PackageSpec

_ANSWER_SECONDS = 10
_SOLVE_TIMEOUT = timedelta(minutes=2)
_MAX_DOWNLOAD_BYTES = 2 * 10**9
_DOCUMENTATION = ("share/doc", "share/man", "share/info")  # half the size of Rust


class _Channel:
    """A conda channel, with the client and the index cache through which it is read."""

    def __init__(self, address: str, authorization: str, index_cache: Path) -> None:
        self._channel = rattler.Channel(address)
        self._url = httpx.URL(self._channel.base_url)
        self._headers = {"Authorization": authorization} if authorization else {}
        self._index_cache = index_cache

    async def connect(self, scratch: Path) -> None:
        """Check that the channel answers, since rattler would wait for minutes. Then create the client."""
        if self._url.scheme != "file":
            tls = create_tls_context()
            async with httpx.AsyncClient(transport=OutboundTransport(tls)) as client:
                try:
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        index = self._url.join("noarch/repodata.json")
                        answer = await client.head(index, headers=self._headers, timeout=None)
                except TimeoutError:
                    raise OSError(f"no answer in {_ANSWER_SECONDS} s") from None
            if answer.status_code in (401, 407, 502, 503, 504):
                raise OSError(f"it answered {answer.status_code} {answer.reason_phrase}")
            _share_network_settings(str(self._url), tls, scratch)
        login = AddHeadersMiddleware(lambda host, _: self._headers if host == self._url.host else None)
        self._client = rattler.Client([RetryMiddleware(2), login])
        self._gateway = rattler.Gateway(self._index_cache, client=self._client)

    async def versions(self, spec: PackageSpec) -> list[str]:
        subdirs = [rattler.Subdir.current(), rattler.Subdir("noarch")]
        found = await self._gateway.query([self._channel], subdirs, [spec.package], recursive=False)
        # PyPy is among the builds of the package named python.
        return sorted(
            {str(each.version) for source in found for each in source if "pypy" not in str(each.build)}
        )

    async def install(self, name: str, version: str, prefix: Path, scratch: Path) -> None:
        spec = PACKAGE_SPECS[name]
        records = await rattler.solve(
            [self._channel],
            [f"{spec.package} =={version}", *spec.also],
            gateway=self._gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
            timeout=_SOLVE_TIMEOUT,
            channel_relations="disabled",  # or the channel could name others
        )
        records = _needed_records(records, spec)
        size = sum(record.size or 0 for record in records)
        if size > _MAX_DOWNLOAD_BYTES:
            raise ValueError(f"its packages take more than {_MAX_DOWNLOAD_BYTES / 10**9:g} GB")
        print(f"Downloading {len(records)} packages ({size / 10**6:.0f} MB)", flush=True)
        await rattler.install(
            records,
            prefix,
            cache_dir=scratch / "packages",
            execute_link_scripts=False,
            show_progress=False,
            client=self._client,
            alternative_target_prefix=f"{TOOLCHAINS}/{name}",
        )


def _share_network_settings(url: str, tls: ssl.SSLContext, scratch: Path) -> None:
    """Give rattler the proxy and the certificates that our own connections use."""
    proxy = proxy_for(url)
    for name in (*PROXY_VARIABLES, "NO_PROXY"):
        os.environ.pop(name, None)
        os.environ.pop(name.lower(), None)
    if proxy:
        os.environ["ALL_PROXY"] = proxy
    bundle = scratch / "certificates.pem"
    bundle.write_text("".join(map(ssl.DER_cert_to_PEM_cert, tls.get_ca_certs(binary_form=True))))
    os.environ["SSL_CERT_FILE"] = str(bundle)


def _needed_records(
    records: Sequence[rattler.RepoDataRecord], spec: PackageSpec
) -> list[rattler.RepoDataRecord]:
    """Return the spec's packages and their dependencies, except those that it does without."""
    by_name = {record.name.normalized: record for record in records}
    names = [spec.package, *spec.also]
    for name in names:  # grows as dependencies are found
        for dependency in by_name[name].depends:
            needed = rattler.MatchSpec(dependency).name.normalized
            is_left_out = any(fnmatchcase(needed, pattern) for pattern in spec.without)
            if needed in by_name and needed not in names and not is_left_out:
                names.append(needed)
    return [by_name[name] for name in names]


def _finish_prefix(prefix: Path, spec: PackageSpec) -> None:
    """Make an installed prefix fit for a sandbox."""
    shutil.rmtree(prefix / "conda-meta")  # it holds the channel's address
    for folder in _DOCUMENTATION:
        shutil.rmtree(prefix / folder, ignore_errors=True)
    _revalidate_bytecode(prefix)
    for folder, source in spec.links.items():
        for entry in prefix.glob(f"{source}/*") if (prefix / folder).is_dir() else ():
            link = prefix / folder / entry.name
            if entry != link.parent and not os.path.lexists(link):
                link.symlink_to(os.path.relpath(entry, link.parent))
    for name, text in spec.scripts.items():
        script = prefix / "bin" / name
        script.unlink(missing_ok=True)  # it may be a link to the program that the script starts
        script.write_text(f"#!/bin/sh\n{text}")
        script.chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX,go-w,a-s", "--", prefix], check=True)


def _revalidate_bytecode(prefix: Path) -> None:
    """Give Python's sources the times that their bytecode expects, which no sandbox could renew."""
    for compiled in prefix.glob("lib/python*/**/__pycache__/*.pyc"):
        source = compiled.parent.with_name(f"{compiled.name.partition('.')[0]}.py")
        with suppress(OSError, struct.error), compiled.open("rb") as file:
            flags, modified, size = struct.unpack("<4x3I", file.read(16))  # as in PEP 552
            # A source that names the prefix was edited on the way in, and has another size.
            if not flags and size == source.lstat().st_size:
                os.utime(source, (modified, modified), follow_symlinks=False)


async def _answer(request: dict[str, Any]) -> dict[str, object]:
    scratch = Path(request["scratch"])
    channel = _Channel(request["channel"], request["authorization"], Path(request["index_cache"]))
    await channel.connect(scratch)
    if not request["version"]:
        return {"versions": await channel.versions(PACKAGE_SPECS[request["name"]])}
    await channel.install(request["name"], request["version"], Path(request["prefix"]), scratch)
    _finish_prefix(Path(request["prefix"]), PACKAGE_SPECS[request["name"]])
    return {}


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


async def _main() -> None:
    os.umask(0o022)
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_input, daemon=True).start()
    try:
        answer = await _answer(request)
    except Exception as error:  # rattler's errors share no narrower class
        is_unsolvable = isinstance(error, SolverError)
        answer = {"error": str(error) or type(error).__name__, "unsolvable": is_unsolvable}
    print(json.dumps(answer), flush=True)
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down in order


if __name__ == "__main__":
    asyncio.run(_main())
