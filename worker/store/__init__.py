"""Reads and writes what is kept in Redis."""
