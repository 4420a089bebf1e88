"""Runs the samples that CI does not, and saves what their runners leave, for test_recorded.py.

Usage: .venv/bin/python -m tests.sandbox.languages.record NAME...
docs/toolchains.md lists what must be installed.
"""

import asyncio
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from pullwright.config.models import AgentConfig
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.languages.runner import REPORTS
from pullwright.sandbox.scratch import scratch_folder
from pullwright.sandbox.settings import SandboxSettings
from tests.sandbox.languages.recorded_samples import RECORDED
from tests.sandbox.languages.samples import check, check_broken, check_chosen
from tests.sandbox.support import set_up
from tests.support.repos import write

FOLDER = Path(__file__).parent / "recorded"


@dataclass
class Recorder:
    sandbox: object
    last: dict | None = None

    def __getattr__(self, name):
        return getattr(self.sandbox, name)

    async def for_toolchains(self, *_):
        return self

    async def run(self, request):
        result = await self.sandbox.run(request)
        left = [
            file for mount in request.mounts if mount.target == REPORTS for file in mount.source.iterdir()
        ]
        # The JVM's properties describe the machine, not the tests.
        reports = {
            file.name: re.sub(r"(?s)<properties>.*</properties>", "", file.read_text()) for file in left
        }
        self.last = {"exit_code": result.exit_code, "output": result.output, "reports": reports}
        return result


async def record(name):
    sample, recorder, runs = RECORDED[name], Recorder(await open_sandbox(SandboxSettings())), {}
    async with scratch_folder() as scratch:
        tree = scratch / "tree"
        write(tree, sample.files)
        environment = await set_up(recorder, tree, scratch / "setup", AgentConfig())
        assert environment.setup.ok, environment.setup.output
        assert not any(map(environment.produced, ("build", "target"))), "set-up left classes in the tree"
        assert not environment.toolchains.warnings, environment.toolchains.warnings
        if environment.commands.build:
            built = await environment.run(tree, environment.commands.build)
            assert built.ok, built.output
        for step, paths, verify in (
            ("all", [], check),
            ("chosen", [sample.chosen[0]], check_chosen),
            ("broken", [], check_broken),
        ):
            if step == "broken":
                again = await environment.test(tree, names=[*sample.failed])
                assert sorted(again.failed) == sorted(sample.failed), again.result.output
                assert sample.chosen[1][0] not in again.passed, again.result.output
                write(tree, sample.broken)
            run = await environment.test(tree, paths)
            verify(run, sample)
            runs[step] = {"command": run.result.command, **recorder.last}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(runs, indent=1) + "\n")
    print(f"Recorded {name} with {dict(environment.toolchains.versions)}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        asyncio.run(record(name))
