"""Measures a model on a repository's own past fixes. `run.evaluate` is the entry point."""
