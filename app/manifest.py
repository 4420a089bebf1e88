"""The App's manifest: the permissions and events that it asks GitHub for."""

from importlib.resources import files

import yaml
from pydantic import BaseModel


class AppManifest(BaseModel):
    name: str
    description: str
    public: bool
    default_permissions: dict[str, str]
    default_events: list[str]


def load_manifest() -> AppManifest:
    return AppManifest.model_validate(yaml.safe_load(files("app").joinpath("app-manifest.yml").read_bytes()))
