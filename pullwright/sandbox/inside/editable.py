"""Runs after set-up. Installs again, as editable, each package that set-up copied out of the tree.

Tests would otherwise import that copy of the base, whatever tree is mounted.
"""

import json
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

if __name__ == "__main__":
    for package in list(distributions()):
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if "dir_info" in origin and not origin["dir_info"].get("editable"):
            folder = Path(unquote(urlsplit(origin["url"]).path))
            if folder.is_relative_to(sys.argv[1]):
                install = [sys.executable, "-m", "pip", "install", "--no-deps", "--editable", str(folder)]
                if status := subprocess.run(install).returncode:
                    sys.exit(status)
