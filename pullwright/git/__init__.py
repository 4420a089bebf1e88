"""Git repositories, diffs and patches. No program that a repository or the user's git config names is run."""
