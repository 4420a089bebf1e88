"""Enforces the operator's limits on tokens, cost, time and concurrency."""
