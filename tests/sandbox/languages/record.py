"""Runs the samples that CI does not, and saves what their runners leave, for test_recorded.py.

Usage: .venv/bin/python -m tests.sandbox.languages.record NAME...

The recordings come from real runs of setup, build and tests in the bubblewrap sandbox, with no package
registry. To make them again, put these on the PATH:

- maven, gradle: OpenJDK 17, Maven 3.8.7 with Surefire 2.22.3, and Gradle 9.3.1. The plug-ins and JUnit 5 come
  from Debian's junit5, libsurefire-java, libmaven-compiler-plugin-java and libmaven-resources-plugin-java.
- rspec, minitest: Ruby 3.1.2, and Debian's ruby-bundler, ruby-rspec, ruby-minitest and rake.
- dotnet: SDK 10.0.401 and its test platform. A small adapter of our own stands in for xUnit, NUnit or MSTest.
"""

import asyncio
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from pullwright.config import AgentConfig
from pullwright.sandbox.backends import open_sandbox
from pullwright.sandbox.folders import scratch_folder
from pullwright.sandbox.languages.runner import REPORTS
from pullwright.sandbox.settings import SandboxSettings
from tests.sandbox.languages.recorded_samples import RECORDED
from tests.sandbox.languages.samples import check_load_failures, check_results, check_selection
from tests.sandbox.support import prepare_environment
from tests.support.repos import write

FOLDER = Path(__file__).parent / "recorded"


@dataclass
class Recorder:
    """Wraps a sandbox, and keeps the output and the reports of the last command."""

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
        environment = await prepare_environment(recorder, tree, scratch / "setup", AgentConfig())
        assert environment.setup.ok, environment.setup.output
        assert not any(map(environment.produced, ("build", "target"))), "setup left classes in the tree"
        assert not environment.toolchains.warnings, environment.toolchains.warnings
        if environment.commands.build:
            built = await environment.run(tree, environment.commands.build)
            assert built.ok, built.output
        for step, paths, verify in (
            ("all", [], check_results),
            ("chosen", [sample.selection[0]], check_selection),
            ("broken", [], check_load_failures),
        ):
            if step == "broken":
                again = await environment.test(tree, names=[*sample.failed])
                assert sorted(again.failed) == sorted(sample.failed), again.result.output
                assert sample.selection[1][0] not in again.passed, again.result.output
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
