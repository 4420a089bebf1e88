"""Runs a repository's test command so that every step runs, and every test is reported by name.

`run.py` is the entry point. `plan.py` rewrites the command, with `shell.py` and `narrow.py`. `steps.py`
reads the results: those of our own runners with `reports.py`, and any others with `general_reports.py`.
"""
