"""The loop that turns a task into a verified commit."""
