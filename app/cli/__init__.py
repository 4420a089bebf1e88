"""The `pullwright` command line.

Only the module of the command that runs is imported. `--help` imports them all, so each keeps its slow
imports inside its functions.
"""

import gc
import importlib
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from app.terminal import print_note
from pullwright.errors import PullwrightError, UsageError

# Each command's module in this package, and the function or group of subcommands in it.
_COMMANDS = {
    "serve": ("serve", "serve_command"),
    "worker": ("serve", "worker_command"),
    "demo": ("serve", "demo_command"),
    "review": ("review", "command"),
    "verify": ("verify", "verify_command"),
    "solve": ("solve", "solve_command"),
    "init": ("init", "init_command"),
    "sandbox": ("sandbox", "sandbox_command"),
    "index": ("search", "index_command"),
    "search": ("search", "search_command"),
    "eval": ("eval", "command"),
    "doctor": ("doctor", "doctor_command"),
    "check-config": ("check_config", "check_config_command"),
}


def main() -> None:
    """Run the command, and turn any exception into one line and an exit status."""
    gc.set_threshold(50_000)  # at the default, a short command spends much of its time collecting nothing
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a narrow locale must not cost the user the result
    try:
        _build(sys.argv[1:])()
    except Exception as error:
        is_expected = isinstance(error, PullwrightError | OSError)
        message = str(error) if is_expected else f"unexpected error: {error!r}"
        print_note(f"pullwright: {message}")
        sys.exit(2 if isinstance(error, UsageError) else 3)


def _build(arguments: list[str]) -> typer.Typer:
    """Build the parser with only the command that `arguments` starts with, or else with all commands."""
    cli = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # the rich help shows a switch as if it took a value
    )
    cli.callback()(_root)
    is_command_named = bool(arguments) and arguments[0] in _COMMANDS
    for name in arguments[:1] if is_command_named else _COMMANDS:
        module, attribute = _COMMANDS[name]
        command = getattr(importlib.import_module(f"app.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            cli.add_typer(command, name=name)
        else:
            cli.command(name, short_help=command.__doc__)(command)  # the default is cut at the line's end
    return cli


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"pullwright {version('pullwright')}")
        raise typer.Exit


def _root(
    context: typer.Context,
    env_file: Annotated[Path | None, typer.Option(help="Read settings from this file too.")] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Reviews pull requests, and turns issues into tested draft pull requests."""
    context.obj = env_file
