"""One module a toolchain. Each has `detect(project) -> Commands | None`, and runs no repository code."""
