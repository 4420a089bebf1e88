"""Makes pytest and unittest report their tests by name, whatever program starts them.

Every Python process of a test run imports this package as it starts, under the name `pullwright_testing`. It
only waits for a runner to be imported, and loads nothing before, so that other programs run as they would.
"""

import sys

# For each module of a runner: our module that instruments it, and the function there.
HOOKS = {
    "_pytest.config": ("pytest_plugin", "instrument_pytest"),
    "unittest": ("unittest_hooks", "instrument_unittest"),
    "django.test.runner": ("unittest_hooks", "instrument_django"),
    "green.suite": ("unittest_hooks", "instrument_suites"),
    "twisted.trial._asyncrunner": ("unittest_hooks", "instrument_suites"),
}

TYPE_CHECKING = False  # importing `typing` would slow every process down
if TYPE_CHECKING:
    from typing import Any


def instrument(module: "Any", name: str) -> None:
    ours, function = HOOKS[name]
    getattr(__import__(f"{__name__}.{ours}", fromlist=[function]), function)(module)


class ImportWatcher:
    """Instruments a runner's module as soon as it has been loaded. The other finders still find it."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in HOOKS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        # Only a loader of one file is ours to change. Others are shared between modules.
        if getattr(loader, "name", None) == name:

            def exec_module(module: "Any") -> None:
                del loader.exec_module
                loader.exec_module(module)
                instrument(module, name)

            loader.exec_module = exec_module
        return spec

    def invalidate_caches(self) -> None:
        """Do nothing, since nothing is cached."""


sys.meta_path.insert(0, ImportWatcher())
for loaded in HOOKS.keys() & sys.modules.keys():
    instrument(sys.modules[loaded], loaded)
