"""Finds secrets in text and replaces them with a mask."""
