"""Hidden labels by which the App knows its own posts again.

They count only on a post's first line, which never holds other people's text. Their form is a stored format:
posts outlive releases.
"""

import hashlib


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def marker(kind: str, key: str) -> str:
    return f"<!-- pullwright:{kind}:{key} -->"


def with_markers(body: str, *markers: str) -> str:
    return f"{''.join(markers)}\n\n{body}"


def has_marker(body: str, wanted: str) -> bool:
    return wanted in body.partition("\n")[0]
