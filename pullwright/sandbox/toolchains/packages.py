"""The conda packages that make up each toolchain. Nothing but a version is ever added to them."""

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

# Each toolchain has a folder here, whatever the data folder's path, since its files name their own location.
TOOLCHAINS = "/pullwright/toolchains"

# This build of Go has cgo turned off. Go's own turns it on where there is a C compiler, and -race needs it.
_GO_SCRIPT = f"""export CC="${{CC:-gcc}}" CXX="${{CXX:-g++}}"
if [ -z "$GOOS$GOARCH" ] && command -v "${{CC%% *}}" >/dev/null; then
    export CGO_ENABLED="${{CGO_ENABLED:-1}}"
fi
exec {TOOLCHAINS}/go/go/bin/go "$@"
"""
# Ruby remembers conda's names for the C tools that built it, and builds native extensions with those.
_C_TOOL_SCRIPTS = {
    f"{platform.machine()}-{vendor}-linux-gnu-{tool}": f'exec {tool} "$@"\n'
    for vendor in ("conda", "conda_cos6", "conda_cos7")
    for tool in (
        *("cc", "gcc", "cpp", "c++", "g++", "as", "ld", "objcopy", "objdump", "strip"),
        *("ar", "nm", "ranlib", "gcc-ar", "gcc-nm", "gcc-ranlib"),
    )
}


@dataclass(frozen=True)
class PackageSpec:
    """How to install one toolchain, build tool or server from a conda channel."""

    package: str  # the one whose version is the toolchain's
    probe: str  # a shell command that succeeds where the program works
    also: Sequence[str] = ()  # further packages
    # Dependencies that are left out, with all that only they need. A pattern may hold a *.
    without: Sequence[str] = ()
    programs: str = "bin"  # the folder for the PATH
    variables: Callable[[str, str], Mapping[str, str]] = lambda prefix, version: {}
    # Folders that get a link to each entry of another folder, unless they have one of that name.
    links: Mapping[str, str] = field(default_factory=dict)
    scripts: Mapping[str, str] = field(default_factory=dict)  # shell scripts to put in bin, by name
    precision: int = 2  # how many numbers name a series
    series: Sequence[str] = ()  # the preferred ones, for what is no language. Otherwise the newest is taken


def _node_variables(prefix: str, version: str) -> Mapping[str, str]:
    """Point node-gyp at the headers, which it would download. From Node 24 on, npm warns of the old name."""
    is_new = int(version.partition(".")[0]) >= 24
    return {"npm_package_config_node_gyp_nodedir" if is_new else "npm_config_nodedir": prefix}


PACKAGE_SPECS = {
    "python": PackageSpec("python", "python3 -c 'import ssl, venv'"),
    "node": PackageSpec(
        "nodejs",
        "node --version",
        variables=_node_variables,
        # Node's own releases keep the headers of libuv and OpenSSL among Node's, where add-ons look for them.
        links={"include/node": "include"},
        precision=1,
    ),
    "go": PackageSpec("go-nocgo", "go version", scripts={"go": _GO_SCRIPT}),
    # The sandbox's own C compiler links, as it does for rustup's Rust.
    "rust": PackageSpec("rust", "cargo --version", without=["gcc_impl_*", "gcc_linux-*", "sysroot_*"]),
    "java": PackageSpec(
        "openjdk",
        "javac -version",
        variables=lambda prefix, _: {"JAVA_HOME": f"{prefix}/lib/jvm"},
        precision=1,
    ),
    "ruby": PackageSpec("ruby", "ruby --version", scripts=_C_TOOL_SCRIPTS),
    "dotnet": PackageSpec(
        "dotnet-sdk",
        "DOTNET_EnableWriteXorExecute=0 dotnet --list-sdks",
        also=["dotnet-aspnetcore"],
        programs="lib/dotnet",
        variables=lambda prefix, _: {"DOTNET_ROOT": f"{prefix}/lib/dotnet"},
    ),
    "maven": PackageSpec("maven", "command -v mvn", without=["openjdk"], precision=1, series=["3"]),
    "gradle": PackageSpec("gradle", "command -v gradle", without=["openjdk"], precision=1, series=["8"]),
    "postgres": PackageSpec(
        "postgresql",
        # Distributions keep the server's programs off the PATH.
        "command -v initdb || ls /usr/lib/postgresql/*/bin/initdb || ls /usr/pgsql-*/bin/initdb",
        precision=1,
    ),
    "redis": PackageSpec("redis-server", "command -v redis-server || command -v valkey-server"),
}
