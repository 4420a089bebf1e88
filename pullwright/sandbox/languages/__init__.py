"""Each language's detection, test runners and report parsers. `LANGUAGES` lists them all.

To add a test runner, edit only its language's module:

1. Write a `TestRunner` (see `runner.py`). Most runners need three functions:
   - `instrument(tree, invocation)` changes a command that calls the runner so that it leaves a report in
     `REPORTS`, and leaves any other command alone.
   - A parser in `reports` turns that report's bytes into `ReportedTest`s. For a runner that writes no report,
     call `invocation.capture_log()` and give `parse_log` instead.
   - `narrow(tree, command, selection)` returns the command for only some tests, or None if the command is not
     this runner's.
2. Add it to `runners` in the module's `LANGUAGE`.

If the runner has config files, also name them in `runner.py`, so that a change to them counts as a change to
the tests.

To add a language, write a module that ends with `LANGUAGE = LanguageSupport(...)`, and list it below.
`base.py` describes the members, and `go.py` is a short example. The language then runs with the programs in
the host's system folders, or in the default image. Three optional tables do more: `settings.py` gives it an
image of its own, `backends/host_view.py` finds it elsewhere on the PATH, and `project_discovery.py` finds
its projects in a monorepo.
"""

from pullwright.sandbox.languages import dotnet, go, java, node, python, ruby, rust
from pullwright.sandbox.languages.base import LanguageSupport

# Where two runners could narrow one command, the earlier one does.
_MODULES = (python, node, go, rust, java, ruby, dotnet)
LANGUAGES: dict[str, LanguageSupport] = {module.LANGUAGE.name: module.LANGUAGE for module in _MODULES}
RUNNERS = tuple(runner for language in LANGUAGES.values() for runner in language.runners)
