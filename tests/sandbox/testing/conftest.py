"""Gives the sandbox a pytest without installing one from an index."""

import compileall
import shutil
from dataclasses import replace
from importlib.metadata import distribution

import pytest

from pullwright.sandbox.base import Mount

MOUNT_POINT = "/pullwright/vendor"


@pytest.fixture(scope="session")
def vendored_pytest(tmp_path_factory):
    """A copy of our own pytest, compiled here because the sandbox writes no bytecode."""
    folder = tmp_path_factory.mktemp("pytest")
    folder.chmod(0o755)
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        package = distribution(name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            source = package.locate_file(top)
            copy = shutil.copytree if source.is_dir() else shutil.copy
            copy(source, folder / top)
    compileall.compile_dir(folder, maxlevels=1, quiet=1)
    compileall.compile_dir(folder / "_pytest", quiet=1)
    return folder


@pytest.fixture
def prepare_pytest(prepare, vendored_pytest):
    """Like `prepare`, for a test command that needs pytest."""

    async def prepare_pytest(files, test):
        environment = await prepare(files, setup="", test=test, env={"PYTHONPATH": MOUNT_POINT})
        toolchains = replace(environment.toolchains, mounts=[Mount(vendored_pytest, MOUNT_POINT)])
        return replace(environment, context=replace(environment.context, toolchains=toolchains))

    return prepare_pytest
