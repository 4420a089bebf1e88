"""Imports the commands and the engine into the fork server of `tests.support.cli`."""

import gc
import importlib
import pkgutil

from pullwright.masking import mask
from pullwright.rules.rulebook import load_rulebook

_NOT_PRELOADED = ("__main__", ".inside.", "onnx")  # scripts, and an optional extra

gc.disable()
for package in map(importlib.import_module, ("app.cli", "pullwright")):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not any(part in module.name for part in _NOT_PRELOADED):
            importlib.import_module(module.name)
# These compile their patterns on first use.
mask("warm-up")
load_rulebook("python")
gc.freeze()
gc.enable()
