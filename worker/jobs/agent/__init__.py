"""The agent job: it turns an issue into a pull request, or adds a commit to one. Start with `job.py`."""
