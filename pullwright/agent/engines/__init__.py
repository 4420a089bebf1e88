"""Engines, which edit the workspace until they have a change to submit."""
