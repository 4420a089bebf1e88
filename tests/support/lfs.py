"""Builds Git LFS pointers and objects."""

import hashlib

from tests.support.repos import write

ATTRIBUTES = "*.bin filter=lfs diff=lfs merge=lfs -text\n"


def pointer(content):
    oid = hashlib.sha256(content).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


def store_in(clone, content):
    oid = hashlib.sha256(content).hexdigest()
    write(clone, {f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": content})
