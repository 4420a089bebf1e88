"""The part of the host that a bubblewrap sandbox sees: system folders and toolchains, all read-only."""

import asyncio
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pullwright.sandbox.backends.guest import SYSTEM_PATH
from pullwright.sandbox.host import base_python, query_host

_SYSTEM_FOLDERS = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
_VISIBLE_IN_ETC = (
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "fonts",
    "java*",
    "ld.so.cache",
    "maven/logging",
    "maven/m2.conf",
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


@dataclass(frozen=True)
class _Layout:
    """Which files under a toolchain's prefix are its programs, as glob patterns separated by spaces."""

    # Settings, and so credentials (pip.conf, etc/npmrc, conf/settings.xml), are beside these, not in them.
    parts: str = "bin lib lib64 libexec include"
    # What to take from a prefix that all of a user's programs share, such as ~/.local.
    own_files: str = ""
    programs: str = "bin"


_LAYOUTS = {
    "python": _Layout(own_files="bin/python* lib/python3* lib/libpython3* include/python3*"),
    "node": _Layout(own_files="bin/node bin/npm bin/npx lib/node_modules include/node"),
    "rust": _Layout(own_files="bin/cargo* bin/rust* lib/rustlib lib/librustc* lib/libLLVM*"),
    "go": _Layout("api bin lib misc pkg src go.env VERSION"),
    "java": _Layout("bin conf include jmods jre lib release"),
    "maven": _Layout("bin boot conf/logging lib"),
    "gradle": _Layout("bin lib"),
    "ruby": _Layout(own_files="bin/ruby bin/gem bin/bundle* bin/rake lib/ruby lib/libruby* include/ruby*"),
    "dotnet": _Layout("dotnet host library-packs metadata packs sdk sdk-manifests shared", programs="."),
}


@dataclass(frozen=True)
class _HostToolchain:
    name: str
    prefix: Path

    @property
    def programs(self) -> Path:
        return self.prefix / _LAYOUTS[self.name].programs

    @property
    def parts(self) -> list[Path]:
        """The files and folders that a sandbox is shown."""
        home, layout = Path.home().resolve(), _LAYOUTS[self.name]
        shared = home.is_relative_to(self.prefix) or self.prefix == home / ".local"
        patterns = (layout.own_files if shared else layout.parts).split()
        return [path for pattern in patterns for path in self.prefix.glob(pattern) if path.exists()]


@dataclass(frozen=True)
class HostView:
    """What a bubblewrap sandbox is shown of the host."""

    arguments: list[str]  # for bwrap
    path: list[str]  # the folders of the PATH
    copied: list[Path]  # small files, for which a mount costs more than a copy


async def find_host_view(private: Sequence[Path]) -> HostView:
    """Work out what a sandbox may see. The `private` folders stay hidden even inside a visible one."""
    toolchains = [each for each in await _find_host_toolchains() if each.prefix not in _SYSTEM_PREFIXES]
    visible = [Path("/", name) for name in _SYSTEM_FOLDERS if Path("/", name).exists()]
    visible += [
        path for pattern in _VISIBLE_IN_ETC for path in sorted(Path("/etc").glob(pattern)) if path.exists()
    ]
    parts = [part for toolchain in toolchains for part in toolchain.parts]
    visible += parts
    prefixes = [*_SYSTEM_PREFIXES, *(toolchain.prefix for toolchain in toolchains)]
    # Go's src is its standard library.
    secret = list({prefix / name for prefix in prefixes for name in _SYSTEM_PRIVATE} - set(parts))
    secret += [*private, Path.home()]
    if sys.prefix != sys.base_prefix:
        secret.append(Path(sys.prefix))

    arguments, copied = [], []
    # Outer paths first, so that a toolchain inside a hidden folder shows again.
    hidden = _paths_to_hide(secret, visible)
    for path in sorted({*visible, *hidden}):
        if path in hidden:
            arguments += _hide_arguments(path)
        elif path.is_relative_to("/etc") and path.is_file() and not path.is_symlink():
            if path.stat().st_mode & stat.S_IROTH:
                copied.append(path)
        elif _is_inside(path, hidden) or not _is_inside(path, visible):
            arguments += _show_arguments(path, visible)
    for folder in filter(Path.is_dir, hidden):
        arguments += ["--remount-ro", str(folder)]
    program_folders = dict.fromkeys(str(toolchain.programs) for toolchain in toolchains)
    return HostView(arguments, [*program_folders, *SYSTEM_PATH], copied)


def parent_arguments(target: Path) -> list[str]:
    """Create the folders above a mount, which bwrap by itself would make readable by their owner alone."""
    return ["--dir", str(target.parent)]


def _is_inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(folder in path.parents for folder in folders)


def _show_arguments(path: Path, visible: Sequence[Path]) -> list[str]:
    # A link stays a link where it can, since programs such as npm find their files through it.
    if path.is_symlink() and _is_inside(path.resolve(), visible):
        return [*parent_arguments(path), "--symlink", str(path.resolve()), str(path)]
    return [*parent_arguments(path), "--ro-bind", str(path), str(path)]


def _paths_to_hide(secret: Iterable[Path], visible: Sequence[Path]) -> list[Path]:
    hidden: list[Path] = []
    for path in sorted({path.resolve() for path in secret}):
        if _is_inside(path, visible) and not _is_inside(path, hidden) and _holds_anything(path):
            hidden.append(path)
    return hidden


def _holds_anything(path: Path) -> bool:
    try:
        return any(path.iterdir()) if path.is_dir() else path.exists()
    except PermissionError:
        return False


def _hide_arguments(path: Path) -> list[str]:
    return ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", "/dev/null", str(path)]


async def _find_host_toolchains() -> list[_HostToolchain]:
    """Find the toolchains on the PATH. Most are asked, since it often holds only a version manager's shim."""
    queries = {
        "node": query_host("node", "--print", "path.resolve(fs.realpathSync(process.execPath), '../..')"),
        "rust": query_host("rustc", "--print", "sysroot"),
        "go": query_host("go", "env", "GOROOT", env={"GOTOOLCHAIN": "local"}),
        "ruby": query_host("ruby", "--disable-gems", "-rrbconfig", "-e", "print RbConfig::CONFIG['prefix']"),
        "java": _java_prefix(),
        "dotnet": _dotnet_prefix(),
    }
    prefixes = {
        "python": str(base_python().parent.parent),
        **dict(zip(queries, await asyncio.gather(*queries.values()), strict=True)),
        "maven": _prefix_of("mvn", "bin/m2.conf"),
        "gradle": _prefix_of("gradle", "lib/gradle-*.jar"),
    }
    return [
        _HostToolchain(name, Path(path).resolve()) for name, path in prefixes.items() if path.startswith("/")
    ]


def _prefix_of(program: str, landmark: str) -> str:
    """Return a program's prefix if that holds the landmark, which a shim's or a wrapper's does not."""
    if found := shutil.which(program):
        for folder in Path(found).resolve().parents[:2]:
            if any(folder.glob(landmark)):
                return str(folder)
    return ""


async def _java_prefix() -> str:
    if prefix := _prefix_of("java", "release"):
        return prefix
    settings = await query_host("/bin/sh", "-c", "java -XshowSettings:properties -version 2>&1")
    found = re.search(r"java\.home = (.*?)(/jre)?$", settings, re.MULTILINE)
    return found[1] if found else ""


async def _dotnet_prefix() -> str:
    if prefix := _prefix_of("dotnet", "host/fxr"):
        return prefix
    found = re.search(r"\[(.*)/sdk\]", await query_host("dotnet", "--list-sdks"))
    return found[1] if found else ""
