"""What running code leaves behind. It stays out of the commit even where no .gitignore says so."""

from collections.abc import Collection

from pullwright.globs import matches

_LITTER = (
    *("__pycache__/", "*.py[co]", "*.egg-info/", ".eggs/", ".venv/", "/venv/", ".tox/", ".nox/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".cache/"),
    *(".coverage", ".coverage.*", "/coverage.xml", "/htmlcov/", "/coverage/", ".nyc_output/"),
    *("node_modules/", "npm-debug.log*", "*.tsbuildinfo", ".eslintcache"),
    *("/build/", "/dist/", "/target/", "*.o", "*.class"),
    *("*.orig", "*.rej", "*.swp", "*~", ".DS_Store", "nohup.out"),
)


def is_litter(path: str, tracked: Collection[str]) -> bool:
    """Folders end in a slash, here and in `tracked`. A `build/` that the repository tracks is not litter."""
    if path in tracked or not matches(path, _LITTER):
        return False
    return next(part for part in [*folders_of(path), path] if matches(part, _LITTER)) not in tracked


def folders_of(path: str) -> list[str]:
    """Outermost first."""
    return [path[: index + 1] for index, character in enumerate(path) if character == "/"]
