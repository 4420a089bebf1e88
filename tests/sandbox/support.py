import tempfile
from pathlib import Path

from pullwright.sandbox.base import ResourceLimits
from pullwright.sandbox.languages.detection import detect
from pullwright.sandbox.setup.environment import Environment, SetupContext
from pullwright.sandbox.setup.toolchains import resolve_toolchains


async def set_up(sandbox, tree, scratch, config):
    """In a plain folder, with no repository and no cache. The output goes under `scratch`."""
    detection = detect(tree, config)
    sandbox = await sandbox.for_toolchains(detection.versions, config.image)
    context = SetupContext(
        sandbox, detection, await resolve_toolchains(sandbox, detection), config, ResourceLimits(), scratch
    )
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="environment-", dir=scratch))
    return Environment(context, folder, await context.install(tree, folder))
