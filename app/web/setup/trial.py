"""Tests a model by running `pullwright doctor model`, since the receiver must not load the model's client."""

import asyncio
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from pydantic import BaseModel, ValidationError

from app.doctor.checks import Check, Part, failed
from pullwright.masking.secrets import mask
from pullwright.processes import start_process
from pullwright.settings import Settings

_SECONDS = 180
_DOCTOR = (sys.executable, "-P", "-m", "app.cli", "doctor", Part.MODEL, "--format", "json")


class _Report(BaseModel):
    checks: list[Check]


async def try_model(settings: Settings) -> list[Check]:
    child = await start_process(*_DOCTOR, env=settings.environment(), stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    try:
        report, complaint = await asyncio.wait_for(child.communicate(), _SECONDS)
    except TimeoutError:
        return [failed("Model", f"No answer in {_SECONDS} seconds.", "If it was still loading, try again.")]
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    try:
        return _Report.model_validate_json(report).checks
    except ValidationError:
        said = mask(complaint.decode(errors="replace").strip(), settings.secrets())[-300:]
        return [failed("Model", f"The test broke off with status {child.returncode}. {said}", "Try again.")]
