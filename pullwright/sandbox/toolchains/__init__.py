"""Provides each toolchain in the version that a repository asks for."""
