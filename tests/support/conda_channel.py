"""Builds a small conda channel, whose packages are shell scripts that print their version."""

import hashlib
import io
import json
import tarfile

PLACEHOLDER = "/opt/" + "placeholder_" * 20  # conda replaces it with the prefix


def package(name, version, program=None, depends=(), text=None):
    """Return a package's entry in the index, and its archive."""
    index = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "noarch"}
    index |= {"noarch": "generic", "depends": list(depends)}
    script = text or f'[ "$1" = --prefix ] && echo {PLACEHOLDER} || echo v{version}'
    files = {
        f"bin/{program or name}": f"#!/bin/sh\n{script}\n",
        f"bin/.{name}-post-link.sh": 'touch "$PREFIX/script-ran"\n',
    }
    paths = [
        {"_path": path, "path_type": "hardlink", "file_mode": "text", "prefix_placeholder": PLACEHOLDER}
        for path in files
    ]
    files["info/index.json"] = json.dumps(index)
    files["info/paths.json"] = json.dumps({"paths_version": 1, "paths": paths})
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:bz2") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o700
            archive.addfile(entry, io.BytesIO(content.encode()))
    archive = data.getvalue()
    return index | {"sha256": hashlib.sha256(archive).hexdigest(), "size": len(archive)}, archive


def node(version, **options):
    return package("nodejs", version, "node", **options)


def channel_pages(*packages, prefix=""):
    """Return a channel's files by their paths, for a web server."""
    named = {f"{index['name']}-{index['version']}-0.tar.bz2": (index, data) for index, data in packages}
    listing = {"info": {"subdir": "noarch"}, "packages": {name: index for name, (index, _) in named.items()}}
    pages = {f"{prefix}/noarch/{name}": data for name, (_, data) in named.items()}
    return pages | {f"{prefix}/noarch/repodata.json": json.dumps(listing).encode()}


def downloads(server):
    """Return the names of the packages that a channel's server was asked for."""
    return [
        path.rpartition("/")[2].removesuffix("-0.tar.bz2") for path, _ in server.requests if "tar" in path
    ]
