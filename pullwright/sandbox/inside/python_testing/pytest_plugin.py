"""A pytest plugin that reports each test, runs only the selected ones, and goes on after a failure.

It is registered directly, so it works without autoloading, and adds no option that a test could inherit.
"""

from __future__ import annotations

import functools
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .report import Report, is_inside_suite, read_selection, running_suite, subtest_name


def instrument_pytest(module: Any) -> None:
    """Have every plugin manager register our plugin, unless a test has created it."""
    original = module.PytestPluginManager.__init__
    module.hookimpl(tryfirst=True)(Plugin.pytest_cmdline_main)

    @functools.wraps(original)
    def register(manager: Any, *arguments: Any, **options: Any) -> None:
        original(manager, *arguments, **options)
        if is_inside_suite():
            return
        selection = read_selection()
        manager.register(Plugin(is_narrowed=selection is not None), "pullwright")
        if selection and any(selection.values()):
            selector = Selector(**selection)
            manager.register(selector, "pullwright-selection")
            if "collection_path" in manager.hook.pytest_ignore_collect.spec.argnames:  # pytest 7 and later
                manager.register(FileSelector(selector), "pullwright-files")

    module.PytestPluginManager.__init__ = register


class Plugin:
    """Records the results of one session."""

    def __init__(self, *, is_narrowed: bool) -> None:
        self.is_narrowed = is_narrowed
        self.report: Report | None = None
        self.unfinished: dict[str, list[Any]] = {}  # the reports so far of each test that is running
        self.session = ExitStack()
        self.is_collecting = False
        self.prefix = ""  # leads from where pytest was started to where its names start

    def pytest_cmdline_main(self, config: Any) -> None:
        # One broken file or test must not hide the results of the others.
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
        config.option.stepwise = False
        config.option.tbstyle = "short"

    def pytest_sessionstart(self, session: Any) -> None:
        if not hasattr(session.config, "workerinput"):  # xdist's workers report through their controller
            self.report = Report("pytest")
        # Names start at the folder of pytest's settings, which may be that of the tests.
        config = session.config
        start = config.invocation_params.dir if hasattr(config, "invocation_params") else Path.cwd()
        root = Path(str(getattr(config, "rootpath", None) or config.rootdir))
        if Path(str(start)) in root.parents:
            self.prefix = f"{root.relative_to(str(start))}/"
        coverage = session.config.pluginmanager.get_plugin("_cov")
        if coverage and self.is_narrowed:
            coverage.options.cov_fail_under = 0  # only the whole suite can reach it

    def pytest_collectstart(self) -> None:
        # Not earlier, since xdist's controller, which collects nothing, starts the workers that do.
        if not self.is_collecting:
            self.is_collecting = True
            self.session.enter_context(running_suite())

    def pytest_collectreport(self, report: Any) -> None:
        if self.report and not report.passed:
            name = report.nodeid and self.prefix + report.nodeid
            file = name.partition("::")[0] or None
            message = report.longreprtext if report.failed else ""
            self.report.add(name or ".", report.outcome, message, at_load=report.failed, file=file)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.unfinished.setdefault(report.nodeid, []).append(report)
        # A crashed worker's report belongs to no phase.
        if report.when not in ("setup", "call"):
            self.record(self.unfinished.pop(report.nodeid))

    def pytest_unconfigure(self) -> None:
        self.session.close()
        for reports in self.unfinished.values():
            if any(report.failed for report in reports):
                self.record(reports)
        if self.report:
            self.report.close()

    def record(self, reports: list[Any]) -> None:
        """Record one test and its subtests, from the reports of its phases."""
        if not self.report:
            return
        name, file = self.prefix + reports[0].nodeid, self.prefix + reports[0].location[0]
        if reports[0].location[0].startswith(("..", "/")):  # a library's function, as with some decorators
            file = name.partition("::")[0]
        subtests = [each for each in reports if hasattr(getattr(each, "context", None), "kwargs")]
        phases = [each for each in reports if not hasattr(getattr(each, "context", None), "kwargs")]
        failures = [each.longreprtext for each in reports if each.failed]
        if failures:
            self.report.add(name, "failed", "\n".join(failures), file=file)
        elif any(each.skipped for each in phases):
            self.report.add(name, "skipped", file=file)
        elif any(each.when == "call" and each.passed for each in reports):
            self.report.add(name, "passed", file=file)
        for each in subtests:
            if each.outcome in ("passed", "failed", "skipped"):
                label = each.head_line[len(each.location[2]) :]
                message = each.longreprtext if each.failed else ""
                self.report.add(subtest_name(name, label), each.outcome, message, file=file)


class Selector:
    """Deselects all but the chosen tests, where a wrapper keeps us from naming them on the command line."""

    def __init__(self, paths: list[str], name: str | None, names: list[str]) -> None:
        self.paths = paths
        self.name = name or ""
        self.names = [split_name(each) for each in names]

    def tests_in(self, path: object) -> list[str]:
        """Return the chosen tests of a file. An empty name stands for all."""
        file = f"{path}/"
        if not (self.paths or self.names) or file.startswith(tuple(self.paths)):
            return [""]
        # A name's path starts at a folder that only the run which reported it knew.
        return [test for start, test in self.names if f"/{start}/" in file]

    def is_selected(self, item: Any) -> bool:
        test = split_name(item.nodeid)[1]
        has_name = all(part.lower() in item.nodeid.lower() for part in self.name.split("::"))
        chosen = self.tests_in(getattr(item, "path", None) or item.fspath)
        return has_name and any(not each or f"{test}::".startswith(f"{each}::") for each in chosen)

    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        deselected = [item for item in items if not self.is_selected(item)]
        if deselected:
            items[:] = filter(self.is_selected, items)
            config.hook.pytest_deselected(items=deselected)


class FileSelector:
    """Spares pytest the import of files that hold no chosen test."""

    def __init__(self, selector: Selector) -> None:
        self.selector = selector

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        is_module = collection_path.suffix == ".py" and collection_path.name != "__init__.py"
        return (is_module and not self.selector.tests_in(collection_path)) or None


def split_name(name: str) -> tuple[str, str]:
    """Return a test's file, and its name there without parameters, which may differ from run to run."""
    file, _, test = name.partition("::")
    return re.sub(r"^(?:\.\./)+", "", file), re.split(r"[\[@]| [\[(]", test)[0]
