"""Sends signed deliveries. A bare socket client, so that the receiver is what limits the rate."""

import asyncio
import hmac
import re
import sys
import time
import uuid
from typing import NamedTuple
from urllib.parse import urlsplit

CONCURRENCY = 20


class Burst(NamedTuple):
    rate: float  # deliveries a second
    p99: float  # seconds


def send(url, secret, bodies, keep_alive=False) -> Burst:
    """Send the deliveries, each on a new connection as GitHub does, unless `keep_alive` is set."""
    address = urlsplit(url)
    signatures = {body: hmac.digest(secret.encode(), body, "sha256").hex() for body in set(bodies)}
    heads = [
        f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: application/json\r\n"
        f"X-GitHub-Event: pull_request\r\nX-GitHub-Delivery: {uuid.uuid4()}\r\n"
        f"X-Hub-Signature-256: sha256={signatures[body]}\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        for body in bodies
    ]
    requests, waits, answers = zip(heads, bodies, strict=True), [], set()

    async def sender():
        writer = None
        for head, body in requests:
            started = time.monotonic()
            if not writer:
                reader, writer = await asyncio.open_connection(address.hostname, address.port)
            writer.write(head + body)
            answer = await reader.readuntil(b"\r\n\r\n")
            content = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", answer)[1]))
            waits.append(time.monotonic() - started)
            # PR-Agent accepts with 200 and an empty object. From Pullwright, 200 means "not stored".
            if answer[9:12] != b"202" and (answer[9:12], content) != (b"200", b"{}"):
                answers.add(answer[9:12] + b" " + content)
            if not keep_alive:
                writer = writer.close()
        if writer:
            writer.close()

    async def all_senders():
        await asyncio.gather(*(sender() for _ in range(CONCURRENCY)))

    started = time.monotonic()
    asyncio.run(all_senders())
    if answers:
        sys.exit(f"{url} did not accept every delivery: {answers.pop()}")
    return Burst(len(bodies) / (time.monotonic() - started), sorted(waits)[len(waits) * 99 // 100])
