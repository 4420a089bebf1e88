"""`pullwright worker`: run workers without a receiver."""

import asyncio
import gc
import signal
from typing import Annotated, get_args

import typer
from pydantic import SecretStr

from app.cli.options import EnvFileOption, load_cli_settings
from app.terminal import print_note
from pullwright.errors import UsageError
from pullwright.settings import Settings
from worker.queue.messages import Queue

_EXIT_SECONDS = 5
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def command(
    context: typer.Context,
    queue: Annotated[Queue | None, typer.Option(help="Take jobs from this queue only.")] = None,
    env_file: EnvFileOption = None,
) -> None:
    """Run only the workers, without a receiver."""
    from app.serve.preflight import make_data_folder, missing_for_workers
    from app.serve.setup_state import is_setup_open, needs_setup, wait_for_setup
    from worker.logs import configure_logging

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
    from worker.queue.connection import check_redis
    from worker.queue.consumer import consume

    if settings.redis_url:
        await check_redis(settings.redis_url.get_secret_value())
    else:
        settings = _joined_to_serve(settings)

    from worker.jobs.dispatch import open_handler  # slow to load, so only once the settings are good

    async with open_handler(settings) as (handle, explain):
        # What is loaded by now stays. Each full collection would walk all of it, several times in a review.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        reaping = asyncio.create_task(_reap_containers(settings))  # a slow engine delays no review
        try:
            await consume(settings, queues, handle, explain)
        finally:
            reaping.cancel()
            # Python would wait for ever for a job that ignores cancellation, and `serve` may be gone.
            signal.alarm(_EXIT_SECONDS)


async def _reap_containers(settings: Settings) -> None:
    """Opening the sandbox does it, so each run does it too."""
    import structlog

    from pullwright.sandbox.backends import open_sandbox
    from pullwright.sandbox.base import SandboxError

    if (sandbox := settings.sandbox_settings()).needs_containers:
        try:
            await open_sandbox(sandbox)
        except SandboxError as error:
            structlog.get_logger().warning("no sandbox", why=str(error))


def _joined_to_serve(settings: Settings) -> Settings:
    """Return the settings with the URL of the built-in Redis of a running `serve`."""
    from app.serve.builtin_redis import BuiltinRedis

    redis = BuiltinRedis(settings.data_dir)
    if not redis.is_running():
        raise UsageError(
            f"No `pullwright serve` is running on {settings.data_dir}. "
            "Start one, or set PULLWRIGHT_REDIS_URL."
        )
    return settings.model_copy(update={"redis_url": SecretStr(redis.url)})
