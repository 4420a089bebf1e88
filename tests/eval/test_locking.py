"""Two evaluations never write one file."""

import subprocess

import pytest

from app.eval.results import EvalCheckpoint, EvalResults, lock_file
from pullwright.errors import UsageError
from tests.eval.conftest import outcomes
from tests.support.calculator import reviewed
from tests.support.cli import PULLWRIGHT
from tests.support.model_server import HANG
from tests.support.polling import until


def test_a_second_run_is_refused_until_the_first_is_killed(server, evaluate, clone, tmp_path):
    path, link = tmp_path / "out" / "results.json", tmp_path / "link.json"
    link.symlink_to(path)
    arguments = "review", "--limit", "1", "--without", "reproduction", "--results"
    server.handlers["review"] = lambda _: HANG
    with subprocess.Popen([*PULLWRIGHT, "eval", *arguments, path, "--repo", clone]) as first:
        try:
            until(lambda: server.requests, 120)
            before = path.stat().st_ino
            for more in [path], [path, "--fresh"], [link]:
                with pytest.raises(UsageError, match=r"Another `pullwright eval` is writing .*results.json"):
                    evaluate(*arguments, *more)
            assert path.stat().st_ino == before
        finally:
            first.kill()
    server.handlers["review"] = lambda _: reviewed()
    assert outcomes(evaluate(*arguments, path)) == ["missed"]
    assert list(path.parent.iterdir()) == [path]


def test_predictions_replace_only_predictions(tmp_path):
    def open_journal(results, predictions=None):
        EvalCheckpoint.open(
            tmp_path / results, EvalResults(kind="solve", model="m", settings=""), [], predictions, fresh=True
        )

    open_journal("first.json")
    before = (tmp_path / "first.json").read_text()
    with pytest.raises(UsageError, match="something other than predictions"):
        open_journal("second.json", tmp_path / "first.json")
    assert (tmp_path / "first.json").read_text() == before

    (old := tmp_path / "old.jsonl").write_text('{"instance_id": "a", "model_patch": ""}\n')
    open_journal("second.json", old)
    assert old.read_text() == ""


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not a plain file"), lock_file(tmp_path, "--results"):
        pass
