"""Makes pytest and unittest report their tests by name, whatever program starts them.

Every Python process of a test run imports this package as it starts, under the name `pullwright_testing`. It
only waits for a runner to be imported, and loads nothing before, so that other programs run as they would.
"""

# coverage.py passes over code with a name in angle brackets. As files, ours would lower a project's total.
with open(f"{__path__[0]}/watcher.py", "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
    exec(compile(file.read(), f"<{__name__}>", "exec"))
