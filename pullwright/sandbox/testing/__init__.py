"""Runs a repository's test command so that every step runs, and every test is reported by name.

`run.py` is the entry point. `plan.py` rewrites the command, with `shell.py`.
"""
