"""`pullwright worker`: run workers without a receiver."""

import asyncio
from typing import Annotated, get_args

import typer
from pydantic import SecretStr

from app.cli.options import EnvFileOption, load_cli_settings
from app.terminal import print_note
from pullwright.errors import UsageError
from pullwright.settings import Queue, Settings


def command(
    context: typer.Context,
    queue: Annotated[Queue | None, typer.Option(help="Take jobs from this queue only.")] = None,
    env_file: EnvFileOption = None,
) -> None:
    """Run only the workers, without a receiver."""
    from app.serve.preflight import make_data_folder, missing_for_workers
    from app.serve.setup_state import is_setup_open, needs_setup, wait_for_setup
    from worker.base.logs import configure_logging

    settings = load_cli_settings(context, env_file)
    if is_setup_open(settings) and needs_setup(settings):
        print_note("Waiting until the setup page is done. `pullwright serve` printed its link.")
        settings = wait_for_setup(settings)
    if missing := missing_for_workers(settings):
        raise UsageError(f"A worker needs the App's credentials. Not set: {', '.join(missing)}.")
    settings.model_settings()  # raises if they are incomplete
    settings.sandbox_settings()
    make_data_folder(settings.data_dir)
    configure_logging(settings)
    asyncio.run(_work(settings, [queue] if queue else list(get_args(Queue))))


async def _work(settings: Settings, queues: list[Queue]) -> None:
    from worker.queue.health import check_redis

    if settings.redis_url:
        await check_redis(settings.redis_url.get_secret_value())
    else:
        settings = _with_builtin_redis(settings)

    from worker.main import run_worker  # slow to load, so only once the settings are good

    await run_worker(settings, queues)


def _with_builtin_redis(settings: Settings) -> Settings:
    """Return the settings with the URL of the built-in Redis of a running `serve`."""
    from app.serve.builtin_redis import BuiltinRedis

    redis = BuiltinRedis(settings.data_dir)
    if not redis.is_running():
        raise UsageError(
            f"No `pullwright serve` is running on {settings.data_dir}. "
            "Start one, or set PULLWRIGHT_REDIS_URL."
        )
    return settings.model_copy(update={"redis_url": SecretStr(redis.url)})
