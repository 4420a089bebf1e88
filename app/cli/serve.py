"""`pullwright serve`: run the whole App, and offer the setup page until it is configured."""

import signal
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from app.cli.options import EnvFileOption, load_cli_settings
from app.terminal import print_note
from pullwright.settings import Settings

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def command(
    context: typer.Context,
    *,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Store jobs, but run none.")] = False,
    env_file: EnvFileOption = None,
) -> None:
    """Run the App: receiver, workers and, with no Redis URL set, a Redis of its own."""
    from app.serve.setup_state import close_setup, needs_setup, open_setup, wait_for_setup
    from app.serve.stack import running_stack

    settings = load_cli_settings(context, env_file)
    in_setup = needs_setup(settings)
    if in_setup:
        settings.sandbox_settings()  # if they are invalid, raise now and not after setup
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    with_workers = not (no_worker or in_setup)
    with suppress(KeyboardInterrupt), running_stack(settings, host, port, workers=with_workers) as stack:
        # Only now is the data folder locked. A second `serve` must not invalidate the first one's link.
        link = f"{stack.url}/setup?token={open_setup(settings)}" if in_setup else None
        if not link:
            close_setup(settings)
        _report_missing_settings(settings, no_worker=no_worker, in_setup=in_setup)
        print_note(f"Pullwright is listening on {stack.url} (webhooks go to /webhook). Ctrl-C stops it.")
        if link:
            # Not through `print_note`, which would mask the token.
            print(
                f"\nTo set it up, open this link. It works once:\n\n    {link}\n", file=sys.stderr, flush=True
            )
            settings = wait_for_setup(settings)
            if not no_worker:
                stack.start_workers(settings)
            print_note(f"Setup is done, and its page is closed. The settings are in {settings.saved_file}.")
        while True:
            time.sleep(1)


def _report_missing_settings(settings: Settings, *, no_worker: bool, in_setup: bool) -> None:
    from app.serve.preflight import missing_for_receiver, missing_for_workers

    for_receiver, for_workers = missing_for_receiver(settings), missing_for_workers(settings)
    if in_setup:
        unset = f"There is no App yet ({', '.join(for_workers + for_receiver)})."
        print_note(unset if for_workers else "The App is saved, but the model is not. Jobs wait until it is.")
        return
    if for_receiver:
        print_note(f"Every webhook is refused. Not set: {', '.join(for_receiver)}.")
    if for_workers and not no_worker:
        print_note(f"No worker was started. Not set: {', '.join(for_workers)}.")


def _interrupt(*_: object) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # a second signal must not cut the orderly stop short
    raise KeyboardInterrupt
