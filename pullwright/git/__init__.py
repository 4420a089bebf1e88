"""Git repositories, diffs and patches.

Nothing that a repository or the user's git config names is ever run.
"""
