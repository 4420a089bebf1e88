"""The settings of the code index. This module must stay cheap to import."""

from dataclasses import dataclass
from pathlib import Path

from pullwright.model.settings import ModelSettings


@dataclass(frozen=True)
class IndexSettings:
    folder: Path  # where the index is kept; each repository has its own
    # An endpoint, or the name or folder of a local ONNX model. None: search is by words alone.
    embeddings: ModelSettings | str | None = None
