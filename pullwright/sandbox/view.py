"""The part of the host that a bubblewrap sandbox sees: system folders and toolchains, all read-only."""

import asyncio
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pullwright.sandbox import host

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
_ETC = (
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "fonts",
    "java*",
    "ld.so.cache",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/certs",
    "ssl/openssl.cnf",
)
# Where settings, and so credentials, and people's own projects sit among the system's programs.
_SYSTEM_PRIVATE = ("etc", "src", "pip.conf", "lib/node_modules/npm/npmrc")
_SYSTEM_PREFIXES = (Path("/usr"), Path("/usr/local"))
# A toolchain's settings (pip.conf, etc/npmrc) are beside these folders, not in them.
_TOOLCHAIN_PARTS = ("bin", "lib", "lib64", "libexec", "include")


@dataclass(frozen=True)
class View:
    arguments: list[str]  # for bwrap
    path: list[str]


def base_python() -> Path:
    """The interpreter that Pullwright's own virtual environment was made from."""
    named = Path(sys.base_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
    return (named if named.exists() else Path(sys.executable)).resolve()


async def find_view(private: Sequence[Path]) -> View:
    """`private` folders stay hidden even where they lie inside a visible one."""
    toolchains = {
        name: prefix for name, prefix in (await _find_toolchains()).items() if prefix not in _SYSTEM_PREFIXES
    }
    system = [Path("/", name) for name in _SYSTEM if Path("/", name).exists()]
    visible = [path for path in system if not path.is_symlink()]
    visible += [path for pattern in _ETC for path in sorted(Path("/etc").glob(pattern)) if path.exists()]
    for name, prefix in toolchains.items():
        visible += _parts(name, prefix)
    secret = [
        prefix / name for prefix in (*_SYSTEM_PREFIXES, *toolchains.values()) for name in _SYSTEM_PRIVATE
    ]
    secret += [*private, Path.home()]
    if sys.prefix != sys.base_prefix:
        secret.append(Path(sys.prefix))

    arguments = []
    for link in filter(Path.is_symlink, system):
        arguments += ["--symlink", str(link.readlink()), str(link)]
    # Outer paths first, so that a toolchain inside a hidden folder shows again.
    hidden = _hidden(secret, visible)
    for path in sorted({*visible, *hidden}):
        arguments += _hide(path) if path in hidden else [*parents(path), "--ro-bind", str(path), str(path)]
    for folder in filter(Path.is_dir, hidden):
        arguments += ["--remount-ro", str(folder)]
    return View(arguments, [*(str(prefix / "bin") for prefix in toolchains.values()), *SYSTEM_PATH])


def parents(target: Path) -> list[str]:
    """Left to itself, bwrap makes the folders above a mount readable by their owner alone."""
    return ["--dir", str(target.parent)]


async def _find_toolchains() -> dict[str, Path]:
    """Each one's prefix. The programs are asked, because PATH often holds only a version manager's shim."""
    node, rust = await asyncio.gather(
        host.ask("node", "--print", "process.execPath"), host.ask("rustc", "--print", "sysroot")
    )
    prefixes = {"python": base_python().parent.parent}
    if node:
        prefixes["node"] = Path(node).resolve().parent.parent
    if rust:
        prefixes["rust"] = Path(rust).resolve()
    return prefixes


def _parts(name: str, prefix: Path) -> list[Path]:
    home = Path.home().resolve()
    if home.is_relative_to(prefix) or prefix == home / ".local":
        # A prefix that all of a user's programs share: take only what bears the toolchain's name.
        return sorted(
            path for part in _TOOLCHAIN_PARTS for path in prefix.glob(f"{part}/*{name}*") if path.exists()
        )
    return [prefix / part for part in _TOOLCHAIN_PARTS if (prefix / part).exists()]


def _hidden(secret: Iterable[Path], visible: Sequence[Path]) -> list[Path]:
    hidden: list[Path] = []
    for path in sorted({path.resolve() for path in secret}):
        shown = any(folder in path.parents for folder in visible)
        if shown and _holds_anything(path) and not any(folder in path.parents for folder in hidden):
            hidden.append(path)
    return hidden


def _holds_anything(path: Path) -> bool:
    try:
        return any(path.iterdir()) if path.is_dir() else path.exists()
    except PermissionError:
        return False


def _hide(path: Path) -> list[str]:
    return ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", "/dev/null", str(path)]
