"""Runs after set-up. Installs again, as editable, each package that set-up copied out of the tree.

Tests would otherwise import that copy of the base, whatever tree is mounted.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit


def environments(tree: Path) -> list[Path]:
    """Ours, and those that set-up made in the tree, such as .venv or .tox/py."""
    made = [*tree.glob("*/pyvenv.cfg"), *tree.glob("*/*/pyvenv.cfg")]
    return [Path(sys.prefix), *(file.parent for file in made)]


def copied(environment: Path, tree: Path) -> Iterator[Path]:
    for package in distributions(path=list(map(str, environment.glob("lib/python*/site-packages")))):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if "dir_info" in origin and not origin["dir_info"].get("editable"):
            folder = Path(unquote(urlsplit(origin["url"]).path))
            if folder.is_relative_to(tree):
                yield folder


def main(tree: Path) -> None:
    for environment in environments(tree):
        for folder in list(copied(environment, tree)):
            # By our pip, since an environment that uv made has none.
            pip = [sys.executable, "-m", "pip", "--python", str(environment / "bin" / "python")]
            if status := subprocess.run([*pip, "install", "--no-deps", "--editable", str(folder)]).returncode:
                sys.exit(status)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
