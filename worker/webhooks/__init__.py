"""Turns GitHub's webhook events into jobs."""
