"""Sets up one log on standard error, for our events and our libraries', with no secrets or source code.

Text that a repository, a person or a model may have written goes in the field `detail`. That field, and the
messages of exceptions, are logged only at the debug level.
"""

import logging
import sys
import traceback
from types import TracebackType
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from pullwright.masking import mask
from pullwright.settings import Settings


def configure_logging(settings: Settings) -> None:
    """Send structlog's events, library logs, warnings and crashes through the same processors."""
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    as_text = settings.log_format == "text" if settings.log_format else sys.stderr.isatty()
    enrichers: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ" if as_text else "iso"),
        structlog.processors.format_exc_info if level == logging.DEBUG else _drop_private_text,
    ]
    console = structlog.dev.ConsoleRenderer(colors=False, pad_level=False)
    output: list[Processor] = [_mask_secrets, console if as_text else structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=enrichers + output,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=enrichers,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *output],
        )
    )
    # Below WARNING, arq logs each job's arguments and httpx each URL.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(capture=True)
    sys.excepthook = _log_crash


def _drop_private_text(_logger: object, _level: str, event: EventDict) -> EventDict:
    event.pop("detail", None)
    event["event"] = str(event["event"]).partition("\n")[0]  # asyncio and pydantic go on to show values
    if error := _exception_of(event.pop("exc_info", None)):
        is_from_library = "_record" in event
        if is_from_library and str(error):  # its message may repeat the exception's
            event["event"] = event["event"].replace(str(error).partition("\n")[0], "...")
        event["exception"] = "\n".join(_format_traceback(error, set()))
    return event


def _exception_of(exc_info: Any) -> BaseException | None:
    """Return the exception that `exc_info` stands for, in any of the forms that logging accepts."""
    if exc_info is True:
        return sys.exception()
    error = exc_info[1] if isinstance(exc_info, tuple) else exc_info
    return error if isinstance(error, BaseException) else None


def _format_traceback(error: BaseException, seen: set[int]) -> list[str]:
    """Format where the error was raised and its type, but not its message.

    An OSError's `strerror` is kept, since it names no file.
    """
    seen.add(id(error))
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else []
    lines = []
    for inner in (cause, *members):
        if inner and id(inner) not in seen:
            lines += _format_traceback(inner, seen)
    lines.append("Traceback (most recent call last):")
    for frame, number in traceback.walk_tb(error.__traceback__):
        lines.append(f'  File "{frame.f_code.co_filename}", line {number}, in {frame.f_code.co_name}')
    reason = f": {error.strerror}" if isinstance(error, OSError) and error.strerror else ""
    return [*lines, f"{type(error).__name__}{reason}"]


def _mask_secrets(_logger: object, _level: str, event: EventDict) -> EventDict:
    return {
        key: value if isinstance(value, int | float) else mask(str(value))
        for key, value in event.items()
        if value is not None
    }


def _log_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    structlog.get_logger().critical("crashed", exc_info=(kind, error, trace))
