"""What every case of an evaluation is run with."""

from dataclasses import dataclass
from pathlib import Path

from app.eval.meter import CaseMeter
from pullwright.config.models import RepoConfig
from pullwright.git.repository import Repository
from pullwright.model.client import Model
from pullwright.settings import Settings


@dataclass(frozen=True)
class Bench:
    repo: Repository  # a scratch one, which reads the clone's objects
    config: RepoConfig
    settings: Settings
    cache: Path
    folder: Path  # the case's own
    model: Model  # under the meter
    meter: CaseMeter
