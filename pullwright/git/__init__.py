"""Repositories and diffs."""
