"""Downloads what the benchmark needs from PyPI, and caches it between runs."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

PEER = "pr-agent[github]==0.49.0"
ROOT = Path(__file__).resolve().parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode(errors='replace')[-3000:]}")
    return done.stdout


def peer_python(cache, base):
    """Install PR-Agent in its own environment, made with the Python `base`, and return its interpreter."""
    folder = cache / PEER.replace("[github]==", "-")
    if not (folder / "complete").exists():
        run(base or _recent_python(), "-m", "venv", "--clear", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--no-compile", PEER)
        (folder / "complete").touch()
    return folder / "bin/python"


def _recent_python():
    named = (shutil.which(f"python3.{minor}") for minor in range(12, 15))
    pyenv = sorted(Path.home().glob(".pyenv/versions/3.1[2-9]*/bin/python"))
    check = "import sys; sys.exit(sys.version_info < (3, 12))"
    for python in filter(None, [sys.executable, *named, *pyenv]):
        if not subprocess.run([python, "-c", check], capture_output=True).returncode:
            return python
    sys.exit("PR-Agent needs Python 3.12 or later. Name one with --peer-python.")


def release(cache, version):
    """Return the files in a Django wheel, by path."""
    folder = cache / f"django-{version}"
    if not any(folder.glob("*.whl")):
        run(sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, f"django=={version}")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if name.startswith("django/")}


def install_ours(folder):
    """Install Pullwright as `pip install .` does, at the locked versions."""
    lock = (ROOT / "requirements.lock").read_text().splitlines()
    pins = folder.with_suffix(".txt")
    pins.write_text("\n".join(line.rstrip("\\") for line in lock if line[:1].isalnum()))
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder, "-c", pins, ROOT)


def megabytes_in(packages):
    """Return a folder's size, without bytecode and without the pip that comes with an environment."""
    files = (file for top in packages.iterdir() if top.name != "pip" for file in [top, *top.rglob("*")])
    return sum(file.stat().st_size for file in files if file.is_file() and file.suffix != ".pyc") / 1e6
