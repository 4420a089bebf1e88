import signal
import time
from contextlib import suppress
from typing import Annotated

import typer

from app.cli.options import EnvFile, settings_for
from app.terminal import note

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def command(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Store jobs, but run none.")] = False,
    env_file: EnvFile = None,
) -> None:
    """Run the App: receiver, workers and, with no Redis URL set, a Redis of its own."""
    from app.serve.preflight import missing_for_receiver, missing_for_workers
    from app.serve.stack import running_stack

    settings = settings_for(context, env_file)
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with suppress(KeyboardInterrupt), running_stack(settings, host, port, workers=not no_worker) as stack:
        if missing := missing_for_receiver(settings):
            note(f"Every webhook is refused. Not set: {', '.join(missing)}.")
        if not no_worker and (missing := missing_for_workers(settings)):
            note(f"No worker was started. Not set: {', '.join(missing)}.")
        note(f"Pullwright is listening on {stack.url} (webhooks go to /webhook). Ctrl-C stops it.")
        while True:
            time.sleep(1)


def _interrupt(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # a second signal must not cut the orderly stop short
    raise KeyboardInterrupt
