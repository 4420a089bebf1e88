"""Ranks files and symbols by how well they match a question or a whole issue."""
