"""Scripts that are copied into a sandbox and run there. They use the standard library alone.

The whole text of `editable.py` is part of the dependency cache's key, so any edit to it makes users install
their dependencies again.
"""
