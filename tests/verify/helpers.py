"""A small project with a bug that no test shows, and a sandbox in which tests are flaky on cue."""

CONFIG = ".github/pullwright.yml"
ZERO = "assert add(0, 0) == 0"  # passes with or without the bug
SUM = "assert add(2, 3) == 5"  # shows the bug


def suite(**bodies):
    """Return a unittest module with one test for each keyword."""
    tests = "".join(f"\n    def {name}(self):\n        {body}\n" for name, body in bodies.items())
    return f"import unittest\n\nfrom calc import *\n\n\nclass T(unittest.TestCase):{tests}"


UNTESTED_BUG = {
    CONFIG: "agent:\n  test: python -m unittest\n",
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": suite(test_zero=ZERO),
}


def table(proof):
    """Return the proof's rows by their tests' short names."""
    return {row.name.rpartition(".")[2]: (row.kind, row.before, row.after, row.meaning) for row in proof.rows}


class FlakySandbox:
    """Wraps a sandbox, and writes the next of `outcomes` to the file `luck` before each matching command.

    Sandboxed commands share nothing, so this is how a test can pass in one run and fail in the next.
    """

    def __init__(self, inner, outcomes, command="-m unittest"):
        self.inner, self.identity, self.outcomes, self.command = (
            inner,
            inner.identity,
            iter(outcomes),
            command,
        )

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def pin(self, identity):
        return FlakySandbox(self.inner.pin(identity), self.outcomes, self.command)

    async def for_toolchains(self, *arguments):
        return FlakySandbox(await self.inner.for_toolchains(*arguments), self.outcomes, self.command)

    async def with_toolchains(self, added):
        return FlakySandbox(await self.inner.with_toolchains(added), self.outcomes, self.command)

    async def run(self, request):
        if self.command in request.command:
            (request.tree / "luck").write_text(next(self.outcomes))
        return await self.inner.run(request)
