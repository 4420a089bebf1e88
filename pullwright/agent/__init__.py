"""The coding agent, which turns a task into a verified commit. Start with `run`."""
