"""The releases that are compared. Each set was chosen before any of its results was seen."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Package:
    registry: str
    name: str
    old: str
    new: str


SETS = {
    "tuning": (
        Package("pypi", "django", "4.0", "5.1.4"),
        Package("pypi", "sqlalchemy", "1.4.46", "2.0.36"),
        Package("pypi", "celery", "5.2.7", "5.4.0"),
        Package("pypi", "aiohttp", "3.8.6", "3.11.11"),
        Package("pypi", "scrapy", "2.6.0", "2.12.0"),
        Package("pypi", "werkzeug", "2.0.0", "3.1.3"),
        Package("npm", "webpack", "5.75.0", "5.97.1"),
        Package("npm", "eslint", "8.30.0", "9.17.0"),
        Package("npm", "mongoose", "6.8.0", "8.9.2"),
        Package("npm", "fastify", "4.0.0", "5.2.0"),
    ),
    "second": (
        Package("pypi", "ansible-core", "2.14.0", "2.18.1"),
        Package("pypi", "tornado", "6.2", "6.4.2"),
        Package("pypi", "sphinx", "5.3.0", "8.1.3"),
        Package("pypi", "pydantic", "1.10.2", "2.10.4"),
        Package("pypi", "redis", "4.0.0", "5.2.1"),
        Package("pypi", "ipython", "7.31.1", "8.31.0"),
        Package("npm", "undici", "5.14.0", "7.2.0"),
        Package("npm", "knex", "0.95.15", "3.1.0"),
        Package("npm", "pm2", "4.5.6", "5.4.3"),
        Package("npm", "playwright-core", "1.29.0", "1.49.1"),
    ),
    "held-out": (
        Package("pypi", "poetry", "1.1.15", "1.8.5"),
        Package("pypi", "pymongo", "3.13.0", "4.10.1"),
        Package("pypi", "huggingface-hub", "0.10.1", "0.27.0"),
        Package("pypi", "jupyter-server", "1.13.5", "2.14.2"),
        Package("pypi", "paramiko", "2.10.1", "3.5.0"),
        Package("pypi", "alembic", "1.7.0", "1.14.0"),
        Package("npm", "axios", "0.27.2", "1.7.9"),
        Package("npm", "sequelize", "5.22.5", "6.37.5"),
        Package("npm", "mongodb", "3.7.4", "6.12.0"),
        Package("npm", "nodemailer", "6.4.0", "6.9.16"),
    ),
}
# One platform, so that every machine gets the same wheels.
_PIP = "-m pip download -q --no-deps --only-binary :all: --python-version 3.11"
_PLATFORM = "--platform manylinux2014_x86_64"


def unpacked(package: Package, version: str, cache: Path) -> Path:
    """Download a release and return the folder of its files. None of its code is run."""
    folder = cache / f"{package.name}-{version}"
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        if package.registry == "pypi":
            command = [sys.executable, *_PIP.split(), *_PLATFORM.split(), f"{package.name}=={version}"]
        else:
            command = ["npm", "pack", "--silent", "--ignore-scripts", f"{package.name}@{version}"]
        subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        [archive] = Path(scratch).iterdir()
        files = Path(scratch, "files")
        if package.registry == "pypi":
            shutil.unpack_archive(archive, files, "zip")
        else:
            shutil.unpack_archive(archive, files, "gztar", filter="data")
            files /= "package"
        files.rename(folder)
    return folder
