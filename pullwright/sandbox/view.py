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
# What to take from a prefix that all of a user's programs share, such as ~/.local.
_OWN_FILES = {
    "python": ("bin/python*", "lib/python3*", "lib/libpython3*", "include/python3*"),
    "node": ("bin/node", "bin/npm", "bin/npx", "lib/node_modules", "include/node"),
    "rust": ("bin/cargo*", "bin/rust*", "lib/rustlib", "lib/librustc*", "lib/libLLVM*"),
}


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
    visible = [Path("/", name) for name in _SYSTEM if Path("/", name).exists()]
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
    # Outer paths first, so that a toolchain inside a hidden folder shows again.
    hidden = _hidden(secret, visible)
    for path in sorted({*visible, *hidden}):
        if path in hidden:
            arguments += _hide(path)
        elif _inside(path, hidden) or not _inside(path, visible):
            arguments += _show(path, visible)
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
    shared = home.is_relative_to(prefix) or prefix == home / ".local"
    patterns = _OWN_FILES[name] if shared else _TOOLCHAIN_PARTS
    return [path for pattern in patterns for path in prefix.glob(pattern) if path.exists()]


def _inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(folder in path.parents for folder in folders)


def _show(path: Path, visible: Sequence[Path]) -> list[str]:
    """A link stays a link where it can: programs such as npm find their files through it."""
    if path.is_symlink() and _inside(path.resolve(), visible):
        return [*parents(path), "--symlink", str(path.resolve()), str(path)]
    return [*parents(path), "--ro-bind", str(path), str(path)]


def _hidden(secret: Iterable[Path], visible: Sequence[Path]) -> list[Path]:
    hidden: list[Path] = []
    for path in sorted({path.resolve() for path in secret}):
        if _inside(path, visible) and not _inside(path, hidden) and _holds_anything(path):
            hidden.append(path)
    return hidden


def _holds_anything(path: Path) -> bool:
    try:
        return any(path.iterdir()) if path.is_dir() else path.exists()
    except PermissionError:
        return False


def _hide(path: Path) -> list[str]:
    return ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", "/dev/null", str(path)]
