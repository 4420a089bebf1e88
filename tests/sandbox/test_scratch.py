"""The sweep of abandoned scratch folders."""

import subprocess
import sys
import tempfile
from pathlib import Path

from pullwright.sandbox.folders import remove_abandoned, scratch_folder

HOLDER = """
from pullwright.sandbox.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "file").touch()
    print(folder, flush=True)
    input()
"""


def test_only_the_folders_of_killed_processes_are_swept(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (other := tmp_path / "pullwright-0-socket").mkdir()
    (link := tmp_path / "pullwright-tmp-link").symlink_to(other)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder, scratch_folder() as own:
        theirs = Path(holder.stdout.readline().strip())
        remove_abandoned()
        assert set(tmp_path.iterdir()) == {other, link, own, theirs}
        holder.kill()
        holder.wait()
        remove_abandoned()
        assert set(tmp_path.iterdir()) == {other, link, own}
