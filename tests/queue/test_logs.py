"""What a process's log shows and hides at each level."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, gc, logging, os, structlog
from worker.base.logs import configure_logging
from pullwright.settings import load_settings

configure_logging(load_settings())
code = os.environ["CODE"]
structlog.get_logger().info("step", run="r1", detail=code)

async def fail():
    raise KeyError(code)

async def main():
    asyncio.create_task(fail())
    await asyncio.sleep(0.01)
    gc.collect()
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
    except Exception as error:
        (inner,) = error.exceptions
        logging.getLogger("arq").exception("job failed: %s", inner, exc_info=inner)
        raise RuntimeError(code) from error

asyncio.run(main())
"""
CODE = "total = price * 1.19"


def logged(monkeypatch, **settings):
    monkeypatch.setenv("CODE", CODE)
    for name, value in settings.items():
        monkeypatch.setenv(f"PULLWRIGHT_LOG_{name.upper()}", value)
    return subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True).stderr


def test_each_line_is_json_and_holds_no_repository_text(monkeypatch):
    output = logged(monkeypatch)
    step, lost, library, crash = map(json.loads, output.splitlines())
    assert (step["event"], step["run"], step["level"]) == ("step", "r1", "info")
    assert step["timestamp"].endswith("Z")
    assert all("in fail\nKeyError" in line["exception"] for line in (lost, library, crash))
    assert crash["exception"].endswith("RuntimeError")
    assert CODE not in output


@pytest.mark.parametrize("form", ["json", "text"])
def test_the_debug_level_shows_details_and_exception_messages(monkeypatch, form):
    first, *rest = logged(monkeypatch, level="debug", format=form).splitlines()
    assert first.startswith("{") == (form == "json")
    assert CODE in first
    assert f"RuntimeError: {CODE}" in rest[-1]
