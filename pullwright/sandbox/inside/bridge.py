"""Usage: bridge.py SOCKET PORT. Returns once the loopback port leads to the unix socket."""

import contextlib
import os
import socket
import sys
import threading


def relay(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def serve(client: socket.socket, path: str) -> None:
    with contextlib.suppress(OSError), client, socket.socket(socket.AF_UNIX) as proxy:
        proxy.connect(path)
        upload = threading.Thread(target=relay, args=(client, proxy))
        upload.start()
        relay(proxy, client)
        upload.join()


def main(path: str, port: str) -> None:
    listener = socket.create_server(("127.0.0.1", int(port)), backlog=128)
    if os.fork():
        return
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0], path)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
