"""Installs a repository's dependencies ("setup"), caches them, and provides trees that are ready to run.

`build_envs.py` is the entry point. `recipe_choice.py` decides which commands a project gets. `checkouts.py`
then looks their install up in `cache.py`, or runs one in `environment.py`.
"""
