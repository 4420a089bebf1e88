"""The child process that builds index records. It reads a path and bytes, and writes a record.

Each message is pickled and follows its length. `_ParserProcess` in `codebase` is the other end.
"""

import gc
import pickle
import signal
import sys

from tree_sitter import QueryError

from pullwright.code.index.records import build_record

_MAX_CPU_SECONDS = 20  # for one file; the signal's default action ends the process


def serve() -> None:
    """Answer requests on standard input until it is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    gc.set_threshold(500_000)  # a file makes very many objects, and no cycles
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    while length := int.from_bytes(requests.read(4)):
        path, data = pickle.loads(requests.read(length))
        signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_CPU_SECONDS)
        try:
            answer = pickle.dumps(build_record(path, data))
        except (QueryError, ImportError) as error:  # no fault of the file's
            answer = pickle.dumps(str(error))
        answers.write(len(answer).to_bytes(4) + answer)
        answers.flush()


if __name__ == "__main__":
    serve()
