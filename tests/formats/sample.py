"""A sample's folder, and the surroundings in which one is recorded or opened."""

import base64
import hashlib
import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from app.manifest import load_manifest
from app.serve.stack import running_stack
from app.simulator.github import Simulator
from pullwright.settings import Settings
from tests.scenarios.conftest import App
from tests.support.model_server import ModelServer
from tests.support.recording_server import RecordingServer
from tests.support.redis import RedisServer

FOLDER = Path(__file__).parent / "samples"
DATA_FILES = ("settings.env", "setup.json", "admin-token")


def samples():
    """Oldest first."""
    return sorted(FOLDER.glob("[0-9]*"))


def seal(sample):
    files = sorted(path for path in sample.iterdir() if path.name != "SHA256SUMS")
    return "".join(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in files)


@dataclass
class Surroundings:
    folder: Path
    github: Simulator
    model: ModelServer
    chat: RecordingServer
    redis: RedisServer

    def __post_init__(self):
        self.data = self.folder / "data"
        self.data.mkdir()
        # What differs from run to run, and what no commit may hold. A sample has <NAME> in its place.
        self.blanks = {
            "GITHUB": self.github.url,
            "MODEL": self.model.url,
            "PRIVATE_KEY": base64.b64encode(self.github.private_key.encode()).decode(),
            "WEBHOOK_SECRET": self.github.webhook_secret,
            "API_KEY": secrets.token_hex(16),
            "ADMIN_TOKEN": secrets.token_hex(16),
        }

    def blanked(self, text):
        for name, value in self.blanks.items():
            text = text.replace(value, f"<{name}>")
        return text

    def filled(self, path):
        text = path.read_text(encoding="utf-8")
        for name, value in self.blanks.items():
            text = text.replace(f"<{name}>", value)
        return text

    def settings(self, **more):
        """The App and the model come from the saved settings. No run is old enough to expire."""
        told = {"notify_url": self.chat.url, "notify_events": ["agent.waiting"]}
        return Settings(
            data_dir=self.data, redis_url=self.redis.url, run_days=36500, **told, **more
        ).with_saved()

    @contextmanager
    def app(self, workers, **more):
        with (
            (self.folder / "log").open("ab") as log,
            running_stack(self.settings(**more), workers=workers, log=log) as stack,
        ):
            self.github.webhook_url = f"{stack.url}/webhook"
            yield App(self.github, stack, self.model, self.folder)


@contextmanager
def surroundings(folder):
    manifest = load_manifest()
    with ExitStack() as held:
        patch = held.enter_context(pytest.MonkeyPatch.context())
        for name in "NO_PROXY", "no_proxy":
            patch.setenv(name, "127.0.0.1")
        github = Simulator(folder / "github", manifest.default_permissions, manifest.default_events)
        yield Surroundings(
            folder, *map(held.enter_context, (github, ModelServer(), RecordingServer(), RedisServer()))
        )
