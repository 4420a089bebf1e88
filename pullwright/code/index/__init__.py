"""Parses files into records and stores them in SQLite. A change to this package rebuilds every index."""
