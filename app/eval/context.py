"""What each case is run with, including the meter that counts its use of the model."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from pullwright.config.models import RepoConfig
from pullwright.git.repository import Repository
from pullwright.model.client import Model
from pullwright.model.errors import ModelUnavailable, ToolsUnsupported
from pullwright.model.messages import Usage
from pullwright.model.metering import TokenGrant
from pullwright.settings import Settings
from pullwright.settings.values import Price


@dataclass
class CaseMeter:
    """Counts the tokens and time that one case uses, and notices when the model is unreachable."""

    price: Price | None
    needs_tools: bool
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
            if self.needs_tools or not isinstance(error, ToolsUnsupported):
                self._outage = error
            raise
        if spent := grant.spent:
            self.usage.calls += 1
            self.usage.input_tokens += spent.input_tokens
            self.usage.output_tokens += spent.output_tokens
            self._cached_tokens += spent.cached_tokens

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """Time the agent or the reviewer, and raise any outage of the model that it met.

        Both turn an outage into an ordinary result, which must not be scored.
        """
        started = monotonic()
        yield
        self.seconds += monotonic() - started
        if self._outage:
            raise self._outage


@dataclass(frozen=True)
class EvalContext:
    """The repository, config, model and folders for one case."""

    repo: Repository  # a scratch one, which reads the clone's objects
    config: RepoConfig
    settings: Settings
    cache: Path
    folder: Path  # this case's own scratch folder
    model: Model  # reports to the meter
    meter: CaseMeter
