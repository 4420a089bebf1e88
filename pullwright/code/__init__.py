"""Indexes and searches a repository's code, and chooses what a model is shown of it.

`codebase.Codebase` is the entry point. `context` builds what a model is shown unasked, and `tools` answers
its tool calls.
"""
