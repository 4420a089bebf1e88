"""Reads the recipes that a repository already has: its workflows, and the config of its task runners."""
