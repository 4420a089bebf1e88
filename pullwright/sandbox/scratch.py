"""Temporary folders that can be removed whatever a sandbox left in them."""

import asyncio
import subprocess
import tempfile
from pathlib import Path

from pullwright.sandbox.base import SandboxError


def remove_tree(path: Path) -> None:
    """Like shutil.rmtree, which gives up on locked folders and on very deep ones. A missing path is fine."""
    remove = ["rm", "-rf", "--", str(path)]
    if subprocess.run(remove, capture_output=True).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", "--", str(path)], capture_output=True)
        if subprocess.run(remove, capture_output=True).returncode:
            raise SandboxError(f"Cannot remove {path}.")


class ScratchFolder:
    """For `with`, or for `async with`, which removes a big folder without blocking the event loop."""

    def __init__(self, parent: Path | None) -> None:
        self._parent = parent

    def __enter__(self) -> Path:
        if self._parent:
            self._parent.mkdir(parents=True, exist_ok=True)
        self._path = Path(tempfile.mkdtemp(prefix="pullwright-", dir=self._parent)).resolve()
        return self._path

    def __exit__(self, *_: object) -> None:
        remove_tree(self._path)

    async def __aenter__(self) -> Path:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.__exit__))


def scratch_folder(parent: Path | None = None) -> ScratchFolder:
    return ScratchFolder(parent)
