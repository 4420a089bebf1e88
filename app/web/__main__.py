"""The receiver process. Its argument is the descriptor of a socket on which `serve` is already listening."""

import gc
import socket
import sys

import uvicorn

from app.web.application import Receiver
from pullwright.settings import load_settings
from worker.base.logs import configure_logging


def main() -> None:
    settings = load_settings()
    configure_logging(settings)
    settings.mask_secrets()
    config = uvicorn.Config(
        Receiver(settings),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=5,
    )
    gc.freeze()  # otherwise a full collection walks all loaded modules, and delays deliveries
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
