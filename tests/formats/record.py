"""Records a new sample from the real App: `python -m tests.formats.record`."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.formats.github_dump import dump_github
from tests.formats.kinds import PERSISTENT, kind_of
from tests.formats.redis_dump import dump_keys, parse_keys
from tests.formats.sample import DATA_FILES, FOLDER, checksums, sample_environment, samples
from tests.formats.scenario import run_scenario
from tests.formats.shapes import shapes


def record(folder):
    """Run the scenario, and return the sample's files by name."""
    with sample_environment(folder) as env:
        run_scenario(env)
        files = {name: (env.data / name).read_text() for name in DATA_FILES}
        files["redis.txt"] = dump_keys(env.redis.client)
        files["github.json"] = json.dumps(dump_github(env.github), indent="\t") + "\n"
    missing = set(PERSISTENT) - {kind_of(key)[0] for key in parse_keys(files["redis.txt"])}
    assert not missing, f"The scenario left no key of these kinds: {sorted(missing)}"
    files = {name: env.with_placeholders(text) for name, text in files.items()}
    for local in folder, Path(__file__).parents[2], sys.prefix, f"{Path.home()}/":
        assert not any(str(local) in text for text in files.values()), f"The sample would hold {local}"
    return files | {"shapes.txt": "\n".join(shapes()) + "\n"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="the newest sample, if no release has it")
    replace, earlier = parser.parse_args().replace, samples()
    for name in [name for name in os.environ if name.startswith(("PULLWRIGHT_", "OPENAI_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        files = record(Path(folder))
    if replace and earlier:
        shutil.rmtree(earlier.pop())
    (sample := FOLDER / f"{len(earlier) + 1:03}").mkdir(parents=True)
    for name, text in files.items():
        (sample / name).write_text(text, encoding="utf-8")
    (sample / "SHA256SUMS").write_text(checksums(sample))
    print(f"Recorded {sample}")


if __name__ == "__main__":
    main()
