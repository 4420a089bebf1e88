"""Installs system packages and builds .venv, for scripts/setup. It uses only the standard library."""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "made-from"
LOCK_FILE = VENV / "setup.lock"

# Debian's name for a package, and the programs of which any one will do.
PACKAGES = {"git": ["git"], "bubblewrap": ["bwrap"], "redis-server": ["redis-server", "valkey-server"]}
HEAVY_PACKAGES = {
    "nodejs": ["node"],
    "npm": ["npm"],
    "golang-go": ["go"],
    "cargo": ["cargo"],
    "build-essential": ["gcc"],
    "python3-dev": ["python3-config"],
    "python3": ["pdb3"],  # Debian's own, which the container tests put in their image
    "openssl": ["openssl"],
    "perl-base": ["perl"],
    "chromium": ["chromium", "chromium-browser", "google-chrome"],
    "podman": ["podman"],
    "runc": ["runc"],
    "docker.io": ["docker"],
    "redis-tools": ["redis-cli"],
    "postgresql": ["pg_ctlcluster"],  # the server's own programs are not on the PATH
    "caddy": ["caddy"],
    "systemd": ["systemd-analyze"],
}
# Only the programs are wanted. The servers would listen, and Docker would change the firewall.
SERVICES = {
    "redis-server": "redis-server",
    "docker.io": "docker",
    "caddy": "caddy",
    "postgresql": "postgresql",
}


def main() -> None:
    heavy = "--all" in sys.argv[1:]
    if missing := missing_packages(heavy):
        if os.geteuid() == 0 and shutil.which("apt-get"):
            with setup_lock():
                install_packages(missing_packages(heavy))
        else:
            advise(missing)
    if not is_current():
        with setup_lock():
            if not is_current():
                make_environment()


@contextmanager
def setup_lock() -> Iterator[None]:
    """Hold a file lock, so that concurrent runs do not install at the same time."""
    VENV.mkdir(exist_ok=True)
    with LOCK_FILE.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def missing_packages(heavy: bool) -> list[str]:
    wanted = PACKAGES | (HEAVY_PACKAGES if heavy else {})
    missing = [package for package, programs in wanted.items() if not any(map(shutil.which, programs))]
    if not (is_current() or shutil.which("uv") or importlib.util.find_spec("ensurepip")):
        missing.append(f"python3.{sys.version_info.minor}-venv")
    return missing


def advise(packages: list[str]) -> None:
    say("Some system packages are missing. On Debian or Ubuntu:")
    say(f"    sudo apt-get install {' '.join(packages)}")


def install_packages(packages: list[str]) -> None:
    if not packages:
        return
    say(f"Installing {', '.join(packages)}.")
    new_services = [package for package in packages if package in SERVICES and not is_installed(package)]
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    os.environ["PATH"] += ":/usr/sbin:/sbin"  # dpkg needs them, and `su` leaves them out
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    subprocess.run([*apt, "update"])  # one broken source need not stop the install
    if "docker.io" in packages and succeeds("apt-cache", "show", "docker-cli"):
        # Since Debian 13 the client is a package of its own.
        packages = ["docker-cli" if package == "docker.io" else package for package in packages]
    if subprocess.run([*apt, "install", "--yes", "--no-install-recommends", *packages]).returncode:
        advise(packages)
    for package in filter(is_installed, new_services):
        succeeds("invoke-rc.d", SERVICES[package], "stop")
        succeeds("update-rc.d", SERVICES[package], "disable")
        succeeds("systemctl", "disable", SERVICES[package])  # Caddy has no init script


def is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True).stdout == b"installed"


def fingerprint() -> bytes:
    """Hash what the environment is built from, including the checkout's path, which its scripts contain."""
    parts = [bytes(ROOT), *((ROOT / name).read_bytes() for name in ("requirements.lock", "pyproject.toml"))]
    return hashlib.sha256(b"\0".join(parts)).hexdigest().encode()


def is_current() -> bool:
    try:
        return PYTHON.exists() and STAMP.read_bytes() == fingerprint()
    except FileNotFoundError:
        return False


def make_environment() -> None:
    say(f"Making {VENV} from requirements.lock. This can take a minute or two.")
    made_from = fingerprint()
    # One with no stamp is the developer's own, or was interrupted: it is completed, not thrown away.
    if STAMP.exists() or not succeeds(PYTHON, "-I", "-c", "import tomllib"):
        empty_environment()
    if shutil.which("uv"):
        install = ["uv", "pip", "install", "--python", str(PYTHON)]
    else:
        if not succeeds(PYTHON, "-I", "-m", "pip", "--version"):
            run(str(PYTHON), "-I", "-m", "ensurepip")
        install = [str(PYTHON), "-I", "-m", "pip", "install", "--disable-pip-version-check"]
    run(*install, "--quiet", "--no-deps", "--require-hashes", "--requirement", "requirements.lock")
    run(*install, "--quiet", "--no-deps", "--no-build-isolation", "--editable", ".")
    STAMP.write_bytes(made_from)


def empty_environment() -> None:
    for path in VENV.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path != LOCK_FILE:
            path.unlink()
    venv.create(VENV, symlinks=True)


def succeeds(*command: str | Path) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def run(*command: str) -> None:
    """Run a command, and show its output only if it fails."""
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        say(done.stdout.decode(errors="replace").rstrip())
        raise OSError(f"this command failed: {shlex.join(command)}")


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        say(f"Cannot set up {VENV}: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
