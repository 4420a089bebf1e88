"""One log on standard error, for our own events and our libraries', with secrets masked."""

import logging
import sys
from types import TracebackType

import structlog
from structlog.typing import EventDict, Processor

from pullwright.masking import mask


def configure_logging() -> None:
    facts: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ"),
        structlog.processors.format_exc_info,
    ]
    output: list[Processor] = [_masked, structlog.dev.ConsoleRenderer(colors=False, pad_level=False)]
    structlog.configure(
        processors=facts + output,
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=facts,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *output],
        )
    )
    # Below WARNING, arq logs each job's arguments and httpx each URL.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.excepthook = _log_crash


def _masked(_logger: object, _level: str, event: EventDict) -> EventDict:
    return {
        key: value if isinstance(value, int | float) else mask(str(value))
        for key, value in event.items()
        if value is not None
    }


def _log_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    structlog.get_logger().critical("crashed", exc_info=(kind, error, trace))
