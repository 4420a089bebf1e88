"""A pytest plugin that gives each run its own JUnit report, and reports subtests one by one."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent.parent
# Memory addresses and temporary paths differ from run to run.
UNSTABLE = re.compile(r" at 0x[0-9a-f]+|(?<=/tmp/)[\w.-]+")


class SubtestReporter:
    """Collects each subtest's outcome, which pytest's JUnit report does not list one by one."""

    def __init__(self) -> None:
        self.cases: list[dict[str, object]] = []

    def pytest_runtest_logreport(self, report: Any) -> None:
        context = getattr(report, "context", None)
        if not hasattr(context, "kwargs"):
            return
        label = report.head_line[len(report.location[2]) :]
        self.cases.append(
            {
                "name": report.nodeid + " ".join(["", *UNSTABLE.sub("", label).split()])[:200],
                "outcome": report.outcome,
                "message": report.longreprtext if report.failed else "",
                "file": report.location[0],
            }
        )

    def pytest_sessionfinish(self) -> None:
        if self.cases:
            (FOLDER / f"subtests-{os.getpid()}.json").write_text(json.dumps(self.cases))


def pytest_cmdline_main(config: Any) -> None:
    report = str(FOLDER / "pytest.xml")
    is_ours = getattr(config.option, "xmlpath", None) == report
    if "PYTEST_CURRENT_TEST" in os.environ:  # a run that a test starts is no part of the suite
        if is_ours:
            config.option.xmlpath = None
        return
    # Behind a script or a pipe, the project's own options come after ours, so these are set again here.
    is_wanted = is_ours or report in os.environ.get("PYTEST_ADDOPTS", "")
    if is_wanted and not hasattr(config, "workerinput"):  # xdist's workers report through their controller
        config.option.xmlpath = str(FOLDER / f"pytest-{os.getpid():08}.xml")
        config.option.maxfail = 0  # an old failure must not hide the tests after it
        config.pluginmanager.register(SubtestReporter())
