"""Reads GitHub Actions workflows as data: their files, triggers and expressions."""
