"""Installs a repository's dependencies ("setup"), caches them, and provides trees that are ready to run.

`checkouts.py` is the entry point. It looks an install up in `cache.py`, or runs one in `environment.py`.
"""
