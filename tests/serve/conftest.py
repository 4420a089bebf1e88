import functools
import socket

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.serve.processes import Command
from tests.webhook.deliveries import SECRET


@pytest.fixture
def start(tmp_path_factory):
    commands = []

    def start(*arguments, env=None, cwd=None):
        commands.append(Command(arguments, env or {}, cwd, tmp_path_factory.mktemp("log") / "log"))
        return commands[-1]

    yield start
    for command in reversed(commands):
        command.process.terminate()
        command.process.wait()


@pytest.fixture
def serve(start):
    def serve(*arguments, env=None, cwd=None):
        env = {"PULLWRIGHT_WEBHOOK_SECRET": SECRET} | (env or {})
        command = start("serve", "--port", 0, *arguments, env=env, cwd=cwd)
        command.wait_for("listening on")
        return command

    return serve


@pytest.fixture
def closed_port():
    """Yield a port that refuses connections. It stays bound, so that nothing else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@functools.cache
def _private_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


@pytest.fixture
def app(closed_port):
    """Return the settings of an App whose GitHub is down."""
    return {
        "PULLWRIGHT_APP_ID": "1",
        "PULLWRIGHT_PRIVATE_KEY": _private_key(),
        "PULLWRIGHT_GITHUB_URL": f"http://127.0.0.1:{closed_port}",
    }
