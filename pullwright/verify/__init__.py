"""Runs the tests without a change and with it, and says what that shows."""
