"""A minimal webhook receiver to compare with: starlette, and a check of the signature."""

import hmac
import os

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

SECRET = os.environ["SECRET"].encode()


async def webhook(request):
    expected = "sha256=" + hmac.digest(SECRET, await request.body(), "sha256").hex()
    is_signed = hmac.compare_digest(expected, request.headers["X-Hub-Signature-256"])
    return JSONResponse({"status": "queued"}, 202 if is_signed else 401)


app = Starlette(routes=[Route("/webhook", webhook, methods=["POST"])])
