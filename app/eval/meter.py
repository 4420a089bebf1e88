"""Counts what one case uses, and notices when the model is out of reach."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from time import monotonic

from pullwright.model.errors import ModelUnavailable, ToolsUnsupported
from pullwright.model.messages import Usage
from pullwright.model.metering import TokenGrant
from pullwright.settings.values import Price


@dataclass
class CaseMeter:
    price: Price | None
    needs_functions: bool
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0
    _cached_tokens: int = 0
    _outage: ModelUnavailable | None = None

    @property
    def cost(self) -> float | None:
        if not self.price:
            return None
        return self.price.cost(self.usage.input_tokens, self.usage.output_tokens, self._cached_tokens)

    @asynccontextmanager
    async def call(self, prompt_tokens: int, max_output_tokens: int) -> AsyncIterator[TokenGrant]:
        grant = TokenGrant(max_output_tokens)
        try:
            yield grant
        except ModelUnavailable as error:
            if self.needs_functions or not isinstance(error, ToolsUnsupported):
                self._outage = error
            raise
        if spent := grant.spent:
            self.usage.calls += 1
            self.usage.input_tokens += spent.input_tokens
            self.usage.output_tokens += spent.output_tokens
            self._cached_tokens += spent.cached_tokens

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around the agent or the reviewer. They make a result of an outage, but it must not be scored."""
        started = monotonic()
        yield
        self.seconds += monotonic() - started
        if self._outage:
            raise self._outage
