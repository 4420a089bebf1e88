"""Runs after setup. Installs again, as editable, each package that setup copied out of the tree.

Tests would otherwise import that copy of the base, whatever tree is mounted. It also joins our venv with
those that setup made in the tree.
"""

import json
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit


def other_environments(tree: Path) -> list[Path]:
    """Return those that setup made in the tree, such as .venv or .tox/py."""
    made = [*tree.glob("*/pyvenv.cfg"), *tree.glob("*/*/pyvenv.cfg")]
    return [file.parent for file in made if not file.parent.samefile(sys.prefix)]


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def copied(environment: Path, tree: Path, project: str) -> Iterator[Path]:
    for package in distributions(path=list(map(str, environment.glob("lib/python*/site-packages")))):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable"):
            continue
        folder = Path(unquote(urlsplit(origin.get("url", "")).path))
        if "dir_info" in origin and folder.is_relative_to(tree):
            yield folder
        # It came from a wheel that setup built, or from the index because a test tool depends on it.
        elif project and normalized(package.metadata["Name"] or "") == normalized(project):
            yield Path.cwd()


def join(environment: Path) -> None:
    """Let the other environment's tests report their names, and our `python` see its packages."""
    ours = Path(sysconfig.get_path("purelib"))
    for theirs in environment.glob("lib/python*/site-packages"):
        (theirs / "workspace.pth").write_bytes((ours / "workspace.pth").read_bytes())
        if theirs.parent.name == ours.parent.name:
            with (ours / "other-environments.pth").open("a", encoding="utf-8") as file:
                file.write(f"import site; site.addsitedir({str(theirs)!a})\n")


def main(tree: Path, project: str) -> None:
    others = other_environments(tree)
    for environment in [Path(sys.prefix), *others]:
        for folder in list(copied(environment, tree, project)):
            # By our pip, since an environment that uv made has none.
            pip = [sys.executable, "-m", "pip", "--python", str(environment / "bin" / "python")]
            if status := subprocess.run([*pip, "install", "--no-deps", "--editable", str(folder)]).returncode:
                sys.exit(status)
    for environment in others:
        join(environment)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
