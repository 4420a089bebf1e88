"""Waits for a test runner to be imported, and then loads the hooks for it."""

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
    getattr(__import__(f"{__package__}.{ours}", fromlist=[function]), function)(module)


class ImportWatcher:
    """Instruments a runner's module as soon as it has been loaded. The other finders still find it."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        is_ours = name.startswith(f"{__package__}.")
        if name not in HOOKS and not is_ours:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        # Only a loader of one file is ours to change. Others are shared between modules.
        if getattr(loader, "name", None) != name:
            return spec

        def exec_module(module: "Any") -> None:
            del loader.exec_module
            loader.exec_module(module)
            instrument(module, name)

        if is_ours:  # named as this module is, so that coverage.py does not measure it
            loader.get_code = lambda _: compile(loader.get_data(loader.path), f"<{name}>", "exec")
        else:
            loader.exec_module = exec_module
        return spec

    def invalidate_caches(self) -> None:
        """Do nothing, since nothing is cached."""


sys.meta_path.insert(0, ImportWatcher())
for loaded in HOOKS.keys() & sys.modules.keys():
    instrument(sys.modules[loaded], loaded)
