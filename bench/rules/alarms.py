"""Collects each tool's alarms on the lines that a release added."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.rules.packages import Package, unpacked
from pullwright.code.file_kinds import is_example, is_test
from pullwright.code.languages import language_of
from pullwright.git.patch import parse_patch

BANDIT = "bandit==1.8.6"
# The peers' checks for the kinds of fault that we cover. Ruff's S102 is bandit's B102, and so on.
_PEER_KINDS = {
    "eval": "102 307",
    "secret": "105 106 107",
    "path-traversal": "202",
    "unsafe-deserialization": "301 302 506 614",
    "weak-hash": "303 324",
    "weak-cipher": "304 305",
    "xss": "308 701 703 704",
    "ssrf": "310",
    "weak-random": "311",
    "xxe": "313 314 315 316 317 318 319 320",
    "tls-disabled": "323 501",
    "command-injection": "602 604 605",
    "sql-injection": "608 610 611",
}
_KIND_OF = {number: kind for kind, numbers in _PEER_KINDS.items() for number in numbers.split()}
_LANGUAGE_PREFIXES = ("python", "js", "shell")


@dataclass(frozen=True, order=True)
class Alarm:
    package: str
    path: str
    line: int
    kind: str | None  # None if we do not cover it
    tool: str


@dataclass(frozen=True)
class Measured:
    added: int  # lines of source code outside tests and examples
    added_python: int
    alarms: list[Alarm]


def measure(package: Package, cache: Path) -> Measured:
    old, new = (unpacked(package, version, cache) for version in (package.old, package.new))
    repo = _history(old, new)
    files = parse_patch(_run("git", "-C", repo, "diff", "-M", "HEAD~", "HEAD"))
    command = ["review", "--repo", repo, "--base", "HEAD~", "--head", "HEAD", "--no-model", "--format=json"]
    findings = json.loads(_run(Path(sys.executable).with_name("pullwright"), *command, ok=(0, 3)))["findings"]
    alarms = [Alarm(package.name, f["path"], f["line"], _our_kind(f["rule"]), "pullwright") for f in findings]
    shipped = (file for file in files if not is_test(file.path) and not is_example(file.path))
    added = {file.path: {line.new for line in file.added()} for file in shipped if language_of(file.path)}
    python = [path for path, lines in added.items() if lines and path.endswith(".py")]
    for tool, path, line, number in _peers(new, python, cache) if python else ():
        if line in added[path]:
            alarms.append(Alarm(package.name, path, line, _KIND_OF.get(number), tool))
    return Measured(sum(map(len, added.values())), sum(len(added[path]) for path in python), alarms)


def _history(old: Path, new: Path) -> Path:
    """Return a repository with a commit for each release."""
    repo = new.with_name(f"{new.name}.history")
    if not repo.exists():
        scratch = Path(tempfile.mkdtemp(dir=new.parent))
        git = ["git", "-C", scratch, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
        _run(*git, "init", "-q")
        for release in (old, new):
            _run(*git, "-c", "core.compression=0", "--work-tree", release, "add", "-Af")
            _run(*git, "commit", "-qm", release.name)
        scratch.rename(repo)
    return repo


def _our_kind(rule: str) -> str:
    prefix, _, kind = rule.partition("-")
    if prefix in _LANGUAGE_PREFIXES:
        return kind
    return rule if rule == "bidi-control" else "secret"


def _peers(folder: Path, paths: list[str], cache: Path) -> list[tuple[str, str, int, str]]:
    """Run ruff and bandit, ignoring the packages' suppression comments. Results are cached, as bandit is
    slow.
    """
    saved = folder.with_name(f"{folder.name}.peers.json")
    if not saved.exists():
        options = "check --isolated --no-cache --select S --ignore-noqa --exit-zero --output-format json"
        ruff = json.loads(_run(sys.executable, "-P", "-m", "ruff", *options.split(), *paths, cwd=folder))
        options = "-q --ignore-nosec --exit-zero -f json"
        theirs = json.loads(_run(bandit(cache), *options.split(), *paths, cwd=folder))["results"]
        found = [("ruff", each["filename"], each["location"]["row"], each["code"]) for each in ruff]
        found += [("bandit", each["filename"], each["line_number"], each["test_id"]) for each in theirs]
        rows = [
            (tool, str((folder / path).relative_to(folder)), line, code[1:])
            for tool, path, line, code in found
        ]
        saved.write_text(json.dumps(rows))
    return json.loads(saved.read_text())


def bandit(cache: Path) -> Path:
    program = cache / "bandit/bin/bandit"
    if not program.exists():
        _run(sys.executable, "-m", "venv", cache / "bandit")
        _run(program.with_name("pip"), "install", "-q", BANDIT)
    return program


def _run(*command: str | Path, cwd: Path | None = None, ok: tuple[int, ...] = (0,)) -> bytes:
    done = subprocess.run(command, cwd=cwd, capture_output=True, check=False)
    if done.returncode not in ok:
        sys.exit(f"{Path(command[0]).name} failed: {done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout
