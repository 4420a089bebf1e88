import os
import subprocess
import sys

PULLWRIGHT = [sys.executable, "-P", "-m", "app.cli"]


def pullwright(*arguments, env=None, cwd=None, stdin=b"", program=PULLWRIGHT):
    """Run the command as a user would. Whatever happens, it must not show a traceback."""
    done = subprocess.run(
        [*program, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        input=stdin,
        capture_output=True,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    assert "pullwright: unexpected error" not in done.stderr, done.stderr
    return done
