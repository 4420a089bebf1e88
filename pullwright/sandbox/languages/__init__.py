"""Each language's detection, test runners and report parsers. `LANGUAGES` lists them all.

CONTRIBUTING.md says how to add a test runner or a language. `base.py` and `runner.py` describe what each
provides, and `go.py` is a short example.
"""

from posixpath import basename

from pullwright.gitignore import matches
from pullwright.sandbox.languages import dotnet, go, java, node, python, ruby, rust
from pullwright.sandbox.languages.base import LanguageSupport
from pullwright.sandbox.languages.runner import INDENTED_BLOCK, section_extractor
from pullwright.sandbox.tree import MAKEFILE_NAMES

# Where two runners could narrow one command, the earlier one does.
_MODULES = (python, node, go, rust, java, ruby, dotnet)
LANGUAGES: dict[str, LanguageSupport] = {module.LANGUAGE.name: module.LANGUAGE for module in _MODULES}
RUNNERS = tuple(runner for language in LANGUAGES.values() for runner in language.runners)
_TEST_CONFIG_FILES = tuple(name for language in LANGUAGES.values() for name in language.test_config_files)
_TEST_SECTIONS = {
    MAKEFILE_NAMES: section_extractor(INDENTED_BLOCK.format(r".*(?i:test)")),
    **dict(item for language in LANGUAGES.values() for item in language.test_config_sections.items()),
}


def configures_tests(path: str, before: str, after: str) -> bool:
    """Return whether a change alters how tests run. A missing file's text is empty."""
    if matches(path, _TEST_CONFIG_FILES):
        return before != after
    for patterns, extract in _TEST_SECTIONS.items():
        if matches(basename(path), patterns):
            try:
                return extract(_normalize(before)) != extract(_normalize(after))
            except (ValueError, RecursionError):
                return before != after
    return False


def _normalize(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
