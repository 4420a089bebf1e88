"""Runs set-up, and keeps what it made in one folder."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from pullwright.config.models import AgentConfig
from pullwright.sandbox import files
from pullwright.sandbox.base import CommandResult, Limits, Mount, Request, Sandbox
from pullwright.sandbox.detect import Detection
from pullwright.sandbox.kit import Kit, equip
from pullwright.sandbox.produced import Produced, inventory
from pullwright.sandbox.toolchains.toolchain import DEPENDENCIES

_RECORD = "record.json"


class Record(BaseModel):
    setup: CommandResult | None = None  # None if there was nothing to install
    hosts: list[str] = []  # those that set-up reached
    refusal: str = ""  # what it was denied. A set-up that succeeds may have skipped a download
    produced: Produced = Produced()


@dataclass(frozen=True)
class Bench:
    """What commands run with, before anything is installed."""

    sandbox: Sandbox
    detection: Detection
    kit: Kit
    config: AgentConfig
    limits: Limits
    scratch: Path
    # For a changed tree: what was detected in the base, and the hosts that the base's set-up reached.
    base: Detection | None = None
    only_hosts: Sequence[str] | None = None
    lock_hosts: Sequence[str] = ()  # those that the base's lock files name

    @property
    def variables(self) -> dict[str, str]:
        return {**self.kit.variables, **self.config.env}

    async def for_detected(self, detection: Detection) -> "Bench":
        """For another tree of the same run, which keeps its sandbox."""
        return replace(self, detection=detection, kit=await equip(self.sandbox, detection))

    def request(self, tree: Path, command: str, folder: Path, *, writable: bool = False) -> Request:
        mounts = [*self.kit.mounts, Mount(folder / "dependencies", DEPENDENCIES, writable)]
        return Request(tree, command, self.limits, self.variables, self.kit.path, mounts)

    async def set_up(self, tree: Path, folder: Path, *, relock: bool = False) -> CommandResult:
        (folder / "dependencies").mkdir()
        command = self.detection.relock if relock else self.detection.commands.setup
        request = self.request(tree, self.detection.setup_script(relock), folder, writable=True)
        configured = self.config.setup_hosts
        request = replace(
            request,
            network=bool(command),
            extra_hosts=[*self.lock_hosts, *configured],
            only_hosts=None if self.only_hosts is None else [*self.only_hosts, *configured],
        )
        result = await self.sandbox.run(request)
        return result.model_copy(update={"command": command or result.command})

    async def install(self, tree: Path, folder: Path) -> Record:
        """Runs set-up in `tree`, and keeps all that it made in `folder`."""
        if not self.detection.commands.setup:
            result = await self.set_up(tree, folder)
            record = Record(setup=None if result.ok else result)
        else:
            before = await asyncio.to_thread(inventory, tree)
            result = await self.set_up(tree, folder)
            record = Record(setup=result, hosts=result.hosts, refusal=result.refusal)
            if ".git" not in before:
                await files.remove(tree / ".git")
            if result.limit != "disk":
                record.produced = await Produced.keep(tree, before, folder / "produced")
        (folder / _RECORD).write_text(record.model_dump_json(), encoding="utf-8")
        return record


def read_record(folder: Path) -> Record | None:
    try:
        record = Record.model_validate_json((folder / _RECORD).read_bytes())
    except (OSError, ValueError):
        return None
    return (
        record if (folder / "dependencies").is_dir() and record.produced.is_in(folder / "produced") else None
    )
