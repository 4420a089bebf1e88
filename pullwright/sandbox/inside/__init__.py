"""Scripts that are copied into a sandbox and run there. They use the standard library alone."""
