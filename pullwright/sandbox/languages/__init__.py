"""Each language's detection, test runners and report parsers. `LANGUAGES` lists them all.

To add a test runner, edit only its language's module:

1. Write a `TestRunner` (see `runner.py`). Most runners need three functions:
   - `instrument(tree, invocation)` changes a command that calls the runner so that it leaves a report in
     `REPORTS`, and leaves any other command alone.
   - A parser in `reports` turns that report's bytes into `ReportedTest`s. For a runner that writes no report,
     call `invocation.capture_log()` and give `parse_log` instead.
   - `narrow(tree, command, selection)` returns the command for only some tests, or None if the command is not
     this runner's.
2. Add it to `runners` in the module's `LANGUAGE`, and its config files to `test_config_files`.
3. Have the module's `detect` propose its command. Otherwise users must set `agent.test`.

To add a language, write a module that ends with `LANGUAGE = LanguageSupport(...)`, and list it below.
`base.py` describes the members, and `go.py` is a short example. The language then runs with the programs in
the host's system folders, or in the default image. Three optional tables do more: `settings.py` gives it an
image of its own, `backends/host_view.py` finds it elsewhere on the PATH, and `project_discovery.py` finds
its projects in a monorepo.
"""

from posixpath import basename

from pullwright.gitignore import matches
from pullwright.sandbox.languages import dotnet, go, java, node, python, ruby, rust
from pullwright.sandbox.languages.base import LanguageSupport
from pullwright.sandbox.languages.runner import INDENTED_BLOCK, section_extractor

# Where two runners could narrow one command, the earlier one does.
_MODULES = (python, node, go, rust, java, ruby, dotnet)
LANGUAGES: dict[str, LanguageSupport] = {module.LANGUAGE.name: module.LANGUAGE for module in _MODULES}
RUNNERS = tuple(runner for language in LANGUAGES.values() for runner in language.runners)
_TEST_CONFIG_FILES = tuple(name for language in LANGUAGES.values() for name in language.test_config_files)
_TEST_SECTIONS = {
    ("Makefile", "makefile", "GNUmakefile"): section_extractor(INDENTED_BLOCK.format(r".*(?i:test)")),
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
