import signal
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from app.cli.options import EnvFile, settings_for
from app.terminal import note
from pullwright.settings import Settings

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def command(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Store jobs, but run none.")] = False,
    env_file: EnvFile = None,
) -> None:
    """Run the App: receiver, workers and, with no Redis URL set, a Redis of its own."""
    from app.serve.stack import running_stack
    from app.web.setup.progress import close_page, is_needed, once_closed, open_page

    settings = settings_for(context, env_file)
    if setting_up := is_needed(settings):
        settings.sandbox_settings()  # raises now, and not when the page is done
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    workers = not (no_worker or setting_up)
    with suppress(KeyboardInterrupt), running_stack(settings, host, port, workers) as stack:
        # Only now is the folder ours: a second `serve` must not spoil the first one's link.
        link = f"{stack.url}/setup?token={open_page(settings)}" if setting_up else None
        if not link:
            close_page(settings)
        _say_what_is_missing(settings, no_worker, setting_up)
        note(f"Pullwright is listening on {stack.url} (webhooks go to /webhook). Ctrl-C stops it.")
        if link:
            # Not through `note`, which would mask the token.
            print(
                f"\nTo set it up, open this link. It works once:\n\n    {link}\n", file=sys.stderr, flush=True
            )
            settings = once_closed(settings)
            if not no_worker:
                stack.start_workers(settings)
            note(f"Set-up is done, and its page is closed. The settings are in {settings.saved_file}.")
        while True:
            time.sleep(1)


def _say_what_is_missing(settings: Settings, no_worker: bool, setting_up: bool) -> None:
    from app.serve.preflight import missing_for_receiver, missing_for_workers

    for_receiver, for_workers = missing_for_receiver(settings), missing_for_workers(settings)
    if setting_up:
        unset = f"There is no App yet ({', '.join(for_workers + for_receiver)})."
        note(unset if for_workers else "The App is saved, but the model is not. Jobs wait until it is.")
        return
    if for_receiver:
        note(f"Every webhook is refused. Not set: {', '.join(for_receiver)}.")
    if for_workers and not no_worker:
        note(f"No worker was started. Not set: {', '.join(for_workers)}.")


def _interrupt(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # a second signal must not cut the orderly stop short
    raise KeyboardInterrupt
