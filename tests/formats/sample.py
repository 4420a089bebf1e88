"""Finds the stored samples, and starts the servers that are needed to record or open one."""

import base64
import hashlib
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from app.simulator.github import Simulator
from pullwright.settings import Settings
from tests.scenarios.harness import app_processes, simulated_github
from tests.support.model_server import ModelServer
from tests.support.recording_server import RecordingServer
from tests.support.redis import RedisServer

FOLDER = Path(__file__).parent / "samples"
DATA_FILES = ("settings.env", "setup.json", "admin-token")


def samples():
    """Return the samples' folders, oldest first."""
    return sorted(FOLDER.glob("[0-9]*"))


def checksums(sample):
    """Return the content of a sample's SHA256SUMS file."""
    files = sorted(path for path in sample.iterdir() if path.name != "SHA256SUMS")
    return "".join(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in files)


@dataclass
class SampleEnvironment:
    """The servers and the data folder around an App whose data is recorded or restored."""

    folder: Path
    github: Simulator
    model: ModelServer
    chat: RecordingServer
    redis: RedisServer

    def __post_init__(self):
        self.data = self.folder / "data"
        self.data.mkdir()
        # What differs from run to run, and what no commit may hold. A sample has <NAME> in its place.
        self.placeholders = {
            "GITHUB": self.github.url,
            "MODEL": self.model.url,
            "PRIVATE_KEY": base64.b64encode(self.github.private_key.encode()).decode(),
            "WEBHOOK_SECRET": self.github.webhook_secret,
            "API_KEY": secrets.token_hex(16),
            "ADMIN_TOKEN": secrets.token_hex(16),
        }

    def with_placeholders(self, text):
        for name, value in self.placeholders.items():
            text = text.replace(value, f"<{name}>")
        return text

    def read_filled(self, path):
        text = path.read_text(encoding="utf-8")
        for name, value in self.placeholders.items():
            text = text.replace(f"<{name}>", value)
        return text

    def settings(self, **more):
        """Return settings that take the App and the model from the saved file, and let no run expire."""
        told = {"notify_url": self.chat.url, "notify_events": ["agent.waiting"]}
        return Settings(
            data_dir=self.data, redis_url=self.redis.url, run_days=36500, **told, **more
        ).with_saved()

    def app(self, *, workers, **more):
        """Return a context manager that runs the App on this data."""
        return app_processes(self.folder, self.github, self.model, self.settings(**more), workers=workers)


@contextmanager
def sample_environment(folder):
    with (
        simulated_github(folder) as github,
        ModelServer() as model,
        RecordingServer() as chat,
        RedisServer() as redis,
    ):
        yield SampleEnvironment(folder, github, model, chat, redis)
