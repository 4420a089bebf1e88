from dataclasses import dataclass, field
from typing import Literal

Api = Literal["responses", "chat"]


@dataclass(frozen=True)
class ModelSettings:
    name: str
    base_url: str | None = None  # None: OpenAI
    api_key: str | None = field(default=None, repr=False)
    api: Api | None = None  # None: Responses at OpenAI, Chat Completions elsewhere
    context: int = 128_000  # the window, in tokens
    timeout: float = 600  # seconds for one request
