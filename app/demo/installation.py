"""The real App, with all its processes, installed on a simulator of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import SecretStr

from app.manifest import load_manifest
from app.serve.stack import Stack, running_stack
from app.simulator.github import Simulator
from pullwright.settings import Settings


def settings_on(github: Simulator, settings: Settings, data_dir: Path) -> Settings:
    """The user's model and sandbox, but never their App, Redis or data folder."""
    return settings.model_copy(
        update={
            "app_id": github.app_id,
            "private_key": SecretStr(github.private_key),
            "webhook_secret": SecretStr(github.webhook_secret),
            "github_url": github.url,
            "github_api_url": github.api_url,
            "redis_url": None,
            "data_dir": data_dir,
            "redelivery_seconds": 0,  # its requests would be counted as a job's
        }
    )


@contextmanager
def installed_app(settings: Settings, folder: Path) -> Iterator[tuple[Simulator, Stack]]:
    """The processes' log is `folder/log`."""
    manifest = load_manifest()
    # A company's proxy cannot reach the simulator.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    with (
        Simulator(folder / "github", manifest.default_permissions, manifest.default_events) as github,
        (folder / "log").open("wb") as log,
        running_stack(settings_on(github, settings, folder / "data"), log=log) as stack,
    ):
        github.webhook_url = f"{stack.url}/webhook"
        yield github, stack
