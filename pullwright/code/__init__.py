"""Indexes and searches a repository's code, and chooses what a model is shown of it.

`codebase.Codebase` is the entry point. It parses files (`extraction`) into `records`, which `index` stores.
`context` builds what a model is shown unasked, and `tools` answers its tool calls.
"""
