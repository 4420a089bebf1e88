"""The settings of a model server. This module must stay cheap to import."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

Api = Literal["responses", "chat"]


@dataclass(frozen=True)
class ModelSettings:
    """Which model to call, where, and within what limits."""

    name: str
    base_url: str | None = field(default=None, repr=False)  # None: OpenAI
    api_key: str | None = field(default=None, repr=False)
    api: Api | None = None  # None: Responses at OpenAI, Chat Completions elsewhere
    context: int = 128_000  # the context window, in tokens
    timeout: float = 600  # seconds for one request
    # The output limit, in tokens. It leaves room for a reasoning model, whose hidden thoughts count too.
    output: int = 25_000

    @property
    def url(self) -> str:
        return self.base_url or "https://api.openai.com/v1"

    @property
    def at_openai(self) -> bool:
        """Whether the server is OpenAI's own, including its regional hosts."""
        return f".{urlsplit(self.url).hostname}".endswith(".api.openai.com")
