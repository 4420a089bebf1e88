"""Starts the App's processes and keeps them running."""
