"""Each language's detection, test runners and report parsers. `registry.py` says how to add one."""
